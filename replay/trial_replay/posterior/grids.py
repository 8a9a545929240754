"""Where to put the quadrature panels. A grid is only a proposal: the quadrature checks itself.

The coordinate is u, with θ = centre + unit · sinh u about the arm whose lower tail ends highest.
Any narrower arm lies below that one, so what lies above it widens with distance, as sinh does.
"""

from dataclasses import dataclass

import numpy as np

from trial_replay.numerics.arrays import Bools, Floats, Ints
from trial_replay.posterior.curves import FAR, Curves
from trial_replay.posterior.survey import Survey

POINTS = 28
MAX_SURVEYS = 8
MAX_PANELS = 80
# A survey is repeated, closer in, until no interval costs more panels than this.
SHARED_COST = 1.3
LONE_COST = 0.6


@dataclass
class Grids:
    """The last axis runs over the grids."""

    centre: Floats
    unit: Floats
    points: Floats  # in u
    demand: Floats  # panels needed up to each point
    whole: Bools  # the arms whose integrands lie wholly inside the window

    def panel_counts(self) -> Ints:
        """The panels that each grid needs; 0 if no good grid was found."""
        return np.where(self.demand[-1] < MAX_PANELS, np.ceil(self.demand[-1]), 0).astype(np.int64)

    def edges(self, chosen: Ints, panels: int) -> Floats:
        return equal_shares(self.points[:, chosen], self.demand[:, chosen], panels)


def plan(arms: Curves, slack: Floats, tolerance: float, target: Ints | None) -> Grids:
    """A grid for each column of `arms`: for the target arm alone, or else shared by all."""
    shoulder, width = arms.shoulder()
    count, size = shoulder.shape
    leader = np.argmax(shoulder - 5 * width, axis=0), np.arange(size)
    centre, unit = shoulder[leader], 3 * width[leader]
    spread = np.abs(shoulder - centre) + slack * width
    reach = arms.reach(spread, unit).max(axis=0)
    points = np.linspace(-1, 1, POINTS)[:, None] * reach
    whole = np.ones((count, size), bool) if target is None else np.arange(count)[:, None] == target
    grids = Grids(centre, unit, points, np.full(points.shape, np.inf), whole)
    # Tails are pure powers past FAR only if all else happens much nearer.
    todo = np.flatnonzero((reach < FAR) | ((spread + width).max(axis=0) < 1e6 * unit))
    for _ in range(MAX_SURVEYS):
        frame = centre[todo], unit[todo], points[:, todo]
        survey = Survey(arms.take(todo[None]), *frame, slack[todo])
        if target is None:
            cost, whole[:, todo] = survey.shared(whole[:, todo], tolerance)
        else:
            cost = survey.lone(target[todo])
        demand = np.zeros((POINTS, len(todo)))
        np.cumsum(cost * (1 + 0.1 * slack[todo] ** 2), axis=0, out=demand[1:])
        limit = np.maximum(SHARED_COST if target is None else LONE_COST, demand[-1] / 16)
        sharp = cost.max(axis=0) < limit
        grids.demand[:, todo[sharp]] = demand[:, sharp]
        if not len(todo := todo[~sharp]):
            break
        points[:, todo] = equal_shares(points[:, todo], demand[:, ~sharp], POINTS - 1).T
    return grids


def equal_shares(points: Floats, demand: Floats, parts: int) -> Floats:
    """For each column, a row of edges that split its demand equally."""
    starts = 2.0 * np.arange(points.shape[1])  # end to end, so that one call does every column
    wanted = starts[:, None] + np.linspace(1e-9, 1 - 1e-9, parts + 1)
    return np.interp(wanted, (demand / demand[-1] + starts).T.ravel(), points.T.ravel())
