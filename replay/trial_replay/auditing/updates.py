"""The `update` check: each participant fell under the update in force, and updates kept time."""

import numpy as np

from trial_ledger.text import plural
from trial_replay.arrays import Ints, groups
from trial_replay.auditing.findings import counted, expected_shift, finding, subject
from trial_replay.auditing.result import Finding
from trial_replay.auditing.scope import Checked, Scope
from trial_replay.history.trial import NONE
from trial_replay.history.viewpoints import READINGS, is_scheduled_update


def check_update(scope: Scope) -> Checked:
    trial, timeline = scope.trial, scope.replay.timeline
    if not len(trial.updates.name):
        return Checked(False, "no updates were recorded")
    named, governed = (
        trial.decisions.update,
        timeline.follows_record[scope.views.version[: scope.size]],
    )
    timed = trial.decisions.at.stated & governed & (named != NONE)
    earliest, stated, latest = map(timeline.update_in_force, READINGS)
    scheduled = any(not isinstance(design.updates.when, str) for design in timeline.designs)
    covered = [counted(scope, np.flatnonzero(timed))] * bool(timed.any()) + [
        "the schedule"
    ] * scheduled
    checked = Checked(
        bool(covered), " and ".join(covered) or "no assignment gives both its update and its time"
    )
    for wrong, words, causes in (
        (named < earliest, "had been superseded", ["superseded-update"]),
        (named > latest, "had not yet taken effect", []),
    ):
        if len(rows := np.flatnonzero(timed & wrong)):
            checked.failures.append(_under_wrong_update(scope, rows, stated, words, causes))
    tied = timed & (named >= earliest) & (named <= latest) & (named != stated)
    unplaced = governed & (named == NONE) & (stated != latest) & ~scope.record.own[: scope.size]
    if len(rows := np.flatnonzero(tied | unplaced)):
        summary = (
            f"The times are too coarse to tell which update was in force at {counted(scope, rows)}."
        )
        checked.doubts.append(finding(scope, "update", summary, rows))
    if len(early := np.flatnonzero(trial.updates.cutoff.start >= trial.updates.effective.end)):
        summary = f"{plural(len(early), 'update')} took effect before the data cut-off."
        checked.failures.append(
            finding(scope, "update", summary, scope.size + early, causes=["look-ahead"])
        )
    if scheduled and not trial.live:
        checked.failures += _off_schedule(scope)
    return checked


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
    return finding(
        scope, "update", summary, rows, decisions=rows, causes=causes, expected_shift=shift
    )


def _off_schedule(scope: Scope) -> list[Finding]:
    """An update is on time if a scheduled count falls between its cut-off and its taking effect."""
    trial, timeline, views = scope.trial, scope.replay.timeline, scope.views
    counts, version = (
        np.arange(scope.size + 1),
        np.append(views.version[: scope.size], len(trial.versions) - 1),
    )
    counted_in = np.array([not isinstance(design.updates.when, str) for design in timeline.designs])
    due = np.zeros(len(counts), dtype=bool)
    for index, rows in groups(version):
        due[rows] = counted_in[index] & is_scheduled_update(timeline.designs[index], counts[rows])
    due_at, at_updates = counts[due], views[scope.size :]
    # The fewest who can have been assigned by the cut-off, and the most by the time it took effect.
    fewest = np.searchsorted(timeline.earliest_end, trial.updates.cutoff.start, "right")
    fewest = np.minimum(fewest, at_updates.assigned)
    most = np.maximum(timeline.assigned_before(trial.updates.effective.end), at_updates.assigned)
    first, after = np.searchsorted(due_at, fewest), np.searchsorted(due_at, most, "right")
    inside = (at_updates.assigned > 0) & (most < scope.size) & ~trial.updates.stops
    extra = np.flatnonzero((first == after) & inside & counted_in[at_updates.version])
    unserved = np.zeros(scope.size, dtype=bool)
    missed = set[int]()
    for stratum, rows in groups(trial.decisions.stratum):
        own = (trial.updates.stratum == stratum) | (stratum == NONE)
        edges = np.bincount(first[own], minlength=len(due_at) + 1) - np.bincount(
            after[own], minlength=len(due_at) + 1
        )
        lacking = np.append(edges.cumsum()[:-1] == 0, False)
        last_due = np.searchsorted(due_at, counts[:-1][rows], "right") - 1
        unserved[rows] = lacking[last_due] & (
            views.assigned[: scope.size][rows] < np.append(due_at, 0)[last_due]
        )
        missed.update(due_at[last_due[lacking[last_due]]].tolist())
    if not missed and not len(extra):
        return []
    problems = [f"no update came after {_some(sorted(missed))} participants"] * bool(missed)
    problems += [
        f"updates came after {_some(np.unique(at_updates.assigned[extra]).tolist())} participants"
    ] * bool(len(extra))
    summary = f"The recorded updates depart from the schedule: {', and '.join(problems)}."
    decisions = np.flatnonzero(unserved | np.isin(views.update[: scope.size], extra))
    return [finding(scope, "update", summary, scope.size + extra, decisions=decisions)]


def _some(counts: list[int]) -> str:
    return ", ".join(map(str, counts[:5])) + (", …" if len(counts) > 5 else "")
