import json
import sqlite3
import tomllib

import pytest
from jsonschema import Draft202012Validator

from conftest import ROOT
from schemas.generate import FOLDER, schema_files


def validator(name):
    return Draft202012Validator(json.loads((FOLDER / f"{name}.json").read_text("utf-8")))


def test_the_schemas_are_not_stale():
    stored = {file.name: json.loads(file.read_text("utf-8")) for file in FOLDER.glob("*.json")}
    fresh = {name: json.loads(text) for name, text in schema_files().items()}
    assert stored == fresh, "run python schemas/generate.py"


@pytest.mark.parametrize(
    "ledger", sorted(ROOT.glob("tests/fixtures/*.db")), ids=lambda path: path.name
)
def test_stored_events_follow_the_schema(ledger):
    bodies = sqlite3.connect(f"{ledger.as_uri()}?mode=ro", uri=True).execute(
        "SELECT body FROM events"
    )
    events, schema = [json.loads(body) for (body,) in bodies], validator("event")
    assert events
    assert all(map(schema.is_valid, events))
    assert not schema.is_valid({"participant": "1", "value": 1})


def test_a_design_follows_the_schema():
    design = tomllib.loads((ROOT / "examples/simulated/design.toml").read_text())
    assert validator("design").is_valid(design)
    assert not validator("design").is_valid(design | {"allocation": {"rule": "power", "gama": 1}})


@pytest.mark.parametrize("words", [["audit"], ["replay"], ["verify"], ["explain", "P1"]])
def test_results_follow_their_schemas(cli, words):
    result = cli(words[0], ROOT / "tests/fixtures/live-v1.db", *words[1:], "--json")
    assert validator(f"{words[0]}-result").is_valid(json.loads(result.stdout))
