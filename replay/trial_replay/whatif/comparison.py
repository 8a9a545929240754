"""`whatif`: other designs beside the one that was run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from trial_ledger.design import Design
from trial_ledger.errors import InputError
from trial_replay.arrays import Floats, Ints
from trial_replay.csv_output import write_csv
from trial_replay.simulation.course import Course, balanced
from trial_replay.simulation.factual import Facts, Refitted, read_facts
from trial_replay.simulation.figures import figure
from trial_replay.simulation.performance import Analysis, Assessment
from trial_replay.simulation.result import Performance
from trial_replay.simulation.variants import Changes, DesignSource
from trial_replay.simulation.workers import Effort, Finished, Job, run_jobs, side_reps
from trial_replay.whatif import coupling
from trial_replay.whatif.alternatives import alternatives, course_under
from trial_replay.whatif.result import (
    Alternative,
    Counterfactual,
    Coupled,
    Curves,
    Factual,
    Shadow,
    Spread,
    WhatIf,
)
from trial_replay.whatif.shadow import Cast, cast

USUAL_REPS = 1000
PASSES = 5
"""Roughly how many times the main runs are repeated by those that stand beside them."""
CURVE_POINTS = 400
COUPLED_STREAM = 2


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
    trial, others = facts.trial, _others(facts, designs, changes, from_decision)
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
    others = _others(facts, designs, changes, from_decision)
    courses = [facts.own_course, *(other.course for other in others)]
    reps, notes = min(effort.reps_for(course, USUAL_REPS, PASSES) for course in courses)
    reruns = None if facts.external else _Reruns(facts, others, analysis, reps, effort)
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


@dataclass(frozen=True, eq=False)
class _Other:
    name: str
    designs: list[Design]
    course: Course
    shadow: Cast


def _others(
    facts: Facts,
    designs: DesignSource | Sequence[DesignSource],
    changes: Changes | None,
    from_decision: int,
) -> list[_Other]:
    if not 1 <= from_decision <= facts.trial.size:
        raise InputError(f"decision {from_decision}: this trial has 1 to {facts.trial.size:,}")
    others = []
    for name, versions in alternatives(facts.trial, designs, changes):
        course = course_under(facts, versions, from_decision - 1)
        others.append(_Other(name, versions, course, cast(facts, course)))
    return others


class _Reruns:
    """All the simulation that a what-if needs, run in one go."""

    def __init__(
        self, facts: Facts, others: list[_Other], analysis: Analysis, reps: int, effort: Effort
    ) -> None:
        self._facts, self._analysis, self._reps = facts, analysis, reps
        self._fitted, self._alike = facts.model(), facts.model(alike=True)
        self.drifting = facts.model(drifting=True)
        twins = [balanced(version.design) for version in facts.trial.versions]
        self._own = self._assessment(facts.own_course)
        self._balanced = self._assessment(course_under(facts, twins, 0))
        self._fresh = {other: self._assessment(other.course) for other in others}
        self._coupled = {other: self._coupled_jobs(other) for other in others}
        assessments = [self._own, self._balanced, *self._fresh.values()]
        jobs: list[Job[Any]] = [job for each in assessments for job in each.jobs]
        jobs += [job for each in self._coupled.values() for job in each]
        self._finished: Finished = run_jobs(jobs, effort)

    def _assessment(self, course: Course) -> Assessment:
        fitted, alike = (
            Refitted(course, model, self._facts.unobserved) for model in (self._fitted, self._alike)
        )
        return Assessment(fitted, alike, self._analysis, side_reps(self._reps))

    def _coupled_jobs(self, other: _Other) -> list[Job[coupling.Changes]]:
        facts, shadow, course = self._facts, other.shadow, other.course
        start = course.size if shadow.first_difference is None else shadow.first_difference
        anchor = coupling.Anchor(facts.arm, facts.replay.q, facts.outcome, facts.unobserved)
        dropped = shadow.dropped[min(start, course.size - 1)]
        fork = coupling.Fork(replace(course, start=start), dropped, anchor)
        side = side_reps(self._reps)
        runs = ((self._fitted, self._reps), (self._alike, side), (self.drifting, side))
        return [
            Job(partial(coupling.rerun, fork, model), fork.course, reps, COUPLED_STREAM)
            for model, reps in runs
        ]

    def own(self) -> Performance:
        return self._own.performance(self._finished)

    def balanced(self) -> Performance:
        return self._balanced.performance(self._finished)

    def fresh(self, other: _Other) -> Performance:
        return self._fresh[other].performance(self._finished)

    def counterfactual(self, other: _Other) -> Counterfactual:
        wants_more = _wants_more(self._facts, other)
        fitted, alike, drifting = (
            _coupled(self._finished[job], other.course.arms, wants_more=wants_more)
            for job in self._coupled[other]
        )
        return Counterfactual(**dict(fitted), no_difference=alike, drift=drifting)


def _wants_more(facts: Facts, other: _Other) -> bool:
    """Whether the other design would enrol beyond the data, unless its rule stopped it."""
    trial, own, design = facts.trial, facts.own_course.last.design, other.course.last.design
    same_ending = (design.planned_size, design.stopping) == (own.planned_size, own.stopping)
    if (
        facts.stopped
        and same_ending
        and (not own.stopping or other.shadow.first_difference is None)
    ):
        return False
    return design.planned_size > trial.size if design.planned_size else facts.stopped


def _spread(values: Floats | Ints) -> Spread:
    low, high = np.quantile(values, [0.025, 0.975])
    return Spread(**dict(figure(values)), low=low, high=high)


def _coupled(runs: coupling.Changes, arms: list[str], *, wants_more: bool) -> Coupled:
    return Coupled(
        reps=len(runs.total),
        outcome_total_change=_spread(runs.total),
        enrolled_total_change=_spread(runs.enrolled_total),
        size=_spread(runs.assigned.sum(-1)),
        assigned={arm: _spread(runs.assigned[:, index]) for index, arm in enumerate(arms)},
        moved=_spread(runs.moved),
        ran_past_data=figure(runs.undecided & wants_more),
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


def _notes(facts: Facts, others: list[_Other], compared: list[Alternative]) -> list[str]:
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
