"""From evidence to q. One implementation serves live assignment, replay and simulation."""

from trial_replay.rules.policy import Policy, RuleInputs
from trial_replay.rules.weights import RULES, Rule, rule_problem

__all__ = ["RULES", "Policy", "Rule", "RuleInputs", "rule_problem"]
