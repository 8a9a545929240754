"""π by adaptive quadrature in logs: slow, but safe for any posterior.

Each arm has its own integral, over u with θ = centre + width · sinh u. There its density is
one smooth peak, and its rivals' CDFs are rising steps, which a rule that includes its end points
cannot overlook.

Not scipy.integrate.quad, which takes 0.2 s to load and gives 0 for a π too small for a float.
"""

import numpy as np
from numpy.polynomial import chebyshev

from trial_replay.numerics.arrays import Floats, Ints
from trial_replay.posterior.densities import TINY, Density, StudentDensity

NODES = chebyshev.chebpts2(25)
TO_SERIES = np.linalg.inv(chebyshev.chebvander(NODES, len(NODES) - 1))
WEIGHTS = chebyshev.chebval(1, chebyshev.chebint(TO_SERIES, lbnd=-1))
PRECISION = 1e-11
MAX_HALVINGS = 64
MAX_BREAKS = 8  # halving finds the steps of the other rivals
MAX_PAIRS = 1024  # arms × rivals at once, which bounds the memory
LIMIT = 150  # of u, so that sinh stays finite; only the power tails of Student's t go further


def log_best(arms: Density) -> Floats:
    """Return log π, shaped (arms,), for one row."""
    return log_best_of(arms, np.arange(len(arms.mode)))


def log_best_of(arms: Density, wanted: Ints) -> Floats:
    """Return log π of the `wanted` arms of one row, a few at a time and equal arms once."""
    _, first, place = np.unique(arms.fields[:, wanted], True, True, axis=1)
    parts = np.array_split(wanted[first], -(-len(first) * len(arms.mode) // MAX_PAIRS))
    return np.concatenate([by_halving(arms, part)[part] for part in parts])[place.ravel()]


def by_halving(arms: Density, wanted: Ints) -> Floats:
    """Return log π, or -inf for an arm not wanted. Panels are halved until each is accurate."""
    arm, low, high = first_panels(arms, wanted)
    estimates = panel_integrals(arms, arm, low, high)
    for _ in range(MAX_HALVINGS):
        total = np.full(len(arms.mode), -np.inf)
        np.logaddexp.at(total, arm, estimates[0])
        rough = estimates[1] - total[arm] > np.log(PRECISION)
        rough &= high - low > 4 * np.spacing(np.abs(low))
        if not rough.any():
            break
        middle = (low[rough] + high[rough]) / 2
        halves = np.tile(arm[rough], 2), np.r_[low[rough], middle], np.r_[middle, high[rough]]
        estimates = np.hstack([estimates[:, ~rough], panel_integrals(arms, *halves)])
        arm, low, high = (
            np.r_[old[~rough], new] for old, new in zip((arm, low, high), halves, strict=True)
        )
    return total


def first_panels(arms: Density, wanted: Ints) -> tuple[Ints, Floats, Floats]:
    """Return each panel's arm and two ends. Panels triple in width, and break at rivals' centres."""
    centre, width = arms.centre_width()
    reach = arms.reach(np.ptp(centre) + width.max(), width.min()).max() + 1
    steps = np.minimum(3.0 ** np.arange(np.log(3 * reach) / np.log(3)), reach)
    highest = np.unique(centre)[-MAX_BREAKS:]
    centres = np.arcsinh((highest - centre[wanted, None]) / width[wanted, None])
    edges = np.sort(np.hstack([centres, np.tile(np.r_[0, steps, -steps], (len(wanted), 1))]))
    row, place = np.nonzero(np.diff(edges))
    return wanted[row], edges[row, place], edges[row, place + 1]


def panel_integrals(arms: Density, arm: Ints, low: Floats, high: Floats) -> Floats:
    """Return (2, panels): the log of each panel's integral, and the log of its error."""
    half = (high - low) / 2
    logs = log_integrand(arms, arm[:, None], low[:, None] + half[:, None] * (NODES + 1))
    top = logs.max(axis=1)
    values = np.exp(logs - top[:, None])
    error = np.abs(values @ TO_SERIES[-3:].T).max(axis=1) + TINY
    estimates: Floats = np.log([values @ WEIGHTS, error]) + top + np.log(half)
    noise = 1e-14 * np.abs(top)  # no halving removes the rounding of a huge log
    estimates[1, (error < np.minimum(noise, 0.01)) | (np.ptp(logs, axis=1) < noise)] = -np.inf
    return estimates


def log_integrand(arms: Density, arm: Ints, u: Floats) -> Floats:
    """Return (panels, nodes): the log of the arm's density in u times its rivals' CDFs."""
    count = len(arms.mode)
    own, rivals = arms[arm], arms[(arm + np.arange(1, count)[:, None, None]) % count]
    centre, width = own.centre_width()
    near = np.clip(u, -LIMIT, LIMIT)
    step = width * np.sinh(near)
    density = (
        own.log_peak() + own.log_kernel(centre - own.mode + step) + np.log(width * np.cosh(near))
    )
    offset = centre - rivals.mode + step
    if isinstance(rivals, StudentDensity):
        stretch = np.abs(u - near)
        density -= own.tail_rate * stretch
        cdfs = rivals.log_cdf(offset, stretch)
    else:
        cdfs = rivals.log_cdf(offset)
    logs: Floats = density + cdfs.sum(axis=0)
    return logs
