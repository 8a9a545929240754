"""The one target, within its bounds, under which a run of blocks gives the q that was recorded."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from trial_replay.numerics.arrays import Bools, Floats, Ints
from trial_replay.numerics.block_cuts import misfit
from trial_replay.numerics.block_places import nearest_within
from trial_replay.numerics.intervals import Interval

MAX_STEPS = 12
NUDGE = 1e-7
"""The change of target over which a slope is taken."""
LEAST_GAIN = 0.02
"""A search goes on while each step takes this share off the squared error."""
STEP_LENGTHS = (1.0, 0.4, 0.1)


@dataclass(frozen=True)
class TargetSearch:
    """Runs of recorded q, each with one target that is known only within bounds."""

    first: Bools
    recorded: Interval
    bounds: Interval
    """A row for each run."""
    q_under: Callable[[Bools, Floats], Floats]
    """From the rows of some whole runs, and a target for each of those rows, their q."""

    def starts(self, target: Floats, shares: Floats) -> Iterator[Floats]:
        """Targets to search from, given each run's replayed target and its arms' shares."""
        # A run's first q is its target, except by largest remainders.
        opening = (self.recorded.low + self.recorded.high)[self.first] / 2
        unstated = np.where(np.isnan(opening), target, 0.0)
        rest = 1 - np.nansum(opening, -1, keepdims=True)
        rest = rest * unstated / unstated.sum(-1, keepdims=True).clip(1e-300)
        yield (stated := np.where(np.isnan(opening), rest, opening))
        yield target
        yield shares
        for arm in np.eye(target.shape[1], dtype=bool):
            for end in (self.bounds.low, self.bounds.high):
                yield np.where(arm, (end + stated) / 2, stated)

    def q_from(self, start: Floats, runs: Bools) -> Floats:
        """The q of these runs' rows, under the targets that Gauss–Newton steps reach from `start`."""
        run = np.cumsum(self.first) - 1
        target, wanted = self._within(start), runs[run]
        q = np.zeros(self.recorded.low.shape)
        q[wanted] = self.q_under(wanted, target[run[wanted]])
        for _ in range(MAX_STEPS):
            runs = runs & (np.bincount(run, misfit(q, self.recorded)) > 0)
            if not runs.any():
                break
            step, before = self._step(target, q, run, runs[run]), self._squared_error(q, run)
            stuck = runs.copy()
            for length in STEP_LENGTHS:
                if not (rows := stuck[run]).any():
                    break
                moved, tried = self._within(target + length * step), q.copy()
                tried[rows] = self.q_under(rows, moved[run[rows]])
                gains = stuck & (self._squared_error(tried, run) < (1 - LEAST_GAIN) * before)
                target[gains], q[gains[run]] = moved[gains], tried[gains[run]]
                stuck &= ~gains
            runs = runs & ~stuck
        return np.asarray(q[wanted])

    def _within(self, target: Floats) -> Floats:
        return nearest_within(target.T, self.bounds.map(np.transpose), 1).T.copy()

    def _error(self, q: Floats) -> Floats:
        """How far each q is from the record, in widths of its rounding. 0 where none is recorded."""
        low, high = self.recorded.low, self.recorded.high
        return np.nan_to_num((q - (low + high) / 2) / (high - low))

    def _squared_error(self, q: Floats, run: Ints) -> Floats:
        return np.bincount(run, (self._error(q) ** 2).sum(-1)).astype(float)

    def _step(self, target: Floats, q: Floats, run: Ints, rows: Bools) -> Floats:
        """The least-squares change in each run's target, as moves from its largest arm to others."""
        arms, error = np.eye(target.shape[1]), self._error(q)
        free = self.bounds.high - self.bounds.low > NUDGE
        giver = arms[(target * free).argmax(-1)]
        moves = (arms - giver[:, None]) * free[..., None]
        slopes, nudged = np.zeros((*q.shape, len(arms))), q.copy()
        for arm in np.flatnonzero(moves[run[rows]].any((0, 2))):
            nudged[rows] = self.q_under(rows, (target + NUDGE * moves[:, arm])[run[rows]])
            # A jump is no slope: another cutting, or another filling, has taken over.
            smooth = np.abs(nudged - q) < 1e5 * NUDGE
            slopes[..., arm] = (self._error(nudged) - error) * smooth / NUDGE
        begins = np.flatnonzero(self.first)
        normal = np.add.reduceat(slopes.transpose(0, 2, 1) @ slopes, begins)
        pull = np.add.reduceat(error[:, None] @ slopes, begins)
        step = (-pull @ np.linalg.pinv(normal, 1e-10, hermitian=True) @ moves)[:, 0]
        # An arm at its bound stays there if the step would take it out, and the others move alone.
        room = np.where(step < 0, target - self.bounds.low, self.bounds.high - target)
        kept = room > NUDGE
        normal, pull = normal * kept[:, None] * kept[..., None], pull * kept[:, None]
        return np.asarray(-pull @ np.linalg.pinv(normal, 1e-10, hermitian=True) @ moves)[:, 0]
