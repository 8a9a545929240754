"""Updates by the calendar, burn-in by outcomes, and arms drawn ahead of arrival."""

from datetime import UTC, datetime, timedelta

import pytest

from folders import design_of, hour, parsed
from trial_replay import InputError, LiveTrial, audit, init, replay, simulate, whatif
from trial_replay.simulation.scenario import Scenario
from two_arms import DAY, trial

MONTHLY = {"updates": {"when": "30 days"}}
SCENARIO = Scenario(means={"A": 0.3, "B": 0.6}, accrual=1.0)


def without_updates(cutoffs):
    """One a day at 9:00 with outcomes at 12:00, so a cut at 1:00 holds what one at 9:00 does."""
    design, tables = trial(130, updates=[(day, day) for day in cutoffs], top=MONTHLY)
    return design, tables | {"updates": []}


@pytest.mark.parametrize(
    ("cutoffs", "verdict"),
    [([30, 60, 90, 120], "pass"), ([30, 90, 120], "fail"), ([28, 56, 84, 112], "fail")],
)
def test_history_is_frozen_at_each_due_time(ledger_of, cutoffs, verdict):
    design, tables = without_updates(cutoffs)
    assert audit(ledger_of(design, **tables)).verdict == verdict


def test_an_outcome_between_the_due_time_and_the_next_participant_is_left_out(ledger_of):
    rows = f"""participant,arm,assigned_at,outcome,known_at
        1,A,{hour(0)},1,{hour(23)} 2,B,{hour(1)},0,{hour(25)} 3,A,{hour(30)},, 4,A,{hour(49)},,"""
    ledger = ledger_of(design_of(top={"updates": {"when": "1 day"}}), assignments=rows)
    assert replay(ledger).q[:, 0] == pytest.approx([1 / 2, 1 / 2, 2 / 3, 5 / 6])


def test_a_calendar_with_no_times_cannot_be_checked(ledger_of):
    design, tables = without_updates([30, 60, 90, 120])
    for row in tables["assignments"]:
        del row["assigned_at"]
    assert audit(ledger_of(design, **tables)).verdict == "incomplete"


@pytest.mark.parametrize(
    ("updates", "within", "failed"),
    [
        ([(31, 33), (61, 62), (91, 95)], "7 days", []),
        ([(31, 33), (61, 70), (91, 95)], "7 days", ["timeliness"]),
        ([(31, 33), (91, 95)], "60 days", ["update"]),
        ([(31, 33), (45, 46), (61, 62), (91, 95)], "60 days", ["update"]),
    ],
)
def test_recorded_updates_are_held_to_the_calendar(ledger_of, updates, within, failed):
    top = {"updates": {"when": "30 days", "within": within}}
    design, tables = trial(115, updates=updates, top=top)
    result = audit(ledger_of(design, **tables))
    assert [each.check for each in result.findings] == failed
    assert result.verdict == ("fail" if failed else "pass")


def test_a_live_trial_freezes_its_history_when_an_update_falls_due(tmp_path, monkeypatch):
    ledger, seed, start = tmp_path / "trial.db", tmp_path / "seed", datetime(2024, 1, 1, tzinfo=UTC)
    hours = [0]
    for module in ("ledger.bodies", "replay.live.randomising", "replay.live.stamping"):
        monkeypatch.setattr(
            f"trial_{module}.now",
            lambda: f"{start + timedelta(hours=hours[0]):%Y-%m-%dT%H:%M:%S.%fZ}",
        )
    init(ledger, parsed(top={"updates": {"when": "1 day"}}), seed)
    with LiveTrial(ledger, seed) as live:
        first, _ = live.assign("1"), live.assign("2")
        live.outcome("1", 1)
        hours[0] = 23
        assert live.assign("3", unblind=True).q[first.arm] == 0.5
        hours[0] = 25
        live.outcome("2", 0)
        assert live.assign("4", unblind=True).q[first.arm] == pytest.approx(2 / 3)
        hours[0] = 49
        assert live.assign("5", unblind=True).q[first.arm] != pytest.approx(2 / 3)
    assert audit(ledger).verdict == "pass"


@pytest.mark.parametrize(
    "design",
    [
        parsed(gamma=0.5, top=MONTHLY | {"planned_size": 120}),
        parsed(burn_in={"outcomes_per_arm": 8}, top={"planned_size": 60}),
        parsed(
            burn_in={"outcomes_per_arm": 8},
            top={"planned_size": 90, "updates": {"when": 5}, "stopping": {"superiority": 0.6}},
        ),
    ],
)
def test_a_simulated_trial_passes_and_is_unchanged_by_its_own_design(tmp_path, design):
    ledger = tmp_path / "trial.db"
    result = simulate(SCENARIO, design, reps=20, save=ledger, workers=1)
    assert result.designs[0].size.mean >= 16
    assert audit(ledger).verdict == "pass"
    change = whatif(ledger, reps=5, workers=1).designs[0].counterfactual.outcome_total_change
    assert (change.low, change.high) == (0, 0)


def test_a_calendar_is_not_simulated_without_accrual():
    with pytest.raises(InputError, match="need `accrual`"):
        simulate(Scenario(means=SCENARIO.means), parsed(top=MONTHLY | {"planned_size": 50}))


def test_burn_in_lasts_until_every_arm_has_its_outcomes(ledger_of):
    rows = "participant,arm,outcome 1,A,1 2,A,1 3,B,0 4,A, 5,B,0 6,A,"
    ledger = ledger_of(design_of(burn_in={"outcomes_per_arm": 2}), assignments=rows)
    assert replay(ledger).q[:, 0] == pytest.approx([0.5] * 5 + [19 / 20])


@pytest.mark.parametrize(("column", "verdict"), [("drawn_at", "pass"), ("packed", "fail")])
def test_a_kit_is_held_to_what_was_known_when_it_was_drawn(ledger_of, column, verdict):
    design, tables = trial(80)
    for day, row in enumerate(tables["assignments"]):
        row |= {column: row["assigned_at"], "assigned_at": hour((day + 2 + day % 3) * DAY + 10)}
    assert audit(ledger_of(design, **tables)).verdict == verdict


def test_a_kit_cannot_be_drawn_after_it_was_used(ledger_of):
    rows = f"participant,arm,q,assigned_at,drawn_at 1,A,0.5,{hour(1)},{hour(0)} 2,B,0.5,{hour(2)},{hour(3)}"
    (finding,) = audit(ledger_of(design_of(rule="fixed"), assignments=rows)).findings
    assert (finding.check, finding.participants) == ("assignment", ["2"])


def test_with_kits_the_calendar_may_count_from_the_first_draw(ledger_of):
    design, tables = without_updates([30, 60, 90, 120])
    for day, row in enumerate(tables["assignments"]):
        row |= {"drawn_at": row["assigned_at"], "assigned_at": hour((day + 4) * DAY)}
    result = audit(ledger_of(design, **tables))
    assert (result.verdict, "the first kit drawn" in " ".join(result.assumptions)) == ("pass", True)


def test_same_day_outcomes_are_not_blamed_on_draws(ledger_of):
    design, tables = trial(80, report=lambda rng, number, arm, value: [(7, value)])
    for row in tables["outcomes"]:
        row["known_at"] = hour((row["participant"] + 8) * DAY)[:10]
    doubts = audit(ledger_of(design | {"records": {}}, **tables)).ambiguous
    assert doubts
    assert all("from the same day" in each.summary for each in doubts)
