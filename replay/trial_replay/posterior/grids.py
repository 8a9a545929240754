"""Where to put the quadrature panels. A grid is only a proposal: the quadrature checks itself.

The coordinate is u, with θ = centre + unit · sinh u about the arm whose lower tail ends highest.
Any narrower arm lies below that one, so what lies above it widens with distance, as sinh does.
"""

from dataclasses import dataclass

import numpy as np

from trial_replay.numerics.arrays import Bools, Floats, Ints
from trial_replay.posterior.densities import FAR, Density
from trial_replay.posterior.pilot import Pilot

POINTS = 28
MAX_PILOTS = 8
MAX_PANELS = 80
# A pilot is repeated, closer in, until no interval costs more panels than this.
SHARED_COST = 1.3
ONE_ARM_COST = 0.6


@dataclass
class Grids:
    """Proposed grids, which the last axis of each field runs over."""

    centre: Floats
    unit: Floats
    points: Floats  # in u
    total_cost: Floats  # panels needed up to each point
    covers: Bools  # the arms whose integrands lie wholly inside the window

    def panel_counts(self) -> Ints:
        """Return how many panels each grid needs: 0 if no good grid was found."""
        needed = self.total_cost[-1]
        return np.where(needed < MAX_PANELS, np.ceil(needed), 0).astype(np.int64)

    def edges(self, chosen: Ints, panels: int) -> Floats:
        """Return the chosen grids' panel edges in u, shaped (chosen, panels + 1)."""
        return equal_shares(self.points[:, chosen], self.total_cost[:, chosen], panels)


def plan(arms: Density, slack: Floats, tolerance: float, target: Ints | None) -> Grids:
    """Return a grid for each row of `arms`: for its `target` arm, or with None for all its arms."""
    middle, width = arms.centre_width()
    count, size = middle.shape
    leader = np.argmax(middle - 5 * width, axis=0), np.arange(size)
    centre, unit = middle[leader], 3 * width[leader]
    spread = np.abs(middle - centre) + slack * width
    reach = arms.reach(spread, unit).max(axis=0)
    points = np.linspace(-1, 1, POINTS)[:, None] * reach
    covers = np.ones((count, size), bool) if target is None else np.arange(count)[:, None] == target
    grids = Grids(centre, unit, points, np.full(points.shape, np.inf), covers)
    # Tails are pure powers past FAR only if all else happens much nearer.
    todo = np.flatnonzero((reach < FAR) | ((spread + width).max(axis=0) < 1e6 * unit))
    for _ in range(MAX_PILOTS):
        frame = centre[todo], unit[todo], points[:, todo]
        pilot = Pilot(arms.take(todo[None]), *frame, slack[todo])
        if target is None:
            cost, covers[:, todo] = pilot.all_arms(covers[:, todo], tolerance)
        else:
            cost = pilot.one_arm(target[todo])
        total_cost = np.zeros((POINTS, len(todo)))
        np.cumsum(cost * (1 + 0.1 * slack[todo] ** 2), axis=0, out=total_cost[1:])
        limit = np.maximum(SHARED_COST if target is None else ONE_ARM_COST, total_cost[-1] / 16)
        sharp = cost.max(axis=0) < limit
        grids.total_cost[:, todo[sharp]] = total_cost[:, sharp]
        if not len(todo := todo[~sharp]):
            break
        points[:, todo] = equal_shares(points[:, todo], total_cost[:, ~sharp], POINTS - 1).T
    return grids


def equal_shares(points: Floats, total_cost: Floats, parts: int) -> Floats:
    """Return (grids, parts + 1): the edges that split each grid's cost equally."""
    starts = 2.0 * np.arange(points.shape[1])  # end to end, so that one call does every column
    wanted = starts[:, None] + np.linspace(1e-9, 1 - 1e-9, parts + 1)
    return np.interp(wanted, (total_cost / total_cost[-1] + starts).T.ravel(), points.T.ravel())
