"""Where to put the quadrature panels. A grid is only a proposal: the quadrature checks itself.

The coordinate is u, with θ = centre + unit · sinh u about the arm whose lower tail ends highest.
Any narrower arm lies below that one, so what lies above it widens with distance, as sinh does.

A pilot pass over a few points learns where the integrands lie. Its arrays are shaped (arms, points,
grids). A window is the range that a grid will span. A cost is the number of panels needed between
two neighbouring points, and is 0 outside the window. `slack` is how many widths the posteriors that
will use a grid may lie from the pilot's.
"""

from dataclasses import dataclass

import numpy as np

from trial_replay.numerics.arrays import Bools, Floats, Ints
from trial_replay.posterior.densities import FAR, Density

POINTS = 28
MAX_PILOTS = 8
MAX_PANELS = 80
FEW_ARMS = 8  # with more, each arm may leave out less mass, and ΠF turns more sharply than any F
HEAVY_TAIL = 0.3  # under this rate, a Beta's rough CDF is too rough to multiply over many arms
# A pilot is repeated, closer in, until no interval costs more panels than this.
SHARED_COST = 1.3
ONE_ARM_COST = 0.6

# Logs of the mass that a window may leave out: as it is, and as a share of the arm's π.
ABSOLUTE_CUT = -27.0
RELATIVE_CUT = -22.0
SLACK_CUT = -7.0  # added for each width of slack
# A shared window takes no arm that needs a lower log ΠF, or has a lower log π.
SHARED_DEPTH = -110.0
SHARED_PEAK = -250.0

# A CDF comes from its continued fraction if the whole window is below the first score, or a
# whole panel below the second. It is 1 above the third.
TAIL_SCORE = -3.5
STEEP_SCORE = -13.0
FULL_SCORE = 6.5

# How much change one panel can follow: in an arm's score, in log ΠF, in the score of the
# integrand's own peak, and in the asinh of the distance from an arm's centre.
SCORE_SPAN = 5.0
CDF_SPAN = 14.0
PEAK_SPAN = 6.0
BEND_SPAN = 1.65
TURN_SPAN = 6.0  # and in log(−log ΠF), where ΠF turns towards 1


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


def plan(arms: Density, slack: Floats, tolerance: float | None, target: Ints | None) -> Grids:
    """Return a grid for each row of `arms`: for its `target` arm, or with None for all its arms.

    With no `tolerance` the grid is for work in logs, and goes as deep as any of its arms needs.
    """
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
        if tolerance is not None:
            cost, covers[:, todo] = pilot.all_arms(covers[:, todo], tolerance)
        else:
            cost = pilot.in_logs(None if target is None else target[todo])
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


class Pilot:
    """Rough logs of F, 1 − F and ΠF. An arm's integrand rises and falls with (1 − F) · ΠF."""

    def __init__(self, arms: Density, centre: Floats, unit: Floats, u: Floats, slack: Floats):
        self.arms, self.slack = arms, slack
        step = unit * np.sinh(np.clip(u, -FAR, FAR))
        self.z_score = arms.z_score(centre - arms.mode + step)
        middle, width = arms.centre_width()
        # Student's t has poles, which come closer to the line as df falls.
        width = width * (2 if arms.log_concave else np.minimum(2, 0.15 + arms.tail_rate / 5))
        self.bend = np.arcsinh((centre - middle + step) / width)
        if (excess := np.maximum(np.abs(u) - FAR, 0)).any():
            squared = self.z_score**2 + 2 * arms.tail_rate * excess
            self.z_score = np.copysign(np.sqrt(squared), self.z_score)
            self.bend += np.copysign(2 * np.log1p(excess * arms.tail_rate.min(axis=0)), u)
        self.log_cdf, self.log_survival = rough_tails(self.z_score, arms.tail_rate)
        if len(middle) > FEW_ARMS and arms.log_concave and arms.tail_rate.min() < HEAVY_TAIL:
            self.log_cdf = arms.log_cdf(centre - arms.mode + step)
        self.log_joint = self.log_cdf.sum(axis=0)
        self.absolute_cut = ABSOLUTE_CUT - np.log(max(len(middle) / FEW_ARMS, 1))

    def all_arms(self, covers: Bools, tolerance: float) -> tuple[Floats, Bools]:
        """Return the costs of one window for all arms, and which arms of `covers` still fit in it."""
        needed, peak_cost, peak = self.integrands(None)
        floor = np.log(np.clip(tolerance, 1e-300, 1e-10)) - 4 + SLACK_CUT * self.slack
        beyond = self.log_joint[1:] < np.maximum(floor, SHARED_DEPTH)
        covers = covers & ~(needed & beyond).any(axis=1) & (peak > SHARED_PEAK)
        # Going down until ΠF is under the tolerance settles the other arms too.
        floored = ~covers.all(axis=0) & (floor > SHARED_DEPTH)
        unfinished = (
            self.log_survival[:, :-1].max(axis=0) > self.absolute_cut + SLACK_CUT * self.slack
        )
        central = unfinished & ~beyond & (floored | (self.log_joint[1:] > -1))
        inside = first_to_last((needed & covers[:, None]).any(axis=0) | central)
        peak_cost *= ((covers | floored) & (peak > floor))[:, None]
        return inside * np.maximum(peak_cost.max(axis=0), self.cdf_cost(inside, True)), covers

    def in_logs(self, target: Ints | None) -> Floats:
        """Return the costs, shaped (points − 1, grids), of a window on each grid's target, or all."""
        needed, peak_cost, _ = self.integrands(target)
        inside = first_to_last(np.logical_or.reduce(needed))
        highest = np.where(inside, self.z_score[:, 1:], -np.inf).max(axis=1, keepdims=True)
        integrated = highest > TAIL_SCORE - 0.2 - self.slack
        cost: Floats = inside * np.maximum(peak_cost.max(axis=0), self.cdf_cost(inside, integrated))
        return cost

    def integrands(self, target: Ints | None) -> tuple[Bools, Floats, Floats]:
        """Return the intervals that each integrand needs, their costs, and the log of its peak."""
        above = of_target(self.log_survival, target)
        height = above + self.log_joint
        peak = height.max(axis=1, keepdims=True)
        cut = np.minimum(peak + RELATIVE_CUT, self.absolute_cut) + SLACK_CUT * self.slack
        seen = height > cut
        needed = seen[:, 1:] | seen[:, :-1]
        if not self.arms.log_concave:
            # A second peak may hide between two points, but no higher than this.
            possible = above[:, :-1] + self.log_joint[1:] > cut * (1 + self.slack / 2)
            needed |= possible & self.may_peak(target, height)
        score = np.sqrt(2 * (peak - np.maximum(height, cut - 4)))
        return needed, np.abs(np.diff(score, axis=1)) / PEAK_SPAN, peak[:, 0]

    def may_peak(self, target: Ints | None, height: Floats) -> Bools:
        """Return which intervals lie beside a local maximum, or where a t turns convex (z² > df)."""
        rising = height[:, 1:] > height[:, :-1]
        summit = np.ones(height.shape, bool)
        summit[:, 1:] = rising
        summit[:, :-1] &= ~rising
        outward = self.z_score / np.sqrt(np.log(2) * self.arms.tail_rate)
        convex: Bools = (outward[:, :-1] < -1).any(axis=0) | (of_target(outward, target)[:, 1:] > 1)
        return summit[:, 1:] | summit[:, :-1] | convex

    def cdf_cost(self, inside: Bools, integrated: Bools | bool) -> Floats:
        """Return the cost of following the CDFs, some of which are integrated from their densities."""
        first = self.z_score[:, inside.argmax(axis=0), np.arange(inside.shape[1])]
        bends = np.diff(self.bend, axis=1) * (first < FULL_SCORE)[:, None]
        lowest = STEEP_SCORE - 3
        scores = np.diff(np.clip(self.z_score, lowest, FULL_SCORE), axis=1) * integrated
        growth = np.diff(np.maximum(self.log_cdf, -(lowest**2) / 2), axis=1) * integrated
        cost: Floats = np.maximum(scores.max(axis=0) / SCORE_SPAN, bends.max(axis=0) / BEND_SPAN)
        np.maximum(cost, growth.sum(axis=0) / CDF_SPAN, out=cost)
        if len(self.z_score) > FEW_ARMS:
            turn = -np.diff(np.log(np.clip(-self.log_joint, 1e-3, 30)), axis=0)
            np.maximum(cost, turn / TURN_SPAN, out=cost)
        return np.maximum(cost, 1e-3)


def rough_tails(score: Floats, tail_rate: Floats) -> tuple[Floats, Floats]:
    """Return rough log F and log(1 − F), by a Mills ratio that levels off for a heavy tail."""
    limit = 1 + np.sqrt(6 * tail_rate)
    at_mode = np.minimum(limit, 2)
    small = -0.5 * score**2 - np.log(np.minimum(2 + 2 * np.abs(score), limit))
    tail = np.exp(np.maximum(small, -40))
    large = -tail * at_mode * np.log(at_mode)
    if len(score) > FEW_ARMS:  # far out it should be −tail, and ΠF multiplies any error
        np.maximum(large, -tail * (1 + 0.8 * tail), out=large)
    below = score < 0
    return np.where(below, small, large), np.where(below, large, small)


def of_target(values: Floats, target: Ints | None) -> Floats:
    """Return the values of each grid's target arm, or with no target of every arm."""
    return values if target is None else values[target, :, np.arange(len(target))].T[None]


def first_to_last(marked: Bools) -> Bools:
    """Return a mask of everything from each column's first True to its last."""
    place = np.arange(len(marked))[:, None]
    inside: Bools = (place >= marked.argmax(axis=0)) & (
        place < len(marked) - marked[::-1].argmax(axis=0)
    )
    return inside
