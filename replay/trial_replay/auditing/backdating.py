"""Events stored after a decision that claim to be from before it. They leave it in doubt at best."""

import numpy as np

from trial_ledger.text import first_few
from trial_replay.auditing.context import AuditContext
from trial_replay.auditing.findings import counted, finding
from trial_replay.auditing.result import Finding
from trial_replay.history.trial import NONE, Trial
from trial_replay.numerics.arrays import Ints


def backdated(context: AuditContext) -> list[Finding]:
    """One finding for each kind of event that rewrote the past of decisions already stored."""
    trial, cuts, history = context.trial, context.cuts[: context.size], context.replay.history
    if trial.live or not context.size:
        return []
    # A batch's events follow one another, so all that is stored after a decision's batch is later.
    stored = _last_of_batch(trial, trial.batch_of(trial.decisions.origin))
    outcome_seqs = trial.outcomes.origin.seq[history.changes.row]
    newest_outcome = np.zeros(context.size, dtype=np.int64)
    if outcome_seqs.max(initial=0) > stored.min():
        newest_outcome = history.greatest(cuts, outcome_seqs)
    newest = {
        "An outcome, correction or void": newest_outcome,
        "The known_at of an outcome": _dated_later(context),
        "An amendment": np.array([version.seq for version in trial.versions])[cuts.version],
        "An update": np.append(trial.updates.origin.seq, 0)[cuts.update],
        "An assignment": np.maximum.accumulate(trial.decisions.origin.seq),
    }
    found = []
    for kind, seqs in newest.items():
        if len(rows := np.flatnonzero(seqs > stored)):
            events = np.unique(seqs[rows])
            if seqs is newest_outcome:
                late = outcome_seqs > stored[rows[-1]]
                seen = history.seen_by(cuts[rows[-1:]])
                events = np.union1d(events, outcome_seqs[late & seen])
            named = first_few(events.tolist())
            summary = (
                f"{kind} was backdated (event seq {named}), and changes the history or design of "
                f"{counted(context, rows)} already in the ledger. --as-of {_before(trial, events[0])} "
                "audits the ledger as it stood before."
            )
            found.append(finding(context, "q", summary, rows, events=events.tolist()))
    return found


def _dated_later(context: AuditContext) -> Ints:
    """For each decision, the latest event to date an outcome out of its history, or 0.

    Undated outcomes make a history only where the design declares them immediate.
    """
    trial, cuts, history = context.trial, context.cuts[: context.size], context.replay.history
    newest = np.zeros(context.size, dtype=np.int64)
    declared = np.array([each.design.records.outcomes is not None for each in trial.versions])
    if not (trial.dated_later and declared.any()):
        return newest
    first_stored = trial.outcomes.origin.seq[history.changes.row].tolist()
    seqs = np.array([trial.dated_later.get(seq, 0) for seq in first_stored], dtype=np.int64)
    undated = context.replay.timeline.as_known_now(cuts)
    imports = np.searchsorted([source.batch.seq for source in trial.sources], seqs)
    for batch in np.unique(imports[seqs > 0]):
        chosen = imports == batch
        lost = history.count(undated, chosen) > history.count(cuts, chosen, "maybe")
        newest[lost & declared[cuts.version]] = seqs[chosen].min()
    return newest


def _before(trial: Trial, seq: int) -> int:
    """The last event before the import, or the lone write, that stored event `seq`."""
    starts = _starts_of_writes(trial)
    return int(starts[starts <= seq].max()) - 1


def _last_of_batch(trial: Trial, batches: Ints) -> Ints:
    """The last event stored along with each batch: just before the next import, or lone event."""
    starts = _starts_of_writes(trial)
    return np.asarray(starts[np.searchsorted(starts, batches, "right")] - 1)


def _starts_of_writes(trial: Trial) -> Ints:
    """The seq of each import and of each event stored by itself, and one past the last event."""
    tables = (trial.decisions.origin, trial.outcomes.origin, trial.updates.origin)
    lone = [each.seq for each in trial.versions[1:] if each.file is None]
    others = [*lone, *(source.batch.seq for source in trial.sources), trial.events + 1]
    return np.unique(np.concatenate([others, *(each.seq[each.source == NONE] for each in tables)]))
