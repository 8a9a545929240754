"""The `update` check: each participant fell under the update in force, and updates kept time."""

import numpy as np

from trial_ledger.text import plural
from trial_replay.arrays import Bools, Ints, any_arm, groups
from trial_replay.auditing.findings import counted, expected_shift, finding, subject
from trial_replay.auditing.fit import PI_ACCURACY
from trial_replay.auditing.result import Finding
from trial_replay.auditing.scope import Checked, Scope
from trial_replay.history.trial import NONE
from trial_replay.history.viewpoints import READINGS, is_scheduled_update


def check_update(scope: Scope) -> Checked:
    trial, timeline = scope.trial, scope.replay.timeline
    if not len(trial.updates.name):
        return Checked(False, "no updates were recorded")
    governed = timeline.follows_record[scope.views.version[: scope.size]]
    naming = governed & (trial.decisions.update != NONE)
    scheduled = not trial.live and _by_count(scope).any()
    covered = [counted(scope, np.flatnonzero(naming))] if naming.any() else []
    covered += ["the schedule"] if scheduled else []
    checked = Checked(bool(covered), " and ".join(covered) or "no assignment names its update")
    _judge_names(scope, governed, checked)
    if len(early := np.flatnonzero(trial.updates.cutoff.start >= trial.updates.effective.end)):
        summary = f"{plural(len(early), 'update')} took effect before the data cut-off."
        rows = scope.size + early
        checked.failures.append(finding(scope, "update", summary, rows, causes=["look-ahead"]))
    if trial.design.outcome.model == "external":
        checked.failures += _other_pi(scope)
    if scheduled:
        checked.failures += _off_schedule(scope)
        checked.doubts += _old_cutoffs(scope)
    return checked


def _judge_names(scope: Scope, governed: Bools, checked: Checked) -> None:
    decisions, updates = scope.trial.decisions, scope.trial.updates
    earliest, stated, latest = map(scope.replay.timeline.update_in_force, READINGS)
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
            checked.failures.append(_under_wrong_update(scope, rows, stated, words, causes))
    tied = naming & ~(strayed | superseded | premature) & (named != stated)
    # A decision's own figures show which update it fell under, unless it has no time at all.
    unplaced = governed & ~naming & (stated != latest)
    unplaced &= ~(scope.record.own[: scope.size] & decisions.at.stated)
    if len(rows := np.flatnonzero(tied | unplaced)):
        summary = f"The times do not tell which update was in force at {counted(scope, rows)}."
        checked.doubts.append(finding(scope, "update", summary, rows))


def _under_wrong_update(
    scope: Scope, rows: Ints, in_force: Ints, words: str, causes: list[str]
) -> Finding:
    trial, first = scope.trial, rows[0]
    names = np.append(trial.updates.name, "none")
    summary = (
        f"The update named at {counted(scope, rows)} {words}: {subject(trial, first)} names "
        f"{names[trial.decisions.update[first]]}, when {names[in_force[first]]} was in force."
    )
    due = np.where((in_force[rows] == NONE)[:, None], np.nan, trial.updates.q[in_force[rows]])
    shift = expected_shift(scope, rows, scope.conditional_q(rows) - due + scope.replay.q[rows])
    details = {"decisions": rows, "causes": causes, "expected_shift": shift}
    return finding(scope, "update", summary, rows, **details)


def _other_pi(scope: Scope) -> list[Finding]:
    """Nothing can check an external π, except that a decision's own is its update's."""
    rows = np.flatnonzero(scope.has_pi[: scope.size] & (scope.views.update[: scope.size] != NONE))
    sources = scope.size + scope.views.update[rows]
    own, theirs = scope.record.pi[rows], scope.record.pi[sources]
    differs = np.abs(own.value - theirs.value) > own.rounding + theirs.rounding + PI_ACCURACY
    rows = rows[any_arm(differs) & ~any_arm(scope.replay.span[rows] != scope.replay.span[sources])]
    summary = f"Recorded π is not that of the update in force at {counted(scope, rows)}."
    return [finding(scope, "update", summary, rows)] if len(rows) else []


def _by_count(scope: Scope) -> Bools:
    """The designs that update after counts of participants."""
    return np.array(
        [not isinstance(each.updates.when, str) for each in scope.replay.timeline.designs]
    )


def _scheduled_counts(scope: Scope) -> Ints:
    counts, by_count = np.arange(scope.size), _by_count(scope)
    due = np.zeros(scope.size, dtype=bool)
    for version, rows in groups(scope.views.version[: scope.size]):
        design = scope.replay.timeline.designs[version]
        due[rows] = by_count[version] & is_scheduled_update(design, counts[rows])
    return counts[due]


def _off_schedule(scope: Scope) -> list[Finding]:
    """Each update serves one scheduled count, from between its cut-off and its taking effect."""
    trial, timeline = scope.trial, scope.replay.timeline
    due, assigned = _scheduled_counts(scope), scope.views.assigned[scope.size :]
    fewest = np.searchsorted(timeline.earliest_end, trial.updates.cutoff.start, "right")
    most = np.maximum(timeline.assigned_before(trial.updates.effective.end), assigned)
    first, after = (
        np.searchsorted(due, np.minimum(fewest, assigned)),
        np.searchsorted(due, most, "right"),
    )
    # An update before the first participant or after the last, or one that stops, needs no count.
    spare = (assigned == 0) | (most >= scope.size) | trial.updates.stops
    spare |= ~_by_count(scope)[scope.views.version[scope.size :]]
    extra, missed, unserved = [], set[int](), np.zeros(scope.size, dtype=bool)
    for stratum, rows in groups(trial.decisions.stratum):
        lacking, next_due = np.arange(len(due) + 1) < len(due), 0
        for update in np.flatnonzero((trial.updates.stratum == stratum) | (stratum == NONE)):
            if (count := max(next_due, first[update])) < after[update]:
                lacking[count], next_due = False, count + 1
            elif not spare[update]:
                extra.append(update)
        last_due = np.searchsorted(due, np.arange(scope.size)[rows], "right") - 1
        unserved[rows] = lacking[last_due]
        missed.update(due[last_due[lacking[last_due]]].tolist())
    problems = [f"no update came after {_some(missed)} participants"] if missed else []
    problems += (
        [f"updates came after {_some(set(assigned[extra].tolist()))} participants"] if extra else []
    )
    summary = f"The recorded updates depart from the schedule: {', and '.join(problems)}."
    decisions = np.flatnonzero(unserved | np.isin(scope.views.update[: scope.size], extra))
    rows = scope.size + np.array(extra, dtype=np.int64)
    return [finding(scope, "update", summary, rows, decisions=decisions)] if problems else []


def _old_cutoffs(scope: Scope) -> list[Finding]:
    """Updates that came on time, but with less data than the update before should have had."""
    timeline, views = scope.replay.timeline, scope.views[scope.size :]
    due = np.append([0, 0], _scheduled_counts(scope))
    previous = due[np.searchsorted(due[2:], views.assigned, "right")] - timeline.lag[views.version]
    old = timeline.assigned_before(scope.trial.updates.cutoff.end) < previous
    rows = scope.size + np.flatnonzero(old & _by_count(scope)[views.version])
    summary = (
        f"The data cut-off is older than the previous scheduled update at {counted(scope, rows)}."
    )
    return [finding(scope, "update", summary, rows, causes=["stale-data"])] if len(rows) else []


def _some(counts: set[int]) -> str:
    return ", ".join(map(str, sorted(counts)[:5])) + (", …" if len(counts) > 5 else "")
