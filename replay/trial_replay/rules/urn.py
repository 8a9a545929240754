"""`rule = "urn"`: the randomised play-the-winner urn."""

import numpy as np

from trial_ledger.design import Scale
from trial_replay.models import Model
from trial_replay.numerics.arrays import Floats
from trial_replay.rules import ArmData, Rule


class Urn(Rule):
    """A good outcome adds a ball for its arm, and a bad one adds one for every other arm."""

    description = "balls + own good outcomes + other arms' bad outcomes"
    takes_gamma = False

    balls: Scale = 1.0
    """For each arm, at the start."""

    def suits(self, model: Model) -> bool:
        return model.zero_or_one

    def data_term(self, data: ArmData) -> Floats:
        bad = data.stats.n - data.good
        return np.asarray(self.balls + data.good + bad.sum(-1, keepdims=True) - bad)


KIND = Urn
