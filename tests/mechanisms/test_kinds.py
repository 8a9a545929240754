"""Each mechanism's q, against enumeration in exact fractions and figures worked by hand."""

from collections import Counter
from dataclasses import replace
from fractions import Fraction
from functools import cache
from itertools import accumulate, combinations, pairwise, product
from math import ceil, floor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trial_ledger.design import Design
from trial_replay.designs.compiled import CompiledDesign
from trial_replay.mechanisms import Sequences
from trial_replay.numerics.intervals import Interval

quick = settings(max_examples=20)
LARGEST = "largest-remainder"


def mechanism(kind, design=None, **keys):
    stated = {
        "trial": "t",
        "arms": ["A", "B"],
        "outcome": {"model": "binary", "better": "higher"},
        "allocation": {"rule": "fixed"},
        "mechanism": {"kind": kind, **keys},
    }
    return CompiledDesign(Design.model_validate(stated | (design or {}))).mechanism


def record(arms, target, **hints):
    rows = len(arms)
    target = np.tile(np.array(target, dtype=float), (rows, 1))
    hints = {key: np.array(v) if isinstance(v, list) else v for key, v in hints.items()}
    return Sequences(np.arange(rows) == 0, np.array(arms), target, **hints)


def stepwise(kind, arms, target):
    target = np.array([target], dtype=float)
    state, q = kind.start(target.shape[1])[None], []
    for arm in arms:
        q.append(kind.shares(target, state)[0])
        state = kind.after(state, np.array([arm]), target)
    return np.array(q)


def q_at(kind, target, *counts):
    state = np.array([np.concatenate(counts)], dtype=float)
    return kind.shares(np.array([target], dtype=float), state)[0]


def assert_exact(q, expected):
    expected = np.array(expected, dtype=float)
    np.testing.assert_allclose(q, expected, rtol=0, atol=1e-12)
    assert np.array_equal(q == 0, expected == 0)


def shares_of(weights):
    return tuple(Fraction(weight) / sum(weights) for weight in weights)


@cache
def compositions(target, size, rounding):
    """Each composition of a block, with its chance."""
    quota = [share * size for share in target]
    if rounding == LARGEST:
        sure = [floor(each) for each in quota]
        choices = list(combinations(range(len(quota)), size - sum(sure)))
        gain = {choice: sum(quota[arm] % 1 for arm in choice) for choice in choices}
        best = [choice for choice in choices if gain[choice] == max(gain.values())]
        filled = [tuple(n + (arm in choice) for arm, n in enumerate(sure)) for choice in best]
        return dict.fromkeys(filled, Fraction(1, len(best)))
    ends, found = [0, *accumulate(quota)], Counter()
    for low, high in pairwise(sorted({1, *(end % 1 for end in ends)})):
        point = Fraction(low + high, 2)
        found[tuple(ceil(b - point) - ceil(a - point) for a, b in pairwise(ends))] += high - low
    return found


def exact_blocks(arms, target, sizes, rounding=None):
    """q before each arm, by following every block that may be under way, ball by ball."""
    fresh = Counter()
    for size in sizes:
        for places, chance in compositions(target, size, rounding).items():
            fresh[places] += chance / len(sizes)
    urns, q = fresh, []
    for arm in arms:
        draws = [
            {urn: chance * urn[j] / sum(urn) for urn, chance in urns.items() if urn[j]}
            for j in range(len(target))
        ]
        q.append(shares_of([sum(each.values()) for each in draws]))
        urns = Counter()
        for urn, chance in draws[arm].items():
            rest = tuple(n - (j == arm) for j, n in enumerate(urn))
            urns.update({rest: chance} if any(rest) else {k: v * chance for k, v in fresh.items()})
    return q


def drawn_blocks(seed, rows, target, sizes, rounding=None):
    """A system's arms, its own q, and each row's block and size."""
    rng, made = np.random.default_rng(seed), []
    while len(made) < rows:
        block, size = len(made), int(rng.choice(sizes))
        options = compositions(target, size, rounding)
        left = np.array(list(options)[rng.choice(len(options), p=[*map(float, options.values())])])
        for arm in rng.permutation(np.repeat(np.arange(len(target)), left)):
            made.append((arm, left / left.sum(), block, size))
            left[arm] -= 1
    return [np.array(column) for column in zip(*made[:rows], strict=True)]


def around(values, room=1e-6):
    return Interval(values - room, values + room)


targets = st.lists(st.integers(0, 5), min_size=2, max_size=6).filter(any).map(shares_of)
block_sizes = st.lists(st.integers(2, 7), min_size=1, max_size=3, unique=True)
roundings = st.sampled_from([None, LARGEST])
seeds = st.integers(0, 10**6)
HALVES = shares_of([1, 1])


@quick
@given(targets, block_sizes, roundings, seeds)
def test_blocks_agree_with_enumeration_by_both_routes(target, sizes, rounding, seed):
    blocks = mechanism("blocks", sizes=sizes, rounding=rounding)
    arms = drawn_blocks(seed, 14, target, sizes, rounding)[0]
    expected = exact_blocks(arms, target, sizes, rounding)
    nearly = np.exp(np.log(np.array(target, dtype=float) * 7 + 1e-300) - np.log(7)).round(15)
    assert_exact(stepwise(blocks, arms, nearly), expected)
    one = record(arms, nearly)
    twice = Sequences.joined([one[:5], one])
    assert_exact(blocks.states(twice), expected[:5] + expected)
    assert_exact(blocks.states(replace(one, target_range=around(one.target, 1e-12))), expected)


@quick
@given(targets, block_sizes, roundings, seeds)
def test_both_routes_of_blocks_survive_any_arms_alike(target, sizes, rounding, seed):
    blocks = mechanism("blocks", sizes=sizes, rounding=rounding)
    arms = np.random.default_rng(seed).integers(len(target), size=20)
    any_arms = record(arms, target)
    assert_exact(blocks.states(any_arms), stepwise(blocks, arms, target))
    hints = {"recorded_q": around(any_arms.target), "target_range": around(any_arms.target, 0.05)}
    q = blocks.states(replace(any_arms, **hints))
    assert (q >= 0).all()
    assert np.allclose(q.sum(-1), 1)


def test_a_long_sequence_of_blocks_loses_no_precision():
    arms = drawn_blocks(1, 400, HALVES, [2, 4, 6])[0]
    arms = arms[: np.flatnonzero(np.cumsum(2 * arms - 1) == 0)[-1] + 1]
    blocks = mechanism("blocks", sizes=[2, 4, 6])
    q = blocks.states(record(np.tile(arms, 100), HALVES))
    assert_exact(q[: len(arms)], stepwise(blocks, arms, HALVES))
    assert_exact(q[-100:], q[len(arms) - 100 : len(arms)])


@pytest.mark.parametrize("rounding", [None, LARGEST])
def test_blocks_of_many_tied_arms(rounding):
    blocks, arms = mechanism("blocks", sizes=[30], rounding=rounding), np.arange(0, 60, 2)
    q = blocks.states(record(np.tile(arms, 25), [1 / 60] * 60))
    assert q[1, 1] == pytest.approx(1 / 59 if rounding else 0)
    assert q[-1, 58] == pytest.approx(1 / 31 if rounding else 1)


@pytest.mark.parametrize("sizes", [[4], [4, 6], [20]])
@pytest.mark.parametrize("fault", ["changed", "missing"])
def test_one_fault_in_blocks_forbids_one_arm(sizes, fault):
    arms, q, *_ = drawn_blocks(2, 600, HALVES, sizes)
    row = np.flatnonzero(q.max(-1) == 1)[3]
    arms[row] = 1 - arms[row]
    kept = (np.arange(600) != row) | (fault == "changed")
    blocks, faulty = mechanism("blocks", sizes=sizes), record(arms[kept], HALVES)
    found = blocks.states(faulty)
    assert (found[np.arange(len(found)), faulty.arm] == 0).sum() == 1
    found = blocks.states(replace(faulty, recorded_q=around(q[kept])))
    assert (found[np.arange(len(found)), faulty.arm] == 0).sum() == 1
    assert_exact(found[-300:], q[-300:])


@quick
@given(targets, block_sizes, roundings, seeds, st.booleans())
def test_blocks_find_the_cutting_that_a_recorded_q_fits(target, sizes, rounding, seed, whole_row):
    blocks = mechanism("blocks", sizes=sizes, rounding=rounding)
    arms, q, *_ = drawn_blocks(seed, 23, target, sizes, rounding)
    written = (arms[:, None] == np.arange(len(target))) | whole_row
    for own in (q, blocks.states(record(arms, target))):
        recorded = around(np.where(written, own, np.nan))
        found = blocks.states(record(arms, target, recorded_q=recorded))
        assert found[written] == pytest.approx(own[written], abs=2e-6)


def test_a_recorded_q_that_fits_no_block_is_left_outside():
    arms, q, *_ = drawn_blocks(3, 41, HALVES, [2, 4, 6])
    wrong = np.where(np.isin(np.arange(41), [7, 40])[:, None], [0.9, 0.1], q)
    blocks = mechanism("blocks", sizes=[2, 4, 6])
    found = blocks.states(record(arms, HALVES, recorded_q=around(wrong)))
    assert np.flatnonzero(np.abs(found - wrong)[:, 0] > 1e-6).tolist() == [7, 40]


def test_of_two_readings_that_fit_a_rounded_q_the_closer_is_taken():
    written = around(np.array([[0.5, 0.5], [0.47, 0.53]]), 0.01)
    q = mechanism("blocks", sizes=[20, 24]).states(record([0, 1], HALVES, recorded_q=written))
    assert_exact(q[1], shares_of([9, 10]))


@pytest.mark.parametrize("columns", [["block"], ["block_size"], ["block", "block_size"]])
def test_blocks_are_cut_as_recorded(columns):
    arms, q, block, size = drawn_blocks(4, 61, HALVES, [2, 4, 6])
    hints = {name: {"block": block, "block_size": size}[name] for name in columns}
    blocks, cut = mechanism("blocks", sizes=[2, 4, 6]), record(arms, HALVES, **hints)
    finished = block < block[-1]
    assert_exact(blocks.states(cut)[finished], q[finished])
    assert blocks.problems(cut) == {}


@pytest.mark.parametrize(
    ("hints", "words", "rows"),
    [
        ({"block_size": [2, 2, 3, 3, 3, 4]}, "size that is not among", [2, 3, 4]),
        ({"block_size": [2, 2, 2, 2, 2, 10**9]}, "size that is not among", [5]),
        ({"block_size": [4, 4, 2, 2, 4, 4]}, "ended short", [0, 1]),
        ({"block": [0, 0, 0, 1, 1, 2]}, "length is not among", [0, 1, 2]),
        ({"block": [0, 0, 1, 1, 1, 1], "block_size": [2] * 6}, "longer", [2, 3, 4, 5]),
        ({"block": [0, 0, 1, 1, 1, 2], "block_size": [2, 0, 4, 0, 0, 2]}, "short", [2, 3, 4]),
        ({"block": [0, 0, 0, 0, 1, 1], "block_size": [4, 2, 4, 4, 2, 2]}, "than one", [0, 1, 2, 3]),
    ],
)
def test_recorded_blocks_that_break_the_design_are_named(hints, words, rows):
    blocks, cut = mechanism("blocks", sizes=[2, 4]), record([0, 1] * 3, HALVES, **hints)
    (found,) = [wrong for text, wrong in blocks.problems(cut).items() if words in text]
    assert np.flatnonzero(found).tolist() == rows
    assert blocks.states(cut).sum(-1) == pytest.approx(1)


@quick
@given(targets, block_sizes, roundings, seeds)
def test_blocks_allow_what_any_target_in_range_could_give(target, sizes, rounding, seed):
    arms = drawn_blocks(seed, 40, target, sizes, rounding)[0]
    ours = np.array(target, dtype=float) * np.random.default_rng(seed).uniform(
        0.9, 1.1, len(target)
    )
    ours = record(arms, ours / ours.sum())
    room = np.abs(ours.target - np.array(target, dtype=float)) + 1e-6
    blocks = mechanism("blocks", sizes=sizes, rounding=rounding)
    q = blocks.states(replace(ours, target_range=around(ours.target, room)))
    assert q[np.arange(40), arms].min() > 1e-3


@pytest.mark.parametrize(
    ("rounding", "sizes", "theirs", "ours"),
    [
        (None, [5], [55, 45], [50, 50]),
        (LARGEST, [5], [501, 499], [50, 50]),
        (LARGEST, [2, 4, 6], [12, 88], [13, 87]),
    ],
)
def test_blocks_follow_the_target_in_range_that_their_system_had(rounding, sizes, theirs, ours):
    arms = drawn_blocks(5, 2000, shares_of(theirs), sizes, rounding)[0]
    ours = record(arms, shares_of(ours))
    blocks = mechanism("blocks", sizes=sizes, rounding=rounding)
    q = blocks.states(replace(ours, target_range=around(ours.target, 0.06)))
    assert abs((arms - q[:, 1]).sum()) < 2.5 * np.sqrt(q.prod(-1).sum())


def test_a_range_of_targets_still_forbids_what_none_of_them_gives():
    ours = record([0, 0, 0, 1, 0, 0, 0, 0], HALVES)
    q = mechanism("blocks", sizes=[4]).states(replace(ours, target_range=around(ours.target, 0.01)))
    assert np.flatnonzero(q[np.arange(8), ours.arm] == 0).tolist() == [7]


@pytest.mark.parametrize("tolerance", [1, 2, 3, 7])
def test_maximal_makes_all_allowed_sequences_equally_likely(tolerance):
    maximal = mechanism("maximal", {"planned_size": 8}, tolerance=tolerance)
    for arms in product((0, 1), repeat=8):
        leads = np.cumsum(2 * np.array(arms) - 1)
        q = maximal.shares(np.full((8, 2), 0.5), maximal.states(record(arms, HALVES)))
        allowed = leads[-1] == 0 and np.abs(leads).max() <= tolerance
        expected = allowed / {1: 16, 2: 54, 3: 68, 7: 70}[tolerance]
        assert q[np.arange(8), arms].prod() == pytest.approx(expected, rel=1e-12, abs=0)


@pytest.mark.parametrize("tolerance", [2, 5, 12])
def test_maximal_in_a_huge_trial_and_past_its_end(tolerance):
    ways = {0: 1}
    for _ in range(1200):
        leads = range(-tolerance, tolerance + 1)
        ways = {lead: ways.get(lead - 1, 0) + ways.get(lead + 1, 0) for lead in leads}
    maximal = mechanism("maximal", {"planned_size": 10**9}, tolerance=tolerance)
    for each in (0, 10**8, 5 * 10**8):
        assert_exact(q_at(maximal, HALVES, [each + 1, each]), shares_of([ways[2], ways[0]]))
    assert_exact(q_at(maximal, HALVES, [40, 0]), [0, 1])


@pytest.mark.parametrize(
    ("kind", "keys", "target", "counts", "weights"),
    [
        ("coin", {"p": 0.75}, [1, 1], [3, 3], [1, 1]),
        ("coin", {"p": 0.75}, [1, 0, 1], [9, 5, 3], [1, 0, 3]),
        ("coin", {"p": 0.75, "tolerance": 2}, [1, 1], [3, 5], [1, 0]),
        ("coin", {"p": 0.75, "tolerance": 2}, [0, 1], [3, 5], [0, 1]),
        ("wei", {"balls": 2, "added": 3}, [0, 1, 1], [7, 0, 1], [0, 5, 2]),
        ("wei", {"balls": 0, "added": 1}, [1, 1], [0, 0], [1, 1]),
        ("mass-weighted", {"alpha": 3}, [1, 2, 3], [0, 1, 2], [1, 1, 1]),
        ("mass-weighted", {"alpha": 2}, [1, 9], [3, 25], [0, 1]),
        ("dbcd", {"gamma": 2}, [1, 2, 0], [2, 1, 0], [1, 32, 0]),
        ("dbcd", {"gamma": 2}, [1, 2, 3], [0, 4, 0], [1, 0, 1]),
        ("erade", {"alpha": 0.5}, [1, 2], [0, 0], [1, 2]),
        ("erade", {"alpha": 0.5}, [1, 2], [3, 6], [1, 2]),
        ("erade", {"alpha": 0.5}, [4, 1, 2, 3, 0], [7, 1, 1, 1, 5], [2, 1, 3, 4, 0]),
    ],
)
def test_q_as_worked_by_hand(kind, keys, target, counts, weights):
    assert_exact(q_at(mechanism(kind, **keys), shares_of(target), counts), shares_of(weights))


@quick
@given(targets, st.sampled_from(["range", "variance"]), seeds)
def test_minimisation_agrees_with_fractions(target, imbalance, seed):
    weights = {"b": 0.1, "overall": 0.2, "combination": 0.3}
    design = {"factors": ["a", "b"]}
    kind = mechanism("minimisation", design, imbalance=imbalance, p=0.8, weights=weights)
    exact = [Fraction(2, 10), Fraction(1, 10), Fraction(3, 10), 1]
    arms = [arm for arm, share in enumerate(target) if share]
    assert_exact(q_at(kind, target, *np.zeros((4, len(target)))), target)

    def score(counts, candidate):
        scaled = [(counts[arm] + (arm == candidate)) / target[arm] for arm in arms]
        spread = sum((each - sum(scaled) / len(arms)) ** 2 for each in scaled)
        return max(scaled) - min(scaled) if imbalance == "range" else spread

    for counts in np.random.default_rng(seed).integers(1, 3, (5, 4, len(target))).tolist():
        g = {
            arm: sum(w * score(n, arm) for w, n in zip(exact, counts, strict=True)) for arm in arms
        }
        best = [arm for arm in arms if g[arm] == min(g.values())]
        expected = np.zeros(len(target))
        expected[arms] = 0.2 / max(len(arms) - len(best), 1)
        expected[best] = (0.8 if len(best) < len(arms) else 1) / len(best)
        assert_exact(q_at(kind, target, *counts), expected)


@pytest.mark.parametrize("arms", [2, 3, 5])
@pytest.mark.parametrize(
    ("kind", "keys"),
    [("erade", {"alpha": 0.4}), ("dbcd", {"gamma": 2}), ("mass-weighted", {"alpha": 3})],
)
def test_q_range_holds_the_q_of_every_target_in_range(kind, keys, arms):
    kind, rng = mechanism(kind, **keys), np.random.default_rng(arms)
    counts = 1.0 * rng.integers(0, 5, (4000, arms))
    weights = np.where(rng.random((4000, 1)) < 0.3, counts, rng.integers(0, 9, (4000, arms)))
    counts, weights = counts[weights.any(-1)], weights[weights.any(-1)]
    target = weights / weights.sum(-1, keepdims=True)
    below, above = rng.choice([0, 0.01, 0.2], (2, *target.shape))
    bounds = kind.q_range(Interval((target - below).clip(0), (target + above).clip(0, 1)), counts)
    q = kind.shares(target, counts)
    assert (bounds.low <= q + 1e-12).all()
    assert (q <= bounds.high + 1e-12).all()
    point = kind.q_range(Interval(target, target), counts)
    assert np.allclose(point.low, q)
    assert np.allclose(point.high, q)


POWER = {"allocation": {"rule": "power"}}
SEX = {"factors": ["sex"]}
RANGE = {"imbalance": "range", "p": 0.8}


@pytest.mark.parametrize(
    ("kind", "design", "keys", "words"),
    [
        ("blocks", POWER, {"sizes": [4]}, "mechanism.kind = 'blocks'.*continuous"),
        ("blocks", {}, {"sizes": [4, 4]}, r"mechanism.sizes = \[4, 4\].*repeated"),
        ("blocks", {}, {"sizes": [1]}, "restricts nothing"),
        ("blocks", {}, {"sizes": [1001]}, "mechanism.sizes.*1001"),
        ("blocks", {}, {"sizes": [200, 300]}, "at most 400"),
        ("blocks", {}, {"sizes": [4], "within": ["site"]}, "mechanism.within = 'site'"),
        ("coin", {"arms": ["A", "B", "C"]}, {"p": 0.7}, "two equal arms, but there are 3"),
        ("coin", {}, {"p": 0.3}, "mechanism.p = 0.3"),
        ("coin", {"allocation": {"rule": "fixed", "start": {"A": 2, "B": 1}}}, {"p": 1}, "start"),
        ("wei", POWER, {"balls": 1, "added": 1}, "needs rule = 'fixed'"),
        ("maximal", {}, {"tolerance": 2}, "needs planned_size"),
        ("maximal", {"planned_size": 7}, {"tolerance": 2}, "planned_size = 7.*even"),
        ("maximal", {"planned_size": 8, "strata": ["x"]}, {"tolerance": 2}, "strata"),
        ("maximal", {"planned_size": 8} | SEX, {"tolerance": 2, "within": ["sex"]}, "within"),
        ("minimisation", {}, RANGE, "needs `factors`"),
        ("minimisation", SEX | POWER, RANGE, "needs rule = 'fixed'"),
        ("minimisation", SEX, RANGE | {"weights": {"age": 1}}, "mechanism.weights = 'age'"),
        ("minimisation", SEX, RANGE | {"weights": {"sex": 0}}, "all weights are zero"),
        ("minimisation", SEX, RANGE | {"p": 0.2}, "mechanism.p = 0.2.*imbalance"),
        ("erade", {}, {"alpha": 2}, "mechanism.alpha = 2"),
    ],
)
def test_a_design_with_no_meaning_is_refused(kind, design, keys, words):
    with pytest.raises(ValueError, match=words):
        mechanism(kind, design, **keys)


def given_sizes(arms, target, block, size):
    """q for a system that knows each block's size, and sums over its compositions."""
    parts = (block == each for each in np.unique(block))
    q = [exact_blocks(arms[rows], target, [int(size[rows][0])], None) for rows in parts]
    return np.concatenate(q).astype(float)


@pytest.mark.parametrize("whole_row", [True, False])
@pytest.mark.parametrize("room", [0, 0.03])
def test_blocks_find_the_sizes_and_the_target_that_a_recorded_q_was_given(whole_row, room):
    target, blocks = shares_of([21, 33, 46]), mechanism("blocks", sizes=[5, 7])
    arms, _, block, size = drawn_blocks(6, 40, target, [5, 7])
    q, written = given_sizes(arms, target, block, size), (arms[:, None] == range(3)) | whole_row
    ours = record(arms, np.array(target, dtype=float) + room * np.array([0.5, -0.3, -0.2]))
    recorded = around(np.where(written, q, np.nan))
    found = blocks.states(
        replace(ours, recorded_q=recorded, target_range=around(ours.target, room))
    )
    assert found[written] == pytest.approx(q[written], abs=2e-6)


@pytest.mark.parametrize(("second", "fits"), [(62, True), (63, False), (70, False)])
def test_a_fitted_target_is_one_target_within_its_bounds(second, fits):
    arms = np.array([0, 1, 0, 1, 0])
    q = [exact_blocks(arms, shares_of([n, 100 - n]), [5], None) for n in (62, second)]
    q = np.concatenate(q[1:] * 2 if second == 70 else q).astype(float)
    ours = record(np.tile(arms, 2), [0.61, 0.39], recorded_q=around(q))
    found = mechanism("blocks", sizes=[5]).states(
        replace(ours, target_range=around(ours.target, 0.03))
    )
    assert np.allclose(found, q, atol=2e-6) == fits


@pytest.mark.parametrize("shown_by", ["block_size", "recorded_q"])
@pytest.mark.parametrize("used", [[2, 4, 6], [2, 4], [6]])
def test_block_sizes_must_be_used_about_equally(shown_by, used):
    arms, q, _, size = drawn_blocks(7, 200, HALVES, used)
    hint = {"block_size": size, "recorded_q": around(q)}[shown_by]
    found = mechanism("blocks", sizes=[2, 4, 6]).improbable(
        record(arms, HALVES, **{shown_by: hint})
    )
    assert len(found) == (len(used) < 3)
