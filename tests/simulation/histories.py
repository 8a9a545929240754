"""Simulated trials with every complication that a rerun has to carry along."""

import numpy as np

from folders import design_of, hour, write_folder
from trial_replay.intake import import_folder

NORMAL = {
    "model": "normal",
    "better": "lower",
    "prior": {"mean": 100.0, "n": 0.1, "shape": 2.0, "scale": 50.0},
}


def imported(folder, design, **tables):
    import_folder(folder / "trial.db", write_folder(folder / "export", design, **tables))
    return folder / "trial.db"


def in_order(folder, design, arms, outcomes, **columns):
    """Each outcome was known before the next participant came."""
    rows = [
        {"participant": f"P{t}", "arm": arm, "outcome": outcome}
        | {name: values[t] for name, values in columns.items()}
        for t, (arm, outcome) in enumerate(zip(arms, outcomes, strict=True))
    ]
    return imported(folder, design | {"records": {"outcomes": "immediate"}}, assignments=rows)


def untidy(folder, design, seed=0, size=60, **tables):
    """Varying eligibility; and outcomes that are late, corrected, retracted or pending."""
    rng, arms = np.random.default_rng(seed), design["arms"]
    binary = design["outcome"]["model"] == "binary"
    assignments, outcomes = [], []
    for t in range(size):
        eligible = list(rng.permutation(arms)[: rng.integers(2, len(arms) + 1)])
        row = {"participant": f"P{t}", "arm": eligible[0], "assigned_at": hour(t)}
        strata = {"stratum": rng.choice(design["strata"])} if "strata" in design else {}
        assignments.append(row | strata | {"eligible": "|".join(eligible)})
        known = t + 0.5
        for report in range(rng.choice([0, 1, 1, 1, 2, 3])):
            known += int(rng.integers(1, 12))
            value = rng.integers(2) if binary else round(rng.normal(100, 8), 1)
            value = "" if report and rng.random() < 0.3 else value
            outcomes.append({"participant": f"P{t}", "outcome": value, "known_at": hour(known)})
    return imported(folder, design, assignments=assignments, outcomes=outcomes, **tables)


def _amended(folder):
    """The lag grows, so H shrinks at the amendment."""
    later = design_of("ABC", top={"updates": {"when": 4, "lag": 15}}, gamma=0.5, floor=0.1)
    amendments = [{"effective_at": hour(30.2), "design": "later.toml", "reason": "DSMB"}]
    return untidy(folder, design_of("ABC"), later=later, amendments=amendments)


def _recorded(folder):
    """The second cut-off is before the first, and the third update closes an arm."""
    updates = [
        {"update": name, "data_cutoff": hour(cutoff), "effective_at": hour(at), "active": active}
        for name, cutoff, at, active in [
            ("U1", 18, 20.2, "A|B|C"),
            ("U2", 12, 30.2, "A|B|C"),
            ("U3", 40, 45.2, "A|B"),
        ]
    ]
    return untidy(folder, design_of("ABC", top={"updates": {"when": "recorded"}}), updates=updates)


STRATA = {"strata": ["mild", "severe"]}
UNTIDY = {
    "continuous": lambda folder: untidy(folder, design_of("ABC", epsilon=0.1, burn_in=5)),
    "batches": lambda folder: untidy(
        folder, design_of("ABC", top=STRATA | {"updates": {"when": 10, "lag": 2}})
    ),
    "renormalised": lambda folder: untidy(
        folder, design_of("ABC", top=STRATA, rule="urn", ineligible="renormalise")
    ),
    "normal": lambda folder: untidy(
        folder, design_of("ABC", NORMAL, {"planned_size": 60}, rule="information", gamma="n/2N")
    ),
    "amended": _amended,
    "recorded": _recorded,
}
