"""The most that each assigned arm's q can have been, on each reading of the record."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from trial_replay.arrays import Bools, Floats, Ints, any_arm
from trial_replay.auditing.allocation.sequences import Assignments
from trial_replay.auditing.fit import (
    PI_ACCURACY,
    Q_ACCURACY,
    Comparison,
    expected_q,
    pi_as_recorded,
    pi_fits,
    q_limits,
)
from trial_replay.auditing.scope import Scope
from trial_replay.engine import q_of
from trial_replay.history.record import EXACT
from trial_replay.rules.logspace import log
from trial_replay.ties import bounds_of

MONTE_CARLO_REPEATS = 32

Reading = Callable[[Scope, Ints], Floats]


def strictest_reading(scope: Scope) -> tuple[Assignments, Bools]:
    """The assignments, and where their q is the rule's own and not the recorded one.

    That is where none was recorded, or where the record only shows the rule's q less precisely.
    """
    size, arm = scope.size, scope.trial.decisions.arm
    q, upper, recomputed = np.empty((size, len(scope.trial.arms))), np.empty(size), arm < 0
    for rows in scope.batches(np.arange(size)):
        part, cell = slice(rows[0], rows[-1] + 1), (np.arange(len(rows)), arm[rows])
        written, rule, whole = scope.record.q[part], scope.replay.q[part], scope.whole_q[part]
        rounding, used, ideal = written.rounding, scope.conditional_q(part), rule[cell]
        value = np.where(whole, used[cell], written.value[cell].clip(0, 1))
        # A q that another check has faulted must not raise a second alarm by being too small.
        speaker = scope.stands_for[part]
        passed = scope.q_passed[speaker]
        faulted = scope.malformed_q[speaker] | (~whole & ~passed)
        top = value + rounding[cell] + PI_ACCURACY
        top = np.where(faulted, np.fmax(top, ideal), top)
        follows_rule = ~scope.q_rests_on_outcomes(rows, np.zeros(len(rows), dtype=bool))
        dated = follows_rule | ~scope.rests_on_undated(rows)
        follows_rule |= scope.record.draws[part] == EXACT
        follows_rule &= ~any_arm(np.abs(written.value - rule) > rounding + Q_ACCURACY)
        follows_rule &= passed & dated & ~any_arm(np.isnan(rule))
        printed_as_0 = passed & dated & (value == 0) & (ideal < top)
        recomputed[part] = np.isnan(value) | ((follows_rule | printed_as_0) & (ideal > 0))
        upper[part] = np.where(
            recomputed[part], np.where(ideal > 0, ideal + PI_ACCURACY, np.nan), top
        )
        padded = used + np.nan_to_num(rounding) * (used == 0) / 2
        q[part] = np.where((whole & ~follows_rule)[:, None], padded, rule)
    upper[scope.impossible | ~(upper > 0)] = np.nan
    views = scope.views[:size]
    data = Assignments(q, views.eligible, arm, upper, ~views.adaptive, views.assigned)
    return data, recomputed & ~np.isnan(upper)


def loosened(scope: Scope, upper: Floats, rows: Ints, reading: Reading) -> Floats:
    """`upper`, raised in some rows to what another reading gives."""
    upper = upper.copy()
    for batch in scope.batches(rows):
        q = reading(scope, batch)[np.arange(len(batch)), scope.trial.decisions.arm[batch]]
        upper[batch] = np.fmax(upper[batch], q)
    return upper


def as_declared(scope: Scope, rows: Ints) -> Floats:
    """q given the posterior draws that the design declares, and any π that is not the exact one."""
    return _within_record(scope, rows, _mean_q(_without_rounded_pi(scope, rows)))


def as_printed(scope: Scope, rows: Ints) -> Floats:
    """q for a system that rounded π or q and went on with the rounded numbers."""
    q = scope.conditional_q(rows)
    total = q.sum(-1, keepdims=True)
    # Where the rounded numbers fall short of one, any arm that has a share may take the rest.
    drawn = np.fmax(q / np.where(total > 0, total, 1), q + (1 - total).clip(0) * (q > 0))
    from_pi = _within_record(scope, rows, expected_q(scope.comparison(rows)))
    return np.asarray(np.fmax.reduce([drawn, scope.record.q.value[rows].clip(0, 1), from_pi]))


def at_its_most(scope: Scope, rows: Ints) -> Floats:
    """q given any order of tied times, and draws that the design does not declare."""
    comparison = _without_rounded_pi(scope, rows)
    comparison = replace(comparison, claim=comparison.claim.assuming_draws())
    q = _mean_q(comparison)
    if len(tied := np.flatnonzero(scope.replay.history.tied(scope.views[rows]))):
        bounded = replace(scope.comparison(rows[tied]), bounds=bounds_of(scope.account(rows[tied])))
        q[tied] = np.fmax(q[tied], q_limits(bounded).high)
    for reading in ("earliest", "latest"):
        q[scope.read_otherwise(rows, reading)] = 1.0
    return _within_record(scope, rows, q)


def _within_record(scope: Scope, rows: Ints, q: Floats) -> Floats:
    written = scope.record.q[rows]
    return np.asarray(np.fmin(q, written.high + PI_ACCURACY))


def _without_rounded_pi(scope: Scope, rows: Ints) -> Comparison:
    """Sets aside a right π that says less than exact π does: a rounding of it, or a printed 0."""
    comparison = scope.comparison(rows)
    claim, pi = comparison.claim, comparison.claim.pi
    zero = pi.value[np.arange(len(rows)), scope.trial.decisions.arm[rows]] == 0
    aside = ((claim.draws == EXACT) | zero) & ~any_arm(np.isnan(comparison.cases.log_pi))
    aside &= pi_fits(comparison)
    pi = replace(pi, value=np.where(aside[:, None], np.nan, pi.value))
    return replace(comparison, claim=replace(claim, pi=pi))


def _mean_q(comparison: Comparison) -> Floats:
    """q from the recorded π, at its most; or else on average over the draws behind π."""
    recorded, q = pi_as_recorded(comparison)[0], expected_q(comparison)
    q[recorded] = q_limits(comparison[recorded]).high
    noisy = ~recorded & (comparison.claim.draws > 0) & ~np.isnan(comparison.cases.log_pi).any(-1)
    if noisy.any():
        part, random = comparison[noisy], np.random.default_rng(0)
        pi, draws = np.exp(part.cases.log_pi), part.claim.draws
        pi /= pi.sum(-1, keepdims=True) * (1 + 1e-12)
        estimates = (
            random.multinomial(draws, pi) / draws[:, None] for _ in range(MONTE_CARLO_REPEATS)
        )
        total = sum(
            q_of(part.policies, replace(part.cases, log_pi=log(each))) for each in estimates
        )
        q[noisy] = total / MONTE_CARLO_REPEATS
    return q
