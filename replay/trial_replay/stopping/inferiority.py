"""`inferiority`: drop an arm that is very unlikely to be the best."""

from typing import Annotated

from pydantic import Field

from trial_ledger.design import Design, require
from trial_replay.stopping import Criterion


class Inferiority(Criterion):
    """The control is dropped like any other arm."""

    description = "its π was under the inferiority threshold"
    action = "drop"
    side = "below"

    inferiority: Annotated[float, Field(ge=0, lt=1)]

    def check(self, design: Design) -> None:
        equal = 1 / len(design.arms)
        problem = f"arms with no evidence have π = {equal:.4g}"
        require(self.inferiority <= equal, "stopping.inferiority", self.inferiority, problem)


KIND = Inferiority
