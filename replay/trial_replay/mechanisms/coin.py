"""`kind = "coin"`: Efron's biased coin, the big stick, and Chen's coin, which joins the two."""

from typing import Annotated

import numpy as np
from pydantic import Field

from trial_ledger.design import Design, Size
from trial_replay.mechanisms import Mechanism, own_and_others, require_two_equal_arms
from trial_replay.numerics.arrays import Floats


class Coin(Mechanism):
    """q is ½ when the arms are level. Otherwise it is p for the arm behind, or 1 at the tolerance."""

    description = "a biased coin"

    p: Annotated[float, Field(ge=0.5, le=1)]
    tolerance: Size | None = None

    def check(self, design: Design) -> None:
        super().check(design)
        require_two_equal_arms(design, "coin")

    def q(self, target: Floats, state: Floats) -> Floats:
        own, other = own_and_others(target, state)
        behind = np.where(np.abs(own - other) >= (self.tolerance or np.inf), 1.0, self.p)
        return np.where(own == other, 0.5, np.where(own < other, behind, 1 - behind))


KIND = Coin
