"""Recorded arms, cut into permuted blocks: q over every way of cutting them, or under the best one.

An arm that no cutting allows is a break, and has q = 0. The next block may then begin at any row
that a block of the largest size would reach, so a wrong, missing or extra row breaks only once.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import exp, inf, log1p

import numpy as np

from trial_replay.numerics.arrays import Bools, Columns, Floats, Ints, any_arm
from trial_replay.numerics.block_places import (
    MAX_PLACES,
    WHOLE,
    chance_and_places,
    could_give,
    nearest_within,
    place_limits,
    summing_to,
)
from trial_replay.numerics.intervals import Interval, either

CELLS = 2**15
"""About how many cells, of blocks by arms, are worked on at once."""
LogChance = Callable[[Ints, Ints, Ints], Floats]
"""From the starts, sizes and lengths so far of some blocks, the log chance of their arms."""


@dataclass(frozen=True)
class Candidates(Columns):
    """Blocks that a cutting may hold, in the order of their starts."""

    start: Ints
    size: Ints
    length: Ints
    """How many rows it can account for."""


@dataclass(frozen=True)
class Cuttings:
    """Every way of cutting the arms into blocks."""

    blocks: Candidates
    log_weight: Floats
    """By row, with `log_scale` added: the log chance of the earlier arms and of a block's start."""
    log_scale: Floats
    """Whole numbers, kept apart so that a long sequence loses no precision."""
    breaks: Bools
    adrift: Bools
    """The rows after a break at which the next block may not yet have begun."""


@dataclass(frozen=True)
class FittedCutting:
    """The cutting that best fits a recorded q."""

    q: Floats
    starts: Ints
    fitting: Candidates
    """Every block whose own rows fit the record, whether or not it is in this cutting."""


class BlockedArms:
    """Runs of arms, each of which begins with a new block and has one target throughout."""

    def __init__(
        self, first: Bools, arm: Ints, target: Floats, sizes: Ints, by_largest: bool
    ) -> None:
        """`sizes` is (runs, choices): the equally likely sizes of a run's blocks, padded with 0."""
        self._arm, self._by_largest, self._sizes = arm, by_largest, sizes
        self._begins, self._run = np.flatnonzero(first), np.cumsum(first) - 1
        self._ends = np.append(self._begins[1:], len(arm))
        self._target = np.ascontiguousarray(target[self._begins].T)
        arms = len(self._target)
        self._given = np.zeros((arms, len(arm) + 1), dtype=np.int32)
        self._given[arm, np.arange(len(arm)) + 1] = 1
        self._given.cumsum(1, out=self._given)
        self._batch = max(CELLS // arms, 512)

    def marginal_q(self) -> Floats:
        """Each row's q given the earlier arms, over all cuttings and compositions: (rows, arms)."""
        cuttings = self._cuttings(self._log_chance)
        blocks, q = cuttings.blocks, np.zeros((len(self._target), len(self._arm)))
        stop = blocks.start + np.minimum(blocks.length + 1, blocks.size)
        stop = np.minimum(stop, self._ends[self._run[blocks.start]])
        for rows, at, row in self._cells(blocks.start, stop):
            start, size, place = blocks.start[at], blocks.size[at], row - rows.start
            log_chance, left = self._chance_and_places(start, size, row - start)
            log_chance += cuttings.log_weight[start]
            log_chance += cuttings.log_scale[start] - cuttings.log_scale[row]
            top = np.full(rows.stop - rows.start, -np.inf)
            np.maximum.at(top, place, log_chance)
            left *= np.exp(log_chance - top[place]) / (size - (row - start))
            q[:, rows] = [np.bincount(place, each, len(top)) for each in left]
        q[:, cuttings.adrift] = self._target[:, self._run[cuttings.adrift]]
        return np.asarray((q / q.sum(0)).T)

    def sized_cutting(self, recorded: Interval) -> FittedCutting:
        """The cutting nearest to `recorded`, if q is given a block's size but not its composition."""
        blocks, stop = self._steps(self._cuttings(self._log_chance))
        return self._fitted(
            blocks, stop, lambda at, row: self._q_in(blocks[at], row), recorded, 1e3
        )

    def known_cutting(self, target: Interval, recorded: Interval | None) -> FittedCutting:
        """The cutting and compositions that leave fewest rows' q outside `recorded`.

        The compositions may be those of any target within the bounds. All are (rows, arms).
        """
        bounds = Interval(
            np.minimum.reduceat(target.low, self._begins).T.copy(),
            np.maximum.reduceat(target.high, self._begins).T.copy(),
        )
        cuttings = self._cuttings(lambda *block: self._possible(bounds, *block))
        blocks, stop = self._steps(cuttings)
        nested = _nested(recorded) if recorded else ()
        batches = (blocks[at : at + self._batch] for at in range(0, len(stop), self._batch))
        places = np.hstack([self._composition(each, bounds, nested) for each in batches])

        def q_at(at: Ints, row: Ints) -> Floats:
            return self._known_q(blocks[at], places.take(at, 1), row)

        return self._fitted(blocks, stop, q_at, recorded)

    def _fitted(
        self,
        blocks: Candidates,
        stop: Ints,
        q_at: Callable[[Ints, Ints], Floats],
        recorded: Interval | None,
        by_distance: float = 0.0,
    ) -> FittedCutting:
        """`by_distance` weighs how far q is out, so that a target a little off finds the same cutting."""
        # Among cuttings that fit equally, take one with few blocks and few rows in no block.
        cost = np.where(blocks.size > 0, 1e-9, 1e-6)
        if recorded:
            for _, at, row in self._cells(blocks.start, stop):
                q, own = q_at(at, row), recorded[row]
                np.add.at(cost, at, misfit(q, own))
                if by_distance:
                    distance = np.nansum(np.abs(q - q.clip(own.low, own.high)), -1)
                    np.add.at(cost, at, by_distance * distance)
        best = cheapest_path(blocks.start, stop, cost)
        q = np.empty((len(self._arm), len(self._target)))
        for _, at, row in self._cells(blocks.start[best], stop[best]):
            q[row] = q_at(best[at], row)
        return FittedCutting(q, blocks.start[best], blocks[cost < 1])

    def _counts(self, start: Ints, stop: Ints) -> Ints:
        return np.subtract(self._given.take(stop, 1), self._given.take(start, 1), dtype=np.int64)

    def _chance_and_places(self, start: Ints, size: Ints, length: Ints) -> tuple[Floats, Floats]:
        target, counts = self._target.take(self._run[start], 1), self._counts(start, start + length)
        return chance_and_places(size, target, counts, self._by_largest)

    def _log_chance(self, start: Ints, size: Ints, length: Ints) -> Floats:
        return self._chance_and_places(start, size, length)[0]

    def _possible(self, bounds: Interval, start: Ints, size: Ints, length: Ints) -> Floats:
        """0 for the blocks that some target within the bounds could give, and −∞ for the others."""
        target = bounds.map(lambda each: each.take(self._run[start], 1))
        places = place_limits(size, target, 1.0 * self._counts(start, start + length))
        possible = could_give(size, target, places, self._by_largest)
        # With one target, an unfinished block can be judged exactly.
        exact = possible & (length < size) & (target.high - target.low <= 2 * WHOLE).all(0)
        possible[exact] = self._log_chance(start[exact], size[exact], length[exact]) > -np.inf
        return np.where(possible, 0.0, -np.inf)

    def _measure(self, starts: Ints, log_chance: LogChance) -> tuple[Ints, Floats]:
        """For each start and size: the rows that a block accounts for, and a whole one's log chance."""
        size = self._sizes[self._run[starts]]
        length, whole = np.zeros_like(size), np.full(size.shape, -np.inf)
        at, size = np.nonzero(size), size[size > 0]
        start = starts[at[0]]
        most = np.minimum(size, self._ends[self._run[start]] - start)
        found = log_chance(start, size, most)
        whole[at] = np.where(most == size, found, -np.inf)
        least = np.where(found > -np.inf, most, 0)
        while len(unsure := np.flatnonzero(most - least > 1)):
            middle = (least[unsure] + most[unsure]) // 2
            fits = log_chance(start[unsure], size[unsure], middle) > -np.inf
            least[unsure[fits]], most[unsure[~fits]] = middle[fits], middle[~fits]
        length[at] = least
        return length, whole

    def _cuttings(self, log_chance: LogChance) -> Cuttings:
        """The forward recursion over the rows at which a block may begin."""
        rows, choices = len(self._arm), self._sizes.shape[1]
        lengths, wholes = np.zeros((rows, choices), dtype=np.int64), np.zeros((rows, choices))
        furthest = np.full(rows, -1)

        def measure(starts: Ints) -> None:
            for at in range(0, len(starts), batch := self._batch // choices):
                some = starts[at : at + batch]
                lengths[some], wholes[some] = self._measure(some, log_chance)
                wholes[some] -= np.log((self._sizes[self._run[some]] > 0).sum(-1, keepdims=True))
                furthest[some] = some + lengths[some].max(-1)

        # Until a break, blocks begin only at multiples of the sizes' common divisor.
        offset = np.arange(rows) - self._begins[self._run]
        measure(np.flatnonzero(offset % np.gcd.reduce(self._sizes, -1)[self._run] == 0))
        own = self._target[self._arm, self._run]
        log_drawn = np.log(np.where(own > 0, own, 1.0))
        weight, rescaled = [-inf] * rows, np.zeros(rows)
        breaks, adrift = np.zeros(rows, dtype=bool), np.zeros(rows, dtype=bool)
        for begin, end, sizes in zip(
            self._begins.tolist(), self._ends.tolist(), self._sizes.tolist(), strict=True
        ):
            weight[begin], explained = 0.0, begin
            for row in range(begin, end):
                if (here := weight[row]) > -inf:
                    if furthest.item(row) < 0:
                        measure(row + np.flatnonzero(furthest[row : row + self._batch] < 0))
                    explained = max(explained, furthest.item(row))
                    if abs(here) > 64:
                        rescaled[row], ahead = (scale := round(here)), slice(row, row + max(sizes))
                        weight[ahead], here = [each - scale for each in weight[ahead]], here - scale
                    for size, whole in zip(sizes, wholes[row].tolist(), strict=True):
                        if whole > -inf and row + size < end:
                            weight[row + size] = _log_add(weight[row + size], here + whole)
                if explained <= row:
                    explained = min(row + max(sizes), end)
                    breaks[row] = adrift[row + 1 : explained] = True
                    last = min(explained, end - 1)
                    weight[row + 1 : last + 1] = log_drawn[row:last].cumsum().tolist()
        log_weight = np.array(weight)
        start, choice = np.nonzero((log_weight > -np.inf)[:, None] & (self._sizes > 0)[self._run])
        blocks = Candidates(start, self._sizes[self._run[start], choice], lengths[start, choice])
        return Cuttings(blocks, log_weight, rescaled.cumsum(), breaks, adrift)

    def _cells(self, start: Ints, stop: Ints) -> Iterator[tuple[slice, Ints, Ints]]:
        """Stretches of rows, each with every pair of a block and one of its rows that lies there."""
        rows = len(self._arm)
        covering = (np.bincount(start, None, rows + 1) - np.bincount(stop, None, rows + 1)).cumsum()
        edges = np.flatnonzero(np.diff(covering[:-1].cumsum() // self._batch, prepend=-1))
        for low, high in pairwise([*edges.tolist(), rows]):
            near = np.arange(*np.searchsorted(start, [low - MAX_PLACES, high]))
            first = start[near].clip(low)
            count = (stop[near].clip(None, high) - first).clip(0)
            row = np.arange(count.sum()) + np.repeat(first - (count.cumsum() - count), count)
            yield slice(low, high), np.repeat(near, count), row

    def _steps(self, cuttings: Cuttings) -> tuple[Candidates, Ints]:
        """The blocks that end whole, with their run or at a break, and the row that follows each.

        A row that is adrift is a step too, with size 0.
        """
        blocks, adrift = cuttings.blocks, np.flatnonzero(cuttings.adrift)
        stop = blocks.start + blocks.length
        ended = (blocks.length == blocks.size) | (stop == self._ends[self._run[blocks.start]])
        broken = ~ended & np.append(cuttings.breaks, False)[stop]
        kept = ended | broken
        steps = Candidates.joined([blocks[kept], Candidates(adrift, 0 * adrift, 0 * adrift + 1)])
        order = np.argsort(steps.start, kind="stable")
        return steps[order], np.append((stop + broken)[kept], adrift + 1)[order]

    def _composition(
        self, blocks: Candidates, bounds: Interval, recorded_bounds: Sequence[Interval]
    ) -> Floats:
        """Each block's places, (arms, blocks). Those that its arms and q leave open are shared."""
        places = 1.0 * self._counts(blocks.start, blocks.start + blocks.length)
        unfinished = blocks.length < blocks.size
        blocks, size = blocks[unfinished], blocks.size[unfinished]
        run = self._run[blocks.start]
        target = bounds.map(lambda each: each.take(run, 1))
        limits = place_limits(size, target, places[:, unfinished])
        for q in recorded_bounds:
            stated = self._stated_places(blocks, q, limits)
            limits = either(could_give(size, target, stated, self._by_largest), stated, limits)
        places[:, unfinished] = nearest_within(self._target[:, run] * size, limits, size)
        return places

    def _stated_places(self, blocks: Candidates, recorded: Interval, limits: Interval) -> Interval:
        """The limits on each arm's places, narrowed to those that fit its recorded q, if any do."""
        fewest, most = limits.low.copy(), limits.high.copy()
        for used in range(blocks.length.max(initial=0)):
            at = np.flatnonzero(blocks.length > used)
            start, left = blocks.start[at], blocks.size[at] - used
            counts, q = self._counts(start, start + used), recorded[start + used]
            low = np.fmax(fewest[:, at], np.ceil(counts + q.low.T * left - WHOLE))
            high = np.fmin(most[:, at], np.floor(counts + q.high.T * left + WHOLE))
            fewest[:, at] = np.where(low <= high, low, fewest[:, at])
            most[:, at] = np.where(low <= high, high, most[:, at])
        return summing_to(blocks.size, Interval(fewest, most))

    def _q_in(self, blocks: Candidates, row: Ints) -> Floats:
        """q at a row of each block, over its compositions: (blocks, arms)."""
        left = self._chance_and_places(blocks.start, blocks.size.clip(1), row - blocks.start)[1]
        left[:, blocks.size == 0] = self._target[:, self._run[row[blocks.size == 0]]]
        return np.asarray((left / left.sum(0).clip(1e-300)).T)

    def _known_q(self, blocks: Candidates, places: Floats, row: Ints) -> Floats:
        """q at a row of each block, whose places are known: (blocks, arms)."""
        left = places - self._counts(blocks.start, row)
        broken = np.flatnonzero(row == blocks.start + blocks.length)
        left[self._arm[row[broken]], broken] = 0
        left[:, blocks.size == 0] = self._target[:, self._run[row[blocks.size == 0]]]
        return np.asarray((left / left.sum(0).clip(1e-300)).T)


def misfit(q: Floats, recorded: Interval) -> Floats:
    """1 for each row in which a q lies outside its recorded bounds. NaN bounds hold anything.

    A little is added if it lies outside their middle half, so that of two fits the closer wins.
    """
    far, near = (any_arm((q < each.low) | (q > each.high)) for each in _nested(recorded))
    return np.asarray(far + 2.0**-12 * near)


def _nested(bounds: Interval) -> tuple[Interval, Interval]:
    """The bounds, and their middle half."""
    quarter = (bounds.high - bounds.low) / 4
    return bounds, Interval(bounds.low + quarter, bounds.high - quarter)


def _log_add(one: float, other: float) -> float:
    return one + log1p(exp(other - one)) if one > other else other + log1p(exp(one - other))


def cheapest_path(start: Ints, stop: Ints, cost: Floats) -> Ints:
    """The steps that lead from the first row past the last at least cost. `start` is sorted."""
    starts, row = start.tolist(), int(stop.max())
    least, arrival = [0.0] + [inf] * row, [0] * (row + 1)
    for step, (begin, end, price) in enumerate(
        zip(starts, stop.tolist(), cost.tolist(), strict=True)
    ):
        if least[begin] + price < least[end]:
            least[end], arrival[end] = least[begin] + price, step
    path = []
    while row:
        path.append(arrival[row])
        row = starts[arrival[row]]
    return np.array(path[::-1])
