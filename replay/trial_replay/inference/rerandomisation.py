"""The re-randomisation test: hold each participant's outcome fixed, and run the rule again.

If no arm changes anyone's outcome, the recorded trial is one more such run, whatever the drift.
"""

from dataclasses import dataclass

import numpy as np

from trial_replay.numerics.arrays import Bools, Columns, Floats
from trial_replay.simulation.cohort import Cohort
from trial_replay.simulation.course import Course
from trial_replay.simulation.estimators import Sample
from trial_replay.simulation.figures import figure
from trial_replay.simulation.result import Figure
from trial_replay.simulation.runs import Runner

TIE = 1e-9


@dataclass(frozen=True)
class Statistics(Columns):
    distance: Floats
    """Shaped (runs, arms): |difference in means| / √(1/n + 1/n₀), or 0 for an empty arm."""


def statistics(sample: Sample) -> Statistics:
    n, first = sample.stats.n, [sample.reference]
    mean = sample.stats.total / np.maximum(n, 1)
    information = n * n[:, first] / np.maximum(n + n[:, first], 1)
    return Statistics(np.abs(mean - mean[:, first]) * np.sqrt(information))


def rerandomise(
    course: Course, outcome: Floats, unobserved: Bools, rng: np.random.Generator, runs: int
) -> Statistics:
    cohort = Cohort(course, rng, np.broadcast_to(unobserved[:, None], (course.size, runs)))
    cohort.outcome[:] = outcome[:, None]
    return statistics(Runner(cohort).run().sample)


def p_value(observed: float, rerun: Floats) -> Figure:
    """The recorded trial counts as a run, which makes the test valid for any number of them."""
    return figure(np.append(rerun >= observed * (1 - TIE), True))
