"""The `update` check: each participant fell under the update in force, and updates kept time."""

import numpy as np

from trial_ledger.text import first_few, plural
from trial_replay.auditing.context import AuditContext, CheckResult
from trial_replay.auditing.due_updates import by_count, due_updates, overdue
from trial_replay.auditing.findings import counted, effect_of, finding, subject
from trial_replay.auditing.result import Finding
from trial_replay.auditing.tolerance import PI_ACCURACY
from trial_replay.history.clock import READINGS
from trial_replay.history.trial import NONE
from trial_replay.numerics.arrays import Bools, Ints, any_arm


def check_update(context: AuditContext) -> CheckResult:
    """Whether each decision names the update in force, and updates kept to a count schedule."""
    trial, timeline = context.trial, context.replay.timeline
    if not len(trial.updates.name):
        return CheckResult(False, "no updates were recorded")
    governed = timeline.follows_record[context.cuts.version[: context.size]]
    naming = governed & (trial.decisions.update != NONE)
    scheduled = not trial.live and by_count(context).any()
    covered = [counted(context, np.flatnonzero(naming))] if naming.any() else []
    covered += ["the schedule"] if scheduled else []
    checked = CheckResult(bool(covered), " and ".join(covered) or "no assignment names its update")
    _judge_names(context, governed, checked)
    if len(early := np.flatnonzero(trial.updates.cutoff.start >= trial.updates.effective.end)):
        summary = f"{plural(len(early), 'update')} took effect before the data cut-off."
        rows = context.size + early
        checked.failures.append(finding(context, "update", summary, rows, causes=["look-ahead"]))
    if context.is_external:
        checked.failures.extend(_other_pi(context))
    if scheduled:
        checked.failures.extend(_off_schedule(context))
    return checked


def _judge_names(context: AuditContext, governed: Bools, checked: CheckResult) -> None:
    decisions, updates = context.trial.decisions, context.trial.updates
    earliest, stated, latest = map(context.replay.timeline.update_in_force, READINGS)
    named, began = decisions.update, updates.effective.start
    naming = governed & (named != NONE)
    strayed = naming & (updates.stratum[named] != decisions.stratum) & (decisions.stratum != NONE)
    superseded = naming & ~strayed & (named < earliest) & (began[named] < began[earliest])
    premature = naming & ~strayed & (named > latest)
    for wrong, words, causes in (
        (strayed, "belongs to another stratum", []),
        (superseded, "had been superseded", ["superseded-update"]),
        (premature, "had not yet taken effect", []),
    ):
        if len(rows := np.flatnonzero(wrong)):
            checked.failures.append(_under_wrong_update(context, rows, stated, words, causes))
    tied = naming & ~(strayed | superseded | premature) & (named != stated)
    # A decision's own figures show which update it fell under, unless it has no time at all.
    unplaced = governed & ~naming & (stated != latest)
    unplaced &= ~(context.record.own[: context.size] & decisions.at.stated)
    if len(rows := np.flatnonzero(tied | unplaced)):
        summary = f"The times do not tell which update was in force at {counted(context, rows)}."
        checked.doubts.append(finding(context, "update", summary, rows))


def _under_wrong_update(
    context: AuditContext, rows: Ints, in_force: Ints, words: str, causes: list[str]
) -> Finding:
    trial, first = context.trial, rows[0]
    names = np.append(trial.updates.name, "none")
    summary = (
        f"The update named at {counted(context, rows)} {words}: {subject(trial, first)} names "
        f"{names[trial.decisions.update[first]]}, when {names[in_force[first]]} was in force."
    )
    due = np.where((in_force[rows] == NONE)[:, None], np.nan, trial.updates.q[in_force[rows]])
    effect = effect_of(context, rows, right=due.clip(0, 1))
    return finding(context, "update", summary, rows, decisions=rows, causes=causes, **effect)


def _other_pi(context: AuditContext) -> list[Finding]:
    """Nothing can check an external π, except that a decision's own is its update's."""
    rows = np.flatnonzero((context.has_pi & (context.cuts.update != NONE))[: context.size])
    sources = context.size + context.cuts.update[rows]
    own, theirs = context.record.pi[rows], context.record.pi[sources]
    differs = (own.low > theirs.high + PI_ACCURACY) | (own.high < theirs.low - PI_ACCURACY)
    span = context.replay.span
    rows = rows[any_arm(differs) & ~any_arm(span[rows] != span[sources])]
    summary = f"Recorded π is not that of the update in force at {counted(context, rows)}."
    return [finding(context, "update", summary, rows)] if len(rows) else []


def _off_schedule(context: AuditContext) -> list[Finding]:
    """Scheduled counts that no update served, and updates that no count called for."""
    served = due_updates(context)
    unserved, extra = overdue(context, served)[0], np.flatnonzero(served.unscheduled)
    missed = first_few(np.unique(served.waiting[unserved]).tolist())
    early = first_few(np.unique(context.cuts.assigned[context.size + extra]).tolist())
    problems = [f"none took effect that fell due after {missed} participants"] if missed else []
    problems += [f"none was due after {early} participants"] if early else []
    summary = f"The recorded updates depart from the schedule: {', and '.join(problems)}."
    decisions = np.flatnonzero(unserved | np.isin(context.cuts.update[: context.size], extra))
    rows = context.size + extra
    return [finding(context, "update", summary, rows, decisions=decisions)] if problems else []
