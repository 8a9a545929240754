"""A model, a rule, a mechanism and a stopping criterion, as another package would write them."""

from typing import Annotated

import numpy as np
from pydantic import Field

from trial_replay.mechanisms import Mechanism
from trial_replay.models import Model
from trial_replay.posterior import Normal
from trial_replay.rules import Rule
from trial_replay.stopping import Criterion


class Scores(Model):
    description = "scores from 0 to 10, whose means have normal posteriors"
    prior_mean: float = 5.0

    def outcome_problem(self, value):
        return None if 0 <= value <= 10 else "a score is from 0 to 10"

    def posterior(self, arms, stats):
        return Normal((stats.total + self.prior_mean) / (stats.n + 1), 2 / np.sqrt(stats.n + 1))

    def simulate(self, rng, mean, sd):
        return rng.binomial(10, mean.clip(0, 10) / 10).astype(float)


class Points(Rule):
    description = "(total + head start)^γ"
    head_start: Annotated[float, Field(gt=0)] = 1.0

    def data_term(self, data):
        return data.stats.total + self.head_start


class RarelyTwice(Mechanism):
    description = "the target, with the weight of the last arm given scaled down"
    scale: float

    def q(self, target, state):
        return target * np.where(state > 0, self.scale, 1)

    def after(self, state, arm, target):
        return np.eye(state.shape[1])[arm]


class TooLow(Criterion):
    description = "its mean score was too low"
    action = "drop"
    side = "below"
    too_low: float

    def probability(self, look):
        return look.data.posterior.mean / 10
