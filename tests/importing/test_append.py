import json
import sqlite3
import tomllib
from contextlib import closing
from io import BytesIO

import pytest
from typer.testing import CliRunner

from trial_ledger.errors import InputError
from trial_replay.cli import app
from trial_replay.intake import append_events

ASSIGNED = '{"type":"assignment","participant":"1","arm":"A","q":{"B":0.500,"A":5E-1}}'


@pytest.fixture
def opening(designs):
    return json.dumps({"type": "design", "design": tomllib.loads(designs.design)})


def append(study, *lines, **options):
    return append_events(study.ledger, BytesIO("\n".join(lines).encode()), **options)


def log(study):
    with closing(sqlite3.connect(study.ledger)) as database:
        return [body for (body,) in database.execute("SELECT body FROM events ORDER BY seq")]


def test_lines_open_a_ledger_and_are_stamped_afresh(trial, opening):
    study = trial()
    outcome = '{"type":"outcome","participant":"1","value":1,"seq":9,"actor":"site","row":70}'
    append(study, opening, "", ASSIGNED, outcome, actor="feed")
    assert [(each.type, each.seq, each.actor, each.row) for each in study.events()] == [
        ("design", 1, "feed", None),
        ("import", 2, "feed", None),
        ("assignment", 3, "feed", 3),
        ("outcome", 4, "site", 4),
    ]
    [file] = study.events("import")[0].files
    assert (file.rows, file.pi, file.q) == (3, None, None)


def test_the_same_fact_is_held_once_whichever_way_it_came(trial, opening):
    study = trial(assignments_csv="participant,arm,q_A,q_B\n1,A,.5,.5\n")
    study.run()
    before = study.ledger.read_bytes()
    assert append(study, opening, ASSIGNED).added == {}
    assert study.ledger.read_bytes() == before


def test_standard_input(trial, opening):
    words = ["append", str(trial().ledger), "-", "--json"]
    result = CliRunner().invoke(app, words, input=f"{opening}\r\n{ASSIGNED}\r\n")
    assert json.loads(result.stdout)["added"] == {"design": 1, "import": 1, "assignment": 1}


def provenance(study):
    """Each event's source file and zone, as an audit finds them."""
    found = []
    for event in study.events():
        if event.type == "import":
            files, zone = {file.name: file for file in event.files}, event.timezone
        elif event.file:
            found.append((event.file, event.row, files[event.file].sha256, zone))
    return found


def test_a_log_appends_into_a_fresh_ledger_with_its_files_and_zone(trial):
    first = "participant,arm,q,assigned_at\n1,A,0.5000,2024-01-01\n"
    study = trial(assignments_csv=first)
    study.run(timezone="Asia/Tokyo")
    study.write(assignments_csv=first + "2,B,0.500000,2024-01-02T10:00Z\n").run()
    append(study, ASSIGNED)
    copy = trial()
    append(copy, *log(study))
    assert (copy.facts(), provenance(copy)) == (study.facts(), provenance(study))
    assert append(copy, *log(study)).added == {}


def test_the_precision_that_an_older_import_recorded_is_kept(trial, opening):
    study, precision = trial(), {"decimals": 3, "digits": 2}
    file = {"name": "old.csv", "sha256": "0" * 64, "pi": precision, "q": precision}
    append(study, opening, json.dumps({"type": "import", "files": [file]}), ASSIGNED)
    assert study.events("import")[0].files[0].model_dump(exclude_none=True) == file


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('{"type":"assignment","participant":"2","arm":"A","arm":"B"}', 'duplicate key "arm"'),
        ('{"type":"outcome","participant":"1","value":NaN}', "value = nan: .* finite"),
        ('{"type":"outcome","participant":"1","value":1e999}', "finite"),
        ('{"type":"outcome","participant":"1","value":"1"}', "value = '1'"),
        ('{"type":"outcome","participant":"\\ud800","value":1}', "JSON"),
        ('{"type":"outcome","participant":"1","value":1,"v":3}', "v = 3"),
        ('{"type":"outcome","participant":"1","value":1,"revises":3}', "not the first version"),
        ('{"type":"outcome","participant":"1","value":1,"known_at":"2999-01-01"}', "future"),
        ('{"type":"stop","effective_at":"2024-02-30","reason":"r"}', "no such time"),
        ('{"type":"void","participant":"9","effective_at":"2024-01-01","reason":"r"}', "nobody"),
        ('{"type":"reveal","seed":"' + "0" * 64 + '"}', "made the draws"),
        (
            '{"type":"assignment","participant":"2","arm":"A",'
            '"decision":{"number":1,"u":0.5,"design":1,"active":["A"],"n":{},"sum":{}}}',
            "made the draws",
        ),
        ('{"type":"import","files":7}', "files"),
        ('{"participant":"2"}', "type"),
        ("[" * 100_000, "recursion limit"),
        ("[]", "one JSON object"),
        ('{"type":', "character"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_line_is_named_and_nothing_is_stored(trial, opening, line, expected):
    study = trial()
    with pytest.raises(InputError, match=f"line 3, .*{expected}"):
        append(study, opening, ASSIGNED, line)
    assert not study.ledger.exists()


@pytest.mark.parametrize("lines", [[], [ASSIGNED]])
def test_a_new_ledger_needs_a_design(trial, lines):
    with pytest.raises(InputError, match="design"):
        append(trial(), *lines)


def test_another_design_is_refused(trial, opening):
    study = trial()
    append(study, opening)
    with pytest.raises(InputError, match=r"line 1: outcome\.better = 'lower'"):
        append(study, opening.replace("higher", "lower"))
