"""A rough look at the integrands, to learn where they lie and how many panels they need.

Arrays are shaped (arms, points, grids). A cost is the number of panels needed between two
neighbouring points, and is 0 outside the window. `slack` is how many widths the posteriors that
will use a grid may lie from the surveyed ones.
"""

import numpy as np

from trial_replay.numerics.arrays import Bools, Floats, Ints
from trial_replay.posterior.curves import FAR, Curves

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
# integrand's own bump, and in the asinh of the distance from an arm's shoulder.
SCORE_SPAN = 5.0
CDF_SPAN = 14.0
BUMP_SPAN = 6.0
BEND_SPAN = 1.65


class Survey:
    """Rough logs of F, 1 − F and ΠF. An arm's integrand rises and falls with (1 − F) · ΠF."""

    def __init__(self, arms: Curves, centre: Floats, unit: Floats, u: Floats, slack: Floats):
        self.arms, self.slack = arms, slack
        step = unit * np.sinh(np.clip(u, -FAR, FAR))
        self.score = arms.score(centre - arms.mode + step)
        shoulder, width = arms.shoulder()
        # Student's t has poles, which come closer to the line as df falls.
        width = width * (2 if arms.log_concave else np.minimum(2, 0.15 + arms.decay / 5))
        self.bend = np.arcsinh((centre - shoulder + step) / width)
        if (excess := np.maximum(np.abs(u) - FAR, 0)).any():
            self.score = np.copysign(np.sqrt(self.score**2 + 2 * arms.decay * excess), self.score)
            self.bend += np.copysign(2 * np.log1p(excess * arms.decay.min(axis=0)), u)
        self.cdf, self.above = rough_tails(self.score, arms.decay)
        self.joint = self.cdf.sum(axis=0)

    def shared(self, whole: Bools, tolerance: float) -> tuple[Floats, Bools]:
        """Costs for one window for all arms, and which of the `whole` arms still fit inside."""
        needed, bump, peak = self.bumps(None)
        floor = np.log(np.clip(tolerance, 1e-300, 1e-10)) - 4 + SLACK_CUT * self.slack
        beyond = self.joint[1:] < np.maximum(floor, SHARED_DEPTH)
        whole = whole & ~(needed & beyond).any(axis=1) & (peak > SHARED_PEAK)
        # Going down until ΠF is under the tolerance settles the other arms too.
        floored = ~whole.all(axis=0) & (floor > SHARED_DEPTH)
        unfinished = self.above[:, :-1].max(axis=0) > ABSOLUTE_CUT + SLACK_CUT * self.slack
        covered = unfinished & ~beyond & (floored | (self.joint[1:] > -1))
        inside = hull((needed & whole[:, None]).any(axis=0) | covered)
        bump *= ((whole | floored) & (peak > floor))[:, None]
        return inside * np.maximum(bump.max(axis=0), self.cdf_cost(inside, True)), whole

    def lone(self, target: Ints) -> Floats:
        """Costs for a window on each grid's target arm."""
        needed, bump, _ = self.bumps(target)
        inside = hull(needed[0])
        highest = np.where(inside, self.score[:, 1:], -np.inf).max(axis=1, keepdims=True)
        integrated = highest > TAIL_SCORE - 0.2 - self.slack
        cost: Floats = inside * np.maximum(bump[0], self.cdf_cost(inside, integrated))
        return cost

    def bumps(self, target: Ints | None) -> tuple[Bools, Floats, Floats]:
        """Which intervals each integrand needs, its costs, and its peak."""
        above = of_target(self.above, target)
        height = above + self.joint
        peak = height.max(axis=1, keepdims=True)
        cut = np.minimum(peak + RELATIVE_CUT, ABSOLUTE_CUT) + SLACK_CUT * self.slack
        seen = height > cut
        needed = seen[:, 1:] | seen[:, :-1]
        if not self.arms.log_concave:
            # A second peak may hide between two points, but no higher than this.
            possible = above[:, :-1] + self.joint[1:] > cut * (1 + self.slack / 2)
            needed |= possible & self.may_peak(target, height)
        score = np.sqrt(2 * (peak - np.maximum(height, cut - 4)))
        return needed, np.abs(np.diff(score, axis=1)) / BUMP_SPAN, peak[:, 0]

    def may_peak(self, target: Ints | None, height: Floats) -> Bools:
        """Intervals beside a summit of the survey, or where a t has z² > df and turns convex."""
        rising = height[:, 1:] > height[:, :-1]
        summit = np.ones(height.shape, bool)
        summit[:, 1:] = rising
        summit[:, :-1] &= ~rising
        outward = self.score / np.sqrt(np.log(2) * self.arms.decay)
        convex: Bools = (outward[:, :-1] < -1).any(axis=0) | (of_target(outward, target)[:, 1:] > 1)
        return summit[:, 1:] | summit[:, :-1] | convex

    def cdf_cost(self, inside: Bools, integrated: Bools | bool) -> Floats:
        """The cost of following the CDFs, some of which are integrated from their densities."""
        first = self.score[:, inside.argmax(axis=0), np.arange(inside.shape[1])]
        bends = np.diff(self.bend, axis=1) * (first < FULL_SCORE)[:, None]
        lowest = STEEP_SCORE - 3
        scores = np.diff(np.clip(self.score, lowest, FULL_SCORE), axis=1) * integrated
        growth = np.diff(np.maximum(self.cdf, -(lowest**2) / 2), axis=1) * integrated
        cost: Floats = np.maximum(scores.max(axis=0) / SCORE_SPAN, bends.max(axis=0) / BEND_SPAN)
        np.maximum(cost, growth.sum(axis=0) / CDF_SPAN, out=cost)
        return np.maximum(cost, 1e-3)


def rough_tails(score: Floats, decay: Floats) -> tuple[Floats, Floats]:
    """log F and log(1 − F), by a Mills ratio that levels off for a slowly decaying tail."""
    limit = 1 + np.sqrt(6 * decay)
    at_mode = np.minimum(limit, 2)
    small = -0.5 * score**2 - np.log(np.minimum(2 + 2 * np.abs(score), limit))
    large = np.exp(np.maximum(small, -40)) * (-at_mode * np.log(at_mode))
    below = score < 0
    return np.where(below, small, large), np.where(below, large, small)


def of_target(values: Floats, target: Ints | None) -> Floats:
    """Each grid's target arm alone, or with no target every arm."""
    return values if target is None else values[target, :, np.arange(len(target))].T[None]


def hull(marked: Bools) -> Bools:
    """Everything from each column's first mark to its last."""
    place = np.arange(len(marked))[:, None]
    inside: Bools = (place >= marked.argmax(axis=0)) & (
        place < len(marked) - marked[::-1].argmax(axis=0)
    )
    return inside
