"""π by adaptive quadrature in logs: slow, but sure of any posterior.

Each arm has its own integral, in a coordinate u that is 0 at the arm's mode and grows as the
logarithm of the distance from it. There its density is one smooth bump, and the other arms'
CDFs are rising steps, which a rule that includes its end points cannot overlook.
"""

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import log_ndtr

from trial_replay.arrays import Bools, Floats, Ints
from trial_replay.posterior import special
from trial_replay.posterior.families import Beta, Normal, Posterior, StudentT

NODES = chebyshev.chebpts2(25)
TO_SERIES = np.linalg.inv(chebyshev.chebvander(NODES, len(NODES) - 1))
WEIGHTS = chebyshev.chebval(1, chebyshev.chebint(TO_SERIES, lbnd=-1))
PRECISION = 1e-11
MAX_HALVINGS = 64
LOG_2 = np.log(2)


def log_cosh(u: Floats) -> Floats:
    return np.abs(u) + special.softplus(-2 * np.abs(u)) - LOG_2


class BetaIntegrand:
    """logit θ = mode + width · sinh u."""

    def __init__(self, posterior: Beta) -> None:
        self.a, self.b = posterior.alpha, posterior.beta
        self.loc = np.log(self.a / self.b)
        self.scale = np.minimum(np.sqrt(1 / self.a + 1 / self.b), 1)
        self.reach = np.arcsinh((100 + 100 / np.minimum(self.a, self.b).min()) / self.scale.min())

    def logit(self, arm: Ints, u: Floats) -> Floats:
        return self.loc[arm] + self.scale[arm] * np.sinh(u)

    def log_density(self, arm: Ints, u: Floats) -> Floats:
        density = special.log_density(self.a[arm], self.b[arm], self.logit(arm, u))
        return density + np.log(self.scale[arm]) + log_cosh(u)

    def log_cdf(self, rival: Ints, arm: Ints, u: Floats) -> Floats:
        return special.log_cdf(self.a[rival], self.b[rival], self.logit(arm, u))


class NormalIntegrand:
    """θ = loc + scale · sinh u."""

    def __init__(self, posterior: Normal) -> None:
        self.loc, self.scale = posterior.loc, posterior.scale
        self.reach = np.arcsinh(20 + 2 * np.ptp(self.loc) / self.scale.min())

    def log_density(self, arm: Ints, u: Floats) -> Floats:
        return log_cosh(u) - np.sinh(u) ** 2 / 2 - special.LOG_ROOT_TAU

    def log_cdf(self, rival: Ints, arm: Ints, u: Floats) -> Floats:
        gap = self.loc[arm] - self.loc[rival] + self.scale[arm] * np.sinh(u)
        return log_ndtr(gap / self.scale[rival])


class StudentIntegrand:
    """θ = loc + scale · sinh u, which can pass the largest double: so z is kept as log |z|."""

    def __init__(self, posterior: StudentT) -> None:
        self.df, self.loc, self.scale = posterior.df, posterior.loc, posterior.scale
        spread = (np.ptp(self.loc) + self.scale.max()) / self.scale.min()
        self.reach = np.arcsinh(100 * spread) + 40 / self.df.min()

    def log_square(self, rival: Ints, arm: Ints, u: Floats) -> tuple[Floats, Bools]:
        """log(z²/df) on the rival's scale, and whether z is negative."""
        inner = np.clip(u, -300, 300)
        gap = self.loc[arm] - self.loc[rival] + self.scale[arm] * np.sinh(inner)
        log_z = np.log(np.abs(gap) + 1e-300) - np.log(self.scale[rival]) + np.abs(u - inner)
        return 2 * log_z - np.log(self.df[rival]), gap < 0

    def log_density(self, arm: Ints, u: Floats) -> Floats:
        df = self.df[arm]
        decay = (df + 1) / 2 * special.softplus(self.log_square(arm, arm, u)[0])
        return special.log_student_peak(df) - decay + log_cosh(u)

    def log_cdf(self, rival: Ints, arm: Ints, u: Floats) -> Floats:
        log_square, negative = self.log_square(rival, arm, u)
        tail = special.log_cdf(self.df[rival] / 2, np.array(0.5), -log_square) - LOG_2
        return np.where(negative, tail, np.log1p(-np.exp(tail)))


Integrand = BetaIntegrand | NormalIntegrand | StudentIntegrand


def integrand_of(posterior: Posterior) -> Integrand:
    if isinstance(posterior, Beta):
        return BetaIntegrand(posterior)
    if isinstance(posterior, Normal):
        return NormalIntegrand(posterior)
    return StudentIntegrand(posterior)


def first_panels(integrand: Integrand) -> tuple[Ints, Floats, Floats]:
    """Each panel's arm and ends. Panels double in width, and break at every rival's mode."""
    loc, scale = integrand.loc, integrand.scale
    steps = 3.0 ** np.arange(np.ceil(np.log(integrand.reach) / np.log(3)) + 1)
    steps = np.minimum(steps, integrand.reach)
    modes = np.arcsinh((loc - loc[:, None]) / scale[:, None])
    edges = np.sort(np.hstack([modes, np.tile(np.r_[steps, -steps], (len(loc), 1))]))
    arm, place = np.nonzero(np.diff(edges))
    return arm, edges[arm, place], edges[arm, place + 1]


def measure(integrand: Integrand, arm: Ints, low: Floats, high: Floats) -> Floats:
    """The log of each panel's integral, and the log of its error."""
    half = (high - low) / 2
    u = low[:, None] + half[:, None] * (NODES + 1)
    arms, own = len(integrand.loc), arm[:, None]
    rivals = (own + np.arange(1, arms)[:, None, None]) % arms
    logs = integrand.log_density(own, u) + integrand.log_cdf(rivals, own, u).sum(axis=0)
    top = logs.max(axis=1)
    values = np.exp(np.maximum(logs - top[:, None], -700))
    error = np.abs(values @ TO_SERIES[-3:].T).max(axis=1) + 1e-300
    # Rounding in a huge logarithm is noise that no halving removes.
    error[error < 1e-14 * np.abs(top)] = 1e-300
    return np.log([values @ WEIGHTS, error]) + top + np.log(half)


def log_best(posterior: Posterior) -> Floats:
    """log π for one row of arms, all eligible."""
    integrand = integrand_of(posterior)
    arm, low, high = first_panels(integrand)
    measures = measure(integrand, arm, low, high)
    for _ in range(MAX_HALVINGS):
        total = np.full(len(integrand.loc), -np.inf)
        np.logaddexp.at(total, arm, measures[0])
        rough = measures[1] - total[arm] > np.log(PRECISION)
        if not rough.any():
            break
        middle = (low[rough] + high[rough]) / 2
        halves = np.tile(arm[rough], 2), np.r_[low[rough], middle], np.r_[middle, high[rough]]
        measures = np.hstack([measures[:, ~rough], measure(integrand, *halves)])
        arm, low, high = (
            np.r_[old[~rough], new] for old, new in zip((arm, low, high), halves, strict=True)
        )
    return total
