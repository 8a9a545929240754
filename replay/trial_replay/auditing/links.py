"""The `history`, `pi` and `q` checks: compare, set aside what is in doubt, and diagnose the rest."""

import numpy as np

from trial_ledger.progress import report_progress
from trial_replay.arrays import Bools, Ints, any_arm
from trial_replay.auditing import doubt
from trial_replay.auditing.diagnosis import Group, diagnose
from trial_replay.auditing.examples import example_of, tie_range
from trial_replay.auditing.findings import counted, covered, decisions_of, expected_shift, finding
from trial_replay.auditing.fit import (
    ASSUMED_DRAWS,
    HISTORY,
    PI,
    Q_ACCURACY,
    Link,
    Q,
    expected_q,
    pi_as_recorded,
)
from trial_replay.auditing.result import Finding
from trial_replay.auditing.scope import Checked, Scope

UNDATED = (
    "rests on times that are missing, or that contradict the order. Give known_at and assigned_at, "
    'or declare [records] outcomes = "immediate" if each was known before the next assignment'
)
DOUBTS = (
    (
        doubt.fits_with_draws,
        f"is not exact, but {ASSUMED_DRAWS:,} posterior draws would explain the difference. "
        "Declare [records] draws",
    ),
    (
        doubt.fits_another_order,
        "fits only if outcomes from the same day, minute or second were already known",
    ),
    (
        doubt.fits_another_design,
        "fits only if it came before or after a design or update that took effect at the same time",
    ),
    (doubt.too_branched, "cannot be bounded, since too many arms are near a threshold"),
)
_SHOULD = {"history": "the rebuilt history", "pi": "exact π", "q": "the design's rule"}


def check_history(scope: Scope) -> Checked:
    updates = scope.trial.updates
    with_counts = any_arm(~np.isnan(updates.n) | ~np.isnan(updates.total))
    rows = np.flatnonzero(np.append(np.full(scope.size, scope.trial.live), with_counts))
    if not len(rows):
        return Checked(False, "no update recorded its counts")
    checked, passed = _check(scope, HISTORY, rows, scope.rests_on_undated(rows))
    scope.wrong_counts[rows[~passed]] = True
    return checked


def check_pi(scope: Scope) -> Checked:
    if scope.trial.design.outcome.model == "external":
        return Checked(False, "the model is external, so recorded π is taken as given")
    if not len(rows := np.flatnonzero(scope.has_pi & ~scope.malformed_pi)):
        return Checked(
            False, "no π was recorded" if not scope.has_pi.any() else "no π was well formed"
        )
    return _check(scope, PI, rows, scope.rests_on_undated(rows))[0]


def check_q(scope: Scope) -> Checked:
    rows = np.flatnonzero(scope.has_q & ~scope.malformed_pi & ~scope.malformed_q)
    undated = scope.rests_on_undated(rows)
    if undated.any() or scope.trial.design.outcome.model == "external":
        recorded = np.concatenate(
            [pi_as_recorded(scope.comparison(part))[0] for part in scope.batches(rows)] or [undated]
        )
        rests = scope.q_rests_on_outcomes(rows, recorded)
        comparable = ~rests | (scope.trial.design.outcome.model != "external")
        rows, undated = rows[comparable], (undated & rests)[comparable]
    if not len(rows):
        return Checked(
            False, "no q could be compared" if scope.has_q.any() else "no q was recorded"
        )
    checked, passed = _check(scope, Q, rows, undated)
    scope.q_compared[rows], scope.q_passed[rows[passed]] = True, True
    checked.failures += _contradictions(scope)
    return checked


def _contradictions(scope: Scope) -> list[Finding]:
    decisions = scope.trial.decisions
    gap = np.abs(decisions.q[np.arange(scope.size), decisions.arm] - decisions.q_assigned)
    rounding = np.maximum(scope.record.q.by_decimals, scope.record.q.by_digits)[: scope.size]
    if not len(rows := np.flatnonzero(gap > 2 * rounding + Q_ACCURACY)):
        return []
    summary = (
        f"The q column differs from the assigned arm's own q_ column at {counted(scope, rows)}."
    )
    return [finding(scope, "q", summary, rows, size=gap[rows].max())]


def _check(scope: Scope, link: Link, rows: Ints, undated: Bools) -> tuple[Checked, Bools]:
    """The check's findings, and which of the rows passed."""
    passed, mismatched = np.zeros(len(scope.views.version), dtype=bool), [rows[:0]]
    in_doubt: dict[str, list[Ints]] = {UNDATED: [rows[undated]]} | {
        why: [rows[:0]] for _, why in DOUBTS
    }
    for batch in scope.batches(rows[~undated]):
        passed[batch] = link.fits(scope.comparison(batch))
        if len(left := batch[~passed[batch]]) and link is not HISTORY:
            passed[left] = doubt.fits_a_fair_reading(scope, link, left)
            left = left[~passed[left]]
        for explains, why in DOUBTS:
            if len(left):
                explained = explains(scope, link, left)
                in_doubt[why].append(left[explained])
                left = left[~explained]
        mismatched.append(left)
        report_progress(f"Checking {link.noun}", batch[-1] + 1, rows[-1] + 1)
    checked = Checked(True, covered(scope, rows))
    failed = np.concatenate(mismatched)
    checked.failures = [
        _failure(scope, link, group) for group in diagnose(scope, link, failed, rows[~undated])
    ]
    for why, parts in in_doubt.items():
        if len(doubtful := np.concatenate(parts)):
            checked.doubts.append(_doubt(scope, link, doubtful, why))
    return checked, passed[rows]


def _affected(scope: Scope, link: Link, rows: Ints) -> Ints:
    """Wrong counts touch everyone randomised under the update, whatever their own record says."""
    under = np.isin(scope.views.update[: scope.size], rows[rows >= scope.size] - scope.size)
    return np.union1d(decisions_of(scope, rows), np.flatnonzero(under & (link is HISTORY)))


def _failure(scope: Scope, link: Link, group: Group) -> Finding:
    example, decisions = example_of(scope, link, group.rows), _affected(scope, link, group.rows)
    shift = expected_shift(scope, decisions)
    if not shift and group.hypotheses and len(decisions):
        shift = expected_shift(
            scope, decisions, expected_q(group.hypotheses[0].comparison(scope, decisions))
        )
    verb = "differ" if link is HISTORY else "differs"
    return finding(
        scope,
        link.name,
        f"Recorded {link.noun} {verb} from {_SHOULD[link.name]} at {counted(scope, group.rows)}.",
        group.rows,
        decisions=decisions,
        causes=list(dict.fromkeys(each.cause for each in group.hypotheses)),
        explanations=[f"consistent with {each.text}" for each in group.hypotheses],
        size=abs(example.recorded - example.expected),
        example=example,
        expected_shift=shift,
    )


def _doubt(scope: Scope, link: Link, rows: Ints, why: str) -> Finding:
    summary = f"The record of {link.noun} at {counted(scope, rows)} {why}."
    example = None if why == UNDATED else example_of(scope, link, rows)
    if why == DOUBTS[1][1]:
        summary += " " + tie_range(scope, rows[0])
    return finding(
        scope, link.name, summary, rows, decisions=_affected(scope, link, rows), example=example
    )
