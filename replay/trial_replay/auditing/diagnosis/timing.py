"""Hypotheses that outcomes were used too soon, or that an update or design was kept too long."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from trial_replay.auditing.context import AuditContext
from trial_replay.auditing.diagnosis.data import from_outcomes
from trial_replay.auditing.diagnosis.hypothesis import Hypothesis, Inquiry, viewed
from trial_replay.auditing.tolerance import Q, RecordedValues
from trial_replay.history.clock import EARLIEST, HOUR, LATEST, Spans
from trial_replay.history.data_cuts import DataCuts
from trial_replay.history.trial import NONE, Outcomes
from trial_replay.numerics.arrays import Ints, groups
from trial_replay.replaying.ties import Account

_PENDING = "pending outcomes used before they were known"
_WHAT_AN_UPDATE_FIXES = (
    "update",
    "participants",
    "cutoff",
    "most_participants",
    "latest_cutoff",
    "assigned",
    "counted",
)
UPDATES_BACK = 3


def look_ahead(inquiry: Inquiry) -> Iterator[Hypothesis]:
    def of_everyone(cuts: DataCuts) -> DataCuts:
        return replace(cuts, participants=cuts.assigned, most_participants=cuts.assigned)

    trial, as_known_now = inquiry.context.trial, inquiry.context.replay.timeline.as_known_now
    yield viewed("look-ahead", _PENDING, as_known_now)
    cuts = inquiry.context.cuts[inquiry.probes]
    if (cuts.participants < cuts.assigned).any():
        text = f"{_PENDING}, of everyone assigned so far"
        yield viewed("look-ahead", text, lambda cuts: of_everyone(as_known_now(cuts)))
        yield viewed("look-ahead", "the lag ignored", of_everyone)
    outcomes = trial.outcomes
    if outcomes.observed.stated.any() and not trial.live:
        text = "outcomes used from when they were observed, before they were known"
        early = _known_at(outcomes, np.flatnonzero(outcomes.observed.stated), outcomes.observed)
        yield from_outcomes(inquiry, "look-ahead", text, early)
    first = np.flatnonzero(np.diff(outcomes.owner, prepend=NONE))
    if len(first) < len(outcomes.owner):
        untimed = np.full(len(outcomes.owner), EARLIEST)
        early = _known_at(outcomes, first, Spans(untimed, untimed))
        yield from_outcomes(inquiry, "look-ahead", f"{_PENDING}, with corrections on time", early)


def cutoff_day_left_out(inquiry: Inquiry) -> Iterator[Hypothesis]:
    """A cut-off that is only a date takes in its whole day, but the data may have been cut earlier."""

    def from_its_start(cuts: DataCuts) -> DataCuts:
        start = np.append(cutoff.start, LATEST)[cuts.update]
        return replace(cuts, cutoff=np.minimum(cuts.cutoff, start))

    cutoff = inquiry.context.trial.updates.cutoff
    if (cutoff.end - cutoff.start > HOUR).any():
        text = "data cut off before the end of the cut-off's day; if so, export the time of day"
        yield viewed("stale-data", text, from_its_start)


def _known_at(outcomes: Outcomes, rows: Ints, at: Spans) -> Outcomes:
    start, end = outcomes.known.start.copy(), outcomes.known.end.copy()
    start[rows], end[rows] = at.start[rows], at.end[rows]
    return replace(outcomes, known=Spans(start, end))


def superseded(inquiry: Inquiry) -> Iterator[Hypothesis]:
    def before_amendment(cuts: DataCuts) -> DataCuts:
        return timeline.under(cuts, (cuts.version - 1).clip(0))

    timeline = inquiry.context.replay.timeline
    if len(timeline.listed) > 1:
        text = "the design as it was before its last amendment"
        yield viewed("superseded-update", text, before_amendment)
    if not all(each.schedule.is_continuous for each in timeline.trial.designs):
        # The record may show the old update's π too, or the current π beside an old q.
        for old_pi in (False, True)[: 1 + (inquiry.link is Q)]:
            yield from _earlier_updates(inquiry, old_pi=old_pi)


def _earlier_updates(inquiry: Inquiry, *, old_pi: bool) -> Iterator[Hypothesis]:
    def back(
        steps: int, limit: int, account: Account, claim: RecordedValues
    ) -> tuple[Account, RecordedValues]:
        cuts = account.cuts
        for _ in range(steps):
            rows = _update_before(context, cuts, np.minimum(_began(context, cuts), limit))
            earlier = context.cuts[rows]
            fixed = {name: getattr(earlier, name) for name in _WHAT_AN_UPDATE_FIXES}
            updated = (earlier.assigned > 0) | (earlier.update != NONE)
            cuts = replace(cuts, adaptive=cuts.adaptive & updated, **fixed)
        claim = replace(claim, pi=context.record.pi[rows]) if old_pi else claim
        return replace(account, cuts=cuts), claim

    context, cause = inquiry.context, "superseded-update"
    kept = partial(Hypothesis, cause, only_q=True)
    yield kept("the previous update still in use", partial(back, 1, LATEST))
    yield Hypothesis("stale-data", "the previous update's data", partial(back, 1, LATEST))
    yield kept("the update before last still in use", partial(back, 2, LATEST))
    cuts = context.cuts[inquiry.probes[:1]]
    for _ in range(UPDATES_BACK):
        limit = _began(context, cuts)
        cuts = context.cuts[_update_before(context, cuts, limit)]
        text = f"the update after {cuts.assigned[0]} participants never being replaced"
        yield kept(text, partial(back, 1, limit[0]), digits=0.5)


def _began(context: AuditContext, cuts: DataCuts) -> Ints:
    """When each row's update took effect: a time if it was recorded, or else a count."""
    effective = np.append(context.trial.updates.effective.start, 0)
    return np.where(cuts.update == NONE, cuts.assigned, effective[cuts.update])


def _update_before(context: AuditContext, cuts: DataCuts, limit: Ints) -> Ints:
    """For each row, a row that stands for the last update to take effect before its limit."""
    updates = context.trial.updates
    rows = np.where(cuts.update == NONE, (limit - 1).clip(0, cuts.assigned), 0)
    recorded = np.flatnonzero(cuts.update != NONE)
    for stratum, part in groups(updates.stratum[cuts.update[recorded]]):
        own = np.flatnonzero(updates.stratum == stratum)
        earlier = np.searchsorted(updates.effective.start[own], limit[recorded[part]])
        rows[recorded[part]] = np.append(0, context.size + own)[earlier]
    return rows
