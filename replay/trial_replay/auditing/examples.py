"""The one difference that best shows a finding, with the range that would have been accepted."""

from dataclasses import replace

import numpy as np

from trial_replay.auditing.context import AuditContext
from trial_replay.auditing.findings import subject
from trial_replay.auditing.result import Example
from trial_replay.auditing.tolerance import (
    PI,
    PI_ACCURACY,
    Q_ACCURACY,
    Comparison,
    Link,
    Q,
    q_limits,
    sound_log_pi,
)
from trial_replay.numerics.arrays import Ints
from trial_replay.numerics.intervals import Interval
from trial_replay.replaying.ties import bounds_of, target_range


def example_of(context: AuditContext, link: Link, rows: Ints) -> Example:
    """The cell, among some rows, that is furthest from what it should be."""
    gaps = [np.subtract(*link.sides(context.comparison(part))) for part in context.batches(rows)]
    gap = np.nan_to_num(np.abs(np.concatenate(gaps)))
    place, column = np.unravel_index(gap.argmax(), gap.shape)
    row, arms = rows[place : place + 1], context.trial.arms
    comparison = context.comparison(row)
    if context.replay.history.tied(context.cuts[row])[0]:
        comparison = replace(comparison, bounds=bounds_of(context.computation(row)))
    recorded, expected = link.sides(comparison)
    accepted = _accepted(link, comparison) if link in (PI, Q) else Interval(expected, expected)
    return Example(
        subject=subject(context.trial, row[0]),
        quantity=link.noun if link in (PI, Q) else ("n", "sum")[column // len(arms)],
        arm=arms[column % len(arms)],
        recorded=recorded[0, column],
        expected=expected[0, column],
        low=accepted.low[0, column],
        high=accepted.high[0, column],
    )


def _accepted(link: Link, comparison: Comparison) -> Interval:
    values = comparison.recorded
    if link is Q:
        reach, written, accuracy = q_limits(comparison), values.q, Q_ACCURACY
    else:
        reach, written, accuracy = sound_log_pi(comparison).map(np.exp), values.pi, PI_ACCURACY
    low = reach.low - (written.high - written.value) - accuracy
    high = reach.high + (written.value - written.low) + accuracy
    return Interval(low.clip(0, 1), high.clip(0, 1))


def tie_range(context: AuditContext, row: int) -> str:
    """A sentence with the range of q at a row, over the orders of its tied outcomes."""
    rows = np.array([row])
    target = target_range(context.computation(rows))[None]
    q = context.states[rows].q_range(target)[0]
    ranges = zip(context.trial.arms, q.low, q.high, strict=True)
    listed = ", ".join(f"{arm} {low:.4f} to {high:.4f}" for arm, low, high in ranges)
    sentence = f"For {subject(context.trial, row)}, q ranges over: {listed}."
    return "" if np.isnan(q.low).any() else sentence
