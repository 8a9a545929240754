"""Each mechanism gives the same q in a live trial, a simulation, a what-if and the audit."""

from random import Random

import numpy as np
import pytest

from folders import parsed
from trial_replay import (
    InputError,
    LiveTrial,
    audit,
    calculate,
    estimate,
    init,
    replay,
    report,
    simulate,
    whatif,
)
from trial_replay.simulation.scenario import Scenario
from trial_replay.simulation.variants import parse_changes, variants

SITES = {"factors": ["site"]}
EVERY_10 = {"updates": {"when": 10}}
FIXED, FIRST_6 = {"rule": "fixed"}, {"burn_in": 6, "gamma": 0.5}
BLOCKS_OF_6 = {"burn_in": {"kind": "blocks", "sizes": [6]}}
DESIGNS = {
    "hidden blocks": (FIXED, {"kind": "blocks", "sizes": [2, 4], "within": ["site"]}, SITES),
    "changing blocks": (FIRST_6, {"kind": "blocks", "sizes": [5]}, EVERY_10),
    "mass-weighted": (FIRST_6, {"kind": "mass-weighted", "alpha": 3}, EVERY_10),
    "coin": (FIXED, {"kind": "coin", "p": 0.7, "tolerance": 2}, {"strata": ["x", "y"]}),
    "wei": (FIXED, {"kind": "wei", "balls": 1, "added": 2}, {}),
    "maximal": (FIXED, {"kind": "maximal", "tolerance": 2}, {}),
    "minimisation": (FIXED, {"kind": "minimisation", "imbalance": "range", "p": 0.8}, SITES),
    "dbcd": (FIRST_6, {"kind": "dbcd", "gamma": 2} | BLOCKS_OF_6, {}),
    "erade": (
        {"burn_in": {"outcomes_per_arm": 3}},
        {"kind": "erade", "alpha": 0.5} | BLOCKS_OF_6,
        {},
    ),
    "formula": ({"rule": "formula", "weight": "pi * exp(-assigned / (t + 1))"}, {}, EVERY_10),
}
SCENARIO = Scenario(
    means={"A": 0.3, "B": 0.6}, strata={"x": 1, "y": 2}, factors={"site": {"Leeds": 1, "York": 1}}
)


def design_named(name):
    allocation, mechanism, top = DESIGNS[name]
    return parsed(top={"mechanism": mechanism, "planned_size": 30} | top, **allocation)


def seed_in(folder):
    (seed := folder / "seed").write_text("01" * 32)
    seed.chmod(0o600)
    return seed


def enrol(ledger, seed, design, numbers):
    with LiveTrial(ledger, seed) as trial:
        for number in numbers:
            rng = Random(number)
            factors = {name: rng.choice(["Leeds", "York", "york "]) for name in design.factors}
            stratum = rng.choice(design.strata or [None])
            trial.assign(str(number), stratum=stratum, factors=factors)
            trial.outcome(str(number), rng.randrange(2))


@pytest.mark.parametrize("name", DESIGNS)
def test_a_live_trial_passes(tmp_path, name):
    ledger, seed, design = tmp_path / "trial.db", seed_in(tmp_path), design_named(name)
    init(ledger, design, seed)
    for numbers in (range(13), range(13, 24)):
        enrol(ledger, seed, design, numbers)
    assert audit(ledger).verdict == "pass"
    assert all(len(levels) == 2 for levels in replay(ledger).trial.factors.values())


@pytest.mark.parametrize("name", DESIGNS)
def test_a_simulated_trial_passes_and_is_unchanged_by_its_own_design(tmp_path, name):
    ledger = tmp_path / "trial.db"
    simulate(SCENARIO, design_named(name), reps=4, save=ledger, workers=1)
    assert report(ledger, tmp_path / "page.html").verdict == "pass"
    change = whatif(ledger, reps=4, workers=1).designs[0].counterfactual.outcome_total_change
    assert (change.low, change.high) == (0, 0)


def test_a_sequence_carries_on_across_an_amendment_that_leaves_it_alone(tmp_path):
    ledger, seed = tmp_path / "trial.db", seed_in(tmp_path)
    top = {"mechanism": {"kind": "blocks", "sizes": [6]}}
    designs = [
        parsed(arms, rule="fixed", top=top | {"planned_size": size})
        for arms, size in (("AB", 20), ("AB", 30), ("ABC", 30))
    ]
    init(ledger, designs[0], seed)
    enrol(ledger, seed, designs[0], range(4))
    for design, numbers in zip(designs[1:], (range(4, 8), range(8, 14)), strict=True):
        with LiveTrial(ledger) as trial:
            trial.amend(design, "a change")
        enrol(ledger, seed, design, numbers)
    arms = replay(ledger).trial.decisions.arm
    assert (np.bincount(arms[:6]).tolist(), np.bincount(arms[8:]).tolist()) == ([3, 3], [2, 2, 2])
    assert audit(ledger).verdict == "pass"


def test_a_participant_needs_each_factor(tmp_path, cli):
    ledger, seed = tmp_path / "trial.db", seed_in(tmp_path)
    init(ledger, design_named("minimisation"), seed)
    words = ("assign", ledger, "P1", "--seed-file", seed)
    assert "factor 'site' is missing" in cli(*words).stderr
    assert "target" in cli(*words, "--factor", "site=Leeds", "--unblind").stdout
    assert "already assigned" in cli(*words, "--factor", "site=York").stderr
    with pytest.raises(InputError, match=r"factors\.site"):
        simulate(Scenario(means=SCENARIO.means), design_named("minimisation"))


def test_blocks_balance_every_simulated_trial():
    design = parsed(
        rule="fixed", top={"mechanism": {"kind": "blocks", "sizes": [6]}, "planned_size": 30}
    )
    assigned = simulate(SCENARIO, design, reps=50, workers=1).designs[0].assigned["A"]
    assert (assigned.mean, assigned.se) == (15, 0)


def test_the_rerandomisation_test_keeps_to_the_blocks(ledger_of):
    # In three pairs that each favour B, 2 of the 8 sequences are as extreme.
    design = parsed(rule="fixed", top={"mechanism": {"kind": "blocks", "sizes": [2]}})
    rows = "participant,arm,outcome 1,A,0 2,B,1 3,B,1 4,A,0 5,A,0 6,B,1"
    ledger = ledger_of(design.model_dump(exclude_unset=True), assignments=rows)
    p = estimate(ledger, reps=2000, workers=1).contrasts[0].rerandomisation_p
    assert p.mean == pytest.approx(2 / 8, abs=4 * p.se)


def test_a_lone_block_size_or_factor_is_a_list_of_one():
    design = parsed(rule="fixed", top=SITES)
    changes = ["mechanism.kind=blocks", "mechanism.sizes=4,6", "mechanism.within=site"]
    swept = [versions[0].mechanism for _, versions in variants(design, parse_changes(changes))]
    assert [(each.sizes, each.within) for each in swept] == [([4], ["site"]), ([6], ["site"])]


def test_the_calculator_says_that_it_gives_the_target():
    blocks = {"mechanism": {"kind": "blocks", "sizes": [4]}}
    assert calculate(parsed(rule="fixed", top=blocks), pi=[0.5, 0.5]).mechanism == "blocks"
    assert calculate(parsed(rule="fixed"), pi=[0.5, 0.5]).mechanism is None
