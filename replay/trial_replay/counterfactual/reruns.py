"""All the simulation that a what-if needs: coupled runs and fresh ones."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from trial_replay.counterfactual import coupling
from trial_replay.counterfactual.alternatives import Other, course_under
from trial_replay.counterfactual.result import (
    Counterfactual,
    Coupled,
    Spread,
)
from trial_replay.numerics.arrays import Floats, Ints
from trial_replay.simulation.course import Course, balanced
from trial_replay.simulation.factual import Facts, Refitted
from trial_replay.simulation.figures import figure
from trial_replay.simulation.performance import Analysis, Assessment
from trial_replay.simulation.result import Performance
from trial_replay.simulation.workers import Effort, Finished, Job, run_jobs, side_reps

COUPLED_STREAM = 2


class Reruns:
    """Runs everything in one go, so that the workers share it."""

    def __init__(
        self, facts: Facts, others: list[Other], analysis: Analysis, reps: int, effort: Effort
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

    def _coupled_jobs(self, other: Other) -> list[Job[coupling.Changes]]:
        facts, shadow, course = self._facts, other.shadow, other.course
        start = course.size if shadow.first_difference is None else shadow.first_difference
        anchor = coupling.Anchor(facts.arm, facts.replay.q, facts.outcome, facts.unobserved)
        if (
            course.restricts and start < course.size
        ):  # The mechanism needs every arm from the first.
            start = 0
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

    def fresh(self, other: Other) -> Performance:
        return self._fresh[other].performance(self._finished)

    def counterfactual(self, other: Other) -> Counterfactual:
        wants_more = _wants_more(self._facts, other)
        fitted, alike, drifting = (
            _coupled(self._finished[job], other.course.arms, wants_more=wants_more)
            for job in self._coupled[other]
        )
        return Counterfactual(**dict(fitted), no_difference=alike, drift=drifting)


def _wants_more(facts: Facts, other: Other) -> bool:
    """Whether the other design would enrol beyond the data, unless its rule stopped it."""
    trial, own, design = facts.trial, facts.own_course.last.stated, other.course.last.stated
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
