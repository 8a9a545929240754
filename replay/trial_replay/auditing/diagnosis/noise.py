"""The errors that rounding and posterior draws would leave in a record, found by simulation."""

from dataclasses import replace

import numpy as np

from trial_replay.auditing.diagnosis.hypothesis import Hypothesis, Inquiry
from trial_replay.auditing.tolerance import HISTORY, Comparison, Q, pi_as_recorded
from trial_replay.numerics.arrays import Floats, Ints
from trial_replay.numerics.logspace import log
from trial_replay.replaying.engine import target_of

COPIES = 32
MOST_SDS = 3
SLACK = 0.15
"""A fitted value is never quite the true one, which adds a little to the errors and their trend."""


def simulated_residuals(inquiry: Inquiry, hypothesis: Hypothesis, rows: Ints) -> Floats:
    """The residuals of records that do follow the hypothesis, shaped (copies, rows, cells)."""
    comparison = hypothesis.comparison(inquiry.context, rows)
    recorded, expected = inquiry.link.sides(comparison)
    if inquiry.link is HISTORY:
        return np.zeros((1, *recorded.shape))
    if inquiry.lenient:
        comparison = replace(comparison, recorded=comparison.recorded.assuming_draws())
    random = np.random.default_rng(0)  # The same ledger always gets the same findings.
    copies = comparison[np.tile(np.arange(len(rows)), COPIES)]
    values, written = _estimated_pi(copies, random), comparison.recorded.pi
    if inquiry.link is Q:
        has_pi, pi = pi_as_recorded(copies)
        unrounded = (pi.low + random.random(values.shape) * (pi.high - pi.low)).clip(0, 1)
        log_pi = np.where(
            (copies.recorded.draws > 0)[:, None], log(values), copies.recomputed.log_pi
        )
        log_pi = np.asfortranarray(np.where(has_pi[:, None], log(unrounded), log_pi))
        values = target_of(copies.designs, replace(copies.recomputed, log_pi=log_pi))
        written = comparison.recorded.q
    values = values.reshape(COPIES, *recorded.shape)
    values = values + random.uniform(-1, 1, values.shape) * written.rounding
    return inquiry.differences(comparison.recorded, values, expected) * ~np.isnan(recorded)


def _estimated_pi(comparison: Comparison, random: np.random.Generator) -> Floats:
    """Each row's π as its draws might estimate it, or exact if it has none."""
    pi: Floats = np.nan_to_num(np.exp(comparison.recomputed.log_pi))
    draws = comparison.recorded.draws
    rows = (draws > 0) & pi.any(-1)
    shares = pi[rows] / pi[rows].sum(-1, keepdims=True)
    pi[rows] = random.multinomial(draws[rows], shares) / draws[rows, None]
    return pi


def looks_like_noise(residuals: Floats, simulated: Floats, variance: Floats) -> bool:
    """Whether residuals are no larger than simulated ones, nor more alike from one row to the next.

    The tolerance of a single row is several standard errors wide, so a wrong rule can stay inside
    it at every row.
    """
    scaled = np.concatenate([residuals[None], simulated]) / np.sqrt(variance)[:, None]
    lengths = np.linalg.norm(scaled, axis=-1, keepdims=True)
    scaled /= np.maximum(lengths / MOST_SDS, 1)  # One outlier must not decide.
    size = (scaled**2).sum(-1).mean(-1)
    by_arm = (scaled[:, simulated[..., arm].any(0), arm] for arm in range(scaled.shape[-1]))
    alike = sum((cells[:, 1:] * cells[:, :-1]).sum(-1) for cells in by_arm)
    trend = alike / np.maximum(size * len(residuals), 1e-12)
    return all(
        each[0] <= each[1:].mean() + MOST_SDS * each[1:].std() + SLACK for each in (size, trend)
    )
