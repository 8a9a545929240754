"""`rule = "fixed"`: the starting weights throughout."""

from trial_replay.numerics.arrays import Floats
from trial_replay.rules import ArmData, Rule


class Fixed(Rule):
    """No adaptation."""

    description = "start weight"
    takes_gamma = False
    uses_outcomes = False

    def data_term(self, data: ArmData) -> Floats:
        return data.start


KIND = Fixed
