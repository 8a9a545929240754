"""Each check, on trials small enough to work by hand.

Under uniform priors, one success on A gives π_A = 2/3, two give 3/4, and one failure 1/3.
"""

import sqlite3
from math import comb

import pytest

from folders import design_of, hour
from trial_replay import audit, explain

EXACT = {"records": {"draws": "exact"}}
IMMEDIATE = {"records": {"draws": "exact", "outcomes": "immediate"}}


def failed(result):
    return [finding.check for finding in result.findings]


@pytest.fixture
def two_decisions(ledger_of):
    """A success on A, known in good time; then a second decision with these columns."""

    def run(design=None, arm="B", **cells):
        first = {
            "participant": "1",
            "arm": "A",
            "assigned_at": hour(0),
            "outcome": 1,
            "known_at": hour(1),
        }
        first |= {name: "0.50" for name in cells if name.startswith(("q", "pi"))}
        second = {"participant": "2", "arm": arm, "assigned_at": hour(2)} | cells
        return audit(ledger_of(design or design_of(top=EXACT), assignments=[first, second]))

    return run


@pytest.mark.parametrize(
    ("cells", "verdict", "checks"),
    [
        ({"q_A": "0.6667", "q_B": "0.3333"}, "pass", []),
        ({"q_A": "0.67", "q_B": "0.33"}, "pass", []),
        ({"q_A": "0.6700", "q_B": "0.3300"}, "pass", []),
        ({"q_A": "0.6701", "q_B": "0.3299"}, "fail", ["q"]),
        ({"q_A": "0.6666", "q_B": "0.3334"}, "pass", []),
        ({"q_A": "0.6665", "q_B": "0.3335"}, "fail", ["q"]),
        ({"q": "0.333"}, "pass", []),
        ({"q": "0.667"}, "fail", ["q"]),
        ({"q_A": "0.667"}, "pass", []),
        ({"q_A": "0.667", "q_B": "0.333", "q": "0.400"}, "fail", ["q"]),
        ({"q_A": "0.8", "q_B": "0.4"}, "fail", ["simplex"]),
        ({"q_A": "1.2", "q_B": "-0.2"}, "fail", ["simplex"]),
        ({"pi_A": "0.7", "pi_B": "0.3", "q_A": "0.7", "q_B": "0.3"}, "fail", ["pi"]),
        ({"pi_A": "0.667", "pi_B": "0.333", "q_A": "0.7", "q_B": "0.3"}, "fail", ["q"]),
        ({"pi_A": "0.667", "pi_B": "0.333"}, "incomplete", []),
        ({}, "incomplete", []),
        ({"eligible": "A", "q_A": "1", "q_B": "0"}, "fail", ["assignment"]),
        ({"participant": "1", "q": "0.333"}, "fail", ["assignment"]),
    ],
)
def test_one_fault_gives_one_finding(two_decisions, cells, verdict, checks):
    result = two_decisions(**cells)
    assert (result.verdict, failed(result)) == (verdict, checks)


@pytest.mark.parametrize(
    ("records", "pi", "status"),
    [
        ({"draws": 1000}, "0.700", "passed"),
        ({"draws": 1000}, "0.750", "failed"),
        ({"draws": 100_000}, "0.700", "failed"),
        ({}, "0.700", "ambiguous"),
        ({}, "0.750", "failed"),
        ({}, "0.667", "passed"),
        ({"draws": "exact", "decimals": 1}, "0.700", "passed"),
    ],
)
@pytest.mark.parametrize("quantity", ["pi", "q"])
def test_monte_carlo_error(two_decisions, records, pi, status, quantity):
    cells = {f"{quantity}_A": pi, f"{quantity}_B": f"{1 - float(pi):.3f}"}
    assert two_decisions(design_of(top={"records": records}), **cells).checks[quantity] == status


def test_significant_digits_are_not_mistaken_for_decimals(ledger_of):
    rows = [{"participant": n, "arm": "AB"[n % 2], "outcome": n % 2} for n in range(16)]
    for number, row in enumerate(rows):
        # a failures on A and b successes on B: π_A = 1/C(a + b + 2, a + 1).
        pi = 1 / comb(number + 2, (number + 1) // 2 + 1)
        row |= {"pi_A": f"{pi:g}", "pi_B": f"{1 - pi:g}"}
    assert audit(ledger_of(design_of(top=IMMEDIATE), assignments=rows)).checks["pi"] == "passed"


def test_an_external_pi_cannot_pass_but_q_is_held_to_it(two_decisions):
    design = design_of(outcome={"model": "external", "better": "higher"}, gamma=0.5)
    good = two_decisions(design, pi_A="0.80", pi_B="0.20", q_A="0.667", q_B="0.333")
    assert (good.verdict, good.checks["pi"], good.checks["q"]) == (
        "incomplete",
        "unchecked",
        "passed",
    )
    assert failed(two_decisions(design, pi_A="0.80", pi_B="0.20", q_A="0.8", q_B="0.2")) == ["q"]
    assert two_decisions(design, q_A="0.8", q_B="0.2").verdict == "incomplete"


def test_a_suspended_arm_cannot_be_given_but_a_rounded_zero_can(two_decisions):
    assert failed(two_decisions(design_of(top=EXACT, suspend_below=0.4))) == ["assignment"]
    assert two_decisions(design_of(top=EXACT, gamma=8), q_A="1.00", q_B="0.00").verdict == "pass"


@pytest.mark.parametrize(("limits", "checks"), [("proportional", ["q", "limits"]), ("clip", ["q"])])
def test_a_floor_that_was_ignored(two_decisions, limits, checks):
    design = design_of(top=EXACT, floor=0.4, limits=limits)
    assert failed(two_decisions(design, q_A="0.667", q_B="0.333")) == checks


@pytest.mark.parametrize(
    ("q", "status"),
    [
        ("0.5000", "passed"),
        ("0.6667", "ambiguous"),
        ("0.3333", "ambiguous"),
        ("0.6000", "failed"),
        ("0.7500", "failed"),
    ],
)
def test_outcomes_on_the_day_of_a_decision(ledger_of, q, status):
    ledger = ledger_of(
        design_of(top=EXACT),
        assignments=f"participant,arm,assigned_at,q 1,A,2024-01-01,0.5 2,A,2024-01-01,0.5 3,A,2024-01-02,{q}",
        outcomes="participant,outcome,known_at 1,1,2024-01-02 2,0,2024-01-02T09:30",
    )
    result = audit(ledger)
    assert result.checks["q"] == status
    assert explain(ledger, "3").q_range["A"] == pytest.approx((1 / 3, 2 / 3))
    if status == "ambiguous":
        assert result.ambiguous[0].participants == ["3"]
        assert "A 0.3333 to 0.6667" in result.ambiguous[0].summary


@pytest.mark.parametrize(("q", "verdict"), [("0.6000", "incomplete"), ("0.9999", "fail")])
def test_too_many_ties_to_try_are_bounded(ledger_of, q, verdict):
    rows = [
        {"participant": n, "arm": "AB"[n % 2], "assigned_at": "2024-01-01", "q": "0.5"}
        for n in range(24)
    ]
    outcomes = [
        {"participant": n, "outcome": n // 2 % 2, "known_at": "2024-01-02"} for n in range(24)
    ]
    rows.append({"participant": "last", "arm": "A", "assigned_at": "2024-01-02", "q": q})
    assert (
        audit(ledger_of(design_of(top=EXACT), assignments=rows, outcomes=outcomes)).verdict
        == verdict
    )


@pytest.mark.parametrize(
    ("top", "q", "verdict"),
    [
        (EXACT, "0.333", "incomplete"),
        (EXACT, "0.500", "incomplete"),
        (IMMEDIATE, "0.333", "pass"),
        (IMMEDIATE, "0.500", "fail"),
    ],
)
def test_outcomes_with_no_time_must_be_declared_immediate(ledger_of, top, q, verdict):
    ledger = ledger_of(
        design_of(top=top), assignments=f"participant,arm,outcome,q 1,A,1,0.5 2,B,0,{q}"
    )
    assert audit(ledger).verdict == verdict


def test_a_backdated_outcome_cannot_buy_a_pass(ledger_of):
    design = design_of(top=EXACT)
    rows = "participant,arm,assigned_at,q 1,A,2024-01-01,0.500 2,A,2024-01-03,0.667"
    ledger = ledger_of(design, assignments=rows)
    before = audit(ledger)
    ledger_of(
        design,
        into=ledger,
        assignments=rows,
        outcomes="participant,outcome,known_at 1,1,2024-01-02",
    )
    after = audit(ledger)
    assert (before.verdict, after.verdict) == ("fail", "incomplete")
    assert (after.ambiguous[0].participants, after.ambiguous[0].events) == (["2"], [6])
    assert audit(ledger, as_of=before.provenance.events).findings == before.findings


def test_a_longer_export_is_no_backdating(ledger_of):
    design, header = design_of(top=EXACT), "participant,arm,assigned_at,q,outcome,known_at"
    ledger = ledger_of(design, assignments=f"{header} 1,A,2024-01-01,0.500,,")
    longer = f"{header} 1,A,2024-01-01,0.500,1,2024-01-02 2,A,2024-01-03,0.667,,"
    assert audit(ledger_of(design, into=ledger, assignments=longer)).verdict == "pass"


def test_a_backdated_amendment_is_listed(ledger_of):
    design, rows = (
        design_of(rule="fixed"),
        "participant,arm,assigned_at,q 1,A,2024-01-01,0.5 2,A,2024-01-03,0.75",
    )
    ledger = ledger_of(design, assignments=rows)
    later = design_of(rule="fixed", start={"A": 3, "B": 1})
    ledger_of(
        design,
        into=ledger,
        assignments=rows,
        later=later,
        amendments="effective_at,design,reason 2024-01-02,later.toml,x",
    )
    result = audit(ledger)
    assert (result.verdict, result.ambiguous[0].participants) == ("incomplete", ["2"])


@pytest.mark.parametrize(("policy", "compared"), [("renormalise", 2), ("recompute", 1)])
def test_a_restricted_participant_inherits_q_only_under_renormalise(ledger_of, policy, compared):
    ledger = ledger_of(
        design_of("ABC", top=EXACT | {"updates": {"when": "recorded"}}, ineligible=policy),
        assignments="participant,arm,assigned_at,eligible 1,A,2024-01-02, 2,A,2024-01-03,A|B",
        updates="update,data_cutoff,effective_at,q_A,q_B,q_C U,2024-01-01,2024-01-01,0.3333,0.3333,0.3333",
    )
    result = audit(ledger)
    assert (result.compared, result.arms["A"].expected) == (
        compared,
        pytest.approx(5 / 6, abs=1e-3),
    )


@pytest.mark.parametrize(
    ("superiority", "stopped", "later", "checks"),
    [
        (0.6, "superiority", "", []),
        (0.7, "superiority", "", ["stopping"]),
        (2 / 3, "superiority", "", ["stopping"]),
        (0.6, "", "2,A,2024-01-09", ["stopping"]),
        (0.6, "superiority", "2,A,2024-01-09", ["assignment"]),
        (0.7, "", "2,A,2024-01-09", []),
    ],
)
def test_recorded_stops(ledger_of, superiority, stopped, later, checks):
    top = EXACT | {"updates": {"when": "recorded"}, "stopping": {"superiority": superiority}}
    ledger = ledger_of(
        design_of(top=top),
        assignments=f"participant,arm,assigned_at 1,A,2024-01-01 {later}",
        outcomes="participant,outcome,known_at 1,1,2024-01-02",
        updates=f"update,data_cutoff,effective_at,stopped U,2024-01-03,2024-01-04,{stopped}",
    )
    assert failed(audit(ledger)) == checks


@pytest.mark.parametrize(
    ("inferiority", "second", "checks"),
    [
        (0.2, "B,0,0.5,0.5", []),
        (0.2, "B,,0.5,0.5", []),
        (0.2, "B,0.1667,0.4167,0.4167", ["stopping"]),
        (0.1, "B,,0.5,0.5", ["stopping"]),
    ],
)
def test_drops_that_show_only_in_q(ledger_of, inferiority, second, checks):
    # After one failure on A, π is (1/6, 5/12, 5/12).
    ledger = ledger_of(
        design_of("ABC", top=IMMEDIATE | {"stopping": {"inferiority": inferiority}}),
        assignments=f"participant,outcome,arm,q_A,q_B,q_C 1,0,A,0.3333,0.3333,0.3333 2,,{second}",
    )
    assert failed(audit(ledger)) == checks


def test_no_decisions_is_no_pass(ledger_of):
    assert audit(ledger_of(design_of(), assignments="participant,arm")).verdict == "incomplete"


def test_an_edited_event_fails_integrity_alone(ledger_of):
    ledger = ledger_of(design_of(), assignments="participant,arm,q 1,A,0.5 2,B,0.5")
    with sqlite3.connect(ledger) as database:
        for (name,) in database.execute(
            "SELECT name FROM sqlite_master WHERE type = 'trigger'"
        ).fetchall():
            database.execute(f"DROP TRIGGER {name}")
        database.execute("""UPDATE events SET body = replace(body, '"arm":"B"', '"arm":"A"')""")
    result = audit(ledger)
    assert (result.verdict, failed(result), result.findings[0].events) == (
        "fail",
        ["integrity"],
        [4],
    )


def test_exploration_gives_two_arms_a_half_each_whatever_their_pi(two_decisions):
    design = design_of(outcome={"model": "external", "better": "higher"}, rule="exploration")
    assert failed(two_decisions(design, pi_A="0.98", pi_B="0.02", q_A="0.60", q_B="0.40")) == ["q"]


def test_short_numbers_do_not_loosen_a_column(ledger_of):
    design = design_of(rule="fixed", start={"A": 504, "B": 496})
    ledger = ledger_of(design, assignments="participant,arm,q 1,A,0.504 2,A,0.5 3,B,0.496")
    assert audit(ledger).findings[0].participants == ["2"]


def test_immediate_does_not_speak_for_a_gap_among_known_times(ledger_of):
    rows = "participant,arm,assigned_at,q 1,A,2024-01-01,0.5 2,A,2024-01-02,0.667"
    outcomes = "participant,outcome,known_at 1,1, 2,1,2024-01-09"
    ledger = ledger_of(design_of(top=IMMEDIATE), assignments=rows, outcomes=outcomes)
    assert audit(ledger).verdict == "incomplete"
