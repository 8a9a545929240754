"""A randomisation list held against the mechanism, and the assignments against the list."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from trial_ledger.text import first_few, plural
from trial_replay.auditing.context import AuditContext, CheckResult
from trial_replay.auditing.findings import finding, source_rows, subject
from trial_replay.auditing.result import Finding
from trial_replay.history.trial import NONE, Trial
from trial_replay.mechanisms import Sequences
from trial_replay.numerics.arrays import Bools, Ints, distinct_rows, members
from trial_replay.replaying.sequences import Arrivals, run_mechanisms

FURTHEST = 24
"""How many entries away a skipped, reused or exchanged one is looked for."""
LOOK_AHEAD = 64
"""How many later assignments decide between those explanations."""
MOST_SLIPS = 200
"""After so many in one sequence, the rest is taken not to follow the list at all."""


def from_list(context: AuditContext) -> Bools:
    """The decisions that a list must have given: if there is one, all whose target is fixed."""
    varies = context.setting(lambda each: each.rule.varies) & context.cuts.adaptive
    return np.asarray(~varies[: context.size] & (len(context.trial.entries.arm) > 0))


def check_list(context: AuditContext, checked: CheckResult) -> None:
    """Add a failure for each way in which the list, or its use, went wrong."""
    trial, listed = context.trial, np.flatnonzero(from_list(context))
    if not len(trial.entries.arm):
        return
    sequence, own = _sequences(trial, listed)
    lists, slips = dict(members(sequence)), defaultdict[str, list[tuple[int, str]]](list)
    taker = np.full(len(sequence), NONE)
    for key, part in members(own):
        rows, entries = listed[part], lists.get(key, part[:0])
        if len(entries) and (repeated := np.diff(trial.entries.position[entries]) == 0).any():
            entries = entries[np.append(True, ~repeated)]
        arms, given = trial.entries.arm[entries], trial.decisions.arm[rows]
        taker[entries[: len(rows)]] = rows[: len(entries)]
        for place, entry, what in _slips(given, arms):
            due = "the list had no entry left"
            if entry < len(entries):
                due = f"position {trial.entries.position[entries[entry]]} had {trial.arms[arms[entry]]}"
            slips[what].append((rows[place], f"who got {trial.arms[given[place]]} where {due}"))
    for what, found in slips.items():
        rows, (first, detail) = np.array(sorted(row for row, _ in found)), min(found)
        summary = (
            f"{plural(len(rows), 'assignment')} did not take the next entry of the list{what}. "
            f"The first is {subject(trial, first)}, {detail}."
        )
        certain = not context.order_unknown[rows].all()
        summary += " That rests on the order within tied times." * (not certain)
        (checked.failures if certain else checked.doubts).append(
            finding(context, "assignment", summary, rows)
        )
    checked.failures.extend(_list_faults(context, sequence, taker, listed))


def _sequences(trial: Trial, rows: Ints) -> tuple[Ints, Ints]:
    """The sequence of each entry, and of some decisions. The list's own columns tell them apart."""
    ours, theirs = (
        np.column_stack([each.stratum, each.levels]) for each in (trial.entries, trial.decisions)
    )
    keys = np.vstack([ours, theirs[rows]]) * (ours != NONE).any(0)
    codes = distinct_rows(*keys.T)[1]
    return codes[: len(ours)], codes[len(ours) :]


def _slips(given: Ints, listed: Ints) -> Iterator[tuple[int, int, str]]:
    """Each place where the arms given leave the list, the entry that was due, and how it seems to."""
    place = entry = 0
    listed = np.array(listed)

    def matching(place: int, entry: int, arms: Ints, most: int) -> int:
        ours, theirs = given[place : place + most], arms[entry : entry + most]
        differs = ours[: len(theirs)] != theirs[: len(ours)]
        return int(differs.argmax()) if differs.any() else len(differs)

    for _ in range(MOST_SLIPS):
        same = matching(place, entry, listed, len(given))
        place, entry = place + same, entry + same
        if place == len(given) or entry >= len(listed):
            break
        # Each way is the entry to go on from, the list from here on, and its name.
        start = max(entry - FURTHEST, 0)
        near, at = listed[start : entry + FURTHEST + LOOK_AHEAD], entry - start
        ways = [(at, _with(near, {at: given[place]}), "")]
        for step in range(1, FURTHEST + 1):
            if at + step < len(near):
                swapped = _with(near, {at: near[at + step], at + step: near[at]})
                ways.append((at, swapped, ", as if entries had been taken out of order"))
                ways.append((at + step, near, ", as if an entry had been skipped"))
            if step <= at:
                ways.append((at - step, near, ", as if an entry had been used again"))
        at, arms, what = max(ways, key=lambda way: matching(place, way[0], way[1], LOOK_AHEAD))
        yield place, entry, what
        listed[start : start + len(arms)], entry = arms, start + at
    for later, due in enumerate(range(entry, entry + len(given) - place), place):
        if due >= len(listed) or given[later] != listed[due]:
            yield later, due, ", which had run out" if due >= len(listed) else ""


def _with(arms: Ints, changes: dict[int, int]) -> Ints:
    changed = arms.copy()
    changed[list(changes)] = list(changes.values())
    return changed


def _list_faults(context: AuditContext, sequence: Ints, taker: Ints, listed: Ints) -> list[Finding]:
    """Entries that the mechanism could not have given, used or not, and positions given twice.

    An entry is held against the design of the decision that it was due to, or else of the last one.
    """
    trial, entries, replay = context.trial, context.trial.entries, context.replay
    version, burn_in = np.zeros(len(taker), dtype=np.int64), np.zeros(len(taker), dtype=bool)
    for _, rows in members(sequence) if len(listed) else ():
        last = np.maximum.accumulate(taker[rows])
        last = np.where(last == NONE, listed[0], last)
        version[rows], burn_in[rows] = replay.arrivals.version[last], replay.arrivals.burn_in[last]
    weights = trial.by_version(lambda each: each.start_weights)[version]
    record = Sequences(taker < NONE, entries.arm, weights / weights.sum(-1, keepdims=True))
    if (entries.block != NONE).any() or entries.block_size.any():
        record = replace(record, block=entries.block, block_size=entries.block_size)
    arrivals = Arrivals(version, burn_in, entries.stratum, entries.levels, sequence=sequence)
    states, problems = run_mechanisms(replay.designs, list(trial.factors), arrivals, record)
    twice = np.bincount(place := distinct_rows(sequence, entries.position)[1])[place] > 1
    forbidden = states.q(record.target)[np.arange(len(taker)), entries.arm] == 0
    problems |= {
        "share a position": twice,
        "gave an arm that the mechanism forbids there": forbidden & ~twice.any(),
    }
    found = []
    for words, wrong in problems.items():
        if wrong.any():
            positions = first_few(np.unique(entries.position[wrong]).tolist())
            summary = (
                f"In the list, {plural(int(wrong.sum()), 'line')} {words}: position {positions}."
            )
            rows = np.unique(taker[wrong & (taker != NONE)])
            sources = source_rows(trial, entries.origin[wrong])
            found.append(
                finding(context, "assignment", summary, rows).model_copy(
                    update={"sources": sources}
                )
            )
    return found
