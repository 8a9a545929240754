"""A design made ready to run: π and q for any number of situations at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from trial_ledger.design import THRESHOLD_SLACK, Design
from trial_replay.models import SufficientStats
from trial_replay.numerics.arrays import Bools, Columns, Floats, Ints
from trial_replay.numerics.logspace import count, largest, log, log_shares, log_sum_of_others
from trial_replay.posterior import Posterior, log_best
from trial_replay.rules import steps
from trial_replay.rules.weights import RULES, Facts, log_data_term, start_weights

PI_TOLERANCE = 1e-10
WEIGHT_TOLERANCE = 1e-8

Trace = Callable[[str, Floats], None]
"""Is told the name of each step that applies, and the log of its result."""


@dataclass(frozen=True)
class RuleInputs(Columns):
    """Everything that one decision depends on, a row for each."""

    stats: SufficientStats
    active: Bools
    """The arms still in the trial."""
    eligible: Bools
    """The active arms that are open to this participant."""
    assigned: Ints
    """How many had been assigned at the update: the n of γ = n/2N."""
    adaptive: Bools
    """False in burn-in and before the first update."""


class Policy:
    """A design, laid out over `arms`: its own, or those of a trial that was amended."""

    def __init__(self, design: Design, arms: Sequence[str] | None = None) -> None:
        self.design = design
        self.allocation = design.allocation
        self.rule = RULES[design.allocation.rule]
        self.arms = list(arms or design.arms)
        self.listed: Bools = np.array([arm in design.arms for arm in self.arms])
        self.is_control: Bools = np.array([arm == design.control for arm in self.arms])
        self.renormalises = design.allocation.ineligible == "renormalise"
        self.has_limits = self.allocation.floor is not None or self.allocation.cap is not None

    def __reduce__(self) -> tuple[type["Policy"], tuple[Design, list[str]]]:
        """A worker is sent the design, and looks the rule up for itself."""
        return Policy, (self.design, self.arms)

    @property
    def adapts(self) -> bool:
        """Whether q depends on the outcomes."""
        allocation = self.allocation
        return self.rule.uses_outcomes and allocation.gamma != 0 and allocation.epsilon < 1

    def span(self, inputs: RuleInputs) -> Bools:
        """The arms that π and the rule's steps are taken over."""
        return inputs.active if self.renormalises else inputs.eligible

    def posterior(self, stats: SufficientStats) -> Posterior:
        """Each arm's posterior, turned if need be so that higher is better."""
        return Facts(self.design, self.arms, stats).posterior

    @property
    def pi_tolerance(self) -> float:
        """The absolute error in a tiny π that cannot move q; 0 where any ratio of two may."""
        allocation, gamma = self.allocation, self.allocation.gamma
        if self.rule.pi_term is None or gamma == 0:
            return PI_TOLERANCE
        leader_set_aside = allocation.control_share or allocation.cap or self.renormalises
        ranks_matter = allocation.suspend_below and allocation.epsilon
        reweighted = self.rule.data_term or self.rule.peak < 1
        if gamma == "n/2N" or leader_set_aside or ranks_matter or reweighted:
            return 0.0
        return float(min(PI_TOLERANCE, WEIGHT_TOLERANCE / gamma, WEIGHT_TOLERANCE ** (1 / gamma)))

    def log_pi(self, stats: SufficientStats, among: Bools) -> Floats:
        return log_best(self.posterior(stats), among, tolerance=self.pi_tolerance)

    def gamma(self, inputs: RuleInputs) -> Floats:
        if self.allocation.gamma != "n/2N":
            return np.full((1, 1), self.allocation.gamma)
        assert self.design.planned_size
        return np.minimum(inputs.assigned[:, None] / (2 * self.design.planned_size), 0.5)

    def log_data_term(self, stats: SufficientStats) -> Floats:
        return log_data_term(Facts(self.design, self.arms, stats))

    def powered(self, log_terms: Floats, inputs: RuleInputs) -> Floats:
        """Raise terms to γ, with 0⁰ = 1, and give a matched control its weight."""
        gamma, span = self.gamma(inputs), self.span(inputs)
        log_weights = np.zeros(span.shape, order="F")
        np.multiply(gamma, log_terms, out=log_weights, where=gamma > 0)
        if self.allocation.control_share != "match":
            return log_weights
        others = span & ~self.is_control
        matched = self.is_control & (count(others) > 0)
        return np.where(matched, largest(log_weights, others), log_weights)

    def log_weights(self, inputs: RuleInputs, log_pi: Floats | None) -> Floats:
        log_terms = self.log_data_term(inputs.stats)
        if self.rule.pi_term:
            assert log_pi is not None
            log_terms = log_terms + self.rule.pi_term(log_pi, lambda: log_sum_of_others(log_pi))
        return self.powered(log_terms, inputs)

    def pool(self, inputs: RuleInputs) -> steps.Pool:
        """The arms left free once the control is pinned, their share, and their limits."""
        allocation, share = self.allocation, self.allocation.control_share
        free = np.asfortranarray(self.span(inputs))
        rest = ratio = np.ones((len(free), 1))
        if share is not None and share != "match":
            others = count(free & ~self.is_control)
            pinned = (others > 0) & (others < count(free))
            rest = 1 - pinned * (1 / (1 + np.sqrt(others)) if share == "sqrt" else share)
            free = free & ~(pinned & self.is_control)
        if allocation.rescale_limits:
            ratio = len(self.design.arms) / np.maximum(count(inputs.active), 1)
        cap = 1.0 if allocation.cap is None else allocation.cap
        return steps.Pool(free, rest, (allocation.floor or 0.0) * ratio, 1 - (1 - cap) * ratio)

    def with_control(self, log_q: Floats, pool: steps.Pool) -> Floats:
        if self.allocation.control_share in (None, "match"):
            return log_q
        return np.where(self.is_control & (pool.rest < 1), log(1 - pool.rest), log_q)

    def start_q(self, eligible: Bools) -> Floats:
        return np.exp(log_shares(log(start_weights(self.design, self.arms)), eligible))

    def q(self, inputs: RuleInputs, log_pi: Floats | None, trace: Trace | None = None) -> Floats:
        """The chance of each arm. `log_pi` is over `span`; a rule that ignores it may get None."""
        if not inputs.adaptive.any():
            return self.start_q(inputs.eligible)
        q = np.exp(self._adaptive_log_q(inputs, log_pi, trace or (lambda step, result: None)))
        if not inputs.adaptive.all():
            q[~inputs.adaptive] = self.start_q(inputs.eligible[~inputs.adaptive])
        return q

    def _adaptive_log_q(self, inputs: RuleInputs, log_pi: Floats | None, trace: Trace) -> Floats:
        allocation, pool = self.allocation, self.pool(inputs)
        log_weights = self.log_weights(inputs, log_pi)
        trace("weights", log_weights)
        log_q = self.with_control(steps.shared(log_weights, pool, allocation.epsilon), pool)
        trace("shares", log_q)
        if threshold := allocation.suspend_below:
            pool = steps.after_suspension(log_weights, pool, allocation.epsilon, threshold)
            log_q = self.with_control(steps.shared(log_weights, pool, allocation.epsilon), pool)
            trace("suspension", log_q)
        if self.has_limits:
            log_q = self.with_control(steps.limited(log_q, pool, allocation.limits), pool)
            trace("impossible limits" if pool.impossible.all() else "limits", log_q)
        if self.renormalises:
            log_q = log_shares(log_q, inputs.eligible)
            trace("renormalise", log_q)
        return log_q

    def stopping(self, stats: SufficientStats, active: Bools, log_pi: Floats) -> "Standing":
        """Drop inferior arms, then see whether to stop. `log_pi` is over the active arms.

        One pass is enough: taking an arm away can only raise the others' π.
        """
        rules = self.design.stopping
        assert rules
        inferior = active & (np.exp(log_pi) < (rules.inferiority or 0) - THRESHOLD_SLACK)
        if (rows := inferior.any(-1)).any():
            active, log_pi = active & ~inferior, log_pi.copy()
            log_pi[rows] = self.log_pi(stats[rows], active[rows])
        superior = np.exp(log_pi.max(-1)) > (rules.superiority or 1) + THRESHOLD_SLACK
        return Standing(active, log_pi, superior | (active.sum(-1) <= 1))

    def changed(self, **settings: object) -> "Policy":
        """The same policy with other [allocation] settings, unvalidated."""
        allocation = self.allocation.model_copy(update=settings)
        return Policy(self.design.model_copy(update={"allocation": allocation}), self.arms)


@dataclass(frozen=True)
class Standing:
    """What the stopping rules leave: the arms, π over them, and whether the trial ends."""

    active: Bools
    log_pi: Floats
    stopped: Bools
