"""The working of a single decision: one from a ledger, or one from given figures."""

from trial_replay.explaining.calculator import Calculation, calculate
from trial_replay.explaining.story import Explanation, explain

__all__ = ["Calculation", "Explanation", "calculate", "explain"]
