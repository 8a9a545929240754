"""The points in a trial at which arms were, or might have been, dropped, or the trial stopped."""

from dataclasses import dataclass, replace

import numpy as np

from trial_ledger.stop_reasons import stop_reason
from trial_replay.arrays import Bools, Columns, Floats, Ints, Texts, any_arm
from trial_replay.auditing.scope import Scope
from trial_replay.history.rounding import Written
from trial_replay.history.trial import NONE
from trial_replay.history.viewpoints import Viewpoints


@dataclass(frozen=True)
class Analyses(Columns):
    row: Ints
    views: Viewpoints
    """Their active arms are those that were left."""
    entering: Bools
    """The arms that were active until then."""
    due: Bools
    """Whether the design has its stopping rules judged there."""
    reason: Texts
    """Why the trial stopped there, or None."""
    recorded: Written
    draws: Ints
    doubtful_draws: Ints
    pi_entering: Floats
    pi_left: Floats

    @property
    def stopped(self) -> Bools:
        return self.reason.astype(bool)

    @property
    def dropped(self) -> Bools:
        return self.entering & ~self.views.active


def analyses_of(scope: Scope) -> Analyses:
    """Those under a design with [stopping]."""
    replay, views = scope.replay, scope.views
    at_update, entering = np.arange(len(views.version)) >= scope.size, arms_entering(scope)
    has_rules = np.array([policy.design.stopping is not None for policy in replay.policies])
    due = at_update & views.adaptive
    due[replay.scheduled_analyses()] = True
    changed = any_arm(entering != views.active) & (at_update | (views.update == NONE))
    reason = np.append(
        np.full(scope.size, None),
        np.where(scope.stops, scope.trial.updates.stopped, np.array(None)),
    )
    rows = np.flatnonzero((due | changed | reason.astype(bool)) & has_rules[views.version])
    recorded = scope.record.pi[rows]
    usable = ~any_arm(replay.span[rows] != views.active[rows]) & ~scope.malformed_pi[rows]
    analyses = Analyses(
        row=rows,
        views=views[rows],
        entering=entering[rows],
        due=due[rows],
        reason=reason[rows],
        recorded=replace(recorded, value=np.where(usable[:, None], recorded.value, np.nan)),
        draws=scope.record.draws[rows],
        doubtful_draws=scope.record.doubtful_draws[rows],
        pi_entering=np.exp(replay.log_pi_among(rows, entering[rows])),
        pi_left=np.exp(replay.log_pi_among(rows, views.active[rows])),
    )
    stops = [_lone_stop(scope, index) for index in range(len(scope.trial.stops)) if scope.size]
    return Analyses.joined(
        [analyses, *(each for each in stops if has_rules[each.views.version[0]])]
    )


def arms_entering(scope: Scope) -> Bools:
    """For each row, the arms of its design that the row before it had not dropped."""
    views, listed = scope.views, scope.replay.timeline.listed
    place = np.arange(len(views.version))
    previous = np.where((place == 0) | (place == scope.size), NONE, place - 1)
    if scope.trial.live:
        order = _in_ledger_order(scope)
        previous[order] = np.append(NONE, order[:-1])
    kept = scope.replay.timeline.not_dropped(views)[previous] | (previous == NONE)[:, None]
    return np.asarray(listed[views.version] & kept)


def _in_ledger_order(scope: Scope, before: float = np.inf) -> Ints:
    """Decisions and updates together: in a live trial, either may have dropped an arm."""
    seq = np.append(scope.trial.decisions.origin.seq, scope.trial.updates.origin.seq)
    return np.argsort(seq, kind="stable")[: np.count_nonzero(seq < before)]


def _lone_stop(scope: Scope, index: int) -> Analyses:
    """A stop event is judged as an update at its own time."""
    trial, timeline, stop = scope.trial, scope.replay.timeline, scope.trial.stops[index]
    at = trial.stop_at[index : index + 1]
    assigned, version = timeline.assigned_before(at.end), timeline.version_at(at)
    row = np.maximum(assigned - 1, 0)
    earlier = _in_ledger_order(scope, stop.seq) if trial.live else row
    last = scope.views[np.append(row, earlier)[-1:]]
    active = timeline.listed[version] & timeline.not_dropped(last)
    views = replace(
        last,
        version=version,
        stratum=np.array([NONE]),
        before=(assigned - timeline.lag[version]).clip(0),
        known_by=at.start,
        maybe_before=assigned,
        maybe_by=at.end,
        active=active,
        eligible=active,
    )
    pi, record = np.exp(scope.replay.cases_from(views).log_pi), scope.record[row]
    return Analyses(
        row=row,
        views=views,
        entering=active,
        due=assigned >= timeline.burn_in[version],
        reason=np.array([stop_reason(stop.reason) or stop.reason], dtype=object),
        recorded=replace(record.pi, value=np.full(pi.shape, np.nan)),
        draws=record.draws,
        doubtful_draws=record.doubtful_draws,
        pi_entering=pi,
        pi_left=pi,
    )
