"""The one difference that best shows a finding, with the range that would have been accepted."""

from dataclasses import replace

import numpy as np

from trial_replay.arrays import Ints
from trial_replay.auditing.findings import subject
from trial_replay.auditing.fit import PI, PI_ACCURACY, Q_ACCURACY, Comparison, Link, Q, q_limits
from trial_replay.auditing.result import Example
from trial_replay.auditing.scope import Scope
from trial_replay.montecarlo import share_range
from trial_replay.rules.band import Interval
from trial_replay.ties import bounds_of, q_range


def example_of(scope: Scope, link: Link, rows: Ints) -> Example:
    gaps = [np.subtract(*link.sides(scope.comparison(part))) for part in scope.batches(rows)]
    gap = np.nan_to_num(np.abs(np.concatenate(gaps)))
    place, column = np.unravel_index(gap.argmax(), gap.shape)
    row, arms = rows[place : place + 1], scope.trial.arms
    comparison = scope.comparison(row)
    if scope.replay.history.tied(scope.views[row])[0]:
        comparison = replace(comparison, bounds=bounds_of(scope.account(row)))
    recorded, expected = link.sides(comparison)
    accepted = _accepted(link, comparison) if link in (PI, Q) else Interval(expected, expected)
    return Example(
        subject=subject(scope.trial, row[0]),
        quantity=link.noun if link in (PI, Q) else ("n", "sum")[column // len(arms)],
        arm=arms[column % len(arms)],
        recorded=recorded[0, column],
        expected=expected[0, column],
        low=accepted.low[0, column],
        high=accepted.high[0, column],
    )


def _accepted(link: Link, comparison: Comparison) -> Interval:
    claim, log_pi = comparison.claim, comparison.cases.log_pi
    if link is Q:
        reach, written, accuracy = q_limits(comparison), claim.q, Q_ACCURACY
    else:
        reach = (comparison.bounds.log_pi if comparison.bounds else Interval(log_pi, log_pi)).map(
            np.exp
        )
        written, accuracy = claim.pi, PI_ACCURACY
        if claim.draws[0] > 0:
            ends = [
                share_range(end, 1.0 * claim.draws, comparison.tail)
                for end in (reach.low, reach.high)
            ]
            reach = Interval(ends[0][0], ends[1][1])
    low = reach.low - (written.high - written.value) - accuracy
    high = reach.high + (written.value - written.low) + accuracy
    return Interval(low.clip(0, 1), high.clip(0, 1))


def tie_range(scope: Scope, row: int) -> str:
    q = q_range(scope.account(np.array([row])))
    ranges = zip(scope.trial.arms, q.low, q.high, strict=True)
    listed = ", ".join(f"{arm} {low:.4f} to {high:.4f}" for arm, low, high in ranges)
    return (
        ""
        if np.isnan(q.low).any()
        else f"For {subject(scope.trial, row)}, q ranges over: {listed}."
    )
