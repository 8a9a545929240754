"""What is kept of each fresh run: a few numbers, whatever the trial's size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from trial_replay.numerics.arrays import Bools, Columns, Floats, Ints, groups
from trial_replay.simulation.cohort import FreshCohort
from trial_replay.simulation.course import Course
from trial_replay.simulation.estimators import fit
from trial_replay.simulation.result import Method
from trial_replay.simulation.runs import Runner, Runs

EARLY_PER_ARM = 3
WRONG_WAY_MARGIN = 0.1


class Setting(Protocol):
    """A course, and a way to draw the truth for it."""

    @property
    def course(self) -> Course: ...

    def cohort(self, rng: np.random.Generator, runs: int) -> FreshCohort: ...


@dataclass(frozen=True)
class Inference(Columns):
    """Each arm against the reference. Estimates are (runs, methods, arms)."""

    truth: Floats
    estimate: Floats
    se: Floats
    winner: Bools
    """Whether the design's own stopping rule was met."""


@dataclass(frozen=True)
class Measures(Columns):
    """NaN where a measure has no meaning, because no arm is better than another."""

    inference: Inference
    latent: Ints
    outcome_total: Floats
    expected_total: Floats
    assigned: Floats
    selected: Floats
    stopped_early: Bools
    share_on_best: Floats
    wrong_way: Floats
    early_luck: Floats
    later_share_on_best: Floats


def early_count(course: Course) -> int:
    return EARLY_PER_ARM * len(course.last.stated.arms)


def infer(
    setting: Setting, methods: Sequence[Method], rng: np.random.Generator, runs: int
) -> Inference:
    cohort = setting.cohort(rng, runs)
    return _inference(cohort, Runner(cohort).run(), methods)


def measure(
    setting: Setting, methods: Sequence[Method], rng: np.random.Generator, runs: int
) -> Measures:
    cohort = setting.cohort(rng, runs)
    course, truth, done = cohort.course, cohort.truth, Runner(cohort).run()
    q, best = done.q_over_horizon(), _is_best(course, truth.means)
    given, later = _exposure(course, q, 0), _exposure(course, q, early_count(course))
    later_share = (later * best).sum((0, 1)) / max(course.size - early_count(course), 1)
    shares = _stratum_shares(course)
    return Measures(
        inference=_inference(cohort, done, methods),
        latent=truth.latent,
        outcome_total=cohort.outcome.sum(0, where=done.enrolled),
        expected_total=(given * truth.means).sum((0, 1)) + truth.drift * course.phase.sum(),
        assigned=done.assigned,
        selected=np.tensordot(shares, [done.selected(each) for each in range(len(shares))], 1),
        stopped_early=done.met_rule,
        share_on_best=(given * best).sum((0, 1)) / course.size,
        wrong_way=_wrong_way(done, _is_best(course, _overall_means(cohort))),
        early_luck=_early_luck(cohort, best),
        later_share_on_best=later_share,
    )


def _stratum_shares(course: Course) -> Floats:
    return np.bincount(course.stratum) / course.size


def _overall_means(cohort: FreshCohort) -> Floats:
    """Shaped (arms, runs). Summed term by term, so that equal arms stay exactly equal."""
    return np.asarray((_stratum_shares(cohort.course)[:, None, None] * cohort.truth.means).sum(0))


def _inference(cohort: FreshCohort, done: Runs, methods: Sequence[Method]) -> Inference:
    course, means = cohort.course, _overall_means(cohort)
    contrasts = [fit(done.sample, method).contrasts for method in methods]
    can_stop = course.last.stopping is not None
    return Inference(
        truth=(means - means[course.reference]).T,
        estimate=np.stack([each.value for each in contrasts], axis=1),
        se=np.stack([each.se for each in contrasts], axis=1),
        winner=done.met_rule | done.final[0].stopped if can_stop else done.met_rule,
    )


def _is_best(course: Course, means: Floats) -> Bools:
    """`means` is (..., arms, runs)."""
    goodness = means if course.last.higher_is_better else -means
    return np.asarray(goodness == goodness.max(-2, keepdims=True))


def _exposure(course: Course, q: Floats, first: int) -> Floats:
    """Σq from one participant on: (strata, arms, runs)."""
    count = np.bincount(course.batch[first:], minlength=len(q))
    found = np.zeros((int(course.stratum.max()) + 1, *q.shape[1:]))
    for stratum, batches in groups(course.stratum[course.leaders]):
        found[stratum] = np.tensordot(count[batches], q[batches], 1)
    return found


def _wrong_way(done: Runs, best: Bools) -> Floats:
    assigned = done.assigned.T
    lead = (assigned * ~best).max(0) - (assigned * best).max(0)
    return np.where(best.all(0), np.nan, lead > WRONG_WAY_MARGIN * done.size)


def _early_luck(cohort: FreshCohort, best: Bools) -> Floats:
    """How far the first outcomes flattered the best arm, and ran down the others."""
    course, truth = cohort.course, cohort.truth
    rows = slice(early_count(course))
    cell = (course.stratum[rows, None], cohort.arm[rows], np.arange(cohort.runs))
    surprise = cohort.outcome[rows] - truth.means[cell] - course.phase[rows, None] * truth.drift
    higher = course.last.higher_is_better
    luck = np.where(best[cell] == higher, surprise, -surprise).sum(0)
    return np.where(best.all((0, 1)), np.nan, luck)
