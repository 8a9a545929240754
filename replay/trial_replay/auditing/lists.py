"""A randomisation list held against the mechanism, and the assignments against the list."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from trial_ledger.text import first_few, plural
from trial_replay.auditing.context import AuditContext, CheckResult
from trial_replay.auditing.findings import finding, source_rows, subject
from trial_replay.auditing.list_order import (
    best_start,
    follows_past_closed_arms,
    follows_within_ties,
    slips_from,
)
from trial_replay.auditing.result import Finding
from trial_replay.history.trial import NONE, Entries, Trial
from trial_replay.mechanisms import Sequences
from trial_replay.numerics.arrays import Bools, Ints, distinct_rows, members
from trial_replay.replaying.sequences import Arrivals, run_mechanisms

TIED = ", unless the rows are not in the order of the draws, which tied times leave open"
CLOSED = ", unless entries for closed arms were to be passed over, which the design cannot say"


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
    taker, judged = np.full(len(sequence), NONE), np.ones(len(sequence), dtype=bool)
    weights = trial.by_version(lambda each: each.start_weights / each.start_weights.sum())
    for key, part in members(own):
        rows, entries = listed[part], lists.get(key, part[:0])
        entries = entries[np.diff(trial.entries.position[entries], prepend=NONE) != 0]
        changes = np.diff(weights[context.cuts.version[rows]], axis=0).any(-1)
        stretches = np.split(rows, np.flatnonzero(changes) + 1)
        judged[entries] = len(stretches) == 1
        for number, rows in enumerate(stretches):
            given = trial.decisions.arm[rows]
            unused = trial.entries.arm[entries]
            # A new target may leave the rest of the old list unused.
            entries = entries[best_start(given, unused) if number else 0 :]
            arms, taken = trial.entries.arm[entries], entries[: len(rows)]
            found = list(slips_from(given, arms))
            if found and (excuse := _excuse(context, rows, arms) or _excuse(context, rows, unused)):
                found = [(*found[0][:2], excuse)]
            judged[taken] |= not found
            taker[taken] = rows[: len(taken)]
            for place, entry, what in found:
                due = "the list had no entry left"
                if entry < len(entries):
                    due = f"position {trial.entries.position[entries[entry]]} had {trial.arms[arms[entry]]}"
                slips[what].append((rows[place], f"who got {trial.arms[given[place]]} where {due}"))
            entries = entries[len(rows) :]
    for what, named in slips.items():
        rows, (first, detail) = np.array(sorted(row for row, _ in named)), min(named)
        summary = (
            f"{plural(len(rows), 'assignment')} did not take the next entry of the list{what}. "
            f"The first is {subject(trial, first)}, {detail}."
        )
        results = checked.doubts if what in (TIED, CLOSED) else checked.failures
        results.append(finding(context, "assignment", summary, rows))
    entries_judged = trial.entries[judged]
    checked.failures.extend(
        _list_faults(context, entries_judged, sequence[judged], taker[judged], listed)
    )


def _excuse(context: AuditContext, rows: Ints, listed: Ints) -> str | None:
    """What would make some decisions follow a list after all, if anything does."""
    given, tie = context.trial.decisions.arm[rows], context.tie[rows]
    if follows_within_ties(given, listed, tie):
        return TIED
    return CLOSED if follows_past_closed_arms(given, listed, context.cuts.eligible[rows]) else None


def _sequences(trial: Trial, rows: Ints) -> tuple[Ints, Ints]:
    """The sequence of each entry, and of some decisions. The list's own columns tell them apart."""
    ours, theirs = (
        np.column_stack([each.stratum, each.levels]) for each in (trial.entries, trial.decisions)
    )
    keys = np.vstack([ours, theirs[rows]]) * (ours != NONE).any(0)
    codes = distinct_rows(*keys.T)[1]
    return codes[: len(ours)], codes[len(ours) :]


def _list_faults(
    context: AuditContext, entries: Entries, sequence: Ints, taker: Ints, listed: Ints
) -> list[Finding]:
    """Entries that the mechanism could not have given, used or not, and positions given twice.

    An entry is held against the design of the decision that it was due to, or else of the last one.
    """
    if not len(taker):
        return []
    trial, replay = context.trial, context.replay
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
