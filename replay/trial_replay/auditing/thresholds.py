"""Which side of a stopping threshold each probability may have been on, within the tolerances."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from trial_replay.auditing.analyses import Analyses
from trial_replay.auditing.context import AuditContext
from trial_replay.auditing.tolerance import PI_ACCURACY, may_fall_in
from trial_replay.numerics.arrays import Bools, Floats, any_arm
from trial_replay.numerics.intervals import Interval
from trial_replay.replaying.ties import Computation, bounds_of
from trial_replay.stopping import Criterion, Look


class Probabilities:
    """What the criteria's probabilities over some arms may have been, at analyses under one design.

    `pi` is exact π over those arms. `generous` allows for ties, and for undeclared draws.
    """

    def __init__(
        self, context: AuditContext, analyses: Analyses, arms: Bools, pi: Floats, generous: bool
    ) -> None:
        replay, cuts = context.replay, replace(analyses.cuts, active=arms, eligible=arms)
        self._compiled, self._generous = replay.designs[cuts.version[0]], generous
        assert self._compiled.stopping
        self._rules, self._tail = self._compiled.stopping, context.tail
        self._account = Computation(replay.designs, replay.history, cuts)
        self._draws = analyses.doubtful_draws if generous else analyses.draws
        self._pi = bounds_of(self._account).log_pi.map(np.exp) if generous else Interval(pi, pi)
        same_arms = ~any_arm(arms != analyses.cuts.active)[:, None]
        written = Interval(analyses.recorded.low, analyses.recorded.high)
        self._recorded = written.map(lambda end: np.where(same_arms, end, np.nan))
        near = Interval(self._recorded.low - PI_ACCURACY, self._recorded.high + PI_ACCURACY)
        wrong = (
            any_arm(arms & ~self._estimate_may_be(self._pi, near))[:, None] | context.is_external
        )
        self._follows_record = wrong & ~np.isnan(self._recorded.low)
        """A wrong π is the `pi` check's finding, and the decision need only follow from it."""
        only_pi = all(each.is_on_pi for each in self._rules.that("drop").values())
        self.recorded_above_drop: Bools = only_pi & (written.low > self._rules.least_pi)
        """The arms whose own recorded π rules a drop out."""

    def may_meet(self, action: str) -> Bools:
        """The arms that may have met a criterion to "drop", or to "stop"."""
        return np.asarray(
            np.any([np.zeros_like(self._follows_record), *self._may(action, True)], 0)
        )

    def must_meet(self, action: str) -> Bools:
        """The arms that surely met one."""
        return np.asarray(
            ~np.all([np.ones_like(self._follows_record), *self._may(action, False)], 0)
        )

    def _may(self, action: str, met: bool) -> Iterator[Bools]:
        for criterion in self._rules.that(action).values():
            low, high = criterion.range_where(met=met)
            side = Interval(np.full(self._pi.low.shape, low), np.full(self._pi.low.shape, high))
            if not criterion.is_on_pi:
                yield self._estimate_may_be(self._exact(criterion), side)
                continue
            # Both must allow it, so that rounding which hides exact π excuses nothing.
            as_recorded = ~((self._recorded.high < low) | (self._recorded.low > high))
            yield as_recorded & (self._estimate_may_be(self._pi, side) | self._follows_record)

    def _exact(self, criterion: Criterion) -> Interval:
        """The criterion's probability; if generous, from none of the tied outcomes to all of them."""
        histories = [self._account.recomputed()]
        histories += [self._account.with_every_tie()] if self._generous else []
        values = [
            criterion.probability(
                Look(self._compiled.data(each.inputs.stats), each.inputs.active, each.log_pi)
            )
            for each in histories
        ]
        return Interval(np.min(values, 0), np.max(values, 0))

    def _estimate_may_be(self, exact: Interval, target: Interval) -> Bools:
        nearest = ((target.low + target.high) / 2).clip(exact.low, exact.high)
        return may_fall_in(target, nearest, self._draws, self._tail)
