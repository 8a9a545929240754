"""Places filled by quota: each wave of decisions under one q gets q's shares, rounded to people."""

from dataclasses import dataclass, replace

import numpy as np

from trial_replay.arrays import Ints, any_arm
from trial_replay.auditing.allocation.sequences import Assignments, Grouping

SHORTEST_MEAN_WAVE = 4


@dataclass(frozen=True)
class Quota:
    """Waves whose counts are all roundings of Σq."""

    waves: int
    rows: Ints
    data: Assignments
    """The assignments with each wave's rounded shares in place of q."""


def fitting_quota(data: Assignments, grouping: Grouping) -> Quota | None:
    """The quota, if every finished wave after the burn-in fits it."""
    rows, arms = np.concatenate(grouping.members), data.q.shape[1]
    rows = rows[~data.burn_in[rows]]
    new_group = np.diff(grouping.level[rows], prepend=-1) != 0
    starts = np.flatnonzero(new_group | any_arm(np.diff(data.q[rows], axis=0, prepend=-1) != 0))
    sizes, finished = np.diff(starts, append=len(rows)), ~np.roll(new_group[starts], -1)
    if not finished.any() or sizes[finished].mean() < SHORTEST_MEAN_WAVE:
        return None
    counts = np.add.reduceat(np.eye(arms)[data.arm[rows]], starts)[finished]
    expected = sizes[finished, None] * data.q[rows[starts[finished]]]
    # Rounding by largest remainder moves no arm's count by more than 1 − 1/K.
    if not np.abs(counts - expected).max() < 1.01 - 1 / arms:
        return None
    rows, sizes = rows[finished.repeat(sizes)], sizes[finished]
    q, upper = data.q.copy(), data.upper.copy()
    q[rows] = (counts / sizes[:, None]).repeat(sizes, 0)
    upper[rows] = q[rows, data.arm[rows]]
    return Quota(len(sizes), np.sort(rows), replace(data, q=q, upper=upper))
