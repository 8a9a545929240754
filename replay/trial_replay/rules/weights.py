"""The rules. Each is one entry in RULES, and nothing else needs to know of it.

An arm's weight is a term in its π times a term in the data, raised to γ if the rule takes one.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from trial_ledger.design import Design
from trial_ledger.errors import shown
from trial_replay.models import SufficientStats, posterior_of
from trial_replay.numerics.arrays import Floats
from trial_replay.numerics.logspace import log
from trial_replay.posterior import Posterior


@dataclass(frozen=True)
class Facts:
    """What a term in the data may draw on."""

    design: Design
    arms: list[str]
    stats: SufficientStats

    @property
    def good(self) -> Floats:
        n, ones = self.stats.n, self.stats.total
        return ones if self.design.outcome.better == "higher" else n - ones

    @property
    def posterior(self) -> Posterior:
        """Turned if need be, so that higher is better."""
        posterior = posterior_of(self.design, self.arms, self.stats)
        return posterior if self.design.outcome.better == "higher" else posterior.mirrored()

    def parameter(self, key: str) -> float:
        allocation = self.design.allocation
        return float((allocation.model_extra or {}).get(key, RULES[allocation.rule].keys[key]))


@dataclass(frozen=True)
class Rule:
    formula: str
    pi_term: Callable[[Floats, Callable[[], Floats]], Floats] | None = None
    """The term's log, from log π and a function that gives log(1 − π)."""
    peak: float = 1.0
    """The π at which that term is largest. It falls away on both sides: evenly, if this is ½."""
    data_term: Callable[[Facts], Floats] | None = None
    """The term itself, not its log."""
    takes_gamma: bool = True
    keys: Mapping[str, float] = field(default_factory=dict)
    """The rule's own positive numbers under [allocation], with their defaults."""
    models: tuple[str, ...] = ("binary", "normal", "external")
    uses_outcomes: bool = True
    problem: Callable[[Design], str | None] = lambda design: None


def start_weights(design: Design, arms: list[str]) -> Floats:
    start = design.allocation.start or dict.fromkeys(design.arms, 1.0)
    return np.array([start.get(arm, 0.0) for arm in arms])


def _needs_finite_variance(design: Design) -> str | None:
    shape = min(getattr(design.outcome.prior_of(arm), "shape", np.inf) for arm in design.arms)
    return None if shape > 1 else f"outcome.prior.shape = {shape}: this rule needs a shape above 1"


def _balls(facts: Facts) -> Floats:
    bad = facts.stats.n - facts.good
    return np.asarray(facts.parameter("balls") + facts.good + bad.sum(-1, keepdims=True) - bad)


RULES = {
    "fixed": Rule(
        "start weight",
        data_term=lambda facts: start_weights(facts.design, facts.arms),
        takes_gamma=False,
        uses_outcomes=False,
    ),
    "power": Rule("π^γ", pi_term=lambda log_pi, _: log_pi),
    "mean": Rule(
        "(posterior chance of the good outcome)^γ",
        data_term=lambda facts: facts.posterior.mean,
        models=("binary",),
    ),
    "information": Rule(
        "(π × posterior variance / (outcomes + 1))^γ",
        pi_term=lambda log_pi, _: log_pi,
        data_term=lambda facts: facts.posterior.variance / (facts.stats.n + 1),
        models=("binary", "normal"),
        problem=_needs_finite_variance,
    ),
    "exploration": Rule(
        "(π × (1 − π))^γ", pi_term=lambda log_pi, log_rest: log_pi + log_rest(), peak=0.5
    ),
    "urn": Rule(
        "balls + own good outcomes + other arms' bad outcomes",
        data_term=_balls,
        takes_gamma=False,
        keys={"balls": 1.0},
        models=("binary",),
    ),
}


def log_data_term(facts: Facts) -> Floats:
    term = RULES[facts.design.allocation.rule].data_term
    return log(1.0 if term is None else term(facts))


def rule_problem(design: Design) -> str | None:
    """Why this design cannot run under the rule it names, if it cannot."""
    allocation, name = design.allocation, design.allocation.rule
    if (rule := RULES.get(name)) is None:
        return f"allocation.rule = {shown(name)}: unknown rule; the rules are {', '.join(RULES)}"
    if design.outcome.model not in rule.models:
        return f"allocation.rule = {name!r}: not for outcome.model = {design.outcome.model!r}"
    if "gamma" in allocation.model_fields_set and not rule.takes_gamma:
        return f"allocation.gamma = {allocation.gamma!r}: the {name} rule would ignore it"
    for key, value in (allocation.model_extra or {}).items():
        setting = f"allocation.{key} = {shown(value)}"
        if key not in rule.keys:
            elsewhere = any(key in other.keys for other in RULES.values())
            return (
                f"{setting}: {f'the {name} rule would ignore it' if elsewhere else 'unknown key'}"
            )
        if type(value) not in (int, float) or not 0 < value < 1e50:
            return f"{setting}: expected a number above 0"
    return rule.problem(design)
