"""The `allocation` check: the arms that were given are a plausible draw from the conditional q's."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from trial_ledger.text import plural
from trial_replay.arrays import Bools, Floats, Ints
from trial_replay.auditing.evalue import CHUNK, EValue, Suspicion
from trial_replay.auditing.findings import finding
from trial_replay.auditing.fit import PI_ACCURACY, Comparison, expected_q, pi_as_recorded, q_limits
from trial_replay.auditing.links import UNDATED
from trial_replay.auditing.result import Finding
from trial_replay.auditing.scope import Checked, Scope
from trial_replay.engine import q_of
from trial_replay.rules.logspace import log
from trial_replay.ties import bounds_of

MONTE_CARLO_REPEATS = 32


def check_allocation(scope: Scope) -> Checked:
    upper, recomputed = _upper_q(scope)
    if not (usable := int((~np.isnan(upper)).sum())):
        return Checked(False, "no assignment has a q to be compared with")
    rows = np.flatnonzero(recomputed & ~np.isnan(upper))
    log_e, suspicion = _test(scope, upper)
    alarm, doubt = np.log(2 / scope.alpha), ""
    # A recomputed q is only the design's ideal. Before an alarm stands, allow for what else it was.
    allowances: list[tuple[Callable[[Scope, Ints], Floats], str]] = [
        (_as_declared, ""),
        (_at_its_most, "tied times, or π estimated from draws that [records] does not declare"),
    ]
    for allowance, why in allowances:
        if log_e >= alarm and len(rows):
            for batch in scope.batches(rows):
                q = allowance(scope, batch)[np.arange(len(batch)), scope.trial.decisions.arm[batch]]
                upper[batch] = np.fmax(upper[batch], q)
            log_e, doubt = _test(scope, upper)[0], why
    scope.e_value_log10 = log_e / np.log(10)
    coverage = (
        f"{plural(usable, 'decision')}; e-value {_figure(log_e)}, alarm at {2 / scope.alpha:,.0f}"
    )
    checked = Checked(True, coverage)
    assumed = rows[
        scope.rests_on_undated(rows)
        & scope.q_rests_on_outcomes(rows, scope.record.pi.present[rows])
    ]
    if len(assumed):
        summary = f"The recomputed q of {plural(len(assumed), 'decision')} {UNDATED}."
        checked.doubts.append(finding(scope, "allocation", summary, assumed))
        upper[assumed] = np.nan
        log_e, suspicion = _test(scope, upper)
    if log_e >= alarm:
        checked.failures.append(_finding(scope, suspicion, f" (e-value {_figure(log_e)})"))
    elif doubt and not len(assumed):
        checked.doubts.append(_finding(scope, suspicion, f", unless q differed through {doubt}"))
    return checked


def _upper_q(scope: Scope) -> tuple[Floats, Bools]:
    """The most that each assigned arm's q can have been, and where that is recomputed."""
    upper, arm = np.empty(scope.size), scope.trial.decisions.arm
    recomputed = np.empty(scope.size, dtype=bool)
    for rows in scope.batches(np.arange(scope.size)):
        written, cell = scope.record.q[rows], (np.arange(len(rows)), arm[rows])
        recomputed[rows] = np.isnan(written.value[cell]) & ~scope.whole_q[rows]
        ideal, rounding = scope.replay.q[rows][cell], written.rounding[cell]
        recorded = np.where(
            scope.whole_q[rows], scope.conditional_q(rows)[cell], written.value[cell]
        )
        recorded += rounding + PI_ACCURACY
        # A q that another check has faulted must not raise a second alarm by being too small.
        speaker = scope.stands_for[rows]
        faulted = scope.malformed_q[speaker] | (~scope.whole_q[rows] & ~scope.q_passed[speaker])
        recorded = np.where(faulted, np.fmax(recorded, ideal), recorded)
        upper[rows] = np.where(
            recomputed[rows], np.where(ideal > 0, ideal + PI_ACCURACY, np.nan), recorded
        )
    upper[scope.impossible | ~(upper > 0)] = np.nan
    return upper, recomputed


def _test(scope: Scope, upper: Floats) -> tuple[float, Suspicion]:
    e_value, decisions = EValue(scope.trial.arms), scope.trial.decisions
    for start in range(0, scope.size, CHUNK):
        rows = slice(start, min(start + CHUNK, scope.size))
        q = (
            scope.conditional_q(rows)
            + (scope.whole_q[rows] * scope.record.q.by_decimals[rows])[:, None]
        )
        e_value.add(q, scope.views.eligible[rows], decisions.arm[rows], upper[rows])
    return e_value.finish(), e_value.suspicion


def _as_declared(scope: Scope, rows: Ints) -> Floats:
    return _mean_q(scope.comparison(rows))


def _at_its_most(scope: Scope, rows: Ints) -> Floats:
    comparison = scope.comparison(rows)
    q = _mean_q(replace(comparison, claim=comparison.claim.assuming_draws()))
    if len(tied := np.flatnonzero(scope.replay.history.tied(scope.views[rows]))):
        bounded = replace(comparison[tied], bounds=bounds_of(scope.account(rows[tied])))
        q[tied] = np.fmax(q[tied], q_limits(bounded).high)
    for reading in ("earliest", "latest"):
        q[scope.read_otherwise(rows, reading)] = 1.0
    return q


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


def _finding(scope: Scope, suspicion: Suspicion, strength: str) -> Finding:
    rows = np.arange(suspicion.start, min(suspicion.stop, scope.size))
    counts = np.bincount(scope.trial.decisions.arm[rows], minlength=len(scope.trial.arms))
    expected = np.nansum(scope.conditional_q(rows), 0)
    arm = np.abs(counts - expected).argmax()
    summary = (
        f"The arms given do not look like draws from q{strength}. The evidence is strongest over "
        f"{plural(len(rows), 'decision')}, where arm {scope.trial.arms[arm]} has {counts[arm]:,} "
        f"participants against {expected[arm]:,.1f} expected."
    )
    return finding(
        scope,
        "allocation",
        summary,
        rows,
        causes=["swapped-arms"] * suspicion.alternative.endswith(" swapped"),
        explanations=[f"most like {suspicion.alternative}"],
        size=abs(counts[arm] - expected[arm]),
    )


def _figure(log_e: float) -> str:
    if log_e < np.log(0.001):
        return "under 0.001"
    return f"{np.exp(log_e):.3g}" if log_e < np.log(1000) else f"about 1e{log_e / np.log(10):.0f}"
