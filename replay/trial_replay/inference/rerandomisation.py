"""The re-randomisation test: hold each participant's outcome fixed, and run the rule again.

If no arm changes anyone's outcome, the recorded trial is one more such run, whatever the drift.
"""

import numpy as np

from trial_replay.models import SufficientStats
from trial_replay.numerics.arrays import Bools, Floats
from trial_replay.simulation.cohort import Cohort
from trial_replay.simulation.estimators import Sample
from trial_replay.simulation.performance import figure
from trial_replay.simulation.result import Figure
from trial_replay.simulation.runs import Runner
from trial_replay.simulation.schedule import TrialSchedule

TIE = 1e-9


def _distance(stats: SufficientStats, arm: int, reference: int) -> Floats:
    """Return |difference in means| / √(1/n + 1/n₀) for each run, or 0 for an empty arm."""
    mean, n, n0 = stats.total / np.maximum(stats.n, 1), stats.n[:, arm], stats.n[:, reference]
    return np.abs(mean[:, arm] - mean[:, reference]) * np.sqrt(n * n0 / np.maximum(n + n0, 1))


def rerandomise(
    schedule: TrialSchedule, outcome: Floats, unobserved: Bools, rng: np.random.Generator, runs: int
) -> SufficientStats:
    """Return the sufficient statistics of runs that reassign arms and keep outcomes: (runs, arms)."""
    cohort = Cohort(schedule, rng, np.broadcast_to(unobserved[:, None], (schedule.size, runs)))
    cohort.outcome[:] = outcome[:, None]
    return Runner(cohort).run().sample.stats


def p_value(sample: Sample, reruns: SufficientStats, arm: int) -> Figure:
    """Return an arm's two-sided p. The recorded trial counts as a run, so any number is valid."""
    reference = sample.schedule.reference
    observed, rerun = _distance(sample.stats, arm, reference), _distance(reruns, arm, reference)
    return figure(np.append(rerun >= observed * (1 - TIE), True))
