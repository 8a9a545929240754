"""Faults at one site of several, and kits that were not used in turn. All trials are simulated."""

from random import Random

import pytest

from folders import design_of, hour
from trial_replay import audit

SIZE, DAY = 320, 24
SITES = {"factors": ["site"]}
STOPS = {"updates": {"when": 1000}, "stopping": {"superiority": 0.99}}


def trial(seed=0):
    rng = Random(seed)
    assignments, outcomes = [], []
    for n in range(SIZE):
        site = 101 + n % 4
        who = {"participant": f"{site}-{n:03}"}
        drawn = {"arm": rng.choice("AB"), "q_A": 0.5, "q_B": 0.5}
        assignments.append(who | drawn | {"assigned_at": hour(n * DAY + 9), "site": site})
        times = {"observed_at": hour((n + 2) * DAY + 1), "known_at": hour((n + 5) * DAY + 1)}
        outcomes.append(who | times | {"outcome": rng.randrange(2)})
    return assignments, outcomes


def doubts(ledger):
    return [each.summary for each in audit(ledger).ambiguous if each.check == "completeness"]


@pytest.mark.parametrize(
    ("top", "where"), [(SITES, "with site = 102"), ({}, "with an id that begins 102")]
)
def test_a_site_whose_outcomes_never_came(ledger_of, top, where):
    assignments, outcomes = trial()
    design = design_of(rule="fixed", top=top | STOPS)
    assert doubts(ledger_of(design, assignments=assignments, outcomes=outcomes)) == []
    del outcomes[1::4]
    (doubt,) = doubts(ledger_of(design, assignments=assignments, outcomes=outcomes))
    assert f"{where}, 80 have no outcome" in doubt


@pytest.mark.parametrize(("days", "doubted"), [(30, False), (80, True)])
def test_a_site_that_sat_on_its_outcomes(ledger_of, days, doubted):
    assignments, outcomes = trial()
    for n in range(0, SIZE, 4):
        outcomes[n]["known_at"] = hour((n + 2 + days) * DAY + 1)
    design = design_of(rule="fixed", top=SITES | STOPS)
    found = doubts(ledger_of(design, assignments=assignments, outcomes=outcomes))
    words = "with site = 101 became known about 80 days after they were observed, against 3"
    assert [words in each for each in found] == [True] * doubted


@pytest.mark.parametrize(("chance", "verdict"), [(0.75, "pass"), (1, "fail"), (0.2, "fail")])
def test_a_site_that_sets_its_own_bias_on_the_coin(ledger_of, chance, verdict):
    rng, lead, (assignments, _) = Random(1), 0, trial()
    for row in assignments:
        behind, ahead = "BA" if lead > 0 else "AB"
        p = 0.5 if not lead else chance if row["site"] == 102 else 0.75
        row["arm"] = behind if rng.random() < p else ahead
        row[f"q_{behind}"], row[f"q_{ahead}"] = (0.75, 0.25) if lead else (0.5, 0.5)
        lead += 1 if row["arm"] == "A" else -1
    design = design_of(rule="fixed", top=SITES | {"mechanism": {"kind": "coin", "p": 0.75}})
    result = audit(ledger_of(design, assignments=assignments))
    assert result.verdict == verdict
    assert all("site = 102" in each.summary for each in result.findings)


@pytest.mark.parametrize(("by_arm", "verdict"), [(False, "pass"), (True, "fail")])
def test_kits_may_be_used_in_any_order_that_ignores_their_arm(ledger_of, by_arm, verdict):
    rng, assignments = Random(2), []
    for first in range(0, SIZE, 10):
        kits = [(rng.choice("AB"), hour(first * DAY + n / 60)) for n in range(10)]
        kits.sort(key=lambda kit: kit[0] if by_arm else rng.random())
        assignments += [
            {
                "participant": n,
                "arm": arm,
                "drawn_at": at,
                "assigned_at": hour(n * DAY + 9),
                "q": 0.5,
            }
            for n, (arm, at) in enumerate(kits, first)
        ]
    result = audit(ledger_of(design_of(rule="fixed"), assignments=assignments))
    assert result.verdict == verdict
    assert all("a kit that waited" in each.summary for each in result.findings)


@pytest.mark.parametrize(("wait", "verdict"), [(15, "pass"), (35, "incomplete")])
def test_an_arm_whose_supply_came_late(ledger_of, wait, verdict):
    rng = Random(3)
    arms = [*rng.choices("AB", k=wait), "C", *rng.choices("ABC", k=250)]
    rows = [{"participant": n, "arm": arm, "q": 1 / 3} for n, arm in enumerate(arms)]
    result = audit(ledger_of(design_of("ABC", rule="fixed"), assignments=rows))
    assert result.verdict == verdict
    words = (
        "Arm C was given to none of the first 35 participants who had a chance of it, against 11.7"
    )
    assert all(words in each.summary for each in result.ambiguous)
