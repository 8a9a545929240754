"""Sums over the outcomes in each data cut: those known early enough, of early enough participants."""

import numpy as np

from trial_replay.numerics.arrays import Floats, Ints

BRUTE_FORCE_CELLS = 2**16


def visible_sums(
    keys: tuple[Ints, Ints], limits: tuple[Ints, Ints], arm: Ints, amounts: Floats, arms: int
) -> Floats:
    """For each pair of limits, the `amounts` (kinds, changes) summed by arm over the changes
    whose two keys are both under them. The result is (kinds, limits, arms)."""
    (owner, time), (before, by) = keys, limits
    sums = np.zeros((len(amounts), arms, len(before))).transpose(0, 2, 1)
    if not len(before):
        return sums
    order: Ints | slice = slice(None)
    if (np.diff(before) < 0).any() or (np.diff(by) < 0).any():
        order = np.lexsort((by, before))
        before, by = before[order], by[order]
    if (np.diff(by) >= 0).all():
        sums[:, order] = _along_a_chain(keys, (before, by), arm, amounts, arms)
        return sums
    # The limits cross. Changes of people before all of them depend on time alone, and the rest
    # are halved along with the limits.
    early, late = owner < before[0], (owner >= before[0]) & (owner < before[-1])
    by_time = (np.full(len(by), before[0]), by)
    found = visible_sums((owner[early], time[early]), by_time, arm[early], amounts[:, early], arms)
    owner, time, arm, amounts = owner[late], time[late], arm[late], amounts[:, late]
    if len(owner) * len(by) <= BRUTE_FORCE_CELLS:
        seen = (owner < before[:, None]) & (time < by[:, None])
        found += seen @ (amounts[:, :, None] * (arm[:, None] == np.arange(arms)))
    else:
        for half in (slice(len(by) // 2), slice(len(by) // 2, None)):
            found[:, half] += visible_sums(
                (owner, time), (before[half], by[half]), arm, amounts, arms
            )
    sums[:, order] = found
    return sums


def first_to_see(keys: tuple[Ints, Ints], limits: tuple[Ints, Ints]) -> Ints:
    """Where limits only grow, the first that sees each change: one past the last if none does."""
    (owner, time), (before, by) = keys, limits
    first = np.where((owner < before[0]) & (time < by[0]), 0, len(before))
    between = np.flatnonzero((first > 0) & (owner < before[-1]) & (time < by[-1]))
    first[between] = np.maximum(
        np.searchsorted(before, owner[between], "right"),
        np.searchsorted(by, time[between], "right"),
    )
    return first


def _along_a_chain(
    keys: tuple[Ints, Ints], limits: tuple[Ints, Ints], arm: Ints, amounts: Floats, arms: int
) -> Floats:
    """Limits that only grow see each change from some point on, so their sums are cumulative."""
    steps = len(limits[0]) + 1
    cell = arm * steps + first_to_see(keys, limits)
    gains = np.array([np.bincount(cell, kind, arms * steps) for kind in amounts], dtype=float)
    return gains.reshape(-1, arms, steps)[..., :-1].cumsum(-1).transpose(0, 2, 1)
