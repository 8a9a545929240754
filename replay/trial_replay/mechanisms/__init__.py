"""Mechanisms: from the target, and the arms given so far, to q.

Each stratum has a sequence of its own. Each other file here is one value of `[mechanism] kind`.
"""

from typing import ClassVar

import numpy as np

from trial_replay.kinds import Kind, Kinds
from trial_replay.numerics.arrays import Floats, Ints
from trial_replay.numerics.intervals import Interval


class Mechanism(Kind):
    """By default its state is each arm's count, and then a new mechanism needs only `q`."""

    restricts: ClassVar[bool] = True
    """Whether q depends on the arms given so far."""

    def start(self, arms: int) -> Floats:
        """The state before the first participant: a vector."""
        return np.zeros(arms)

    def q(self, target: Floats, state: Floats) -> Floats:
        """The chance of each arm, or weights in proportion to it: (rows, arms)."""
        raise NotImplementedError

    def after(self, state: Floats, arm: Ints) -> Floats:
        """Each row's state once it has given an arm."""
        return np.asarray(state + (arm[:, None] == np.arange(state.shape[1])))

    def states(self, given: Ints, arms: int) -> Floats:
        """The state before each participant of one sequence: (participants, state)."""
        if type(self).after is Mechanism.after:
            steps = self.after(np.zeros((len(given), arms)), given)
            return np.asarray(self.start(arms) + steps.cumsum(0) - steps)
        states = np.tile(self.start(arms), (len(given) + 1, 1))
        for row in range(len(given)):
            states[row + 1] = self.after(states[row : row + 1], given[row : row + 1])
        return states[:-1]

    def shares(self, target: Floats, state: Floats) -> Floats:
        """`q` among the arms that the target allows. If that leaves none, it is the target."""
        weights = np.where(target == 0, 0.0, self.q(target, state))
        total = weights.sum(-1, keepdims=True)
        return np.asarray(np.divide(weights, total, out=np.array(target), where=total > 0))

    def q_range(self, target: Interval, state: Floats) -> Interval:
        """Bounds on q for every target in an interval, if an arm's q rises with its own share."""
        bounds = Interval(np.empty_like(target.low), np.empty_like(target.low))
        for bound, own, others in (
            (bounds.low, target.low, target.high),
            (bounds.high, target.high, target.low),
        ):
            for arm in range(own.shape[1]):
                corner = np.where(np.arange(own.shape[1]) == arm, own, others)
                corner /= corner.sum(-1, keepdims=True).clip(1e-300)
                bound[:, arm] = self.shares(corner, state)[:, arm]
        return bounds


MECHANISMS = Kinds[Mechanism](__name__, "mechanism", "mechanism")
