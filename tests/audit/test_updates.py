"""Recorded updates, with and without times. Participant n is assigned on day n + 1."""

import pytest

from folders import design_of, hour
from trial_replay import audit, explain, replay

RECORDED = {"records": {"draws": "exact"}, "updates": {"when": "recorded"}}
EVERY_TWO = RECORDED | {"updates": {"when": 2}}
EXTERNAL = {"model": "external", "better": "higher"}


def update(after, cutoff=None, **cells):
    cutoff = hour(24 * (after if cutoff is None else cutoff) - 2)
    times = {"data_cutoff": cutoff, "effective_at": hour(24 * after - 1)}
    return {"update": f"U{after}"} | times | (cells or {"q_A": "0.5", "q_B": "0.5"})


def people(*updates, timed=True):
    return [
        {"participant": number, "arm": "AB"[number % 2], "update": name}
        | ({"assigned_at": hour(24 * number)} if timed else {})
        for number, name in enumerate(updates)
    ]


def checks(result):
    return [each.check for each in result.findings], [each.check for each in result.ambiguous]


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize(
    ("updates", "names", "failures"),
    [
        ([0, 2, 4], "U0 U0 U2 U2 U4 U4", []),
        ([0, 4], "U0 U0 U0 U0 U4 U4", ["update"]),
        ([0, 1, 2, 4], "U0 U1 U2 U2 U4 U4", ["update"]),
        ([0, 2, 4], "U0 U0 U2 U2 U4 U2", ["update"]),
    ],
)
def test_the_schedule_and_the_update_in_force(ledger_of, timed, updates, names, failures):
    tables = {
        "assignments": people(*names.split(), timed=timed),
        "updates": list(map(update, updates)),
    }
    assert checks(audit(ledger_of(design_of(top=EVERY_TWO), **tables))) == (failures, [])


def test_one_slow_update_does_not_serve_every_count(ledger_of):
    names, updates = [*["U0"] * 3, *["U3"] * 12], [update(0), update(3, cutoff=0)]
    ledger = ledger_of(design_of(top=EVERY_TWO), assignments=people(*names), updates=updates)
    assert checks(audit(ledger))[0] == ["update"]


def test_punctual_updates_on_old_data_are_no_pass(ledger_of):
    rows = [
        row | {"outcome": 1, "known_at": hour(24 * row["participant"] + 1)}
        for row in people(*[""] * 12)
    ]
    updates = [update(after, cutoff=0) for after in (0, 4, 8)]
    design = design_of(top=RECORDED | {"updates": {"when": 4}})
    assert checks(audit(ledger_of(design, assignments=rows, updates=updates))) == (
        [],
        ["timeliness"],
    )


def test_another_stratums_update(ledger_of):
    updates = [update(0) | {"update": name, "stratum": name} for name in "xy"]
    rows = [row | {"stratum": "x"} for row in people("x", "y", timed=False)]
    design = design_of(top=RECORDED | {"strata": ["x", "y"]})
    (finding,) = audit(ledger_of(design, assignments=rows, updates=updates)).findings
    assert (finding.participants, "another stratum" in finding.summary) == (["1"], True)


@pytest.mark.parametrize(("pi", "verdict"), [("0.80", "incomplete"), ("0.60", "fail")])
def test_an_external_pi_must_be_its_updates(ledger_of, pi, verdict):
    cells = {"pi_A": pi, "pi_B": f"{1 - float(pi):.2f}", "q": pi}
    ledger = ledger_of(
        design_of(outcome=EXTERNAL, top=RECORDED),
        assignments=[people("U0")[0] | cells],
        updates=[update(0, pi_A="0.80", pi_B="0.20")],
    )
    assert audit(ledger).verdict == verdict


@pytest.mark.parametrize(("pi", "failures"), [("0.005", []), ("0.400", ["stopping"])])
def test_a_drop_is_judged_on_the_dropped_arms_recorded_pi(ledger_of, pi, failures):
    cells = {"active": "A|B", "pi_A": "0.5", "pi_B": "0.5", "pi_C": pi}
    design = design_of("ABC", EXTERNAL, RECORDED | {"stopping": {"inferiority": 0.01}})
    ledger = ledger_of(design, assignments=people("U0"), updates=[update(0, **cells)])
    assert checks(audit(ledger))[0] == failures


def test_a_drop_shown_by_empty_cells_and_judged_by_no_rule(ledger_of):
    third = dict.fromkeys(["q_A", "q_B", "q_C"], "0.3333")
    tables = {"assignments": people("U0", "U1"), "updates": [update(0, **third), update(1)]}
    result = audit(ledger_of(design_of("ABC", top=RECORDED), **tables))
    assert checks(result) == ([], ["stopping"])
    assert "dropped C" in result.ambiguous[0].summary


@pytest.mark.parametrize(
    ("reason", "status"),
    [
        ("superiority", "failed"),
        (" Superiority", "failed"),
        ("futility", "failed"),
        ("TRUE", "ambiguous"),
        ("superiority not shown", "ambiguous"),
        ("safety", "passed"),
        ("operational", "passed"),
        ("continue", "passed"),
        ("following a safety review", "ambiguous"),
        ("lack of efficacy", "ambiguous"),
        ("FALSE", "passed"),
    ],
)
def test_a_stop_fails_only_if_it_claims_the_rule(ledger_of, reason, status):
    design = design_of(top=RECORDED | {"stopping": {"superiority": 0.99}})
    ledger = ledger_of(
        design, assignments=people("U0"), updates=[update(0), update(1, stopped=reason)]
    )
    assert audit(ledger).checks["stopping"] == status


@pytest.mark.parametrize(
    ("cutoff", "known", "q", "status"),
    [
        ("2024-01-05", "2024-01-05T18:00", "0.5000", "passed"),
        ("2024-01-05", "2024-01-05T18:00", "0.6667", "ambiguous"),
        ("2024-01-05T08:00", "2024-01-05T08:00:40", "0.5000", "ambiguous"),
        ("2024-01-05T08:00", "2024-01-05T08:00", "0.5000", "failed"),
    ],
)
def test_the_edge_of_a_cutoff(ledger_of, cutoff, known, q, status):
    ledger = ledger_of(
        design_of(top=RECORDED),
        assignments=f"participant,arm,assigned_at,q 1,A,2024-01-01,0.5 2,A,2024-01-05T10:00,{q}",
        outcomes=f"participant,outcome,known_at 1,1,{known}",
        updates=f"update,data_cutoff,effective_at U,{cutoff},2024-01-05T09:00",
    )
    assert audit(ledger).checks["q"] == status


def test_an_amendment_between_updates_brings_its_own_pi(ledger_of):
    ledger = ledger_of(
        design_of("AB", top=RECORDED),
        later=design_of("ABC", top=RECORDED),
        amendments=f"effective_at,design,reason {hour(12)},later.toml,new",
        assignments=[
            row | {"q": q} for row, q in zip(people("U0", "U0"), ["0.5", "0.3333"], strict=True)
        ],
        updates=[update(0, pi_A="0.5", pi_B="0.5")],
    )
    result = audit(ledger)
    assert (checks(result), result.compared) == (([], []), 2)


@pytest.mark.parametrize(
    "assignments",
    [
        "participant,arm,q 1,A,0.5 2,A,0.5",
        "participant,arm,q,order,assigned_at 1,A,0.5,3,2024-01-01 2,A,0.5,2,2024-01-09 3,A,0.5,1,2024-01-01",
    ],
)
def test_a_trial_that_never_adapted_cannot_hide_behind_its_times(ledger_of, assignments):
    outcomes = "participant,outcome,known_at 1,1,2024-01-02"
    assert (
        audit(ledger_of(design_of(), assignments=assignments, outcomes=outcomes)).verdict
        == "incomplete"
    )


def test_a_suspended_arm_is_not_taken_for_a_dropped_one(ledger_of):
    top = {"records": {"draws": 10, "outcomes": "immediate"}, "stopping": {"inferiority": 0.1}}
    ledger = ledger_of(
        design_of("ABC", top=top, suspend_below=0.25),
        assignments="participant,arm,outcome,pi_A,pi_B,pi_C,q_A,q_B,q_C 1,A,0,,,,,, "
        "2,B,,0.2,0.4,0.4,0,0.5,0.5",
    )
    assert replay(ledger).pi[1, 0] == pytest.approx(1 / 6)


def test_replay_sets_the_update_in_force_beside_the_one_that_was_used(ledger_of):
    ledger = ledger_of(
        design_of(top=RECORDED),
        assignments=people("U0", "U0"),
        outcomes=[{"participant": 0, "outcome": 1, "known_at": hour(1)}],
        updates=[update(0), update(1, q_A="0.6667", q_B="0.3333")],
    )
    story = explain(ledger, "1")
    assert (story.q["A"], story.recorded_q["A"]) == pytest.approx((2 / 3, 0.5))


@pytest.mark.parametrize(("n", "verdict"), [(3, "pass"), (2, "incomplete"), (4, "fail")])
def test_n_is_unsure_on_the_day_that_an_update_took_effect(ledger_of, n, verdict):
    # The other stratum's two participants may have come before the update, or after it.
    q = 1 / (1 + 2 ** -(n / 8))
    ledger = ledger_of(
        design_of(top=RECORDED | {"strata": ["x", "y"], "planned_size": 4}, gamma="n/2N"),
        assignments=f"""participant,arm,stratum,assigned_at,q 1,A,x,2024-01-01,0.5
            2,A,y,2024-01-05,0.5 3,A,y,2024-01-05,0.5 4,A,x,2024-01-05,{q:.6f}""",
        outcomes="participant,outcome,known_at 1,1,2024-01-02",
        updates="update,data_cutoff,effective_at U,2024-01-03,2024-01-05",
    )
    assert audit(ledger).verdict == verdict
