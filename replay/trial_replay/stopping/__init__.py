"""Stopping criteria: at a look, which arms are dropped, and whether the trial stops.

Each other file here is one key of `[stopping]`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from trial_ledger.design import THRESHOLD_SLACK
from trial_replay.kinds import Kind, Kinds
from trial_replay.numerics.arrays import Bools, Columns, Floats
from trial_replay.rules import ArmData


@dataclass(frozen=True)
class Look:
    """What an interim analysis knows, a row for each trial or each time."""

    data: ArmData
    active: Bools
    log_pi: Floats
    """Over the active arms."""


class Criterion(Kind):
    """Sets a probability for each arm against a threshold. Its one field is its key in [stopping].

    Its description completes "An arm stayed in although …" or "The trial went on although …".
    """

    action: ClassVar[Literal["drop", "stop"]]
    """Whether an arm that meets it is dropped, or ends the trial."""
    side: ClassVar[Literal["below", "above"]]

    @property
    def threshold(self) -> float:
        """By default, the value of its key."""
        return float(next(iter(vars(self).values())))

    @property
    def is_on_pi(self) -> bool:
        """Whether its probability is π, which a record may state."""
        return type(self).probability is Criterion.probability

    def probability(self, look: Look) -> Floats:
        """What is set against the threshold: (rows, arms). By default, π."""
        return np.exp(look.log_pi)

    def range_where(self, *, met: bool) -> tuple[float, float]:
        """The probabilities that meet it, or that do not. One within 1e-9 of the threshold does not."""
        edge = self.threshold + (THRESHOLD_SLACK if self.side == "above" else -THRESHOLD_SLACK)
        return (edge, 2.0) if met == (self.side == "above") else (-1.0, edge)

    def is_met(self, look: Look) -> Bools:
        """The active arms that meet it."""
        low, high = self.range_where(met=True)
        probability = self.probability(look)
        return look.active & (probability > low) & (probability < high)


@dataclass(frozen=True)
class InterimDecision(Columns):
    """What the criteria leave at a look: the arms, log π over them, and whether the trial ends."""

    active: Bools
    log_pi: Floats
    stopped: Bools


@dataclass(frozen=True)
class StoppingRules:
    """A design's criteria, by key."""

    criteria: dict[str, Criterion]

    def that(self, action: str) -> dict[str, Criterion]:
        """The criteria that "drop", or that "stop"."""
        return {name: each for name, each in self.criteria.items() if each.action == action}

    @property
    def least_pi(self) -> float:
        """An arm with a π under this is dropped. It is negative if no criterion drops on π."""
        drops = [each for each in self.that("drop").values() if each.is_on_pi]
        return max((each.range_where(met=True)[1] for each in drops), default=-1.0)

    def arms_that(self, action: str, look: Look) -> Bools:
        """The arms that meet any criterion with this action."""
        met = np.zeros_like(look.active)
        for criterion in self.that(action).values():
            met |= criterion.is_met(look)
        return met

    def reason(self, look: Look) -> str:
        """The key of the criterion that stopped a single trial. With none, drops ended it."""
        met = [name for name, each in self.that("stop").items() if each.is_met(look).any()]
        return next(iter([*met, *self.that("drop"), "superiority"]))

    def decide(self, look: Look, log_pi_of: Callable[[Bools, Bools], Floats]) -> InterimDecision:
        """Drop arms until no more go, and then stop if one is left or a criterion says so.

        `log_pi_of(rows, arms)` recomputes π for some rows. The last arms never all go together.
        """
        all_go = np.zeros(len(look.active), dtype=bool)
        while (going := self.arms_that("drop", look)).any():
            all_go = (going == look.active).all(-1)
            if not (rows := going.any(-1) & ~all_go).any():
                break
            active, log_pi = look.active & ~(going & rows[:, None]), look.log_pi.copy()
            log_pi[rows] = log_pi_of(rows, active[rows])
            look = Look(look.data, active, log_pi)
        stopped = self.arms_that("stop", look).any(-1) | (look.active.sum(-1) <= 1) | all_go
        return InterimDecision(look.active, look.log_pi, stopped)


CRITERIA = Kinds[Criterion](__name__, "stopping", "stopping criterion")
