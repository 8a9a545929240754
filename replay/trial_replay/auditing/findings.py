"""Turning a set of rows into one finding: who, when, from which source rows, and to what effect."""

from typing import Any

import numpy as np

from trial_ledger.text import plural
from trial_replay.auditing.context import AuditContext
from trial_replay.auditing.result import Check, Finding, Moment, SourceRows
from trial_replay.history.trial import NONE, Origins, Trial
from trial_replay.numerics.arrays import Floats, Ints, groups


def counted(context: AuditContext, rows: Ints) -> str:
    """Some rows in words, like '3 updates' or '120 decisions and 1 update'."""
    updates = int((rows >= context.size).sum())
    parts = [(len(rows) - updates, "decision"), (updates, "update")]
    return " and ".join(plural(count, noun) for count, noun in parts if count) or "nothing"


def covered(context: AuditContext, rows: Ints) -> str:
    """As `counted`, with the decisions that an update speaks for."""
    return counted(context, np.append(decisions_of(context, rows), rows[rows >= context.size]))


def subject(trial: Trial, row: int) -> str:
    """A row in words, like "participant P1" or "update 3"."""
    if row < trial.size:
        return f"participant {trial.decisions.participant[row]}"
    return f"update {trial.updates.name[row - trial.size]}"


def decisions_of(context: AuditContext, rows: Ints) -> Ints:
    """The decisions that some rows speak for."""
    chosen = np.zeros(len(context.cuts.version), dtype=bool)
    chosen[rows] = True
    return np.flatnonzero(chosen[context.stands_for] | chosen[: context.size])


def finding(
    context: AuditContext, check: Check, summary: str, rows: Ints, **details: Any
) -> Finding:
    """`details` are further fields, or `decisions` if others are affected than the rows speak for."""
    trial, decisions = context.trial, details.pop("decisions", None)
    decisions = decisions_of(context, rows) if decisions is None else decisions
    updates = rows[rows >= context.size] - context.size
    origins = [trial.decisions.origin[rows[rows < context.size]], trial.updates.origin[updates]]
    return Finding(
        check=check,
        summary=summary,
        participants=list(dict.fromkeys(trial.decisions.participant[decisions].tolist())),
        updates=list(dict.fromkeys(trial.updates.name[updates].tolist())),
        began=_moment(trial, decisions.min()) if len(decisions) else None,
        ended=_moment(trial, decisions.max()) if len(decisions) else None,
        sources=source_rows(trial, Origins.joined(origins)),
        **details,
    )


def effect_of(
    context: AuditContext, decisions: Ints, used: Floats | None = None, right: Floats | None = None
) -> dict[str, Any]:
    """A finding's `effect` and `expected_shift`: of the q used, by default the recorded one, against
    the right one, by default the replay's. Empty if the record does not show the q that was used."""
    if used is None and not context.whole_q[decisions].any():
        return {}
    used = context.conditional_q(decisions) if used is None else used
    gap = np.nan_to_num(used - (context.q[decisions] if right is None else right))
    shift = dict(zip(context.trial.arms, gap.sum(0).tolist(), strict=True))
    return {"effect": float(np.abs(gap).sum() / 2), "expected_shift": shift}


def _moment(trial: Trial, row: int) -> Moment:
    time = trial.decisions.time[row].decode() or None
    return Moment(participant=trial.decisions.participant[row], number=int(row) + 1, time=time)


def source_rows(trial: Trial, origins: Origins) -> list[SourceRows]:
    """The runs of rows, by file, that some events came from."""
    found = []
    for source, rows in groups(origins.source):
        numbers = np.unique((origins.seq if source == NONE else origins.row)[rows])
        breaks = np.flatnonzero(np.diff(numbers) > 1)
        firsts, lasts = numbers[np.append(0, breaks + 1)], numbers[np.append(breaks, -1)]
        name = "ledger" if source == NONE else trial.sources[source].file.name
        found.append(
            SourceRows(file=name, rows=list(zip(firsts.tolist(), lasts.tolist(), strict=True)))
        )
    return found
