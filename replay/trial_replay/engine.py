"""Replay: exact π and q from any point of view, and for every decision of a trial."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from trial_ledger.design import THRESHOLD_SLACK
from trial_ledger.progress import report_progress
from trial_replay.arrays import Bools, Columns, Floats, Ints, chunks, distinct_rows, groups, packed
from trial_replay.history.knowledge import History
from trial_replay.history.load import load
from trial_replay.history.record import Record, record_of_decisions, record_of_updates
from trial_replay.history.trial import NONE, Trial
from trial_replay.history.viewpoints import Timeline, Viewpoints
from trial_replay.models import Evidence
from trial_replay.montecarlo import could_give
from trial_replay.rules import Policy, Situation
from trial_replay.rules.logspace import log

DROP_TAIL = 1e-5
"""How unlucky the draws behind an unrecorded drop may have been, for replay to follow it."""


@dataclass(frozen=True)
class Cases(Columns):
    """Decisions as they should have been made, a row each. π is NaN under an external model."""

    version: Ints
    situation: Situation
    log_pi: Floats


def _situation(views: Viewpoints, evidence: Evidence) -> Situation:
    return Situation(evidence, views.active, views.eligible, views.assigned, views.adaptive)


def span_of(policies: Sequence[Policy], version: Ints, arms: Viewpoints | Situation) -> Bools:
    """`Policy.span`, for rows under several designs."""
    renormalises = np.array([policy.renormalises for policy in policies])
    return np.where(renormalises[version, None], arms.active, arms.eligible)


def cases_of(policies: Sequence[Policy], views: Viewpoints, evidence: Evidence) -> Cases:
    situation = _situation(views, evidence)
    log_pi = np.full(views.active.shape, np.nan, order="F")
    # Within a stratum, neighbouring rows differ by an outcome or so, which makes π quick.
    for key, rows in groups(views.stratum * len(policies) + views.version):
        policy, part = policies[key % len(policies)], situation[rows]
        if policy.design.outcome.model != "external":
            log_pi[rows] = policy.log_pi(part.evidence, policy.span(part))
    return Cases(views.version, situation, log_pi)


def q_of(policies: Sequence[Policy], cases: Cases) -> Floats:
    """NaN where the rule needs a π that is not to be had."""
    q = np.empty(cases.log_pi.shape, order="F")
    for version, rows in groups(cases.version):
        with np.errstate(invalid="ignore"):
            q[rows] = policies[version].q(cases.situation[rows], cases.log_pi[rows])
        if policies[version].rule.pi_term:
            unknown = np.isnan(cases.log_pi[rows]).any(-1) & cases.situation.adaptive[rows]
            q[rows] = np.where(unknown[:, None], np.nan, q[rows])
    return q


def distinct_views(views: Viewpoints) -> tuple[Ints | slice, Ints | slice]:
    """One row of each kind, and each row's place among those: between updates, most are alike."""
    if (np.diff(views.assigned) > 0).all():
        return slice(None), slice(None)
    numbers = (views.stratum, views.before, views.known_by, views.version, views.assigned)
    return distinct_rows(*numbers, views.adaptive, packed(views.active), packed(views.eligible))


class Replay:
    """A trial's decisions recomputed. Rows are its decisions in order, and then its updates.

    A decision is recomputed under the update in force or, with `as_named`, under the one that its
    record names. Its record is always that of the one it names.
    """

    def __init__(self, trial: Trial, *, as_named: bool = False) -> None:
        self.trial, self.policies = trial, trial.policies
        self.timeline, self.history = Timeline(trial), History(trial)
        of_updates = self.timeline.of_updates()
        self.views = self.timeline.of_decisions(as_named=True)
        updates_record = record_of_updates(trial, of_updates)
        self.record = record_of_decisions(trial, self.views, updates_record, of_updates)
        if len(of_updates.version):
            self.views = self.views if as_named else self.timeline.of_decisions()
            self.views = Viewpoints.joined([self.views, of_updates])
            self.record = Record.joined([self.record, updates_record])
        while drop := self._next_unlisted_drop():
            self._follow_drop(*drop)

    @cached_property
    def _exact(self) -> tuple[Floats, Floats]:
        """log π and q of every row, computed when first wanted."""
        shape = self.views.active.shape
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

    def cases(self, rows: Ints | slice) -> Cases:
        """The rows' cases, with the π that is already known."""
        views = self.views[rows]
        situation = _situation(views, self.history.evidence(views))
        return Cases(views.version, situation, self.log_pi[rows])

    def cases_from(self, views: Viewpoints) -> Cases:
        first, place = distinct_views(views)
        return cases_of(self.policies, views[first], self.history.evidence(views[first]))[place]

    def at_the_end(self) -> Cases:
        """π from every outcome, over the arms still active: a row, or one for each stratum."""
        active = self.timeline.listed[-1]
        if len(self.views.version) and not self.trial.design.strata:
            active = active & self.timeline.not_dropped(self.views[-1])
        return self.cases_from(self.timeline.at_the_end(active))

    def _compute(self, start: int, log_pi: Floats, q: Floats) -> tuple[Floats, Floats]:
        for part in chunks(len(q) - start, len(self.trial.arms)):
            rows = slice(start + part.start, start + part.stop)
            views = self.views[rows]
            external = self.trial.design.outcome.model == "external"
            first, place = (slice(None), slice(None)) if external else distinct_views(views)
            cases = cases_of(self.policies, views[first], self.history.evidence(views[first]))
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
        return span_of(self.policies, self.views.version, self.views)

    def scheduled_analyses(self) -> Ints:
        """The decisions at which [stopping] is judged, other than at recorded updates."""
        views = self.views[: self.trial.size]
        stops = np.array([policy.design.stopping is not None for policy in self.policies])
        updating = (views.assigned == np.arange(self.trial.size)) & (views.update == NONE)
        return np.flatnonzero(updating & views.adaptive & stops[views.version])

    def log_pi_among(self, rows: Ints, active: Bools) -> Floats:
        """Exact π at some rows over other arms than their own, where those differ."""
        log_pi, other = self.log_pi[rows], (self.span[rows] != active).any(-1)
        views = replace(self.views[rows[other]], active=active[other], eligible=active[other])
        log_pi[other] = self.cases_from(views).log_pi
        return log_pi

    def _next_unlisted_drop(self) -> tuple[int, Bools] | None:
        """Without recorded updates, a drop shows only in that the arm is never offered again.

        Replay follows it from the first analysis after the arm's last showing at which the rule
        drops it, or at which the record leaves it out. The audit then judges it.
        """
        rows = self.scheduled_analyses()
        if self.trial.live or not len(rows):
            return None
        decisions, record = self.trial.decisions, self.record[: self.trial.size]
        rules = [policy.design.stopping for policy in self.policies]
        limits = np.array([(each and each.inferiority) or 0 for each in rules]) - THRESHOLD_SLACK
        limit = limits[self.views.version[: self.trial.size], None]
        shown = (record.q.value > 0) | (record.pi.value >= limit)
        shown[np.arange(self.trial.size), decisions.arm] = True
        last_shown = np.where(shown.any(0), len(shown) - 1 - shown[::-1].argmax(0), NONE)
        gone = self.views.active[rows] & (rows[:, None] > last_shown)
        rows, gone = rows[gone.any(-1)], gone[gone.any(-1)]
        record, pi = record[rows], np.exp(self.log_pi_among(rows, self.views.active[rows]))
        draws, limit = record.draws[:, None], limit[rows]
        unlucky = (draws > 0) & could_give(0 * pi, limit, np.maximum(draws, 1.0), pi, DROP_TAIL)
        complete = np.nansum(record.q.value, -1, keepdims=True) > 0.9
        complete &= np.isfinite(record.q.value).sum(-1, keepdims=True) > 1
        left_out = complete & np.isnan(record.q.value) & decisions.open[rows]
        closed = complete & ~(record.q.value > 0)
        dropped = gone & (limit > 0) & ((pi < limit) | left_out | (closed & unlucky))
        first = np.flatnonzero(dropped.any(-1))[:1]
        return (int(rows[first[0]]), dropped[first[0]]) if len(first) else None

    def _follow_drop(self, row: int, arms: Bools) -> None:
        for mask in (self.views.active, self.views.eligible, self.span):
            mask[row : self.trial.size, arms] = False
        self._compute(row, *self._exact)


def replay(ledger: Path | str, *, as_of: int | None = None, timezone: str | None = None) -> Replay:
    """Every decision recomputed from what was known then: see `Replay.pi` and `Replay.q`."""
    return Replay(load(ledger, as_of=as_of, timezone=timezone))
