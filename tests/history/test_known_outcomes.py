"""H at each decision, against a plain loop over the rows."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from folders import design_of, hour, write_folder
from trial_replay import explain, import_folder, replay
from trial_replay.history.visible_sums import visible_sums

ARMS, STRATA = "ABC", ["mild", "severe"]


@st.composite
def trials(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    when = draw(st.sampled_from(["continuous", 4, [3, 9]]))
    top = {"updates": {"when": when, "lag": draw(st.sampled_from([0, 0, 2]))}}
    top |= {"strata": STRATA} if draw(st.booleans()) else {}
    times = random.integers(0, 40, 20)
    times = np.sort(times) if draw(st.booleans()) else times
    assignments, outcomes = [], []
    for number, time in enumerate(times.tolist()):
        row = {
            "participant": f"P{number}",
            "order": number,
            "assigned_at": hour(time),
            "arm": random.choice(list(ARMS)),
        }
        assignments.append(row | ({"stratum": random.choice(STRATA)} if "strata" in top else {}))
        for delay in random.choice(15, random.integers(0, 4), replace=False).tolist():
            value = random.choice(["0", "1", "0", "1", ""])
            outcomes.append(
                {"participant": f"P{number}", "outcome": value, "known_at": hour(time + delay)}
            )
    return design_of(ARMS, top=top, gamma=0.5), assignments, outcomes


def replayed(design, assignments, outcomes, participant=None):
    with tempfile.TemporaryDirectory() as scratch:
        ledger = Path(scratch) / "ledger"
        import_folder(
            ledger, write_folder(Path(scratch), design, assignments=assignments, outcomes=outcomes)
        )
        return explain(ledger, participant) if participant else replay(ledger)


def by_hand(design, assignments, outcomes, number):
    when, lag = design["updates"].values()
    due = (
        range(99)
        if when == "continuous"
        else when
        if isinstance(when, list)
        else range(when, 99, when)
    )
    frozen, counts = max((count for count in due if count <= number), default=0), np.zeros((2, 3))
    for earlier in assignments[: max(frozen - lag, 0)]:
        rows = [row for row in outcomes if row["participant"] == earlier["participant"]]
        rows = [row for row in rows if row["known_at"] < assignments[frozen]["assigned_at"]]
        value = max(rows, key=lambda row: row["known_at"])["outcome"] if rows else ""
        if value and earlier.get("stratum") == assignments[number].get("stratum"):
            counts[:, ARMS.index(earlier["arm"])] += 1, int(value)
    return counts


@given(trials())
def test_history_holds_what_was_known_then(trial):
    stats = replayed(*trial).recomputed(slice(None)).inputs.stats
    for number in range(20):
        assert np.array_equal([stats.n[number], stats.total[number]], by_hand(*trial, number))


@given(trials(), st.integers(0, 19))
def test_events_known_after_a_decision_never_change_it(trial, number):
    design, assignments, outcomes = trial
    so_far = assignments[: number + 1]
    latest, people = (
        max(row["assigned_at"] for row in so_far),
        {row["participant"] for row in so_far},
    )
    known = [row for row in outcomes if row["participant"] in people and row["known_at"] <= latest]
    whole, then = replayed(*trial), replayed(design, so_far, known)
    assert whole.pi[: number + 1] == pytest.approx(then.pi, abs=1e-9)
    assert whole.q[: number + 1] == pytest.approx(then.q, abs=1e-7)


@given(trials(), st.integers(0, 19))
def test_replaying_everything_equals_replaying_one_decision(trial, number):
    everything, one = replayed(*trial), replayed(*trial, participant=f"P{number}")
    assert everything.pi[number] == pytest.approx(list(one.pi.values()), abs=1e-9)
    assert everything.q[number] == pytest.approx(list(one.q.values()), abs=1e-7)


def test_limits_that_cross_are_summed_like_any_others():
    random = np.random.default_rng(1)
    (owner, time), (before, by) = random.integers(0, 900, (2, 2, 1500))
    arm, amounts = random.integers(0, 3, 1500), random.normal(size=(2, 1500))
    seen = (owner < before[:, None]) & (time < by[:, None])
    expected = np.einsum("lc,kc,ca->kla", seen, amounts, np.eye(3)[arm])
    assert visible_sums((owner, time), (before, by), arm, amounts, 3) == pytest.approx(expected)


def test_a_wild_value_leaves_no_trace_once_corrected(ledger_of):
    prior = {"mean": 1e6, "n": 1, "shape": 2, "scale": 1}
    ledger = ledger_of(
        design_of(outcome={"model": "normal", "better": "higher", "prior": prior}),
        assignments="participant,arm,assigned_at 1,A,2024-01-01 2,A,2024-01-02 3,A,2024-01-03 4,B,2024-02-01",
        outcomes="""participant,outcome,known_at 1,1000000.25,2024-01-05 2,1e11,2024-01-05
            2,1000000.5,2024-01-09 3,1000000.75,2024-01-05""",
    )
    history = explain(ledger, "4").history
    assert (history.sum["A"], history.squares["A"]) == pytest.approx((3000001.5, 0.125), abs=1e-9)


def test_an_earlier_decision_keeps_the_value_known_then(ledger_of):
    ledger = ledger_of(
        design_of(),
        assignments="participant,arm,assigned_at 007,A,2024-01-01 2,B,2024-01-03 3,B,2024-01-05 "
        "4,B,2024-01-07",
        outcomes="participant,outcome,known_at 007,0,2024-01-04 007,,2024-01-06 007,1,2024-01-02",
    )
    assert replay(ledger).pi[:, 0] == pytest.approx([1 / 2, 2 / 3, 1 / 3, 1 / 2])
    story = explain(ledger, "2")
    assert (story.history.sum["A"], story.as_known_now.history.n["A"]) == (1, 0)
    assert story.revised == ["007"]


def test_an_amendment_adds_and_closes_arms(ledger_of):
    ledger = ledger_of(
        design_of("AB", rule="fixed"),
        later=design_of("BC", rule="fixed", start={"B": 1, "C": 3}),
        amendments="effective_at,design,reason 2024-01-02,later.toml,safety",
        assignments="participant,arm,assigned_at 1,A,2024-01-01 2,C,2024-01-02",
    )
    assert replay(ledger).q == pytest.approx(np.array([[0.5, 0.5, 0], [0, 0.25, 0.75]]))


@pytest.mark.parametrize(
    ("policy", "q"), [("recompute", [2 / 3, 1 / 3, 0]), ("renormalise", [2 / 3, 1 / 3, 0])]
)
def test_eligibility(ledger_of, policy, q):
    ledger = ledger_of(
        design_of("ABC", ineligible=policy),
        assignments="participant,arm,outcome,eligible 1,A,1, 2,B,,A|B",
    )
    result = replay(ledger)
    assert result.q[1] == pytest.approx(q)
    assert result.pi[1] == pytest.approx(q if policy == "recompute" else [1 / 2, 1 / 4, 1 / 4])


def test_a_date_only_cutoff_includes_its_whole_day(ledger_of):
    ledger = ledger_of(
        design_of(top={"updates": {"when": "recorded"}}),
        assignments="participant,arm,assigned_at 1,A,2024-01-01 2,A,2024-01-02 3,B,2024-01-09",
        outcomes="participant,outcome,known_at 1,1,2024-01-05T23:59:59 2,1,2024-01-06T00:00:00",
        updates="update,data_cutoff,effective_at U1,2024-01-05,2024-01-08",
    )
    assert replay(ledger).q[:, 0] == pytest.approx([1 / 2, 1 / 2, 2 / 3])


@pytest.mark.parametrize(("zone", "known"), [("Asia/Tokyo", 1), ("America/New_York", 0)])
def test_local_times_are_placed_by_the_timezone(ledger_of, zone, known):
    ledger = ledger_of(
        design_of(),
        timezone=zone,
        assignments="participant,arm,assigned_at 1,A,2024-01-01T00:00Z 2,B,2024-01-05T13:00+01:00",
        outcomes="participant,outcome,known_at 1,1,2024-01-05T12:00",
    )
    assert explain(ledger, "2").history.n["A"] == known
