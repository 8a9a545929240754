"""Many trials at once, under any design."""

from trial_replay.simulation.scenario import Scenario
from trial_replay.simulation.study import simulate

__all__ = ["Scenario", "simulate"]
