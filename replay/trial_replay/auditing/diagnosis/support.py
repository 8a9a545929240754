"""Telling an explanation from a coincidence: given enough to adjust, anything fits a few rows.

A hypothesis must account for more digits of the record than it takes to state, counting its fitted
values and when it began and ended. It must also fit everything else that it speaks of.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trial_replay.auditing.diagnosis.hypothesis import AS_DESIGNED, Hypothesis, Inquiry
from trial_replay.auditing.diagnosis.noise import looks_like_noise, simulated_residuals
from trial_replay.auditing.tolerance import HISTORY, PI, Q
from trial_replay.numerics.arrays import Bools, Floats, Ints, distinct_rows, spread

WITNESSES, NEIGHBOURS = 96, 24
DIGITS_OF_A_CAUSE, DIGITS_OF_UNDECLARED_DRAWS = 1.5, 2
FEW = 0.1
"""The share of rows that may go against a hypothesis, as those at the edge of a fault do."""
DECISIVE_PLACES, DECISIVE_DIGITS = 1.3, 8
"""Chance does not reproduce this many places of each number, and this many digits in all.
Fitted values must reproduce more places, since they can follow a short stretch closely."""
TIGHTER = 20
"""If the rest of the record has squared errors this many times smaller, it used no such draws."""
_FAILED, _AMONG, _BEFORE, _AFTER = range(4)
_EDGES: tuple[list[int], ...] = ([], [_BEFORE], [_AFTER], [_BEFORE, _AFTER])
"""The parts of the trial that a fault may have left alone."""


class Witnesses:
    """Rows that failed together, and the rows among and beside them that did not fail.

    A small fault fails only a few rows, but leaves its mark on their neighbours too.
    """

    def __init__(self, inquiry: Inquiry, failed: Ints, passed: Ints, fitting: Hypothesis) -> None:
        """`fitting` is any hypothesis that fits the failed rows. Noise is simulated under it."""
        context, self.inquiry = inquiry.context, inquiry
        self.rows, self.part = _witnesses(inquiry, failed, passed)
        self.simulated = simulated_residuals(inquiry, fitting, self.rows)
        self.variance = inquiry.squared(self.simulated).mean(0)
        self.design_errors = inquiry.errors(AS_DESIGNED, self.rows)
        cuts = context.cuts[self.rows]
        recorded = np.nan_to_num(inquiry.link.sides(context.comparison(self.rows))[0])
        self.repeats = _earlier_alike(self.part == _FAILED, *recorded.T)
        alike = distinct_rows(*recorded.T)[1]
        self.copied = np.isin(alike[self.part == _FAILED], alike[self.part == _BEFORE]).any()
        """Whether a failed row has the very numbers of an earlier row that did not fail."""
        siblings = _earlier_alike(self.part, cuts.assigned, cuts.stratum)
        free = np.maximum((recorded != 0).sum(-1) - (inquiry.link is not HISTORY), 1)
        self.weight = free / (1 + np.maximum(self.repeats, siblings))
        """How many free numbers each row adds. A repeated value or update adds less each time."""
        self.sampled = self._shows_draws() & (self.repeats == 0) & (siblings == 0)
        """One row for each set of posterior draws."""
        updates = len(np.unique(context.cuts.assigned[np.append(failed, passed)]))
        self.digits_of_an_edge = np.log10(3 * updates) / 2 if self.sampled.any() else 0.0
        """The cost of saying that a fault began or ended, where draws may only be hiding it."""

    def support(self, hypothesis: Hypothesis, *, alone: bool) -> float:
        """The digits of the record that it accounts for, less the digits that it takes to state.

        Zero if the record speaks against it. `alone` says that it leaves few other failures
        unexplained.
        """
        inquiry = self.inquiry
        residuals = inquiry.residuals(hypothesis, self.rows)
        errors = inquiry.squared(residuals)
        places = np.log10((self.design_errors + self.variance) / (errors + self.variance)) / 2
        saved = self.weight * places
        cost, edge = hypothesis.digits, 0.0
        if not self._is_corroborated(hypothesis):
            cost += DIGITS_OF_A_CAUSE + DIGITS_OF_UNDECLARED_DRAWS * inquiry.lenient
            edge = self.digits_of_an_edge
        supports = []
        for edges in _EDGES:
            span = ~np.isin(self.part, edges)
            support = saved[span].sum() - cost - len(edges) * edge
            if support > 0 and self._leaves_only_noise(residuals, span):
                supports.append((float(support), span))
        failed = self.part == _FAILED
        decisive = (
            not inquiry.lenient
            and np.median(places[failed]) >= DECISIVE_PLACES + hypothesis.digits / 4
            and saved[failed & (self.repeats == 0)].sum() - cost >= DECISIVE_DIGITS
        )
        if supports and not decisive:
            if not alone or hypothesis.far_fetched or not self._fits_earlier_links(hypothesis):
                return 0
            broken = ~inquiry.explained(hypothesis, self.rows[~failed])
            supports = [each for each in supports if _few(broken[each[1][~failed]])]
        return max((support for support, _ in supports), default=0)

    def _is_corroborated(self, hypothesis: Hypothesis) -> bool:
        """Whether it explained an earlier link, or the record shows the old numbers being reused."""
        reused = hypothesis.cause == "superseded-update" and self.copied
        return bool(reused or hypothesis in self.inquiry.suspected)

    def _leaves_only_noise(self, residuals: Floats, span: Bools) -> bool:
        """Whether the residuals are like the error of the draws, and of the rest of the record."""
        rows, rest = self.sampled & span, self.sampled & (self.part != _FAILED)
        if not rows.any():
            return True
        if self.inquiry.lenient and rest.sum() >= 3:
            left = np.median((self.inquiry.squared(residuals) / self.variance)[rows])
            if left > TIGHTER * np.median((self.design_errors / self.variance)[rest]):
                return False
        return looks_like_noise(residuals[rows], self.simulated[:, rows], self.variance[rows])

    def _fits_earlier_links(self, hypothesis: Hypothesis) -> bool:
        """Other data or another prior behind q would show in the recorded counts and π as well."""
        if self.inquiry.link is not Q or hypothesis.only_q:
            return True
        rows = spread(self.rows[self.part == _FAILED], NEIGHBOURS)
        claim = self.inquiry.context.recorded(rows)
        for link, recorded in ((HISTORY, ~np.isnan(claim.n).all(-1)), (PI, claim.pi.present)):
            earlier = replace(self.inquiry, link=link, lenient=True)
            if not _few(~earlier.explained(hypothesis, rows[recorded])):
                return False
        return True

    def _shows_draws(self) -> Bools:
        """The rows whose error is mostly that of posterior draws, and whose history is sure."""
        inquiry, context = self.inquiry, self.inquiry.context
        claim = context.recorded(self.rows)
        claim = claim.assuming_draws() if inquiry.lenient else claim
        written = claim.q if inquiry.link is Q else claim.pi
        return np.asarray(
            (inquiry.link is not HISTORY)
            & inquiry.shows_draws(claim)
            & (self.variance > written.rounding.max(-1) ** 2 + 1e-10)
            & (context.replay.history.tied(context.cuts[self.rows]) == 0)
        )


def _witnesses(inquiry: Inquiry, failed: Ints, passed: Ints) -> tuple[Ints, Ints]:
    """A sample of distinct rows by stratum and time, and the part of the trial that each is from."""
    context, times = inquiry.context, inquiry.context.cuts.assigned
    # An update's own row can be right while the decisions under it are wrong.
    passed = passed[np.isin(passed >= context.size, failed >= context.size)]
    passed = passed[context.cuts.adaptive[passed] | (inquiry.link is HISTORY)]
    at, first, last = times[passed], times[failed].min(), times[failed].max()
    beside = ((first < at) & (at < last), at < first, at > last)
    parts = [spread(failed, WITNESSES), *(spread(passed[each], NEIGHBOURS) for each in beside)]
    rows, part = np.concatenate(parts), np.repeat(range(len(parts)), [len(each) for each in parts])
    recorded, expected = np.nan_to_num(inquiry.link.sides(context.comparison(rows)))
    kept = distinct_rows(*recorded.T, *expected.T)[0]
    kept = kept[np.lexsort((times[rows[kept]], context.cuts.stratum[rows[kept]]))]
    return rows[kept], part[kept]


def _earlier_alike(*columns: NDArray[Any]) -> Ints:
    """For each row, how many before it are the same in every column."""
    kind = distinct_rows(*columns)[1]
    return np.asarray(np.tril(kind[:, None] == kind, -1).sum(-1))


def _few(rows: Bools) -> bool:
    return bool(rows.sum() <= FEW * len(rows))
