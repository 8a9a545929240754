"""The `timeliness` check: updates came when due, took effect in time, and each saw newer data.

Past `[updates] within` an update fails. The other bounds mark what a reader would want explained.
"""

from dataclasses import dataclass
from statistics import median

import numpy as np

from trial_ledger.text import apart, plural
from trial_replay.arrays import Bools, Floats, Ints, any_arm, groups
from trial_replay.auditing.analyses import arms_entering
from trial_replay.auditing.findings import finding, subject
from trial_replay.auditing.result import Finding
from trial_replay.auditing.schedule import Served, by_count, overdue, served_counts
from trial_replay.auditing.scope import Checked, Scope
from trial_replay.clock import DAY, LATEST, Spans, duration_of, spans_of
from trial_replay.history.trial import NONE

FEW = 10
"""A delay that touches fewer participants than this is never long."""
ORDINARY_DAYS, URGENT_DAYS, LONGEST_DAYS = 28, 35, 90
ARRIVALS = 3
"""How many outcomes must arrive for a cut-off to be said to stand still."""


@dataclass(frozen=True)
class Delays:
    """From when each update was due until it took effect, at the least that the times allow."""

    due: Ints
    """How many had been assigned when it was due."""
    participants: Ints
    days: Floats


def check_timeliness(scope: Scope) -> Checked:
    """Failures past `within`, and doubts about slow updates, stale cut-offs and long pauses."""
    designs, updates = scope.replay.timeline.designs, scope.trial.updates
    by_hand = np.array([each.updates.when == "recorded" for each in designs])
    if not scope.size or not (len(updates.name) or by_hand.any()):
        return Checked(False, "no updates were recorded, so each is replayed as it fell due")
    checked = Checked(True, plural(len(set(updates.name)), "update"))
    if len(updates.name) and not scope.trial.live:
        served = served_counts(scope)
        checked.failures += _past_within(scope, served)
        frozen = _frozen_cutoffs(scope)
        checked.doubts += _standing_still(scope, frozen) + _long_delays(scope, served, ~frozen)
        checked.doubts += [] if checked.failures else _not_yet_come(scope, served)
    checked.doubts += _pauses(scope, by_hand[scope.views.version[: scope.size]])
    return checked


def _delays(scope: Scope, due: Ints, since: Spans) -> Delays:
    timeline, effective = scope.replay.timeline, scope.trial.updates.effective
    views = scope.views[scope.size :]
    in_effect = np.minimum(views.assigned, timeline.assigned_before(effective.start))
    waited = in_effect - np.maximum(due, timeline.burn_in[views.version])
    return Delays(due, waited.clip(0), (effective.start - since.start) / DAY)


def _when_due(scope: Scope, served: Served) -> tuple[Ints, Spans]:
    """A scheduled update is due at its count, and any other at its cut-off."""
    updates, at = scope.trial.updates, scope.trial.decisions.at[(served.count - 1).clip(0)]
    timed = (served.count > 0) & at.stated
    since = Spans(
        np.where(timed, at.start, updates.cutoff.start), np.where(timed, at.end, updates.cutoff.end)
    )
    return np.where(served.count == NONE, scope.views.before[scope.size :], served.count), since


def _allowances(scope: Scope, version: Ints) -> tuple[Floats, Floats]:
    """What `within` allows, in participants and in microseconds. Infinite where it does not say."""
    within = [each.updates.within for each in scope.replay.timeline.designs]
    participants = [each if isinstance(each, int) else np.inf for each in within]
    time = [duration_of(each) if isinstance(each, str) else np.inf for each in within]
    return np.array(participants)[version], np.array(time, dtype=float)[version]


def _past_within(scope: Scope, served: Served) -> list[Finding]:
    updates, views, found = scope.trial.updates, scope.views[scope.size :], []
    due, since = _when_due(scope, served)
    delays, version = _delays(scope, due, since), scope.views.version[due.clip(0, scope.size - 1)]
    most, longest = _allowances(scope, version)

    def exceeds(start: Spans) -> Bools:
        effective = updates.effective.start
        return np.asarray((effective - start.start > longest) & (effective - start.end >= longest))

    # A system that updates when the next participant comes keeps nobody waiting.
    slow = exceeds(since) & ((delays.participants > 0) | exceeds(updates.cutoff))
    late = (slow & views.adaptive & (due < scope.size) & (due > 0)) | (delays.participants > most)
    if late.any():
        within = scope.replay.timeline.designs[version[late][0]].updates.within
        allowed = within if isinstance(within, str) else plural(within or 0, "participant")
        words = f"later than [updates] within allows ({allowed})"
        found.append(_late(scope, delays, late, words, longest / DAY))
    if served.trailing.any():
        first, at = int(served.waiting[served.trailing].min()), scope.trial.decisions.at
        most, longest = _allowances(scope, scope.views.version[first])
        if scope.size - first > most or at.start[-1] - at.end[first - 1] >= longest:
            summary = (
                f"The update due after {plural(first, 'participant')} had not taken effect "
                f"{plural(scope.size - first, 'participant')} later, which is past [updates] within."
            )
            found.append(finding(scope, "timeliness", summary, np.flatnonzero(served.trailing)))
    return found


def _long_delays(scope: Scope, served: Served, among: Bools) -> list[Finding]:
    """An update is as late as the older of its count and its data. `within` speaks for the count."""
    updates, views, size = scope.trial.updates, scope.views[scope.size :], scope.size
    due, since = _when_due(scope, served)
    declared = np.isfinite(_allowances(scope, views.version)).any(0)
    data = _delays(scope, views.before, updates.cutoff)
    stale = (data.participants > _delays(scope, due, since).participants) & (views.before < due)
    start = np.where(stale, updates.cutoff.start, since.start)
    delays = _delays(scope, np.where(stale, views.before, due), Spans(start, start))
    waited, days, share = delays.participants, delays.days, delays.participants / size
    interval = np.where(by_count(scope)[views.version], served.interval, 2 * _usual_gap(scope))
    urgent = scope.stops | any_arm(arms_entering(scope)[size:] & ~views.active)
    untimed = not scope.trial.decisions.at.stated.any()
    long = (
        (days > LONGEST_DAYS)
        | ((share > 0.5) & (waited >= 2 * FEW))
        | ((days > ORDINARY_DAYS) & ((share > 0.25) | (waited >= interval)))
        | ((days > URGENT_DAYS) & (urgent | (days > 4 * np.median(days))))
        | (urgent & (share > 0.25) & (waited > 5 * FEW))
        | (untimed & (waited > interval / 2))
    )
    long &= among & ((waited >= FEW) | (untimed & (due < size) & views.adaptive))
    long &= ~declared | (stale & (due - views.before >= np.maximum(FEW, interval / 2)))
    words = "long after it was due, or after its data were cut off"
    return [_late(scope, delays, long, words, 0 * days)] if long.any() else []


def _usual_gap(scope: Scope) -> float:
    """The median number of participants between recorded updates."""
    gaps = np.diff(np.unique(scope.views.assigned[scope.size :]))
    return float(median(gaps.tolist() or [scope.size]))


def _late(scope: Scope, delays: Delays, late: Bools, words: str, allowed_days: Floats) -> Finding:
    rows = np.flatnonzero(late)
    worst = rows[np.lexsort((delays.days[rows], delays.participants[rows]))[-1]]
    waiting = np.zeros(scope.size + 1, dtype=np.int64)
    np.add.at(waiting, delays.due[rows], 1)
    np.add.at(waiting, scope.views.assigned[scope.size + rows], -1)
    what = "stopped the trial" if scope.stops[worst] else "took effect"
    days = apart(delays.days[worst], allowed_days[worst], digits=3)[0]
    summary = (
        f"{plural(len(set(scope.trial.updates.name[rows])), 'update')} took effect {words}. "
        f"At worst, {subject(scope.trial, scope.size + worst)} {what} {days} days and "
        f"{plural(delays.participants[worst], 'participant')} later."
    )
    decisions = np.flatnonzero(waiting.cumsum()[:-1] > 0)
    return finding(scope, "timeliness", summary, scope.size + rows, decisions=decisions)


def _frozen_cutoffs(scope: Scope) -> Bools:
    """The updates whose cut-off lost outcomes, or hardly moved while outcomes were arriving."""
    updates, changes = scope.trial.updates, scope.replay.history.changes
    frozen = np.zeros(len(updates.name), dtype=bool)
    known = np.sort(changes.known.end[changes.known.stated])
    for _, part in groups(updates.stratum):
        rows, cutoff = np.arange(len(frozen))[part], updates.cutoff.end[part]
        effective, newest = updates.effective.end[part], np.maximum.accumulate(cutoff)[:-1]
        gained = np.searchsorted(known, cutoff[1:], "right") - np.searchsorted(
            known, newest, "right"
        )
        arrived = np.diff(np.searchsorted(known, effective, "right"))
        if not len(known):  # Undated outcomes arrive with their participants.
            arrived = np.diff(scope.views.assigned[scope.size + rows]) * (len(changes.row) > 0)
        still = (cutoff[1:] - newest <= np.diff(effective) // 10) & (gained <= arrived // 10)
        frozen[rows[1:]] = (gained < 0) | (still & (arrived >= ARRIVALS))
    return frozen & (scope.views.assigned[scope.size :] < scope.size)


def _standing_still(scope: Scope, frozen: Bools) -> list[Finding]:
    if not len(rows := np.flatnonzero(frozen)):
        return []
    trial = scope.trial
    summary = (
        f"The data cut-off stood still or went back while outcomes arrived, at "
        f"{plural(len(set(trial.updates.name[rows])), 'update')}. The first is "
        f"{subject(trial, scope.size + rows[0])}, which took effect at "
        f"{trial.updates.time[rows[0]].decode()} with data to "
        f"{trial.updates.cutoff_time[rows[0]].decode()}."
    )
    decisions = np.flatnonzero(np.isin(scope.views.update[: scope.size], rows))
    return [finding(scope, "timeliness", summary, scope.size + rows, decisions=decisions)]


def _not_yet_come(scope: Scope, served: Served) -> list[Finding]:
    rows = np.flatnonzero(overdue(scope, served)[1])
    if not len(rows) or np.isfinite(_allowances(scope, scope.views.version[rows[0]])).any():
        return []
    summary = (
        f"The update due after {plural(served.waiting[rows[0]], 'participant')} had not taken "
        f"effect {plural(scope.size - served.waiting[rows[0]], 'participant')} later, when the "
        "record ends. Earlier updates were quicker."
    )
    return [finding(scope, "timeliness", summary, rows)]


def _pauses(scope: Scope, by_hand: Bools) -> list[Finding]:
    """With no schedule to go by, a stretch with no update is held against the trial's other ones."""
    size, trial, paused = scope.size, scope.trial, np.zeros(scope.size, dtype=bool)
    by_hand = by_hand & (
        np.arange(size) >= scope.replay.timeline.burn_in[scope.views.version[:size]]
    )
    if not by_hand.any():
        return []
    at = spans_of(trial.decisions.time, None) if trial.live else trial.decisions.at
    clock = np.maximum.accumulate(
        np.where(at.stated, at.start, at.start[at.stated].min(initial=LATEST))
    )
    place, began = np.flatnonzero(by_hand), scope.views.assigned[size:]
    for stratum, rows in groups(trial.decisions.stratum):
        own = began[(trial.updates.stratum == stratum) | (stratum == NONE)]
        edges = np.unique(np.append(own, [0, size]).clip(place[0], place[-1] + 1))
        people, time = (
            np.diff(np.searchsorted(place, edges)),
            np.diff(clock[edges.clip(max=size - 1)]),
        )
        for gap in np.flatnonzero(_is_long(people, time)):
            members = np.arange(size)[rows]
            members = members[(members >= edges[gap]) & (members < edges[gap + 1])]
            paused[members] = len(members) >= FEW
    if not len(rows := np.flatnonzero(paused & by_hand)):
        return []
    how = "none came" if not len(trial.updates.name) else "they ceased or paused"
    summary = (
        f"The design has recorded updates, but {how}: {plural(len(rows), 'participant')} were "
        "assigned in a long stretch with no new update."
    )
    return [finding(scope, "timeliness", summary, rows, decisions=rows)]


def _is_long(people: Ints, time: Ints) -> Bools:
    """Which stretches cover most of the trial, or outlast the others in participants and in time."""
    share = people / people.sum()
    long = (share > 0.8) & (people >= 5 * FEW)
    # The first stretch is no guide to the others, and the last is unfinished.
    guides = np.arange(len(people) - 1)[1 if len(people) > 2 else 0 :]
    for gap in np.flatnonzero(people >= 2 * FEW):
        if len(others := guides[guides != gap]) and (gap > 0 or share[gap] > 0.5):
            long[gap] |= all(
                each[gap] >= _too_long(each[others], share[gap]) for each in (people, time)
            )
    return np.asarray(long)


def _too_long(others: Ints, share: float) -> float:
    """About twice a regular gap, more if the gaps vary or are few, or the stretch is a small part."""
    low, usual, high = np.quantile(others, [0.25, 0.5, 0.75])
    factor = 4 if share < 0.2 else 1.9 if len(others) > 1 else 2.5
    return float(factor * usual + 4 * (high - low))
