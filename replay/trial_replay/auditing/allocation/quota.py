"""Places filled by quota: each wave of decisions under one q gets q's shares, rounded to people."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammaln

from trial_replay.auditing.allocation.sequences import Assignments, Grouping
from trial_replay.numerics.arrays import Floats, Ints, any_arm

SHORTEST_WAVE = 4
DECAYS = (0.02, 0.3)
"""How much less likely a quota is to miss an arm's share by each further participant."""


@dataclass(frozen=True)
class Waves:
    """Finished runs of decisions under one update and one q, after the burn-in."""

    rows: Ints
    sizes: Ints
    counts: Floats
    expected: Floats

    @property
    def largest_gap(self) -> float:
        """The furthest that any arm's count is from its share of a wave."""
        return float(np.abs(self.counts - self.expected).max())

    def log_e(self, data: Assignments) -> float:
        """The log e-value for counts that keep near their shares, in any order within a wave."""
        # The largest arm takes what is left, so the others' counts carry all the probability.
        free = np.arange(self.counts.shape[1]) != self.expected.argmax(1)[:, None]
        floor, fraction = np.divmod(self.expected[free], 1)
        miss, decay = self.counts[free] - floor, np.array(DECAYS)[:, None]
        near = (1 - fraction) * decay ** np.abs(miss) + fraction * decay ** np.abs(miss - 1)
        with np.errstate(divide="ignore"):
            log_r = np.logaddexp.reduce(np.log(near * (1 - decay) / (1 + decay)).sum(1))
        orders = gammaln(self.sizes + 1).sum() - gammaln(self.counts + 1).sum()
        return float(log_r - np.log(len(DECAYS)) - orders - np.log(data.upper[self.rows]).sum())

    def as_rounded(self, data: Assignments) -> Assignments | None:
        """The assignments with each wave's own shares for q, if they are all roundings of q's."""
        # Rounding by largest remainder moves no arm's count by more than 1 − 1/K.
        if self.largest_gap > 1.01 - 1 / self.counts.shape[1]:
            return None
        q, upper = data.q.copy(), data.upper.copy()
        q[self.rows] = (self.counts / self.sizes[:, None]).repeat(self.sizes, 0)
        upper[self.rows] = q[self.rows, data.arm[self.rows]]
        return replace(data, q=q, upper=upper)


def waves_of(data: Assignments, grouping: Grouping) -> Waves | None:
    """Each group's waves that are long enough to be filled by quota, if there are any."""
    if np.count_nonzero(np.diff(data.update)) * 2 > len(data.update):
        return None
    rows, arms = np.concatenate(grouping.members), data.q.shape[1]
    rows = rows[~data.burn_in[rows] & ~np.isnan(data.upper[rows])]
    new_group = np.diff(grouping.level[rows], prepend=-1) != 0
    new_q = any_arm(np.diff(data.q[rows], axis=0, prepend=-1) != 0)
    starts = np.flatnonzero(new_group | new_q | (np.diff(data.update[rows], prepend=-1) != 0))
    sizes = np.diff(starts, append=len(rows))
    kept = (sizes >= SHORTEST_WAVE) & ~np.roll(new_group[starts], -1)
    if not kept.any():
        return None
    q, rows, sizes = data.q[rows[starts[kept]]], rows[kept.repeat(sizes)], sizes[kept]
    cells = np.arange(len(sizes)).repeat(sizes) * arms + data.arm[rows]
    counts = np.bincount(cells, minlength=len(sizes) * arms).reshape(-1, arms)
    return Waves(rows, sizes, 1.0 * counts, sizes[:, None] * q / q.sum(1, keepdims=True))
