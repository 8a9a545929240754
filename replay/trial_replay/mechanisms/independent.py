"""`kind = "independent"`: each participant is a fresh draw from the target."""

from trial_replay.mechanisms import Mechanism
from trial_replay.numerics.arrays import Floats


class Independent(Mechanism):
    """q is the target, whatever arms came before."""

    description = "independent draws from the target"
    restricts = False

    def q(self, target: Floats, state: Floats) -> Floats:
        return target


KIND = Independent
