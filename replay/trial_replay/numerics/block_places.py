"""One permuted block: which compositions it may have, and how likely its arms so far are.

A composition is the number of places for each arm. Arrays here are (arms, blocks), since NumPy is
slow to reduce a short last axis.
"""

from functools import cache
from math import lgamma

import numpy as np

from trial_replay.numerics.arrays import Bools, Floats, Ints
from trial_replay.numerics.intervals import Interval
from trial_replay.numerics.logspace import log

MAX_PLACES = 1000
MAX_TIE_CELLS = 2**20
WHOLE = 1e-9
"""ρ·size is whole, and two remainders are tied, to within this times the size."""


def chance_and_places(
    size: Ints, target: Floats, counts: Ints, by_largest: bool
) -> tuple[Floats, Floats]:
    """The log chance of a block's arms so far, in their order, and each arm's expected places left.

    Spare places go by systematic sampling, or else to the largest remainders.
    """
    quota = _snapped(target * size, size)
    sure = quota.astype(np.int64)
    remainder, spare = quota - sure, size - sure.sum(0)
    if by_largest and spare.any():
        last = np.sort(remainder, 0)[-spare.clip(1, len(sure)), np.arange(len(size))]
        ahead = remainder > last + WHOLE * size
        remainder = np.where(np.abs(remainder - last) <= WHOLE * size, remainder, 0.0)
        sure, spare = sure + ahead, spare - ahead.sum(0)
    most, log_factorial = sure + (remainder > 0), _log_factorials()
    unused = (most - counts).clip(0)
    log_chance = (log_factorial[most] - log_factorial[unused]).sum(0)
    log_chance -= log_factorial[size] - log_factorial[size - counts.sum(0)]
    log_chance[(counts > most).any(0)] = -np.inf
    if not remainder.any():
        return log_chance, 1.0 * unused
    # How much less likely an arm's count is, if it did not get a spare place.
    without = np.where(remainder > 0, unused / most.clip(1), 1.0)
    if by_largest:
        chance, with_spare = _among_ties(remainder > 0, spare, without)
    else:
        chance, with_spare = _systematic(remainder, spare, without, WHOLE * size)
    left = sure - counts + with_spare / np.where(chance > 0, chance, 1.0)
    return log_chance + log(chance), np.where(unused > 0, left, 0.0)


def _snapped(quota: Floats, size: Ints) -> Floats:
    whole = quota.round()
    return np.where(np.abs(quota - whole) <= WHOLE * size, whole, quota)


@cache
def _log_factorials() -> Floats:
    return np.array([lgamma(n + 1) for n in range(MAX_PLACES + 2)])


def _systematic(
    remainder: Floats, spare: Ints, without: Floats, least_width: Floats
) -> tuple[Floats, Floats]:
    """The mean over compositions of the product of `without`, and the part where each arm has a spare.

    The remainders are arcs laid end to end around a circle, and a uniform point gives a spare place
    to each arm whose arc covers it. So the arcs' ends cut the circle into one span a composition.
    """
    ends = _running(remainder)
    ends = ends / ends[-1].clip(1e-300) * spare
    turns = np.floor(ends)
    wraps, ends = np.diff(turns, axis=0, prepend=0), ends - turns
    order = ends.argsort(0) * len(spare) + np.arange(len(spare))
    widths = np.diff(ends.take(order), axis=0, append=1)

    def sum_over_covering(values: Floats) -> Floats:
        steps = np.roll(values, -1, 0) - values
        return np.asarray((wraps * values).sum(0) + _running(steps.take(order)))

    needs, loss = 1.0 * (without == 0), np.log(np.where(without > 0, without, 1.0))
    possible = (widths > least_width) & (sum_over_covering(needs) == needs.sum(0))
    weights = np.where(possible, widths * np.exp(loss.sum(0) - sum_over_covering(loss)), 0.0)
    tails, after_end = _running(weights[::-1])[::-1], np.empty(weights.shape)
    after_end.put(order, tails)
    return tails[0], (np.roll(after_end, 1, 0) + (wraps * tails[0] - after_end)).clip(0)


def _running(values: Floats) -> Floats:
    """`values.cumsum(0)`, which NumPy is slow at."""
    sums = np.array(values)
    for arm in range(1, len(sums)):
        sums[arm] += sums[arm - 1]
    return sums


def _among_ties(tied: Bools, spare: Ints, without: Floats) -> tuple[Floats, Floats]:
    """As `_systematic`, when every choice of `spare` among the tied arms is equally likely."""
    contested, blocks = np.flatnonzero(tied.any(1)), np.arange(len(spare))
    if len(contested) * spare.max() * len(spare) > MAX_TIE_CELLS:
        one, other = (
            _among_ties(tied[:, at], spare[at], without[:, at]) for at in np.array_split(blocks, 2)
        )
        return np.hstack([one[0], other[0]]), np.hstack([one[1], other[1]])
    # Forwards, by the spare places given so far; then backwards, by the same.
    given = np.zeros((len(contested) + 1, spare.max() + 1, len(spare)))
    given[0, 0] = 1
    for step, arm in enumerate(contested):
        given[step + 1] = given[step] * without[arm]
        given[step + 1, 1:] += given[step, :-1] * tied[arm]
    rest, with_spare = np.zeros(given.shape[1:]), np.zeros(tied.shape)
    log_factorial, ties = _log_factorials(), tied.sum(0)
    log_choices = log_factorial[ties] - log_factorial[spare] - log_factorial[ties - spare]
    rest[spare, blocks] = np.exp(-log_choices)
    for step, arm in reversed(list(enumerate(contested))):
        taken = rest[1:] * tied[arm]
        with_spare[arm] = (given[step, :-1] * taken).sum(0)
        rest *= without[arm]
        rest[:-1] += taken
    return rest[0], with_spare


def place_limits(size: Ints, target: Interval, counts: Floats) -> Interval:
    """The fewest and most places of each arm, in a block that has at least `counts` of them."""
    fewest = np.maximum(np.floor(_snapped(target.low * size, size)), counts)
    return summing_to(size, Interval(fewest, np.ceil(_snapped(target.high * size, size))))


def summing_to(total: Ints, bounds: Interval) -> Interval:
    """Narrower bounds on parts that must add up to a total."""
    low, high = bounds.low, bounds.high
    return Interval(
        np.maximum(low, total - (high.sum(0) - high)), np.minimum(high, total - (low.sum(0) - low))
    )


def could_give(size: Ints, target: Interval, places: Interval, by_largest: bool) -> Bools:
    """Whether a target within its bounds may give a composition within its own.

    It is exact for one target and one composition. Otherwise it errs only towards yes.
    """
    ordered = (places.low <= places.high).all(0)
    quota = summing_to(size, target.map(lambda share: share * size))
    if not by_largest:
        quota, places = _cumulative(size, quota), _cumulative(size, places)
    # Either way of rounding keeps all its errors within a span of one place.
    span = (quota.low - places.high).max(0) - (quota.high - places.low).min(0)
    return np.asarray(ordered & (span <= 1 + WHOLE * size * (1 if by_largest else -1)))


def _cumulative(total: Ints, bounds: Interval) -> Interval:
    low, high = _running(bounds.low), _running(bounds.high)
    return Interval(
        np.maximum(low, total - (high[-1] - high)), np.minimum(high, total - (low[-1] - low))
    )


def nearest_within(wanted: Floats, bounds: Interval, total: Ints | int) -> Floats:
    """Parts near those wanted, that keep within their bounds and add up to a total."""
    parts = wanted.clip(bounds.low, bounds.high)
    lacking = total - parts.sum(0)
    room = np.where(lacking > 0, bounds.high - parts, parts - bounds.low)
    moved = lacking / np.maximum(room.sum(0), np.abs(lacking)).clip(1e-300)
    return np.asarray(parts + room * moved)
