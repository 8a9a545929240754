"""Permuted blocks as an alternative to independent draws: which sizes fit, and how well."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import gammaln

from trial_replay.auditing.allocation.sequences import Assignments, Grouping
from trial_replay.numerics.arrays import Floats, Ints

LARGEST_RATIO_SUM, MULTIPLES, MOST_SIZES = 32, 8, 4
RATIO_TOLERANCE = 0.006
_SETS = [
    chosen for count in range(1, MOST_SIZES + 1) for chosen in combinations(range(MULTIPLES), count)
]
"""The sets of block sizes that are tried. 0 is the smallest block, 1 is twice that, and so on."""
_CHANCES = np.array([np.bincount(each, minlength=MULTIPLES) / len(each) for each in _SETS])
# One size is the likeliest, then evenly spaced ones such as 4, 6 and 8.
_WEIGHTS = np.array(
    [
        (1 if len(each) == 1 else 0.1 if len(set(np.diff(each))) == 1 else 0.002)
        / (max(each[-1], 2) * max(np.diff(each, append=each[-1] + 1)) ** 2)
        for each in _SETS
    ]
)
_WEIGHTS /= _WEIGHTS.sum()


@dataclass(frozen=True)
class Blocks:
    """Sizes of blocks that could have given every arm, in the trial or else in its burn-in."""

    log_e: float
    sizes: list[int]
    grouping: Grouping
    burn_in_only: bool


def fitting_blocks(data: Assignments, groupings: Sequence[Grouping]) -> Blocks | None:
    """The likeliest blocks, if any fit. Their `log_e` is the logarithm of an e-value."""
    found = []
    for burn_in_only, among in ((False, np.ones_like(data.burn_in)), (True, data.burn_in)):
        q, upper = data.q[among], data.upper[among]
        if not len(q) or not np.ptp(q, axis=0).max() < RATIO_TOLERANCE or np.isnan(upper).any():
            continue
        if (ratio := _whole_ratio(q[0] / q[0].sum())) is None:
            continue
        for grouping in groupings:
            log_e = np.log(_WEIGHTS / 2 / len(groupings)) - np.log(upper).sum()
            for rows in grouping.members:
                if log_e.max() > -np.inf:
                    log_e += _log_chances(data.arm[rows[among[rows]]], ratio)
            if log_e.max() > -np.inf:
                sizes = [int(ratio.sum()) * (each + 1) for each in _SETS[log_e.argmax()]]
                found.append(Blocks(np.logaddexp.reduce(log_e), sizes, grouping, burn_in_only))
    if not found:
        return None
    best = max(found, key=lambda each: each.log_e)
    total = float(np.logaddexp.reduce([each.log_e for each in found]))
    return Blocks(total, best.sizes, best.grouping, best.burn_in_only)


def _whole_ratio(q: Floats) -> Ints | None:
    """Each arm's places in the smallest block that gives q."""
    sizes = np.arange(2, LARGEST_RATIO_SUM + 1)[:, None]
    places = np.rint(sizes * q).astype(np.int64)
    fits = np.abs(places / sizes - q).max(1) < RATIO_TOLERANCE
    fits &= places.sum(1) == sizes[:, 0]
    return places[fits.argmax()] if fits.any() else None


def _log_chances(arm: Ints, ratio: Ints) -> Floats:
    """The log probability of a sequence under each set of sizes. Its last block may be unfinished."""
    unit, impossible = int(ratio.sum()), np.full(len(_SETS), -np.inf)
    places = np.arange(1, MULTIPLES + 1)[:, None] * ratio
    units = len(arm) // unit
    cells = np.arange(units * unit) // unit * len(ratio) + arm[: units * unit]
    counts = np.bincount(cells, minlength=units * len(ratio)).reshape(units, len(ratio))
    level = np.append(0, 1 + np.flatnonzero(~(counts - ratio).cumsum(0).any(1)))
    if np.diff(level, append=units).max() > MULTIPLES:
        return impossible
    with np.errstate(divide="ignore"):
        log_size = np.log(_CHANCES.T)
    log_block = log_size + _log_start(places, places)[:, None]
    # For each recent point where the arms are level: the chance of the arms so far and a block's end.
    ends = {0: np.zeros(len(_SETS))}
    for point in level[1:].tolist():
        ends = {start: log for start, log in ends.items() if point - start <= MULTIPLES}
        ways = [log + log_block[point - start - 1] for start, log in ends.items()]
        ends[point] = np.logaddexp.reduce(ways)
    total = impossible
    for start, log in ends.items():
        rest = np.bincount(arm[start * unit :], minlength=len(ratio))
        unfinished = (rest <= places).all(1) & (rest.sum() < places.sum(1))
        last = log_size[unfinished] + _log_start(places[unfinished], rest)[:, None]
        total = np.logaddexp(total, log + np.logaddexp.reduce(last))
    return total


def _log_start(places: Ints, counts: Ints) -> Floats:
    """The log probability that each block begins with one particular sequence of these counts."""
    left = places - counts
    orders = gammaln(places + 1) - gammaln(left + 1)
    return np.asarray(orders.sum(1) - gammaln(places.sum(1) + 1) + gammaln(left.sum(1) + 1))
