"""π for blocks of rows, each block on one grid of Gauss–Legendre panels.

A posterior that several rows of a block share is tabulated once. Its CDF is the running integral
of its density, panel by panel, which keeps relative accuracy in the lower tail. Each distinct
(posterior, grid) pair is called a state.
"""

import numpy as np
from numpy.polynomial import legendre

from trial_replay.numerics.arrays import Bools, Floats, Ints
from trial_replay.posterior.densities import FAR, TINY, Density
from trial_replay.posterior.grids import FULL_SCORE, STEEP_SCORE, TAIL_SCORE

ORDER = 16
NODES, WEIGHTS = legendre.leggauss(ORDER)
TO_SERIES = np.linalg.inv(legendre.legvander(NODES, ORDER - 1))
RUNNING_INTEGRAL = legendre.legval(NODES, legendre.legint(TO_SERIES, lbnd=-1))
# A panel's integral, its last two Legendre coefficients, and its values at the outer nodes.
SUMMARY = np.vstack([WEIGHTS, TO_SERIES[-2:], np.eye(ORDER)[[0, -1]]])

# The error estimates are held well under what is promised, which is 1e-9 and 1e-7.
ABSOLUTE = 2e-10
RELATIVE = 2e-8


class Quadrature:
    """Nodes, shaped (grids, nodes) and measured from `centre`, for panel edges given in u."""

    def __init__(self, centre: Floats, unit: Floats, edges: Floats) -> None:
        half, unit = np.diff(edges)[..., None] / 2, unit[:, None]
        u = (edges[:, :-1, None] + half * (NODES + 1)).reshape(len(edges), -1)
        near = np.clip(u, -FAR, FAR)
        ends = unit * np.sinh(np.clip(edges[:, [0, -1]], -FAR, FAR))
        # A centre inside the window keeps the digits of the narrow arms there.
        self.centre = centre[:, None] + np.clip(0, ends[:, :1], ends[:, 1:])
        moved = centre[:, None] - self.centre
        self.nodes, self.ends = moved + unit * np.sinh(near), moved + ends
        self.jacobian = unit * np.cosh(near) * np.repeat(half[..., 0], ORDER, axis=1)
        # Rounding shakes the nodes of a panel that is tiny beside its distance from the origin.
        self.stable = np.abs(moved[:, 0]) < 1e6 * self.jacobian.min(axis=1)
        # Places past FAR are held there, and the tails are carried on by their rate of decay.
        self.excess, self.first_excess = np.abs(u - near), np.maximum(-FAR - edges[:, :1], 0)
        self.far = np.abs(edges).max(axis=1) > FAR


class DensityTable:
    """Posteriors shaped (states, 1), each with the number of its grid."""

    def __init__(self, posteriors: Density, grid: Ints, rule: Quadrature) -> None:
        self.posteriors, self.grid, self.rule = posteriors, grid, rule
        self.shift = rule.centre.take(grid, axis=0) - posteriors.mode

    def select(self, chosen: Bools) -> "DensityTable":
        """Return a table of the chosen states alone."""
        states = np.flatnonzero(chosen)
        return DensityTable(self.posteriors.take(states, axis=1), self.grid[states], self.rule)

    def offsets(self, places: Floats) -> Floats:
        """Return (states, places): each grid's `places` as distances from its states' modes."""
        offsets = places.take(self.grid, axis=0)
        offsets += self.shift
        return offsets

    def log_density(self) -> Floats:
        """Return the log density, shaped (states, nodes)."""
        logs = self.posteriors.log_kernel(self.offsets(self.rule.nodes))
        logs += self.posteriors.log_peak()
        if self.rule.far.any():
            logs -= self.posteriors.tail_rate * self.rule.excess[self.grid]
        return logs

    def integrate(self) -> tuple[Floats, Floats, Floats]:
        """Return each state's density times `jacobian` and CDF at the nodes, and its CDF at the edges."""
        density = self.log_density()
        np.exp(np.maximum(density, -400, out=density), out=density)
        density *= self.rule.jacobian.take(self.grid, axis=0)
        flat, panels = density.reshape(-1, ORDER), density.shape[1] // ORDER
        edges = (flat @ WEIGHTS).reshape(-1, panels) @ np.tri(panels + 1, panels, -1).T
        first = self.posteriors.log_cdf(self.offsets(self.rule.ends[:, :1]))
        edges += np.exp(first - self.posteriors.tail_rate * self.rule.first_excess[self.grid])
        cdf = flat @ RUNNING_INTEGRAL
        cdf += np.repeat(edges[:, :-1], ORDER).reshape(flat.shape)
        return density, np.maximum(cdf, TINY, out=cdf).reshape(density.shape), edges


def tabulate(arms: Density, grid: Ints, rule: Quadrature) -> tuple[DensityTable, Ints]:
    """Return the table of the distinct posteriors, and each one's state, shaped (arms, rows)."""
    fresh = np.ones(arms.fields.shape[1:], bool)
    fresh[:, 1:] = (arms.fields[..., 1:] != arms.fields[..., :-1]).any(axis=0)
    fresh[:, 1:] |= grid[1:] != grid[:-1]
    first = np.flatnonzero(fresh)
    posteriors = type(arms)(arms.fields.reshape(len(arms.fields), -1)).take(first[:, None])
    state = np.cumsum(fresh).reshape(fresh.shape) - 1
    return DensityTable(posteriors, grid[first % len(grid)], rule), state


def integrals(integrand: Floats) -> tuple[Floats, Floats, Floats]:
    """Return integrals over the last axis, their error with the mass cut off above, and that below."""
    panels = integrand.shape[-1] // ORDER
    parts = (SUMMARY @ integrand.reshape(-1, ORDER).T).reshape(len(SUMMARY), -1, panels)
    mass, rough = parts[0], np.abs(parts[1]) + np.abs(parts[2])
    # A Gauss rule is exact to twice the degree that its nodes can show, so the error is squared.
    rough *= 0.1 * rough / (mass + TINY)
    ones = np.ones(panels)
    return mass @ ones + TINY, rough @ ones + parts[4, :, -1], parts[3, :, 0]


def all_arms(
    table: DensityTable, state: Ints, covers: Bools, tolerance: float
) -> tuple[Floats, Bools]:
    """Return every arm's log π, as ∫ (f/F) ΠF, and whether it passed its checks: both (arms, rows)."""
    reversed_hazard, cdf, edges = table.integrate()
    reversed_hazard /= cdf
    joint = cdf.take(state[0], axis=0)
    for arm in state[1:]:
        joint *= cdf.take(arm, axis=0)
    integrand = reversed_hazard.take(state, axis=0)
    integrand *= joint
    pi, error, left = (part.reshape(covers.shape) for part in integrals(integrand))
    below = edges[:, 0].take(state).prod(axis=0)  # what all the arms leave out, exactly
    error += np.where(covers, np.minimum(left, below), below)
    good = error < np.clip(RELATIVE * pi, min(tolerance / 2, ABSOLUTE), ABSOLUTE)
    good &= (pi > 1e-150) | (tolerance > 1e-140)  # clear of the floor under the densities
    good &= np.abs(edges[:, -1] - 1).take(state).max(axis=0) < ABSOLUTE
    good &= np.abs(pi.sum(axis=0) - 1) < ABSOLUTE
    return np.log(pi), good


def integrated_log_cdf(table: DensityTable) -> tuple[Floats, Bools]:
    """Return the log CDF at the nodes, and whether each state's last value matches the exact CDF."""
    _, cdf, edges = table.integrate()
    logs, posteriors, nodes = np.log(cdf), table.posteriors, table.rule.nodes
    # Whole panels are replaced or kept, because the errors within one cancel.
    steep = posteriors.z_score(table.offsets(nodes[:, ORDER - 1 :: ORDER])) < STEEP_SCORE
    if steep.any():
        offsets = table.offsets(nodes).reshape(*steep.shape, ORDER)[steep]
        tails = posteriors[steep.nonzero()[0]].log_tail(offsets, 5)
        logs.reshape(*steep.shape, ORDER)[steep] = tails
    last = posteriors.log_cdf(table.offsets(table.rule.ends[:, 1:]))[:, 0]
    return logs, np.abs(np.log(edges[:, -1]) - last) < RELATIVE


def log_cdfs(table: DensityTable, wanted: Bools) -> tuple[Floats, Bools]:
    """Return the log CDF of the wanted states at the nodes, and whether each state is sound."""
    lowest, highest = table.posteriors.z_score(table.offsets(table.rule.ends)).T
    tail = wanted & (highest < TAIL_SCORE)
    middle = wanted & ~tail & (lowest < FULL_SCORE)
    logs = np.zeros((len(wanted), table.rule.nodes.shape[1]))
    if tail.any():
        part, terms = table.select(tail), int(2 + 50 / -highest[tail].max())
        logs[tail] = part.posteriors.log_tail(part.offsets(table.rule.nodes), terms)
    sound = (table.rule.stable & ~table.rule.far)[table.grid]
    if middle.any():
        logs[middle], ended_well = integrated_log_cdf(table.select(middle))
        sound[middle] &= ended_well
    return logs, sound


def log_integrals(integrand: Floats) -> tuple[Floats, Bools]:
    """Return log π from log integrands shaped (rows, nodes), and whether each is accurate."""
    top = integrand.T[2::4].copy().max(axis=0)
    integrand -= top[:, None]
    pi, error, left = integrals(np.exp(np.clip(integrand, -100, 100, out=integrand)))
    log_pi = np.log(pi) + top
    allowed = np.minimum(RELATIVE, ABSOLUTE * np.exp(np.minimum(-log_pi, 10)))
    return log_pi, (error + left) / pi < allowed


def one_arm(table: DensityTable, state: Ints, target: Ints) -> tuple[Floats, Bools]:
    """Return log π of each row's `target` arm, however small, and whether it passed its checks."""
    own = np.zeros(len(table.grid), bool)
    own[state[target, np.arange(len(target))]] = True
    logs, sound = log_cdfs(table, ~own)
    logs[own] = table.select(own).log_density() + np.log(table.rule.jacobian)[table.grid[own]]
    integrand = logs.take(state[0], axis=0)
    for arm in state[1:]:
        integrand += logs.take(arm, axis=0)
    log_pi, good = log_integrals(integrand)
    return log_pi, good & sound.take(state).all(axis=0)


def all_arms_in_logs(table: DensityTable, state: Ints) -> tuple[Floats, Bools]:
    """Return every arm's log π, however small, and whether it passed its checks: (arms, rows)."""
    log_cdf, sound = log_cdfs(table, np.ones(len(table.grid), bool))
    log_hazard = table.log_density() + np.log(table.rule.jacobian)[table.grid] - log_cdf
    integrand = log_hazard.take(state, axis=0)
    integrand += log_cdf.take(state, axis=0).sum(axis=0)
    log_pi, good = log_integrals(integrand.reshape(state.size, -1))
    return log_pi.reshape(state.shape), good.reshape(state.shape) & sound.take(state).all(axis=0)
