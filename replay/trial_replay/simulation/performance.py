"""A design's benefit, precision and reliability, from fresh runs with and without a difference."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from trial_ledger.errors import InputError, shown
from trial_replay.numerics.arrays import Bools, Floats
from trial_replay.simulation.figures import critical_value, figure, figure_if_any, sd_figure
from trial_replay.simulation.measures import (
    Inference,
    Measures,
    Setting,
    early_count,
    infer,
    measure,
)
from trial_replay.simulation.result import (
    METHOD_NAMES,
    Balance,
    Benefit,
    Contrast,
    EarlyLuck,
    Figure,
    Method,
    Performance,
    StoppingRates,
)
from trial_replay.simulation.workers import Finished, Job, side_reps

FRESH_STREAM, NULL_STREAM = 0, 1


@dataclass(frozen=True)
class Analysis:
    """How each run's data are analysed: by which methods, and at what z."""

    methods: tuple[Method, ...]
    z: float

    @classmethod
    def of(cls, methods: Sequence[str], alpha: float) -> Self:
        if not methods or not set(methods) <= METHOD_NAMES.keys():
            known = ", ".join(METHOD_NAMES)
            raise InputError(f"methods = {shown(list(methods))}: choose from {known}")
        return cls(tuple(each for each in METHOD_NAMES if each in methods), critical_value(alpha))

    def covers(self, runs: Inference) -> Bools:
        """Shaped (runs, methods, arms)."""
        return np.abs(runs.estimate - runs.truth[:, None]) <= self.z * runs.se

    def rejects(self, runs: Inference) -> Bools:
        return np.abs(runs.estimate) > self.z * runs.se


class Assessment:
    """The jobs that assess one design, and the figures once they are done."""

    def __init__(self, setting: Setting, null: Setting, analysis: Analysis, reps: int) -> None:
        course, methods = setting.course, analysis.methods
        self.course, self._analysis = course, analysis
        self.fresh = Job(partial(measure, setting, methods), course, reps, FRESH_STREAM, methods)
        self.null = Job(
            partial(infer, null, methods), course, side_reps(reps), NULL_STREAM, methods
        )
        self.jobs = (self.fresh, self.null)

    def performance(self, finished: Finished, latent_states: int = 0) -> Performance:
        runs, null, course = finished[self.fresh], finished[self.null], self.course
        if not runs.inference.truth.any():
            null = Inference.joined([runs.inference, null])
        return Performance(
            reps=self.fresh.reps,
            null_reps=len(null.truth),
            horizon=course.size,
            outcome_total=figure(runs.outcome_total),
            size=figure(runs.assigned.sum(-1)),
            assigned=self._by_arm(runs.assigned),
            selected=self._by_arm(runs.selected),
            benefit=self._benefit(runs, latent_states),
            contrasts=self._contrasts(runs.inference, null),
            balance=self._balance(runs),
            early_luck=self._early_luck(runs),
            stopping=self._stopping(runs, null),
        )

    def _by_arm(self, values: Floats) -> dict[str, Figure]:
        return {arm: figure(values[:, index]) for index, arm in enumerate(self.course.arms)}

    def _benefit(self, runs: Measures, latent_states: int) -> Benefit:
        reward = runs.expected_total / self.course.size
        return Benefit(
            expected_total=figure(runs.expected_total),
            share_on_best=figure(runs.share_on_best),
            reward_by_latent=[
                figure_if_any(reward[runs.latent == state]) for state in range(latent_states)
            ],
        )

    @property
    def _offered(self) -> Bools:
        return np.asarray(self.course.cuts.active.any(0))

    def _contrasts(self, runs: Inference, null: Inference) -> list[Contrast]:
        analysis, arms, reference = self._analysis, self.course.arms, self.course.reference
        covers, rejects = analysis.covers(runs), analysis.rejects(runs)
        false_alarms, errors = analysis.rejects(null), runs.estimate - runs.truth[:, None]
        return [
            Contrast(
                arm=arms[arm],
                against=arms[reference],
                method=method,
                truth=float(runs.truth[:, arm].mean()),
                bias=figure_if_any(errors[:, index, arm]),
                sd=sd_figure(errors[:, index, arm]),
                width=figure_if_any(2 * analysis.z * runs.se[:, index, arm]),
                coverage=figure(covers[:, index, arm]),
                power=figure_if_any(1.0 * rejects[runs.truth[:, arm] != 0, index, arm]),
                type_one_error=figure(false_alarms[:, index, arm]),
                no_interval=figure(~np.isfinite(runs.se[:, index, arm])),
            )
            for arm in np.flatnonzero(self._offered).tolist()
            if arm != reference
            for index, method in enumerate(analysis.methods)
        ]

    def _balance(self, runs: Measures) -> Balance:
        smallest = runs.assigned[:, self._offered].min(-1)
        return Balance(
            smallest_arm=figure(smallest),
            smallest_arm_low=float(np.quantile(smallest, 0.025)),
            wrong_way=figure_if_any(runs.wrong_way),
        )

    def _early_luck(self, runs: Measures) -> EarlyLuck | None:
        first = early_count(self.course)
        if first >= self.course.size or np.isnan(runs.early_luck).all():
            return None
        return EarlyLuck(
            first=first,
            after_bad_start=figure_if_any(runs.later_share_on_best[runs.early_luck < 0]),
            after_good_start=figure_if_any(runs.later_share_on_best[runs.early_luck >= 0]),
        )

    def _stopping(self, runs: Measures, null: Inference) -> StoppingRates | None:
        if not any(compiled.stopping for compiled in self.course.designs):
            return None
        return StoppingRates(
            early=figure(runs.stopped_early),
            winner=figure(runs.inference.winner),
            winner_if_no_difference=figure(null.winner),
        )
