"""Replay: exact π and q from any point of view, and for every decision of a trial."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from trial_ledger.design import THRESHOLD_SLACK
from trial_ledger.progress import report_progress
from trial_replay.history.data_cuts import DataCuts, Timeline
from trial_replay.history.knowledge import History
from trial_replay.history.load import load
from trial_replay.history.record import RecordReader
from trial_replay.history.trial import NONE, Trial
from trial_replay.models import SufficientStats
from trial_replay.numerics.arrays import (
    Bools,
    Columns,
    Floats,
    Ints,
    chunks,
    distinct_rows,
    groups,
    packed,
)
from trial_replay.numerics.logspace import log
from trial_replay.numerics.monte_carlo import could_give
from trial_replay.rules import Policy, RuleInputs

DROP_TAIL = 1e-5
"""How unlucky the draws behind an unrecorded drop may have been, for replay to follow it."""


@dataclass(frozen=True)
class Recomputed(Columns):
    """Decisions as they should have been made, a row each. π is NaN under an external model."""

    version: Ints
    inputs: RuleInputs
    log_pi: Floats


def _situation(cuts: DataCuts, stats: SufficientStats) -> RuleInputs:
    return RuleInputs(stats, cuts.active, cuts.eligible, cuts.counted, cuts.adaptive)


def span_of(policies: Sequence[Policy], version: Ints, arms: DataCuts | RuleInputs) -> Bools:
    """`Policy.span`, for rows under several designs."""
    renormalises = np.array([policy.renormalises for policy in policies])
    return np.where(renormalises[version, None], arms.active, arms.eligible)


def recompute(policies: Sequence[Policy], cuts: DataCuts, stats: SufficientStats) -> Recomputed:
    inputs = _situation(cuts, stats)
    log_pi = np.full(cuts.active.shape, np.nan, order="F")
    # Within a stratum, neighbouring rows differ by an outcome or so, which makes π quick.
    for key, rows in groups(cuts.stratum * len(policies) + cuts.version):
        policy, part = policies[key % len(policies)], inputs[rows]
        if policy.design.outcome.model != "external":
            log_pi[rows] = policy.log_pi(part.stats, policy.span(part))
    return Recomputed(cuts.version, inputs, log_pi)


def q_of(policies: Sequence[Policy], cases: Recomputed) -> Floats:
    """NaN where the rule needs a π that is not to be had."""
    q = np.empty(cases.log_pi.shape, order="F")
    for version, rows in groups(cases.version):
        with np.errstate(invalid="ignore"):
            q[rows] = policies[version].q(cases.inputs[rows], cases.log_pi[rows])
        if policies[version].rule.pi_term:
            unknown = np.isnan(cases.log_pi[rows]).any(-1) & cases.inputs.adaptive[rows]
            q[rows] = np.where(unknown[:, None], np.nan, q[rows])
    return q


def distinct_cuts(cuts: DataCuts) -> tuple[Ints | slice, Ints | slice]:
    """One row of each kind, and each row's place among those: between updates, most are alike."""
    if (np.diff(cuts.assigned) > 0).all():
        return slice(None), slice(None)
    numbers = (cuts.stratum, cuts.participants, cuts.cutoff, cuts.version, cuts.assigned)
    arms = (packed(cuts.active), packed(cuts.eligible))
    return distinct_rows(*numbers, cuts.counted, cuts.adaptive, *arms)


class Replay:
    """A trial's decisions recomputed. Rows are its decisions in order, and then its updates.

    A decision is recomputed under the update in force or, with `as_named`, under the one that its
    record names. Its record is always that of the one it names.
    """

    def __init__(self, trial: Trial, *, as_named: bool = False, n_at_cutoff: bool = False) -> None:
        self.policies, self.history = trial.policies, History(trial)
        self._as_named, self._n_at_cutoff = as_named, n_at_cutoff
        self._place(trial)
        while (active := self._after_next_drop_to_zero()) is not None:
            self._place(replace(trial, updates=replace(trial.updates, active=active)))
        while drop := self._next_unlisted_drop():
            self._follow_drop(*drop)

    def _place(self, trial: Trial) -> None:
        self.trial, self.timeline = trial, Timeline(trial, n_at_cutoff=self._n_at_cutoff)
        of_updates = self.timeline.of_updates()
        self.cuts = self.timeline.of_decisions(as_named=True)
        self.reader = RecordReader(trial)
        self.record = self.reader.record(self.cuts, of_updates)
        if len(of_updates.version):
            self.cuts = self.cuts if self._as_named else self.timeline.of_decisions()
            self.cuts = DataCuts.joined([self.cuts, of_updates])

    @cached_property
    def _exact(self) -> tuple[Floats, Floats]:
        """log π and q of every row, computed when first wanted."""
        shape = self.cuts.active.shape
        return self._compute(0, np.empty(shape, order="F"), np.empty(shape, order="F"))

    @property
    def log_pi(self) -> Floats:
        return self._exact[0]

    @property
    def pi(self) -> Floats:
        """Each decision's exact probability that an arm is best: (decisions, arms)."""
        external = self.trial.design.outcome.model == "external"
        return np.exp(self.log_pi[: self.trial.size]) * (np.nan if external else 1.0)

    @property
    def q(self) -> Floats:
        """Each decision's probability of assigning an arm, under the design: (decisions, arms)."""
        return self._exact[1][: self.trial.size]

    def recomputed(self, rows: Ints | slice) -> Recomputed:
        """The rows' cases, with the π that is already known."""
        cuts = self.cuts[rows]
        inputs = _situation(cuts, self.history.stats(cuts))
        return Recomputed(cuts.version, inputs, self.log_pi[rows])

    def recompute_from(self, cuts: DataCuts) -> Recomputed:
        first, place = distinct_cuts(cuts)
        return recompute(self.policies, cuts[first], self.history.stats(cuts[first]))[place]

    def at_the_end(self) -> Recomputed:
        """π from every outcome, over the arms still active: a row, or one for each stratum."""
        active = self.timeline.listed[-1]
        if len(self.cuts.version) and not self.trial.design.strata:
            active = active & self.timeline.not_dropped(self.cuts[-1])
        return self.recompute_from(self.timeline.at_the_end(active))

    def _compute(self, start: int, log_pi: Floats, q: Floats) -> tuple[Floats, Floats]:
        for part in chunks(len(q) - start, len(self.trial.arms)):
            rows = slice(start + part.start, start + part.stop)
            cuts = self.cuts[rows]
            external = self.trial.design.outcome.model == "external"
            first, place = (slice(None), slice(None)) if external else distinct_cuts(cuts)
            cases = recompute(self.policies, cuts[first], self.history.stats(cuts[first]))
            if external:
                cases = replace(cases, log_pi=self.log_pi_as_recorded(rows))
            log_pi[rows], q[rows] = cases.log_pi[place], q_of(self.policies, cases)[place]
            report_progress("Replaying decisions", rows.stop, len(q))
        return log_pi, q

    def log_pi_as_recorded(self, rows: slice) -> Floats:
        return log(np.where(self.span[rows], self.record.pi.value[rows].clip(0, 1), 0.0))

    @cached_property
    def span(self) -> Bools:
        """The arms that each row's π is over."""
        return span_of(self.policies, self.cuts.version, self.cuts)

    def scheduled_analyses(self) -> Ints:
        """The decisions at which [stopping] is judged, other than at recorded updates."""
        cuts = self.cuts[: self.trial.size]
        stops = np.array([policy.design.stopping is not None for policy in self.policies])
        updating = (cuts.assigned == np.arange(self.trial.size)) & (cuts.update == NONE)
        return np.flatnonzero(updating & cuts.adaptive & stops[cuts.version])

    def log_pi_among(self, rows: Ints, active: Bools) -> Floats:
        """Exact π at some rows over other arms than their own, where those differ."""
        log_pi, other = self.log_pi[rows], (self.span[rows] != active).any(-1)
        cuts = replace(self.cuts[rows[other]], active=active[other], eligible=active[other])
        log_pi[other] = self.recompute_from(cuts).log_pi
        return log_pi

    def _after_next_drop_to_zero(self) -> Bools | None:
        """Each update's active arms after one more drop that an update shows without listing it."""
        updates, size = self.trial.updates, self.trial.size
        if not size:
            return None
        telling = (self.cuts.assigned[size:] < size) | self.record.own[size:]
        rows = size + np.flatnonzero(~updates.lists_active & self.cuts.adaptive[size:] & telling)
        # An update that records no q is spoken for by the first decision under it.
        first_user = self.cuts.assigned[rows].clip(max=size - 1)
        silent = ~self.record.own[rows] & (self.cuts.update[first_user] == rows - size)
        drop = self._first_drop(
            rows,
            np.where(silent, first_user, rows),
            lambda rows: self.recompute_from(self.cuts[rows]).log_pi,
        )
        if drop is None:
            return None
        first, active = drop[0] - size, np.array(updates.active)
        active[first] = self.cuts.active[drop[0]]
        active[first:] &= ~(drop[1] & ~updates.lists_active[first:, None])
        return active

    def _next_unlisted_drop(self) -> tuple[int, Bools] | None:
        rows = self.scheduled_analyses()
        return self._first_drop(
            rows, rows, lambda rows: self.log_pi_among(rows, self.cuts.active[rows])
        )

    def _first_drop(
        self, rows: Ints, shown_by: Ints, log_pi: Callable[[Ints], Floats]
    ) -> tuple[int, Bools] | None:
        """The first of some analyses to drop arms with no list of active arms, and those arms.

        Such a drop shows only in that the arm is never offered again. Replay follows it from the
        first analysis after the arm's last showing at which the rule drops it, or at which the
        record (of the row in `shown_by`) leaves it out. The audit then judges it.
        """
        rules = [policy.design.stopping for policy in self.policies]
        limits = np.array([(each and each.inferiority) or 0 for each in rules]) - THRESHOLD_SLACK
        if self.trial.live or not len(rows) or limits.max() <= 0:
            return None
        decisions, size, record = self.trial.decisions, self.trial.size, self.record
        limit = limits[self.cuts.version, None]
        shown = (record.q.value > 0) | (record.pi.value >= limit)
        shown[np.arange(size), decisions.arm] = True
        when = np.append(np.arange(size), self.cuts.assigned[size:])
        last_shown = np.where(shown, when[:, None], NONE).max(0)
        gone = self.cuts.active[rows] & (when[rows, None] > last_shown)
        rows, shown_by, gone = (each[gone.any(-1)] for each in (rows, shown_by, gone))
        record, pi = record[shown_by], np.exp(log_pi(rows))
        q, draws, limit = record.q.value.clip(0, 1), record.draws[:, None], limit[rows]
        unlucky = (draws > 0) & could_give(0 * pi, limit, np.maximum(draws, 1.0), pi, DROP_TAIL)
        complete = np.nansum(q, -1, keepdims=True) > 0.9
        complete &= np.isfinite(q).sum(-1, keepdims=True) > 1
        offered = (shown_by >= size)[:, None] | decisions.open[shown_by.clip(max=size - 1)]
        left_out = complete & np.isnan(q) & offered
        gone &= (rows < size)[:, None] | ~(
            record.pi.value > 0
        )  # An update's π is over its active arms.
        dropped = gone & (limit > 0) & ((pi < limit) | left_out | (complete & unlucky))
        first = np.flatnonzero(dropped.any(-1))[:1]
        return (int(rows[first[0]]), dropped[first[0]]) if len(first) else None

    def _follow_drop(self, row: int, arms: Bools) -> None:
        for mask in (self.cuts.active, self.cuts.eligible, self.span):
            mask[row : self.trial.size, arms] = False
        self._compute(row, *self._exact)


def replay(ledger: Path | str, *, as_of: int | None = None, timezone: str | None = None) -> Replay:
    """Every decision recomputed from what was known then: see `Replay.pi` and `Replay.q`."""
    return Replay(load(ledger, as_of=as_of, timezone=timezone))
