"""Allocation rules: each arm's weight, from the posterior.

A weight is a term in the arm's π times a term in the data, raised to γ. A rule gives either term or
both, and `designs/` turns the weights into the target. Each other file here is one value of
`[allocation] rule`.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from trial_replay.kinds import Kind, Kinds
from trial_replay.models import Model, SufficientStats
from trial_replay.numerics.arrays import Floats
from trial_replay.numerics.intervals import Interval
from trial_replay.numerics.logspace import log
from trial_replay.posterior import Posterior


@dataclass(frozen=True)
class ArmData:
    """What is known of each arm at an update, shaped (rows, arms)."""

    stats: SufficientStats
    model: Model
    arms: list[str]
    higher_is_better: bool
    start: Floats
    """The design's starting weights: (arms,)."""

    @property
    def good(self) -> Floats:
        """How many good outcomes each arm has, where outcomes are 0 or 1."""
        return self.stats.total if self.higher_is_better else self.stats.n - self.stats.total

    @property
    def posterior(self) -> Posterior:
        """Each arm's posterior, turned if need be so that higher is better."""
        posterior = self.model.posterior(self.arms, self.stats)
        return posterior if self.higher_is_better else posterior.mirrored()


class Rule(Kind):
    """A rule overrides `log_pi_term`, `data_term` or both. Its description is the weight's formula."""

    takes_gamma: ClassVar[bool] = True
    uses_outcomes: ClassVar[bool] = True
    peak: ClassVar[float] = 1.0
    """The π at which the term in π is largest. It falls away on both sides: evenly, if this is ½."""

    @property
    def uses_pi(self) -> bool:
        """Whether the weight has a term in π."""
        return type(self).log_pi_term is not Rule.log_pi_term

    @property
    def uses_data(self) -> bool:
        """Whether the weight has a term in the data."""
        return type(self).data_term is not Rule.data_term

    @property
    def uses_given(self) -> bool:
        """Whether the weight depends on how many each arm had been given."""
        return False

    @property
    def uses_assigned(self) -> bool:
        """Whether the weight depends on how many had been assigned, in all or by arm."""
        return False

    @property
    def varies(self) -> bool:
        """Whether an update can change the weights."""
        return self.uses_outcomes or self.uses_assigned

    def suits(self, model: Model) -> bool:
        """Whether the model gives what the rule needs. It may also raise ValueError to say why not."""
        return True

    def log_pi_term(self, log_pi: Floats, log_rest: Floats | None) -> Floats:
        """The log of the term in π. `log_rest` is log(1 − π), given only if `peak` is under 1."""
        return np.zeros_like(log_pi)

    def data_term(self, data: ArmData) -> Floats:
        """The term in the data, which is never negative."""
        return np.ones(1)

    def log_pi_term_range(self, log_pi: Interval) -> Interval:
        """Bounds on `log_pi_term` for every log π in an interval."""

        def term(at: Floats) -> Floats:
            return self.log_pi_term(
                at, log(-np.expm1(np.minimum(at, 0))) if self.peak < 1 else None
            )

        nearest_peak = np.clip(np.log(self.peak), log_pi.low, log_pi.high)
        return Interval(np.minimum(term(log_pi.low), term(log_pi.high)), term(nearest_peak))


RULES = Kinds[Rule](__name__, "allocation", "rule")
