"""The Beta distribution on the logit scale, in logs, accurate however far into a tail.

References: DiDonato and Morris (1992), ACM TOMS 18, 360-373, for the continued fraction.
"""

import numpy as np
from scipy.special import betainc, betaincc, expit, gammaln

from trial_replay.arrays import Floats

LOG_ROOT_TAU = 0.5 * np.log(2 * np.pi)


def softplus(t: Floats) -> Floats:
    """log(1 + exp(t))."""
    return np.maximum(t, 0) + np.log1p(np.exp(-np.minimum(np.abs(t), 700)))


def stirling_error(a: Floats) -> Floats:
    """What Stirling's formula leaves out of log Γ(a)."""
    r = 1 / (a * a)
    series = (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r / 1680))) / a
    return np.where(a > 20, series, gammaln(a) - (a - 0.5) * np.log(a) + a - LOG_ROOT_TAU)


def log_peak(a: Floats, b: Floats) -> Floats:
    """The log density at its mode, log(a/b), without the cancellation of log B(a, b)."""
    errors = stirling_error(a + b) - stirling_error(a) - stirling_error(b)
    return 0.5 * np.log(a * b / (a + b)) - LOG_ROOT_TAU + errors


def softplus_step(t: Floats, step: Floats) -> Floats:
    """softplus(t + step) − softplus(t), keeping its digits when the step is small."""
    near = np.log1p(expit(t) * np.expm1(np.clip(step, -1, 1)))
    return np.where(np.abs(step) < 1, near, softplus(t + step) - softplus(t))


def log_density(a: Floats, b: Floats, t: Floats) -> Floats:
    mode = np.log(a / b)
    step = t - mode
    return log_peak(a, b) - a * softplus_step(-mode, -step) - b * softplus_step(mode, step)


def tail_ratio(a: Floats, b: Floats, t: Floats, terms: int = 12) -> Floats:
    """Density over CDF, well below the mode."""
    x = expit(t)
    slope = a * expit(-t) - b * x
    rest = np.zeros_like(slope)
    for m in range(terms, 0, -1):
        shared = m * (b - m) * x / (a + 2 * m - 1)
        below = m + shared + (a + m) * (slope + 1 + m * (2 - x)) / (a + 2 * m + 1)
        rest = shared * x * (a + m - 1) * (a + b + m - 1) / (a + 2 * m - 1) / (below + rest)
    return a * (slope + 1) / (a + 1) + rest


def log_cdf(a: Floats, b: Floats, t: Floats) -> Floats:
    a, b, t = np.broadcast_arrays(a, b, t)
    cdf = betainc(a, b, expit(t))
    high = t > 4  # here x has lost the digits of 1 − x
    cdf[high] = betaincc(b[high], a[high], expit(-t[high]))
    result: Floats = np.log(np.maximum(cdf, 1e-300))
    if (low := (cdf < 1e-100) | (t < -600)).any():
        tail = a[low], b[low], t[low]
        result[low] = log_density(*tail) - np.log(tail_ratio(*tail))
    if (top := t > 600).any():
        result[top] = np.log(-np.expm1(log_cdf(b[top], a[top], -t[top])))
    return result


def log_student_peak(df: Floats) -> Floats:
    """The log density of Student's t at 0."""
    errors = stirling_error((df + 1) / 2) - stirling_error(df / 2)
    return df / 2 * np.log1p(1 / df) - 0.5 - LOG_ROOT_TAU + errors
