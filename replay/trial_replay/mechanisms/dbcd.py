"""`kind = "dbcd"`: the doubly adaptive biased coin of Hu and Zhang (2004)."""

from typing import Annotated

import numpy as np
from pydantic import Field

from trial_replay.mechanisms import Mechanism
from trial_replay.numerics.arrays import Floats
from trial_replay.numerics.logspace import log


class Dbcd(Mechanism):
    """q is in proportion to ρ·(ρ/x)^γ. Arms that nobody has been given share everything equally."""

    description = "a doubly adaptive biased coin"
    runs_in_burn_in = False

    gamma: Annotated[float, Field(ge=0, le=100)]

    def q(self, target: Floats, state: Floats) -> Floats:
        log_weights = (1 + self.gamma) * log(target) - self.gamma * np.log(state.clip(1))
        weights = np.exp(log_weights - log_weights.max(-1, keepdims=True).clip(-1e300))
        untried = (state == 0) & (target > 0)
        # A weight too small for a float must not forbid its arm.
        return np.asarray(np.where(untried.any(-1, keepdims=True), untried, weights.clip(1e-300)))


KIND = Dbcd
