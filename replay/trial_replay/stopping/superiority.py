"""`superiority`: stop once an arm is very likely the best."""

from typing import Annotated

from pydantic import Field

from trial_ledger.design import Design, require
from trial_replay.stopping import Criterion


class Superiority(Criterion):
    """Judged on π over the arms that are left."""

    description = "its π was over the superiority threshold"
    action = "stop"
    side = "above"

    superiority: Annotated[float, Field(gt=0, le=1)]

    def check(self, design: Design) -> None:
        equal = 1 / len(design.arms)
        problem = f"arms with no evidence have π = {equal:.4g}"
        require(self.superiority >= equal, "stopping.superiority", self.superiority, problem)


KIND = Superiority
