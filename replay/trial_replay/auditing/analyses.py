"""The points in a trial at which arms were, or might have been, dropped, or the trial stopped."""

from dataclasses import dataclass, replace

import numpy as np

from trial_ledger.stop_reasons import stop_reason
from trial_replay.auditing.context import AuditContext
from trial_replay.history.data_cuts import DataCuts
from trial_replay.history.rounding import Written
from trial_replay.history.trial import NONE
from trial_replay.numerics.arrays import Bools, Columns, Floats, Ints, Texts, any_arm


@dataclass(frozen=True)
class Analyses(Columns):
    """Interim analyses, a row each. `row` is the decision or update at which one was made."""

    row: Ints
    cuts: DataCuts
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
        """The analyses at which the record stopped the trial."""
        return self.reason.astype(bool)

    @property
    def dropped(self) -> Bools:
        """The arms that the record dropped at each."""
        return self.entering & ~self.cuts.active


def analyses_of(context: AuditContext) -> Analyses:
    """Every interim analysis, drop and stop under a design that has [stopping]."""
    replay, cuts = context.replay, context.cuts
    at_update, entering = np.arange(len(cuts.version)) >= context.size, arms_entering(context)
    has_rules = context.trial.by_version(lambda each: each.stopping is not None)
    due = at_update & cuts.adaptive
    due[replay.scheduled_looks] = True
    changed = any_arm(entering != cuts.active) & (at_update | (cuts.update == NONE))
    reason = np.full(len(due), None)
    reason[context.size :][context.stops] = context.trial.updates.stopped[context.stops]
    rows = np.flatnonzero((due | changed | reason.astype(bool)) & has_rules[cuts.version])
    recorded = context.record.pi[rows]
    usable = ~any_arm(replay.span[rows] != cuts.active[rows]) & ~context.malformed_pi[rows]
    analyses = Analyses(
        row=rows,
        cuts=cuts[rows],
        entering=entering[rows],
        due=due[rows],
        reason=reason[rows],
        recorded=replace(recorded, value=np.where(usable[:, None], recorded.value, np.nan)),
        draws=context.record.draws[rows],
        doubtful_draws=context.record.doubtful_draws[rows],
        pi_entering=np.exp(replay.log_pi_among(rows, entering[rows])),
        pi_left=np.exp(replay.log_pi_among(rows, cuts.active[rows])),
    )
    stops = [
        _lone_stop(context, index) for index in range(len(context.trial.stops)) if context.size
    ]
    return Analyses.joined([analyses, *(each for each in stops if has_rules[each.cuts.version[0]])])


def arms_entering(context: AuditContext) -> Bools:
    """For each row, the arms of its design that the row before it had not dropped."""
    cuts, listed = context.cuts, context.replay.timeline.listed
    place = np.arange(len(cuts.version))
    previous = np.where((place == 0) | (place == context.size), NONE, place - 1)
    if context.trial.live:
        order = _in_ledger_order(context)
        previous[order] = np.append(NONE, order[:-1])
    kept = context.replay.timeline.not_dropped(cuts)[previous] | (previous == NONE)[:, None]
    return np.asarray(listed[cuts.version] & kept)


def _in_ledger_order(context: AuditContext, before: float = np.inf) -> Ints:
    """Decisions and updates together: in a live trial, either may have dropped an arm."""
    seq = np.append(context.trial.decisions.origin.seq, context.trial.updates.origin.seq)
    return np.argsort(seq, kind="stable")[: np.count_nonzero(seq < before)]


def _lone_stop(context: AuditContext, index: int) -> Analyses:
    """A stop event is judged as an update at its own time."""
    trial, timeline, stop = context.trial, context.replay.timeline, context.trial.stops[index]
    at = trial.stop_at[index : index + 1]
    assigned, version = timeline.assigned_before(at.end), timeline.version_at(at)
    row, compiled = np.maximum(assigned - 1, 0), trial.designs[version[0]]
    earlier = _in_ledger_order(context, stop.seq) if trial.live else row
    last = context.cuts[np.append(row, earlier)[-1:]]
    active = timeline.listed[version] & timeline.not_dropped(last)
    cuts = replace(
        last,
        version=version,
        stratum=np.array([NONE]),
        participants=(assigned - compiled.schedule.lag).clip(0),
        cutoff=at.start,
        most_participants=assigned,
        latest_cutoff=at.end,
        active=active,
        eligible=active,
    )
    pi, record = np.exp(context.replay.recompute_from(cuts).log_pi), context.record[row]
    return Analyses(
        row=row,
        cuts=cuts,
        entering=active,
        due=compiled.is_look(assigned),
        reason=np.array([stop_reason(stop.reason) or stop.reason], dtype=object),
        recorded=replace(record.pi, value=np.full(pi.shape, np.nan)),
        draws=record.draws,
        doubtful_draws=record.doubtful_draws,
        pi_entering=pi,
        pi_left=pi,
    )
