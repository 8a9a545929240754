"""What another design would have done in a recorded trial."""

from trial_replay.counterfactual.comparison import shadows, whatif

__all__ = ["shadows", "whatif"]
