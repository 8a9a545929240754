"""Simulated two-arm trials with uniform priors, whose π is an exact binomial sum."""

from functools import cache
from math import comb
from random import Random

from folders import design_of, hour

DAY = 24


@cache
def chance_b_is_best(good_a, bad_a, good_b, bad_b):
    """P(θ_B > θ_A), as the tail of a hypergeometric distribution (Altham, 1969)."""
    n_a, n_b, good = good_a + bad_a + 1, good_b + bad_b + 1, good_a + good_b + 1
    ways = sum(comb(n_b, k) * comb(n_a, good - k) for k in range(min(good_b, good) + 1))
    return ways / comb(n_a + n_b, good)


def four_places(value):
    return f"{value:.4f}"


def trial(
    size=200,
    means=(0.4, 0.5),
    *,
    updates=None,
    report=lambda rng, number, arm, value: [(7, value)],
    write=four_places,
    rule=lambda pi: pi**0.5 / (pi**0.5 + (1 - pi) ** 0.5),
    seed=1,
    top=None,
):
    """A design with γ = ½ and a burn-in of 20, and its tables. One participant comes each day.

    `updates` has each one's (cut-off, taking effect) in days. `report` gives a participant's
    (days until known, value) pairs, and `write` the text of a probability.
    """
    rng, rows, reports = Random(seed), [], []

    def cells(day):
        known = {who: (arm, value) for when, who, arm, value in sorted(reports) if when < day}
        counts = [list(known.values()).count((arm, value)) for arm in "AB" for value in (1, 0)]
        pi = chance_b_is_best(*counts)
        return {"pi_A": 1 - pi, "pi_B": pi, "q_A": 1 - rule(pi), "q_B": rule(pi)}

    def text(figures):
        return {column: write(value) for column, value in figures.items()}

    for day in range(size):
        cutoffs = [cut for cut, effective in updates or () if effective <= day]
        cutoff = day if updates is None else cutoffs[-1] if cutoffs else None
        figures = {"q_A": 0.5, "q_B": 0.5} if day < 20 or cutoff is None else cells(cutoff)
        arm = "AB"[rng.random() < figures["q_B"]]
        time = hour(day * DAY + 9)
        rows.append({"participant": day, "arm": arm, "assigned_at": time} | text(figures))
        value = int(rng.random() < means[arm == "B"])
        reports += [(day + wait, day, arm, each) for wait, each in report(rng, day, arm, value)]
    schedule = {} if updates is None else {"updates": {"when": "recorded"}}
    top = {"records": {"draws": "exact"}} | schedule | (top or {})
    tables = {
        "assignments": rows,
        "outcomes": [
            {"participant": who, "outcome": value, "known_at": hour(when * DAY + 12)}
            for when, who, _, value in reports
        ],
        "updates": [
            {
                "update": number,
                "data_cutoff": hour(cut * DAY + 1),
                "effective_at": hour(at * DAY + 2),
            }
            | text(cells(cut))
            for number, (cut, at) in enumerate(updates or ())
        ],
    }
    return design_of(top=top, gamma=0.5, burn_in=20), tables
