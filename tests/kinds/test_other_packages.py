"""Kinds from an installed package run through live assignment, audit, simulation and what-if."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from folders import hour, write_design, write_folder
from trial_replay import InputError, LiveTrial, audit, init, replay, simulate, whatif
from trial_replay.simulation import Scenario

ENTRY_POINTS = """
[trial_replay.models]
scores = toy_kinds:Scores
[trial_replay.rules]
points = toy_kinds:Points
power = toy_kinds:Points
[trial_replay.mechanisms]
rarely-twice = toy_kinds:RarelyTwice
[trial_replay.stopping]
too_low = toy_kinds:TooLow
"""
DESIGN = {
    "trial": "TOY",
    "arms": ["A", "B", "C"],
    "planned_size": 30,
    "outcome": {"model": "scores", "better": "higher", "prior_mean": 4},
    "allocation": {"rule": "points", "head_start": 2},
    "mechanism": {"kind": "rarely-twice", "scale": 0.5},
    "stopping": {"too_low": 0.3},
    "records": {"draws": "exact"},
}
# After a 4 on A the weights are 6, 2, 2, and A's is halved. A 0 on C then gives it a mean of 2, so
# that it is dropped; the weights left are 6 and 2.
WORKED = [
    ("A", 4, "0.3333,0.3333,0.3333"),
    ("C", 0, "0.4286,0.2857,0.2857"),
    ("B", 7, "0.75,0.25,0"),
]


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    """The search path of a Python that has the toy package installed."""
    folder = tmp_path / "site" / "toy_kinds-1.0.dist-info"
    folder.mkdir(parents=True)
    (folder / "METADATA").write_text("Metadata-Version: 2.1\nName: toy-kinds\nVersion: 1.0\n")
    (folder / "entry_points.txt").write_text(ENTRY_POINTS)
    paths = [str(folder.parent), str(Path(__file__).parent)]
    for path in paths:
        monkeypatch.syspath_prepend(path)
    return paths


def table(rows):
    lines = [
        f"{n},{arm},{hour(n + 0.1)},{value},{hour(n + 0.5)},{q}"
        for n, (arm, value, q) in enumerate(rows)
    ]
    return " ".join(["participant,arm,assigned_at,outcome,known_at,q_A,q_B,q_C", *lines])


@pytest.mark.parametrize(
    ("rows", "failed"),
    [
        (WORKED, []),
        ([WORKED[0], ("C", 0, "0.6,0.2,0.2")], []),  # The record holds the target.
        ([WORKED[0], ("C", 0, "0.5,0.3,0.2")], ["q"]),
        ([*WORKED[:2], ("B", 7, "0.6667,0.2222,0.1111")], ["stopping"]),
    ],
)
def test_the_command_audits_a_worked_example(tmp_path, installed, rows, failed):
    folder = write_folder(tmp_path / "trial", DESIGN, assignments=table(rows))
    path = os.pathsep.join([*installed, os.environ.get("PYTHONPATH", "")])
    command = [Path(sys.executable).with_name("trial-ledger")]
    for words in (["import", "trial.db", folder], ["audit", "trial.db", "--json"]):
        done = subprocess.run(
            command + words,
            cwd=tmp_path,
            capture_output=True,
            env=os.environ | {"PYTHONPATH": path},
        )
    result = json.loads(done.stdout)
    assert [each["check"] for each in result["findings"]] == failed
    assert result["verdict"] == ("fail" if failed else "pass")


def test_a_live_trial(tmp_path):
    ledger, seed = tmp_path / "trial.db", tmp_path / "seed"
    seed.write_text("01" * 32)
    seed.chmod(0o600)
    init(ledger, write_design(tmp_path / "design.toml", DESIGN), seed)
    with LiveTrial(ledger, seed) as trial:
        given = []
        for number in range(20):
            given.append(trial.assign(str(number), unblind=True))
            trial.outcome(str(number), {"A": 6, "B": 6, "C": 0}[given[-1].arm])
        with pytest.raises(InputError, match="a score is from 0 to 10"):
            trial.outcome("0", 11, reason="mistyped")
    assert [each.arm for each in given].count("C") == 1
    for each, q in zip(given, replay(ledger).q, strict=True):
        assert list(each.q.values()) == pytest.approx(q)
    assert audit(ledger).verdict == "pass"
    assert whatif(ledger, reps=20).designs[0].counterfactual.outcome_total_change.mean == 0
    assert (
        whatif(ledger, changes={"mechanism.scale": 1.0}, reps=20).designs[0].shadow.expected_moves
    )


def test_a_simulation(tmp_path):
    never_twice = DESIGN | {"mechanism": {"kind": "rarely-twice", "scale": 0}}
    design = write_design(tmp_path / "design.toml", never_twice)
    scenario = Scenario(means={"A": 10, "B": 10, "C": 0})
    (found,) = simulate(scenario, design, reps=200, save=tmp_path / "saved.db").designs
    assert found.assigned["C"].mean <= 1
    assert found.assigned["A"].mean == pytest.approx(14.6, abs=0.4)
    arms = replay(tmp_path / "saved.db").trial.decisions.arm
    assert (arms[1:] != arms[:-1]).all()
    assert audit(tmp_path / "saved.db").verdict == "pass"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"allocation": {"rule": "points", "head_start": 0}}, "allocation.head_start = 0"),
        ({"mechanism": {"kind": "rarely-twice"}}, "mechanism.scale is required"),
        (
            {"mechanism": {"kind": "os.path"}},
            "unknown mechanism; those installed are .*rarely-twice",
        ),
        ({"allocation": {"rule": "power", "head_start": 1}}, "head_start = 1: unknown key"),
    ],
)
def test_their_keys_are_checked_and_they_replace_none_of_ours(ledger_of, change, message):
    with pytest.raises(InputError, match=message):
        ledger_of(DESIGN | change, assignments="participant,arm")
