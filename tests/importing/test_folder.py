from hashlib import sha256
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from trial_ledger.design import Design
from trial_ledger.documents import read_toml
from trial_ledger.progress import reporting_to
from trial_replay.intake import import_folder

TWO = "participant,arm\n1,A\n2,B\n"


def test_events_come_in_order_with_their_files_and_rows(trial, designs):
    study = trial(
        design_toml=designs.recorded,
        later_toml=designs.recorded.replace('"B"]', '"B", "C"]'),
        amendments_csv="effective_at,design,reason\n2024-02-01,later.toml,new arm\n",
        updates_csv="update,data_cutoff,effective_at,active,q_A,q_B,q_C\n"
        "U,2024-01-01,2024-01-02,B|A,.5,.5,\n",
        assignments_csv='Export\n\nparticipant,arm,outcome,note\n007,A,1,"two\nlines"\n\n8,C,,\n',
        outcomes_csv="participant,outcome\n8,0\n",
    )
    assert [(event.type, event.file, event.row) for event in study.events()] == [
        ("design", None, None),
        ("import", None, None),
        ("amendment", "amendments.csv", 2),
        ("update", "updates.csv", 2),
        ("assignment", "assignments.csv", 4),
        ("assignment", "assignments.csv", 7),
        ("outcome", "assignments.csv", 4),
        ("outcome", "outcomes.csv", 2),
    ]
    update = study.events("update")[0]
    assert (update.active, update.q, update.pi) == (["A", "B"], {"A": 0.5, "B": 0.5}, None)
    assert study.events("assignment")[0].participant == "007"
    assert {file.name: file.sha256 for file in study.events("import")[0].files} == {
        path.name: sha256(path.read_bytes()).hexdigest() for path in study.folder.iterdir()
    }


def test_importing_again_writes_nothing(trial):
    study = trial(assignments_csv=TWO)
    study.run()
    before = study.ledger.read_bytes()
    result = study.run()
    assert (result.added, result.already_held, study.ledger.read_bytes()) == ({}, 2, before)


def test_an_outcome_is_the_same_in_either_file(trial):
    study = trial(assignments_csv="participant,arm,outcome\n1,A,1\n2,B,\n")
    study.run()
    study.write(assignments_csv=TWO, outcomes_csv="participant,outcome\n1,1\n2,\n")
    assert study.run().added == {}
    study.write(assignments_csv="participant,arm,outcome\n1,A,1\n2,B,0\n")
    assert study.run().added == {"import": 1, "outcome": 1}


def test_an_empty_outcome_retracts_an_earlier_one(trial):
    study = trial(assignments_csv=TWO, outcomes_csv="participant,outcome\n1,1\n2,\n1,\n")
    assert [(each.participant, each.value) for each in study.events("outcome")] == [
        ("1", 1),
        ("1", None),
    ]


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(["1,A", "1,B", "2,A"]), max_size=8), st.integers(0, 8))
def test_a_longer_export_adds_just_its_new_rows_even_repeated_ones(trial, rows, cut):
    study = trial(assignments_csv="\n".join(["participant,arm", *rows[:cut]]))
    study.run()
    study.write(assignments_csv="\n".join(["participant,arm", *rows])).run()
    assert [f"{each.participant},{each.arm}" for each in study.events("assignment")] == rows


def test_wrongdoing_is_imported_as_it_is(trial):
    study = trial(
        assignments_csv="participant,arm,eligible,q_A,q_B\n1,A,B,0.7,0.5\n1,B,,-0.1,1.1\n"
    )
    assert [(each.eligible, each.q) for each in study.events("assignment")] == [
        (["B"], {"A": 0.7, "B": 0.5}),
        (None, {"A": -0.1, "B": 1.1}),
    ]


def test_a_changed_design_is_refused_by_key(trial, designs):
    study = trial(assignments_csv=TWO)
    study.run()
    assert study.write(design_toml=designs.design + "gamma = 1.0 # as before\n").run().added == {}
    message = study.write(design_toml=designs.design + "gamma = 0.5\n").refusal()
    assert "allocation.gamma = 0.5, but the ledger has 1.0" in message
    assert "amendment" in message


def test_a_late_problem_undoes_thousands_of_rows(trial):
    study = trial(assignments_csv=TWO)
    study.run()
    rows = "".join(f"P{number},A\n" for number in range(12_000))
    study.write(assignments_csv=TWO + rows + "last,Z\n")
    assert "assignments.csv, row 12004, column arm = 'Z'" in study.refusal()


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"outcomes_csv": "participant,outcome\n3,1"}, "row 2, column participant = '3': nobody"),
        ({"outcomes_csv": "participant,outcome\n1,2"}, "column outcome = 2.0: a binary"),
        ({"outcomes_csv": "participant,outcome\n1,#N/A"}, "'#N/A': a spreadsheet error"),
        ({"assignments_csv": "participant,arm\n#N/A,A"}, "'#N/A': a spreadsheet error"),
        ({"assignments_csv": "participant,arm\n,A"}, "column participant is empty"),
        ({"assignments_csv": "participant,arm,q\n1,A,0,5"}, "row 2, more cells than"),
        ({"assignments_csv": "participant,arm,q\n1,A,nan"}, "column q = 'nan': not a number"),
        ({"assignments_csv": "participant,arm,q_B\n1,A,1e999"}, "column q_B = inf"),
        ({"assignments_csv": 'participant,arm\n1,A\n"2,B\n3,A'}, "row 3: unexpected end"),
        ({"assignments_csv": "participant,arm,q_C\n1,A,1"}, "'q_C' names no arm"),
        ({"assignments_csv": "participant,arm,strata\n1,A,x"}, "'strata' looks like stratum"),
        ({"assignments_csv": "participant,arm,qA\n1,A,1"}, "'qA' looks like q_A"),
        ({"assignments_csv": "participant,arm,Arm\n1,A,B"}, "two columns mean the same"),
        ({"assignments_csv": "participant,arm,known_at\n1,A,"}, "no column for outcome"),
        ({"assignments_csv": "participant,arm,q_A,q_B\n1,A,40,60"}, 'add percent = ["q"]'),
        ({"assignments_csv": ""}, "assignments.csv: the file is empty"),
        ({"assignments_csv": "arm" + "," * 3000}, "limit of 2,000 columns"),
        ({"assignments_csv": "x" * 3_000_000}, "a line is over the limit"),
        ({"assignments_csv": bytes(range(256))}, "not text"),
        ({"assignments_xlsx": ""}, "holds assignments.csv and assignments.xlsx"),
        ({"outcome_csv": ""}, "outcome.csv looks like the outcomes table"),
        ({"outcomes_xls": ""}, "outcomes.xls looks like the outcomes table"),
        ({"mappings_toml": ""}, "call it mapping.toml"),
        ({"design_toml": "a = " + "[" * 5000}, "nested too deeply"),
        ({"design_toml": "a" + ".a" * 100_000 + " = 1"}, "nested too deeply"),
        ({"design_toml": "#" * 1_000_001}, "larger than the limit"),
        (
            {"amendments_csv": "effective_at,design,reason\n2024-01-01,../x.toml,why"},
            "row 2, column design = '../x.toml'",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named_and_creates_no_ledger(trial, files, expected):
    assert expected in trial(**{"assignments_csv": TWO} | files).refusal()


def test_what_is_passed_over_is_listed(trial):
    study = trial(assignments_csv="participant,arm,site\n1,A,x", sites_csv="", notes_md="")
    result = study.write(Outcomes_CSV="participant,outcome,Known At\n1,1,2024-01-01").run()
    assert (result.files[0].ignored_columns, result.ignored_files) == (["site"], ["sites.csv"])
    assert study.events("outcome")[0].known_at == "2024-01-01"


def test_a_dry_run_lists_each_problem_once(trial, cli):
    study = trial(
        assignments_csv="participant,arm,q\n1,X,.5\n2,A,half\n3,X,.5\n4,B,.5\n",
        outcomes_csv="participant,outcome\n1,1\n2,1\n4,7\n5,1\n",
    )
    assert [line.split(":")[0] for line in study.run(dry_run=True).problems] == [
        "assignments.csv, rows 2, 4, column arm = 'X'",
        "assignments.csv, row 3, column q = 'half'",
        "outcomes.csv, row 4, column outcome = 7.0",
        "outcomes.csv, row 5, column participant = '5'",
    ]
    assert cli("import", study.ledger, study.folder, "--dry-run").exit_code == 2
    assert not study.ledger.exists()


def test_a_dry_run_foretells_the_import(trial, cli):
    study = trial(assignments_csv="participant,arm,outcome\n1,A,1\n2,B,\n")
    printed = cli("import", study.ledger, study.folder, "--dry-run").stdout
    assert "2 rows -> 2 assignments, 1 outcome; 1 with no outcome yet" in printed
    foretold = study.run(dry_run=True)
    assert not study.ledger.exists()
    assert foretold.model_copy(update={"dry_run": False}) == study.run()


def test_mixed_clocks_need_one_time_zone(trial):
    study = trial(
        assignments_csv="participant,arm,assigned_at\n1,A,2024-01-01T10:00Z\n2,B,2024-01-02"
    )
    assert "--timezone" in study.refusal()
    assert "unknown time zone" in study.refusal(timezone="Mars/Olympus")
    study.run(timezone="Europe/Paris")
    assert study.events("import")[0].timezone == "Europe/Paris"
    assert "Europe/Paris" in study.refusal(timezone="UTC")


def test_progress_is_reported(trial):
    calls = []
    with reporting_to(lambda *call: calls.append(call)):
        trial(assignments_csv=TWO).run()
    assert ("Importing assignments", 1, 1) in calls


def test_the_starter_imports_as_it_stands_and_shows_every_key(tmp_path, cli):
    assert cli("starter", tmp_path).exit_code == 0
    assert import_folder(tmp_path / "trial.db", tmp_path).added == {"design": 1, "import": 1}
    text, schema = (tmp_path / "design.toml").read_text(), Design.model_json_schema()
    tables = (
        "OutcomeTable",
        "Allocation",
        "MechanismTable",
        "UpdatesTable",
        "StoppingTable",
        "Records",
    )
    for table in (schema, *(schema["$defs"][name] for name in tables)):
        assert [key for key in table["properties"] if not {key, f"[{key}]"} & {*text.split()}] == []
    assert read_toml(tmp_path / "design.toml")["trial"]


def test_the_starter_never_overwrites(tmp_path, cli):
    (tmp_path / "outcomes.csv").write_text("mine")
    assert cli("starter", tmp_path).exit_code == 2
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        ("outcomes.csv", "mine")
    ]


def test_kasy_and_sautmann_import_unedited(shared_data, trial):
    study, folder = trial(), shared_data / "kasy-sautmann"
    mapping = Path(__file__).parent / "fixtures" / "kasy-sautmann.toml"
    import_folder(study.ledger, folder, mapping=mapping)
    first, *_, last = study.events("assignment")
    assert (first.participant, first.arm, first.assigned_at) == ("1", "1", "2019-06-03")
    assert (last.participant, last.row, last.assigned_at) == ("8400", 2, "2019-06-30")
    assert study.events("import")[0].mapping == mapping.read_text()
