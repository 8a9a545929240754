"""Importing again: rows are completed or restated, and never doubled or lost."""

import json
from datetime import UTC, datetime, timedelta
from io import BytesIO

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from folders import design_of, hour
from trial_ledger.errors import InputError
from trial_ledger.listing import read_log
from trial_replay.auditing import audit
from trial_replay.history.load import load
from trial_replay.intake import append_events
from trial_replay.live import LiveTrial

THREE = "participant,arm,assigned_at 1,A,2024-01-01 2,B,2024-01-02 3,A,2024-01-03"
T1, T2, T3 = "2024-02-01", "2024-02-02", "2024-02-03"


def table(text):
    return "\n".join(text.split())


def append(ledger, *events):
    return append_events(ledger, BytesIO("\n".join(map(json.dumps, events)).encode()))


def changes_in(ledger):
    return [(each.table, each.name, each.changes) for each in load(ledger).restatements]


def outcomes_of_first(ledger):
    rows = load(ledger).outcomes
    rows = rows[rows.owner == 0]
    return [f"{value:g},{time.decode()}" for value, time in zip(rows.value, rows.time, strict=True)]


def full_row(n):
    share = round(0.3 + n / 71, 6)
    return {
        "participant": f"P{n}",
        "arm": "AB"[n % 3 > 0],
        "assigned_at": hour(n * 7.31 + 1.0025),
        "q_A": share,
        "q_B": round(1 - share, 6),
        "pi_A": share,
        "eligible": "A|B",
        "outcome": n % 2,
        "known_at": hour(n * 7.31 + 30.0225),
    }


@st.composite
def exports(draw):
    """Some rows of one trial, with some columns, at some precision."""
    dropped = draw(st.sets(st.sampled_from(list(full_row(0))[2:])))
    dropped |= {"known_at"} if "outcome" in dropped else set()
    length, padding = draw(st.sampled_from([(19, ""), (16, ""), (10, ""), (10, "T00:00:00")]))
    rows = [full_row(n) for n in range(draw(st.integers(1, 5)))]
    for row in rows:
        row |= {key: row[key][:length] + padding for key in ("assigned_at", "known_at")}
        row |= dict.fromkeys(draw(st.sets(st.sampled_from(["q_A", "assigned_at"]))), "")
    return [{key: row[key] for key in row if key not in dropped} for row in rows]


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(exports(), min_size=1, max_size=3), st.integers(0, 3))
def test_partial_exports_in_any_order_add_up_to_the_whole(ledger_of, parts, at):
    whole, ledger = [full_row(n) for n in range(5)], None
    for rows in [*parts[:at], whole, *parts[at:]]:
        ledger = ledger_of(design_of(), into=ledger, assignments=rows)
    found = load(ledger)
    assert (found.restatements, found.earlier_versions) == ([], [])
    assert found.decisions.time.astype(str).tolist() == [row["assigned_at"] for row in whole]
    assert found.decisions.q.tolist() == [[row["q_A"], row["q_B"]] for row in whole]
    assert found.outcomes.value.tolist() == [row["outcome"] for row in whole]
    assert found.outcomes.time.astype(str).tolist() == [row["known_at"] for row in whole]


def test_a_completed_row_has_the_source_of_its_q_and_is_not_backdated(ledger_of):
    design = design_of(top={"records": {"draws": "exact"}})
    rows = ["1,A,2024-01-01,1,2024-01-02", "2,A,2024-01-03,,"]
    header = "participant,arm,assigned_at,outcome,known_at"
    ledger = ledger_of(design, assignments=" ".join([header, *rows]))
    later = f"{header},q,order {rows[0]},0.500,1 {rows[1]},0.667,2"
    found = load(ledger_of(design, into=ledger, assignments=later))
    assert [found.sources[each].batch.seq for each in found.decisions.origin.source] == [6, 6]
    assert found.decisions.origin.seq.tolist() == [3, 4]
    assert audit(ledger).verdict == "pass"


def test_an_outcome_backdated_along_with_a_completion_is_still_found(ledger_of):
    design = design_of(top={"records": {"draws": "exact"}})
    header = "participant,arm,assigned_at"
    ledger = ledger_of(design, assignments=f"{header} 1,A,2024-01-01 2,A,2024-01-03")
    later = f"{header},q,outcome,known_at 1,A,2024-01-01,0.500,1,2024-01-02 2,A,2024-01-03,0.667,,"
    result = audit(ledger_of(design, into=ledger, assignments=later))
    assert result.verdict == "incomplete"
    assert "--as-of 4 " in result.ambiguous[0].summary
    assert load(ledger, as_of=4).size == 2


@pytest.mark.parametrize(
    ("known_at", "q", "verdict"), [("2024-01-02", 0.667, "pass"), (T1, 0.5, "incomplete")]
)
def test_dating_an_immediate_outcome_is_backdating_if_it_changes_a_history(
    ledger_of, known_at, q, verdict
):
    design = design_of(top={"records": {"draws": "exact", "outcomes": "immediate", "decimals": 3}})
    rows = f"participant,arm,assigned_at,q 1,A,2024-01-01,0.5 2,A,2024-01-03,{q}"
    ledger = ledger_of(design, assignments=rows, outcomes="participant,outcome 1,1")
    dated = f"participant,outcome,known_at 1,1,{known_at}"
    assert audit(ledger_of(design, ledger, assignments=rows, outcomes=dated)).verdict == verdict


def test_each_version_is_kept_and_an_old_export_changes_nothing(trial, cli):
    first, second, third = (
        table(f"participant,arm,q_A{more} 1,{arm},{q}{more and ',1'} 2,B,0.5{more and ',2'}")
        for arm, q, more in [("A", 0.5, ""), ("A", 0.7, ",order"), ("B", 0.9, "")]
    )
    study = trial(assignments_csv=first)
    study.run()
    printed = cli("import", study.ledger, study.write(assignments_csv=second).folder).stdout
    assert "Completed 1 assignment" in printed
    assert "Restated 1 assignment, changing q_A" in printed
    study.write(assignments_csv=third).run()
    result = study.write(assignments_csv=first).run()
    assert (result.added, result.outdated) == ({}, 1)
    assert changes_in(study.ledger) == [
        ("assignment", "1", {"q_A": (0.5, 0.7)}),
        ("assignment", "1", {"arm": ("A", "B"), "q_A": (0.7, 0.9)}),
    ]
    found = load(study.ledger)
    states = [each.decisions[0] for each in [*found.earlier_versions, found]]
    assert [(row.arm, row.q[0], row.order, row.origin.source) for row in states] == [
        (0, 0.5, 1, 1),
        (0, 0.7, 1, 3),
        (1, 0.9, 1, 5),
    ]
    assert study.write(assignments_csv=first + "\n").run().restated == {"assignment": 1}


def test_earlier_versions_are_the_first_and_the_latest_seven(trial):
    study = trial()
    for tenths in range(11):
        study.write(assignments_csv=f"participant,arm,q\n1,A,{tenths / 10}").run()
    shown = [each.decisions.q_assigned[0] for each in load(study.ledger).earlier_versions]
    assert shown == [0, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]


@pytest.mark.parametrize(
    ("first", "later", "expected", "restated"),
    [
        (f"1,{T1}", f"0,{T1}", f"0,{T1}", {"outcome": (1, 0)}),
        (f"1,{T1}", "0,", f"0,{T1}", {"outcome": (1, 0)}),
        ("1,", "0,", "0,", {"outcome": (1, 0)}),
        ("1,", f"1,{T1}", f"1,{T1}", None),
        (f"1,{T1}", f",{T1}", f"1,{T1}", None),
        (f"1,{T1}", f"1,{T2}", f"1,{T2}", {"known_at": (T1, T2)}),
        (f"1,{T1}", f"0,{T2}", f"1,{T1} 0,{T2}", None),
        (f"1,{T1}", f",{T2}", f"1,{T1} nan,{T2}", None),
        (f"1,{T2}", f"0,{T1} 1,{T2}", f"0,{T1} 1,{T2}", None),
        (f"1,{T1}", f"0,{T2} 1,{T3}", f"1,{T1} 0,{T2} 1,{T3}", None),
        (f"1,{T1} 0,{T2}", f"1,{T3}", f"1,{T1} 0,{T2} 1,{T3}", None),
        (f"1, 0,{T2}", f"1,{T3}", f"1, 0,{T2} 1,{T3}", None),
        (f"1,{T1} 0,{T2}", f"0,{T2}", f"1,{T1} 0,{T2}", None),
        ("1, 0,", f"1,{T1} 0,{T2}", f"1,{T1} 0,{T2}", None),
        ("1, 0,", "0,", "1, 0,", None),
        ("1,", "0, 1,", "0, 1,", {"outcome": (1, 0)}),
    ],
)
def test_a_participants_outcomes_in_a_later_export(trial, first, later, expected, restated):
    study = trial(assignments_csv=table(THREE), mapping_toml="outcomes.newest_first = false")
    for rows in (first, later, later, first):
        lines = ["participant,outcome,known_at", *(f"1,{row}" for row in rows.split()), "2,1,"]
        study.write(outcomes_csv="\n".join(lines)).run()
    assert outcomes_of_first(study.ledger) == expected.split()
    assert changes_in(study.ledger) == [("outcome", "1", restated)] * bool(restated)


def test_two_tables_that_disagree_do_not_restate_each_other(trial):
    study = trial(assignments_csv="participant,arm,outcome\n1,A,1")
    study.run()
    for padding in range(3):
        study.write(outcomes_csv="participant,outcome\n1,0" + "\n" * padding).run()
    assert (outcomes_of_first(study.ledger), changes_in(study.ledger)) == (["1,", "0,"], [])


@pytest.mark.parametrize(
    ("later", "people", "restated"),
    [
        ("1,B,2024-01-05 4,A,2024-01-06", "23114", 0),
        ("1,A,2024-01-05 4,A,2024-01-06", "23114", 0),
        ("1,A,2024-01-01 2,B,2024-01-02 1,A,2024-01-05", "2311", 0),
        ("1,B,2024-01-05 2,B,2024-01-02 3,A,2024-01-03", "231", 1),
        ("1,A,2024-01-02 2,B,2024-01-03 3,A,2024-01-04", "123", 3),
    ],
)
def test_a_second_randomisation_is_told_from_an_edit(trial, later, people, restated):
    study = trial(assignments_csv=table(THREE))
    study.run()
    study.write(assignments_csv=table("participant,arm,assigned_at " + later)).run()
    assert (
        study.write(assignments_csv=table(f"participant,arm,assigned_at {later}") + "\n")
        .run()
        .added
        == {}
    )
    found = load(study.ledger)
    assert (sorted(found.decisions.participant), len(found.restatements)) == (
        sorted(people),
        restated,
    )


def test_order_for_only_some_rows_is_refused(trial):
    study = trial(assignments_csv=table(THREE))
    study.run()
    study.write(assignments_csv="participant,arm,order\n1,A,1\n2,B,2")
    assert "participant '3' of the ledger has none" in study.refusal()


def test_numbered_rows_are_completed_and_one_is_restated(trial):
    study = trial(assignments_csv="arm\nA\nB", mapping_toml="assignments.number_rows = true")
    study.run()
    result = study.write(assignments_csv="arm,q\nA,.5\nA,.5\nB,.5").run()
    assert (result.completed, result.added["assignment"]) == ({"assignment": 1}, 1)
    assert changes_in(study.ledger) == [("assignment", "2", {"arm": ("B", "A")})]


def test_a_renamed_file_with_other_spellings_adds_nothing(trial):
    study = trial(
        assignments_csv="participant,arm,q,assigned_at\n1,A,0.333333,2024-01-01T10:00:40Z"
    )
    study.run()
    study.write(
        mapping_toml='assignments.file = "march.csv"',
        march_csv="participant,arm,q,assigned_at\n1,A,0.333,2024-01-01T11:01+01:00",
    )
    assert study.run().added == {}


def test_amendments_are_restated_and_a_return_to_a_design_is_new(trial, designs):
    study = trial(
        assignments_csv=table(THREE),
        half_toml=designs.design + "gamma = 0.5",
        two_toml=designs.design + "gamma = 2",
    )
    for rows in (
        f"{T1},half.toml,slower {T2},two.toml,faster",
        f"{T1},half.toml,reworded {T2},design.toml,faster",
        f"{T3},half.toml,again",
    ):
        study.write(amendments_csv=table("effective_at,design,reason " + rows)).run()
    assert changes_in(study.ledger) == [
        ("amendment", T1, {"reason": ("slower", "reworded")}),
        ("amendment", T2, {"design.allocation.gamma": (2, 1)}),
    ]
    found = load(study.ledger)
    assert [
        [each.design.allocation.gamma for each in state.versions]
        for state in (*found.earlier_versions, found)
    ] == [[1, 0.5, 2, 0.5], [1, 0.5, 1, 0.5]]


def test_stopped_cells_and_their_codes(trial, designs):
    cells = ["None", "F", "continue", "Carry on", "DSMB: efficacy"]
    rows = [f"U{n},2024-01-0{n},2024-01-0{n},{cell}" for n, cell in enumerate(cells, 1)]
    study = trial(
        design_toml=designs.recorded,
        assignments_csv=table(THREE),
        updates_csv="\n".join(["update,data_cutoff,effective_at,stopped", *rows]),
    )
    assert [each.stopped for each in study.events("update")] == [None, None, None, *cells[3:]]
    study.write(mapping_toml='codes.stopped = { "carry on" = "no", "DSMB: efficacy" = "won" }')
    assert "codes.stopped.DSMB: efficacy = 'won'" in study.refusal()
    study.write(mapping_toml='[codes.stopped]\n"carry on" = "no"\n"DSMB: efficacy" = "superiority"')
    assert study.run().restated == {"update": 2}
    found = load(study.ledger)
    assert found.updates.stopped.tolist() == [None] * 4 + ["superiority"]
    assert found.earlier_versions[0].updates.stopped.tolist()[3:] == cells[3:]


def test_appended_lines_complete_restate_or_randomise_again(trial):
    study = trial(assignments_csv=table(THREE))
    study.run()
    line = {"type": "assignment", "participant": "1", "arm": "A", "assigned_at": "2024-01-01"}
    assert append(study.ledger, line | {"q_assigned": 0.5}).completed == {"assignment": 1}
    assert append(study.ledger, line | {"q_assigned": 0.6}).restated == {"assignment": 1}
    assert append(study.ledger, line | {"assigned_at": T1}).added["assignment"] == 1
    assert "assignment" in [each.check for each in audit(study.ledger).findings]
    outcome = {"type": "outcome", "participant": "1"}
    for fields in ({"value": 1}, {"value": 0, "known_at": T1}, {"value": 1, "known_at": T2}):
        append(study.ledger, outcome | fields)
    append(study.ledger, outcome | {"value": None, "known_at": T3})
    assert sorted(each.value for each in study.events("outcome")[:3]) == [0, 1, 1]
    assert [each.revises for each in study.events("outcome")] == [None] * 4


def test_a_log_with_revisions_round_trips(trial):
    study, copy = trial(), trial()
    for padding, (arm, value) in enumerate(["A1", "B0", "A1"]):
        text = f"participant,arm,outcome\n1,{arm},{value}\n2,B,1" + "\n" * padding
        study.write(assignments_csv=text).run()
    log = [json.loads(body) for body, _ in read_log(study.ledger)]
    append(copy.ledger, log[0], {"type": "stop", "effective_at": T1, "reason": "shifts each seq"})
    for size in (9, len(log)):
        append(copy.ledger, *log[:size])
    assert len(changes_in(copy.ledger)) == 4
    assert changes_in(copy.ledger) == changes_in(study.ledger)
    assert append(copy.ledger, *log[1:]).added == append(study.ledger, *log).added == {}


def test_a_restated_outcome_is_the_one_that_a_later_correction_meets(trial):
    study = trial(assignments_csv=table(THREE))
    for row in (f"1,{T3}", f"0,{T1}"):
        study.write(outcomes_csv=f"participant,outcome,known_at\n1,{row}").run()
    with LiveTrial(study.ledger) as live:
        assert not live.outcome("1", 0, known_at=T1).added
        assert "Corrected" in live.outcome("1", 1, known_at=T2, reason="review").summary


def test_as_of_inside_a_write_names_the_nearest(trial):
    study = trial(assignments_csv=table(THREE))
    study.run()
    with LiveTrial(study.ledger) as live:
        live.outcome("1", 1, known_at=T1)
    study.write(outcomes_csv="participant,outcome\n2,1\n3,0").run()
    assert [load(study.ledger, as_of=seq).events for seq in (5, 6, 9)] == [5, 6, 9]
    for seq in range(1, 5):
        with pytest.raises(InputError, match="first that would do is 5"):
            load(study.ledger, as_of=seq)
    for seq in (7, 8):
        with pytest.raises(InputError, match="are 6 and 9"):
            load(study.ledger, as_of=seq)


@pytest.mark.parametrize(
    ("hours", "zone", "refused"), [(13, "", False), (15, "", True), (1, "Z", True), (0, "Z", False)]
)
def test_a_time_in_the_future_is_refused(trial, hours, zone, refused):
    time = f"{datetime.now(UTC) + timedelta(hours=hours):%Y-%m-%dT%H:%M}{zone}"
    study = trial(assignments_csv=f"participant,arm,assigned_at\n1,A,{time}")
    expected = f"assignments.csv, row 2, column assigned_at = '{time}': that is in the future"
    assert study.run(dry_run=True).problems == [expected] * refused
