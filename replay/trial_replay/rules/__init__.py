"""From evidence to q. One implementation serves live assignment, replay and simulation."""

from trial_replay.rules.policy import Policy, Situation
from trial_replay.rules.weights import RULES, rule_problem

__all__ = ["RULES", "Policy", "Situation", "rule_problem"]
