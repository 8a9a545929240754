"""`rule = "power"`: a power of the probability of being best."""

from trial_replay.numerics.arrays import Floats
from trial_replay.rules import Rule


class Power(Rule):
    """Thompson sampling when γ = 1 (Thall and Wathen, 2007)."""

    description = "π^γ"

    def log_pi_term(self, log_pi: Floats, log_rest: Floats | None) -> Floats:
        return log_pi


KIND = Power
