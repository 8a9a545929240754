"""`whatif`: other designs beside the one that was run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from trial_replay.counterfactual.alternatives import Other, other_designs
from trial_replay.counterfactual.reruns import Reruns
from trial_replay.counterfactual.result import (
    Alternative,
    Curves,
    Factual,
    Shadow,
    WhatIf,
)
from trial_replay.counterfactual.shadow import Cast
from trial_replay.numerics.arrays import Floats, Ints
from trial_replay.replaying.csv_output import write_csv
from trial_replay.simulation.factual import Facts, read_facts
from trial_replay.simulation.performance import Analysis
from trial_replay.simulation.result import Performance
from trial_replay.simulation.variants import Changes, DesignSource
from trial_replay.simulation.workers import (
    Effort,
    seconds_a_run,
)

USUAL_REPS = 1000
PASSES = 8
"""Roughly how many times the main runs are repeated by those that stand beside them."""
CURVE_POINTS = 400


@dataclass(frozen=True)
class Shadows:
    """q at every decision, as (decisions, arms): the trial's own, and each other design's."""

    participants: list[str]
    assigned: list[str]
    arms: list[str]
    factual: Floats
    designs: list[tuple[str, Floats]]

    def write_csv(self, stream: TextIO) -> None:
        """A row for each decision. With several designs, a column's name ends in its design's."""
        endings = [f" ({name})" * (len(self.designs) > 1) for name, _ in self.designs]
        header = ["participant", "arm", *(f"q_{arm}" for arm in self.arms)]
        header += [f"shadow_q_{arm}{ending}" for ending in endings for arm in self.arms]
        numbers = [self.factual, *(q for _, q in self.designs)]
        write_csv(stream, header, [self.participants, self.assigned], numbers)


def shadows(
    ledger: Path | str,
    designs: DesignSource | Sequence[DesignSource] = (),
    *,
    changes: Changes | None = None,
    from_decision: int = 1,
    as_of: int | None = None,
) -> Shadows:
    """The shadow alone, which needs no simulation."""
    facts = read_facts(ledger, as_of)
    trial, others = facts.trial, other_designs(facts, designs, changes, from_decision)
    return Shadows(
        participants=trial.decisions.participant.tolist(),
        assigned=[trial.arms[arm] for arm in facts.arm.tolist()],
        arms=trial.arms,
        factual=facts.replay.q,
        designs=[(other.name, other.shadow.q) for other in others],
    )


def whatif(
    ledger: Path | str,
    designs: DesignSource | Sequence[DesignSource] = (),
    *,
    changes: Changes | None = None,
    from_decision: int = 1,
    as_of: int | None = None,
    methods: Sequence[str] = ("naive",),
    alpha: float = 0.05,
    reps: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
) -> WhatIf:
    """Replay a ledger under each design, with each combination of `changes`.

    With no designs, the changes apply to the trial's own design and to each of its amendments.
    """
    effort, analysis = Effort(reps, seed, workers, scheduler), Analysis.of(methods, alpha)
    facts = read_facts(ledger, as_of)
    others = other_designs(facts, designs, changes, from_decision)
    courses = [facts.own_course, *(other.course for other in others)]
    slowest = max(seconds_a_run(course, analysis.methods) for course in courses)
    reps, notes = effort.reps_for(PASSES * slowest, USUAL_REPS)
    reruns = None if facts.external else Reruns(facts, others, analysis, reps, effort)
    compared = [
        Alternative(
            name=other.name,
            shadow=_shadow(facts, other.shadow),
            counterfactual=reruns and reruns.counterfactual(other),
            fresh=reruns and reruns.fresh(other),
        )
        for other in others
    ]
    return WhatIf(
        trial=facts.trial.design.trial,
        arms=facts.trial.arms,
        better=facts.trial.design.outcome.better,
        reps=reps if reruns else 0,
        seed=seed,
        alpha=alpha,
        from_decision=from_decision,
        drift=reruns and reruns.drifting.drift,
        factual=_factual(facts, reruns.own() if reruns else None),
        designs=compared,
        balanced=reruns and reruns.balanced(),
        notes=notes * bool(reruns) + _notes(facts, others, compared),
    )


def _by_arm(facts: Facts, values: Floats | Ints) -> dict[str, Any]:
    return dict(zip(facts.trial.arms, values.tolist(), strict=True))


def _curves(facts: Facts, q: Floats) -> Curves:
    rows = np.linspace(0, len(q) - 1, min(len(q), CURVE_POINTS)).round().astype(int)
    return Curves(decisions=(rows + 1).tolist(), q=_by_arm(facts, q[rows].T))


def _shadow(facts: Facts, shadow: Cast) -> Shadow:
    first = shadow.first_difference
    moves = np.maximum(shadow.q - facts.replay.q, 0)[len(shadow.q) if first is None else first :]
    return Shadow(
        expected=_by_arm(facts, shadow.q.sum(0)),
        expected_moves=float(moves.sum()),
        first_difference=None if first is None else first + 1,
        stops_after=shadow.stop,
        curves=_curves(facts, shadow.q),
    )


def _factual(facts: Facts, fresh: Performance | None) -> Factual:
    return Factual(
        size=facts.trial.size,
        outcomes=int((~facts.unobserved).sum()),
        outcome_total=float(facts.outcome[~facts.unobserved].sum()),
        assigned=_by_arm(facts, np.bincount(facts.arm, minlength=len(facts.trial.arms))),
        expected=_by_arm(facts, facts.replay.q.sum(0)),
        curves=_curves(facts, facts.replay.q),
        fresh=fresh,
    )


def _notes(facts: Facts, others: list[Other], compared: list[Alternative]) -> list[str]:
    if facts.external:
        return [
            "The model is external, so there is only a shadow, from the recorded π and drops. "
            "A sum is left out where some decision has no recorded π."
        ]
    notes = facts.caveats()
    if len(others[0].designs) < len(facts.trial.versions):
        notes.append(
            "A design file replaces the trial's amendments too. "
            "To keep them, give --set and no file."
        )
    if pending := int(facts.unobserved.sum()):
        notes.append(f"Each run draws the {pending:,} outcome(s) that the ledger lacks.")
    for each in compared:
        if each.counterfactual and (share := each.counterfactual.ran_past_data.mean):
            notes.append(
                f"{each.name} would have run past the data in {share:.1%} of runs. "
                f"Every figure ends at participant {facts.trial.size:,}."
            )
    return notes
