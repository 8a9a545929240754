"""`kind = "mass-weighted"`: the mass-weighted urn, after Zhao (2015)."""

import numpy as np

from trial_ledger.design import Strength
from trial_replay.mechanisms import TIE, Mechanism
from trial_replay.numerics.arrays import Floats
from trial_replay.numerics.intervals import Interval


class MassWeighted(Mechanism):
    """q is in proportion to each arm's mass, max((α + Σn)·ρ − n, 0)."""

    description = "a mass-weighted urn"
    restarts = True

    alpha: Strength

    def q(self, target: Floats, state: Floats) -> Floats:
        given = np.where(target > 0, state, 0.0).sum(-1, keepdims=True)
        mass = (self.alpha + given) * target - state
        rounding = np.where(state > 0, TIE + 1e-14 * state, 0.0)
        return np.where(mass > rounding, mass, 0.0)

    def q_range(self, target: Interval, state: Floats) -> Interval:
        """Each arm's least mass against the others' most, and the reverse."""
        least, most = self.q(target.low, state), self.q(target.high, state)
        low, high = (
            own / (own + (others.sum(-1, keepdims=True) - others)).clip(1e-300)
            for own, others in ((least, most), (most, least))
        )
        return Interval(low, high)


KIND = MassWeighted
