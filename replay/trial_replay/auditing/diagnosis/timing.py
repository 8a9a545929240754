"""Hypotheses that outcomes were used too soon, or that an update or design was kept too long."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from trial_replay.arrays import Ints, groups
from trial_replay.auditing.diagnosis.data import from_outcomes
from trial_replay.auditing.diagnosis.hypothesis import Hypothesis, Inquiry, viewed
from trial_replay.auditing.fit import Claim, Q
from trial_replay.auditing.scope import Scope
from trial_replay.clock import EARLIEST, LATEST, Spans
from trial_replay.history.trial import NONE, Outcomes
from trial_replay.history.viewpoints import Viewpoints
from trial_replay.ties import Account

_PENDING = "pending outcomes used before they were known"
_WHAT_AN_UPDATE_FIXES = (
    "update",
    "before",
    "known_by",
    "maybe_before",
    "maybe_by",
    "assigned",
    "counted",
)
UPDATES_BACK = 3


def look_ahead(inquiry: Inquiry) -> Iterator[Hypothesis]:
    def of_everyone(views: Viewpoints) -> Viewpoints:
        return replace(views, before=views.assigned, maybe_before=views.assigned)

    trial, as_known_now = inquiry.scope.trial, inquiry.scope.replay.timeline.as_known_now
    yield viewed("look-ahead", _PENDING, as_known_now)
    views = inquiry.scope.views[inquiry.probes]
    if (views.before < views.assigned).any():
        text = f"{_PENDING}, of everyone assigned so far"
        yield viewed("look-ahead", text, lambda views: of_everyone(as_known_now(views)))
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


def _known_at(outcomes: Outcomes, rows: Ints, at: Spans) -> Outcomes:
    start, end = outcomes.known.start.copy(), outcomes.known.end.copy()
    start[rows], end[rows] = at.start[rows], at.end[rows]
    return replace(outcomes, known=Spans(start, end))


def superseded(inquiry: Inquiry) -> Iterator[Hypothesis]:
    def before_amendment(views: Viewpoints) -> Viewpoints:
        version = (views.version - 1).clip(0)
        listed = timeline.listed[version]
        active, eligible = views.active & listed, views.eligible & listed
        return replace(views, version=version, active=active, eligible=eligible)

    timeline = inquiry.scope.replay.timeline
    if len(timeline.designs) > 1:
        text = "the design as it was before its last amendment"
        yield viewed("superseded-update", text, before_amendment)
    if any(design.updates.when != "continuous" for design in timeline.designs):
        # The record may show the old update's π too, or the current π beside an old q.
        for old_pi in (False, True)[: 1 + (inquiry.link is Q)]:
            yield from _earlier_updates(inquiry, old_pi=old_pi)


def _earlier_updates(inquiry: Inquiry, *, old_pi: bool) -> Iterator[Hypothesis]:
    def back(steps: int, limit: int, account: Account, claim: Claim) -> tuple[Account, Claim]:
        views = account.views
        for _ in range(steps):
            rows = _update_before(scope, views, np.minimum(_began(scope, views), limit))
            earlier = scope.views[rows]
            fixed = {name: getattr(earlier, name) for name in _WHAT_AN_UPDATE_FIXES}
            updated = (earlier.assigned > 0) | (earlier.update != NONE)
            views = replace(views, adaptive=views.adaptive & updated, **fixed)
        claim = replace(claim, pi=scope.record.pi[rows]) if old_pi else claim
        return replace(account, views=views), claim

    scope, cause = inquiry.scope, "superseded-update"
    kept = partial(Hypothesis, cause, only_q=True)
    yield kept("the previous update still in use", partial(back, 1, LATEST))
    yield Hypothesis("stale-data", "the previous update's data", partial(back, 1, LATEST))
    yield kept("the update before last still in use", partial(back, 2, LATEST))
    views = scope.views[inquiry.probes[:1]]
    for _ in range(UPDATES_BACK):
        limit = _began(scope, views)
        views = scope.views[_update_before(scope, views, limit)]
        text = f"the update after {views.assigned[0]} participants never being replaced"
        yield kept(text, partial(back, 1, limit[0]), digits=0.5)


def _began(scope: Scope, views: Viewpoints) -> Ints:
    """When each row's update took effect: a time if it was recorded, or else a count."""
    effective = np.append(scope.trial.updates.effective.start, 0)
    return np.where(views.update == NONE, views.assigned, effective[views.update])


def _update_before(scope: Scope, views: Viewpoints, limit: Ints) -> Ints:
    """For each row, a row that stands for the last update to take effect before its limit."""
    updates = scope.trial.updates
    rows = np.where(views.update == NONE, (limit - 1).clip(0, views.assigned), 0)
    recorded = np.flatnonzero(views.update != NONE)
    for stratum, part in groups(updates.stratum[views.update[recorded]]):
        own = np.flatnonzero(updates.stratum == stratum)
        earlier = np.searchsorted(updates.effective.start[own], limit[recorded[part]])
        rows[recorded[part]] = np.append(0, scope.size + own)[earlier]
    return rows
