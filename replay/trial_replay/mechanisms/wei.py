"""`kind = "wei"`: Wei's urn, to which each assignment adds balls of the other arm."""

from typing import Annotated

from pydantic import Field

from trial_ledger.design import Design, Strength
from trial_replay.mechanisms import Mechanism, own_and_others, require_two_equal_arms
from trial_replay.numerics.arrays import Floats


class Wei(Mechanism):
    """q is in proportion to balls + added · the other arm's count."""

    description = "Wei's urn"

    balls: Annotated[float, Field(ge=0, le=1e9)]
    added: Strength

    def check(self, design: Design) -> None:
        super().check(design)
        require_two_equal_arms(design, "wei")

    def q(self, target: Floats, state: Floats) -> Floats:
        return self.balls + self.added * own_and_others(target, state)[1]


KIND = Wei
