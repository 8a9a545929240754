"""`rule = "exploration"`: most weight where it is least clear whether an arm is best."""

from trial_replay.numerics.arrays import Floats
from trial_replay.rules import Rule


class Exploration(Rule):
    """Exploration sampling (Kasy and Sautmann, 2021)."""

    description = "(π × (1 − π))^γ"
    peak = 0.5

    def log_pi_term(self, log_pi: Floats, log_rest: Floats | None) -> Floats:
        assert log_rest is not None
        return log_pi + log_rest


KIND = Exploration
