"""Reading a formula, its value, and the band that interval arithmetic gives it."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from folders import parsed
from trial_ledger.errors import InputError
from trial_replay import calculate, decide
from trial_replay.designs import compile_design
from trial_replay.designs.band import q_band
from trial_replay.designs.compiled import RuleInputs
from trial_replay.models import SufficientStats
from trial_replay.numerics.intervals import Interval
from trial_replay.numerics.logspace import log, log_shares
from trial_replay.rules import Doubt

ROWS = 30
TOP = {"control": "A", "planned_size": 100}
EXTERNAL = {"model": "external", "better": "higher"}
VAGUE = {"model": "normal", "better": "lower", "prior": {"mean": 0, "n": 1, "shape": 1, "scale": 1}}
TRIPPA = {
    "weight": "beats^(3 * (t / N)^1.4) / sum_arms(beats^(3 * (t / N)^1.4))",
    "control_weight": "exp(0.1 * (max_arms(assigned) - assigned)) / (K - 1)",
}
seeds = st.integers(0, 2**32).map(np.random.default_rng)


def formula(weight, arms="ABC", outcome=None, top=TOP, **keys):
    return parsed(arms, outcome, top, rule="formula", weight=weight, **keys)


def compiled(design):
    return compile_design(design, "design")


def weights(text, counts=((1, 4), (2, 5), (6, 6)), **keys):
    return list(calculate(formula(text, **keys), counts=counts).steps[0].values.values())


def situations(random, arms=3, all_open=False):
    n = random.integers(0, 30, (ROWS, arms))
    eligible = (random.random(n.shape) < 0.85) | all_open
    eligible[np.arange(ROWS), np.arange(ROWS) % arms] = True
    sums = SufficientStats(1.0 * n, 1.0 * random.binomial(n, random.random(n.shape)))
    given = n + 1.0 * random.integers(0, 3, n.shape)
    return RuleInputs(sums, eligible | True, eligible, n.sum(-1), np.ones(ROWS, bool), given)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("10 + -2^2", 6),
        ("2^-2", 0.25),
        ("2^3^2", 512),
        ("2^-1^2", 0.5),
        ("(-2)^3 + 9", 1),
        ("2 * 3^2", 18),
        ("24 / 4 / 2", 3),
        ("9 - 3 - +2", 4),
        ("0^0", 1),
        ("0.1 + 0.2 - 0.3", 0),
        ("\n  min(3, 2, .5e1)\t* max(1, 4.)", 8),
        ("log(exp(1000) / exp(997))", 3),
        ("sqrt(abs(-16)) + exp(log(0))", 4),
        ("1e-200 * 1e-200 / 1e-300 / 1e-100", 1),
    ],
)
def test_arithmetic_is_read_as_in_mathematics(text, value):
    assert weights(text) == pytest.approx([value] * 3, rel=1e-12, abs=0)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("mean", [Fraction(2, 6), Fraction(3, 7), Fraction(7, 8)]),
        ("var", [Fraction(8, 36 * 7), Fraction(12, 49 * 8), Fraction(7, 64 * 9)]),
        ("ss", [Fraction(3, 4), Fraction(6, 5), 0]),
        ("total - total^2 / n", [Fraction(3, 4), Fraction(6, 5), 0]),
        ("assigned + t + N + K", [122, 123, 124]),
        ("sum_arms(n) + max_arms(n) + min_arms(n) + control(total) - n", [22, 21, 20]),
        ("start", [Fraction(1, 3)] * 3),
    ],
)
@pytest.mark.parametrize("better", ["higher", "lower"])
def test_each_name_has_its_meaning_whichever_way_is_better(text, values, better):
    found = weights(text, outcome={"model": "binary", "better": better})
    assert found == pytest.approx([float(each) for each in values], rel=1e-12, abs=0)


def test_beats_is_the_chance_of_being_better_than_the_control():
    above = [stats.beta(*arm).expect(stats.beta(2, 4).cdf) for arm in ((3, 4), (7, 1))]
    assert weights("beats") == pytest.approx([0.5, *above])
    lower = weights("1 - beats", outcome={"model": "binary", "better": "lower"})
    assert lower == pytest.approx([0.5, *above])


def test_a_control_with_its_own_formula_is_left_out_of_the_sums():
    assert weights("sum_arms(n) + control(n)", control_weight="min_arms(n)") == pytest.approx(
        [5, 15, 15]
    )


def test_closed_arms_are_not_counted_and_need_no_weight():
    n, open_arms = [[0, 2, 6], [0, 2, 6]], [[0, 1, 1], [1, 0, 0]]
    _, q = decide(formula("K + sum_arms(1 / n) * n"), n, 0, eligible=open_arms)
    assert q == pytest.approx(np.array([[0, 5 / 14, 9 / 14], [1, 0, 0]]))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("pi * gamma", "unknown name 'gamma' at position 6; the variables are pi, beats"),
        ("__import__(1)", "unknown name '__import__'"),
        ("1 if pi else 2", "unknown name 'if'"),
        ("0x10 + 1_0 + 1j", "unknown name 'x10'"),
        ("pi.real", "'.' at position 3 is not allowed"),
        ("pi ** 2", "'**' at position 4 is not allowed"),
        ("n // 2", "'//' at position 3"),
        ("π", "'π' at position 1"),
        ("pi # note", "'#' at position 4"),
        (" 2^2^2 n", "cannot be read at position 8"),
        ("n^2 + (1, 2)", "cannot be read at position 7"),
        ("min(*n, 1)", "cannot be read at position 5"),
        ("pi(2)", "cannot be read at position 1"),
        ("pi +", "cannot be read"),
        ("", "cannot be read"),
        ("sqrt", "sqrt at position 1 is a function"),
        ("log(2, 3)", "takes one value"),
        ("max(n)", "takes two or more values"),
        ("1e999", "too large"),
        ("9" * 400, "too large"),
        ("n + " * 200 + "n", "the most is 500"),
        ("(" * 240 + "n" + ")" * 240, "nested more than 40 deep"),
        ("-" * 499 + "n", "nested more than 40 deep"),
        ("2^" * 249 + "2", "nested more than 40 deep"),
    ],
    ids=lambda each: each[:16],
)
def test_what_is_no_formula_is_refused_with_its_place(text, words):
    with pytest.raises(InputError, match=r"allocation\.control_weight = ") as refusal:
        compiled(formula("pi", control_weight=text))
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "keys", "words"),
    [
        ("t / N", {"top": {}}, "N needs planned_size"),
        ("beats", {"top": {}}, "beats needs `control`"),
        ("control(n)", {"top": {}}, "control needs `control`"),
        ("pi", {"top": {}, "control_weight": "1"}, "control_weight = '1': needs `control`"),
        ("pi", {"control_weight": "1", "control_share": 0.3}, "control_share would overrule"),
        ("mean", {"outcome": EXTERNAL}, "mean needs a posterior"),
        ("var", {"outcome": VAGUE}, "var may be infinite"),
        ("pi", {"gamma": 2}, "the formula rule would ignore it"),
    ],
)
def test_what_the_design_cannot_supply_is_refused(text, keys, words):
    with pytest.raises(InputError, match=words):
        compiled(formula(text, **keys))


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("total / n", "undefined"),
        ("min(1 / n, 5)", "undefined"),
        ("(1 / n)^0", "undefined"),
        ("n^-1", "undefined"),
        ("log(n - 1)", "undefined"),
        ("sqrt(n - 1)", "undefined"),
        ("n - 1", "negative"),
    ],
)
def test_a_bad_weight_names_its_row_and_arm(text, kind):
    with pytest.raises(InputError, match=f"row 1: .* is {kind} for arm B, which has n = 0"):
        decide(formula(text), [[3, 3, 3], [3, 0, 3]], 0)


BUILT_IN = [
    ({"rule": "power", "gamma": 0.1}, "pi^0.1"),
    ({"rule": "power"}, "pi / sum_arms(pi)"),
    ({"rule": "exploration", "gamma": 0.01}, "(pi * (1 - pi))^0.01"),
    ({"rule": "information", "gamma": 0.5}, "sqrt(pi * var / (n + 1))"),
    ({"rule": "mean", "gamma": 2}, "mean^2"),
    ({"rule": "urn"}, "1 + total + sum_arms(n - total) - (n - total)"),
    ({"rule": "fixed"}, "start"),
]


@pytest.mark.parametrize("arms", ["AB", "ABCD"])
@pytest.mark.parametrize(("rule", "text"), BUILT_IN)
def test_a_built_in_rule_as_a_formula_has_the_same_q_and_band(rule, text, arms):
    random, start = np.random.default_rng(0), {arm: ord(arm) - 64 for arm in arms}
    built_in = compiled(parsed(arms, **rule, start=start))
    stated = compiled(formula(text, arms, start=start))
    inputs = situations(random, len(arms), all_open=rule["rule"] == "urn")
    depth = np.repeat([1, 700, 5000], ROWS // 3)[:, None]
    log_pi = log_shares(-depth * random.random(inputs.eligible.shape), inputs.eligible)
    assert stated.target(inputs, log_pi) == pytest.approx(
        built_in.target(inputs, log_pi), rel=1e-9, abs=0
    )
    pi = np.exp(log_pi)
    reach = Interval(pi - 0.02, pi + 0.02).map(lambda end: log(end.clip(0, 1) * inputs.eligible))
    ours, theirs = (q_band(each, inputs, reach).hull() for each in (stated, built_in))
    assert np.array([ours.low, ours.high]) == pytest.approx(np.array([theirs.low, theirs.high]))


def _joined(parts):
    return st.one_of(
        st.builds("({} {} {})".format, parts, st.sampled_from("+-*/^"), parts),
        st.builds("{}({}, {})".format, st.sampled_from(["min", "max"]), parts, parts),
        st.builds("({0} / sum_arms({0}))".format, parts),
        st.builds(
            "{}({})".format,
            st.sampled_from(
                ["-", "sqrt", "exp", "log", "abs", "sum_arms", "max_arms", "min_arms", "control"]
            ),
            parts,
        ),
    )


LEAVES = "pi pi beats (1-pi) (pi*(1-pi)) (1-beats) (pi-0.3) mean n assigned K 0 0.5 2 3 (-1)"
formulas = st.recursive(st.sampled_from(LEAVES.split()), _joined, max_leaves=6)
OPTIONS = [{}, {}, {"floor": 0.1, "cap": 0.6}, {"suspend_below": 0.1, "epsilon": 0.1}]


@settings(max_examples=40)
@given(formulas, st.none() | formulas, st.sampled_from(OPTIONS), seeds)
def test_the_band_encloses_every_result(weight, control_weight, options, random):
    design = compiled(formula(weight, control_weight=control_weight, **options))
    inputs = situations(random)
    log_pi = log_shares(log(random.random((ROWS, 3)) ** 3), inputs.eligible)
    beats = np.exp(design.state(inputs).log_beats()[0])
    below, above = random.random((2, ROWS, 3)) * random.choice([0, 0.01, 0.3], (2, ROWS, 1))
    reach = Interval(np.exp(log_pi) - below, np.exp(log_pi) + above)
    reach = reach.map(lambda end: log(end.clip(0, 1) * inputs.eligible))

    def with_draws(logs):
        return Interval(np.exp(logs.low) - 0.05, np.exp(logs.high) + 0.05).map(
            lambda end: log(end.clip(0, 1))
        )

    band = q_band(design, inputs, reach, Doubt(with_draws=with_draws))
    estimated = replace(inputs, beats=(beats + random.uniform(-0.05, 0.05, (ROWS, 3))).clip(0, 1))
    q = design.target(estimated, log_pi, strict=False)
    assert (band.admits(q, np.full(q.shape, 1e-7)) | np.isnan(q).all(-1)).all()


@pytest.mark.parametrize(
    ("keys", "slack"),
    [
        (TRIPPA, 1.001),
        ({"weight": "beats^2 / (beats^2 + (1 - beats)^2)"}, 1.15),
        ({"weight": "sqrt(beats / max_arms(beats))"}, 1.001),
    ],
)
def test_a_repeated_variable_hardly_widens_the_band(keys, slack):
    design, n = compiled(formula(**keys)), np.array([[20.0, 20, 20]])
    everyone = n > 0
    sums = SufficientStats(n, np.array([[8.0, 7, 10]]))
    inputs = RuleInputs(sums, everyone, everyone, np.array([60]), everyone[:, 0], n)
    exact, unused = np.exp(design.state(inputs).log_beats()[0]), log(n / 60)

    def with_draws(logs):
        return Interval(log(np.exp(logs.low) - 0.03), log(np.exp(logs.high) + 0.03))

    band = q_band(design, inputs, Interval(unused, unused), Doubt(with_draws=with_draws)).hull()
    corners = [exact + np.array([0, b, c]) for b in (-0.03, 0.03) for c in (-0.03, 0.03)]
    reached = np.ptp([design.target(replace(inputs, beats=each), None) for each in corners], axis=0)
    assert (band.high - band.low <= slack * reached + 1e-12).all()
