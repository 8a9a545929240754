"""H in every run, carried forward from one update to the next."""

import numpy as np

from trial_replay.history.clock import EARLIEST
from trial_replay.history.trial import NONE
from trial_replay.models import SufficientStats
from trial_replay.numerics.arrays import Floats, Ints
from trial_replay.simulation.cohort import Cohort
from trial_replay.simulation.running_sums import RunningSums


class Knowledge:
    """What one stratum's posterior has seen; or everyone's, for the stratum NONE."""

    def __init__(self, cohort: Cohort, stratum: int) -> None:
        course, self._cohort = cohort.course, cohort
        reports = course.reports
        self._reports = reports if stratum == NONE else reports[reports.stratum == stratum]
        self._by_time = np.argsort(self._reports.time, kind="stable")
        self._times = self._reports.time[self._by_time]
        self._seen = np.zeros(len(self._times))
        self._before, self._by = 0, EARLIEST
        self._sums = RunningSums(course.last.model, 1, len(course.arms), cohort.runs)

    def stats(self, before: int, by: int) -> SufficientStats:
        """The outcomes of the first `before` participants, as known by a time: (runs, arms)."""
        rows, sign = self._news(before, by)
        if len(rows):
            arm, outcome = self._cohort.reported(
                self._reports.owner[rows], self._reports.value[rows]
            )
            self._sums.add(arm, outcome, sign=None if (sign == 1).all() else sign)
        return self._sums.stats()[0]

    def _news(self, before: int, by: int) -> tuple[Ints, Floats]:
        """The reports between the old limits and the new, which may also have moved back."""
        owner, time = self._reports.owner, self._reports.time
        fewer, more = sorted((self._before, before))
        rows = np.arange(owner.searchsorted(fewer), owner.searchsorted(more))
        if by != self._by:
            earlier, later = self._times.searchsorted(sorted((self._by, by)), "right")
            between = self._by_time[earlier:later]
            rows = np.concatenate([rows, between[owner[between] < fewer]])
        self._before, self._by = before, by
        change = ((owner[rows] < before) & (time[rows] <= by)) - self._seen[rows]
        self._seen[rows] += change
        rows, change = rows[change != 0], change[change != 0]
        return rows, change * self._reports.sign[rows]
