"""Telling an explanation from a coincidence: given enough to adjust, anything fits a few rows.

A hypothesis must shorten the record's description by more digits than it takes to state. The
saving is the log₁₀ likelihood ratio of its errors against the design's, taken as normal.
"""

import numpy as np

from trial_replay.arrays import Ints
from trial_replay.auditing.diagnosis.hypothesis import AS_DESIGNED, Hypothesis, Inquiry, spread
from trial_replay.auditing.fit import HISTORY

WITNESSES = 96
NEIGHBOURS = 24
DIGITS_OF_A_CAUSE = 0.5


class Witnesses:
    """Rows that failed together, and the rows among and beside them that passed.

    A small fault fails only a few rows, but leaves its mark on their neighbours too.
    """

    def __init__(self, inquiry: Inquiry, failed: Ints, passed: Ints) -> None:
        self.inquiry, times = inquiry, inquiry.scope.views.assigned
        first = np.searchsorted(times[passed], times[failed].min())
        after = np.searchsorted(times[passed], times[failed].max(), "right")
        parts = [
            spread(failed, WITNESSES),
            spread(passed[first:after], NEIGHBOURS),
            passed[:first][-NEIGHBOURS:],
            passed[after:][:NEIGHBOURS],
        ]
        self.rows = np.concatenate(parts)
        part = np.repeat(np.arange(len(parts)), [len(each) for each in parts])
        extents = ([0], [0, 1], [0, 1, 2], [0, 1, 3], [0, 1, 2, 3])
        self.extents = np.array([np.isin(part, each) for each in extents])
        """The rows that the fault may have touched, under each guess at when it began and ended."""
        self.errors = self.extents @ inquiry.errors(AS_DESIGNED, self.rows)
        cells = (inquiry.link.sides(inquiry.scope.comparison(self.rows))[0] > 0).sum(-1)
        self.freedom = self.extents @ np.maximum(cells - (inquiry.link is not HISTORY), 1)

    def support(self, hypothesis: Hypothesis) -> float:
        """The digits saved, less the digits spent."""
        errors = self.extents @ self.inquiry.errors(hypothesis, self.rows)
        saved = self.freedom / 2 * np.log10(self.errors / errors)
        if hypothesis.digits > 1:  # One number can be matched by any fitted value, however round.
            saved[self.freedom == 1] = 0
        return float(saved.max() - hypothesis.digits - DIGITS_OF_A_CAUSE)
