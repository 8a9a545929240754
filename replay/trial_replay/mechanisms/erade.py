"""`kind = "erade"`: the efficient randomised adaptive design of Hu, Zhang and He (2009)."""

import numpy as np

from trial_ledger.design import Share
from trial_replay.mechanisms import TIE, Mechanism, own_and_others
from trial_replay.numerics.arrays import Floats
from trial_replay.numerics.intervals import Interval


class Erade(Mechanism):
    """An arm over its target gets α·ρ. Those under theirs get ρ, and equal shares of the rest."""

    description = "an efficient randomised adaptive design"
    runs_in_burn_in = False

    alpha: Share

    def q(self, target: Floats, state: Floats) -> Floats:
        own, others = own_and_others(target, state)
        excess = own / (own + others).clip(1) - target
        over, under = excess > TIE, excess < -TIE
        freed = (1 - self.alpha) * (target * over).sum(-1, keepdims=True)
        sharing = under.sum(-1, keepdims=True)
        q = np.where(over, self.alpha * target, target + under * freed / sharing.clip(1))
        return np.where(sharing > 0, q, target)

    def q_range(self, target: Interval, state: Floats) -> Interval:
        """Bounds that allow each arm to be on either side of any target in the interval."""
        low, high = target.low, target.high
        # An arm whose target may be 0 may not count towards the others' shares.
        least_share = state / (state + own_and_others(high, state)[1]).clip(1)
        most_share = state / (state + own_and_others(low, state)[1]).clip(1)
        may_be_over, may_be_under = most_share - low > TIE, least_share - high < -TIE
        is_over = least_share - high > TIE
        is_under = most_share - low < -TIE
        least_gain = _others(low * is_over) / (1 + _others(1.0 * may_be_under))
        most_gain = _others(np.minimum(high, most_share) * may_be_over) / (
            1 + _others(1.0 * is_under)
        )
        freed = 1 - self.alpha
        least = np.where(may_be_over, self.alpha * low, low + is_under * freed * least_gain)
        most = np.where(is_over, self.alpha * high, high + may_be_under * freed * most_gain)
        return Interval(
            np.maximum(least, np.minimum(1 - _others(most), most)),
            np.minimum(most, np.maximum(1 - _others(least), least)),
        )


def _others(values: Floats) -> Floats:
    return np.asarray(values.sum(-1, keepdims=True) - values)


KIND = Erade
