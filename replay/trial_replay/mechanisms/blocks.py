"""`kind = "blocks"`: permuted blocks, of fixed or random size."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from trial_ledger.design import Design, require
from trial_replay.mechanisms import Mechanism, Sequences
from trial_replay.numerics.arrays import Bools, Floats, Ints, any_arm
from trial_replay.numerics.block_cuts import BlockedArms, misfit
from trial_replay.numerics.block_places import MAX_PLACES, WHOLE, chance_and_places, nearest_within
from trial_replay.numerics.block_targets import TargetSearch
from trial_replay.numerics.intervals import Interval
from trial_replay.numerics.monte_carlo import could_give

MAX_SIZES = 16
MAX_HIDDEN_PLACES = 400
"""The most that several sizes may add up to. The work for each participant grows with that sum."""
STRAY_Z = 2
"""A sequence whose arms are this many standard errors from q may have had another target."""
RARE = 0.02
"""So may one with an arm whose q was less than this share of a place."""
UNEVEN_TAIL = 1e-7
"""How unlikely the number of blocks of one size must be, to count against equally likely sizes."""
MAX_ROWS_SIZED = 2000
"""Sizes that only the recorded q shows are counted in this many rows, which is plenty."""


class Blocks(Mechanism):
    """q is the arm's share of the places left, averaged over the blocks that may be under way.

    Step by step, the state is the chance of each size and number of places used, followed by the
    latest arms, newest first. After a forbidden arm the sequence is adrift, as if in a block of
    size 0, until a new block has surely begun. Meanwhile q is the target.
    """

    description = "permuted blocks"
    restarts = True
    settles_q = True

    sizes: Annotated[
        list[Annotated[int, Field(ge=1, le=MAX_PLACES)]], Field(min_length=1, max_length=MAX_SIZES)
    ]
    rounding: Literal["systematic", "largest-remainder"] | None = None
    """How spare places are given, where ρ·size is not whole. Systematic, if left out."""

    def check(self, design: Design) -> None:
        super().check(design)
        rule, sizes = design.allocation.rule, self.sizes
        require(
            rule == "fixed" or design.updates.when != "continuous",
            "mechanism.kind",
            "blocks",
            f"the {rule} rule with updates.when = 'continuous' would start a new block for "
            "almost everyone; update in batches, or use another mechanism",
        )
        require(len(set(sizes)) == len(sizes), "mechanism.sizes", sizes, "a size is repeated")
        require(max(sizes) > 1, "mechanism.sizes", sizes, "a block of one restricts nothing")
        too_many = f"several sizes may add up to at most {MAX_HIDDEN_PLACES}"
        require(
            len(sizes) == 1 or sum(sizes) <= MAX_HIDDEN_PLACES, "mechanism.sizes", sizes, too_many
        )

    @property
    def _by_largest(self) -> bool:
        return self.rounding == "largest-remainder"

    def _layout(self) -> tuple[Ints, Ints]:
        """The size and the places used that each chance in the state stands for."""
        lengths = [*self.sizes, max(self.sizes)]
        return np.repeat([*self.sizes, 0], lengths), np.concatenate([*map(np.arange, lengths)])

    def start(self, arms: int) -> Floats:
        size, used = self._layout()
        return np.append(((used == 0) & (size > 0)) / len(self.sizes), np.zeros(max(self.sizes)))

    def _under_way(self, target: Floats, state: Floats) -> tuple[Ints, Ints, Floats]:
        """Each block that may be under way: its row, its place in the state, and q (arms, blocks)."""
        size, used = self._layout()
        arms, latest = target.shape[1], len(size)
        row, at = np.nonzero(state[:, : sum(self.sizes)])
        size, used = size[at], used[at]
        block = np.repeat(np.arange(len(row)), used)
        back = np.arange(len(block)) - (used.cumsum() - used)[block]
        given = state[row[block], latest + back].astype(np.int64)
        counts = np.bincount(given * len(row) + block, None, arms * len(row)).reshape(arms, -1)
        left = chance_and_places(size, target.T.take(row, 1), counts, self._by_largest)[1]
        return row, at, left / (size - used)

    def q(self, target: Floats, state: Floats) -> Floats:
        row, at, each = self._under_way(target, state)
        q = np.column_stack([np.bincount(row, arm, len(state)) for arm in each * state[row, at]])
        adrift = any_arm(state[:, sum(self.sizes) : -max(self.sizes)] > 0)
        return np.where(adrift[:, None], target, q)

    def after(self, state: Floats, arm: Ints, target: Floats) -> Floats:
        size, used = self._layout()
        row, at, each = self._under_way(target, state)
        chances, drawn = np.array(state[:, : len(size)]), target[np.arange(len(arm)), arm]
        chances[row, at] *= each[arm[row], np.arange(len(row))]
        chances[:, size == 0] *= np.where(drawn > 0, drawn, 1.0)[:, None]
        chances[~chances.any(-1)] = size == 0
        # Each block moves on a place, and one that is full rolls over to the next size's first.
        chances = np.roll(chances / chances.sum(-1, keepdims=True), 1, -1)
        ended = chances[:, used == 0].sum(-1, keepdims=True)
        chances[:, used == 0] = ended * (size[used == 0] > 0) / len(self.sizes)
        return np.column_stack([chances, arm, state[:, len(size) : -1]])

    def states(self, sequences: Sequences) -> Floats:
        """Each row's q given the earlier arms, unless another reading fits its sequence better."""
        q = self._marginal_q(sequences)
        if sequences.target_range:
            self._allow_other_targets(sequences, q)
        if recorded := sequences.recorded_q:
            for reading in (self._known_q, self._sized_q):
                if (rows := _totals(sequences, misfit(q, recorded)) > 0).any():
                    _keep_closer(own := sequences[rows], q, rows, reading(own))
            bounds = sequences.target_bounds()
            wide = _totals(sequences, any_arm(bounds.high - bounds.low > 2 * WHOLE)) > 0
            if (rows := wide & (_totals(sequences, misfit(q, recorded) >= 1) > 0)).any():
                q[rows] = self._with_fitted_target(sequences[rows], recorded[rows], q[rows])
        return q

    def _arms(self, sequences: Sequences) -> BlockedArms:
        cut = _recorded_cut(sequences, self.sizes)
        return BlockedArms(cut.first, sequences.arm, sequences.target, cut.sizes, self._by_largest)

    def _known_q(self, sequences: Sequences) -> Floats:
        """q as a system has it that knows its blocks' sizes and compositions."""
        return (
            self._arms(sequences).known_cutting(sequences.target_bounds(), sequences.recorded_q).q
        )

    def _marginal_q(self, sequences: Sequences) -> Floats:
        """q as a system has it that knows only the earlier arms, and any recorded blocks."""
        return self._arms(sequences).marginal_q()

    def _sized_q(self, sequences: Sequences) -> Floats:
        """q as a system has it that knows its blocks' sizes, and sums over their compositions."""
        if len(self.sizes) == 1 or sequences.recorded_q is None:
            return self._marginal_q(sequences)
        return self._arms(sequences).sized_cutting(sequences.recorded_q).q

    def _with_fitted_target(self, sequences: Sequences, recorded: Interval, q: Floats) -> Floats:
        """q under the one target for each sequence, within its bounds, that best fits the record."""
        first, given = sequences.first, sequences.arm[:, None] == np.arange(q.shape[1])
        bounds, counts = sequences.target_bounds()[first], _totals(sequences, given)[first]
        readings = (self._sized_q, self._marginal_q)[: len(self.sizes)]
        searches = [
            TargetSearch(first, recorded, bounds, partial(_q_under, each, sequences))
            for each in readings
        ]
        shares = counts / counts.sum(-1, keepdims=True)
        for start in searches[0].starts(sequences.target[first], shares):
            for search in searches:
                if not (rows := _totals(sequences, misfit(q, recorded) >= 1) > 0).any():
                    return q
                _keep_closer(sequences[rows], q, rows, search.q_from(start, rows[first]))
        return q

    def _allow_other_targets(self, sequences: Sequences, q: Floats) -> None:
        """Replace q in the sequences whose arms suggest another target within the bounds.

        First try the target nearest to the arms' shares. If that does not explain them, take the
        compositions as they turned out.
        """
        bounds, size = sequences.target_bounds(), max(self.sizes)
        width = (bounds.high - bounds.low).max(-1)
        wide = _totals(sequences, width > 2 * WHOLE) > 0
        given = sequences.arm[:, None] == np.arange(q.shape[1])

        def has_rare_arm() -> Bools:
            return _totals(sequences, q[given] <= np.minimum(size * width, RARE / size)) > 0

        def strays() -> Bools:
            excess, variance = _totals(sequences, given - q), _totals(sequences, q * (1 - q))
            return any_arm(excess**2 > STRAY_Z**2 * variance + WHOLE)

        if (rows := wide & (strays() | has_rare_arm())).any():
            counts = _totals(own := sequences[rows], given[rows]).T
            nearest = nearest_within(counts / counts.sum(0), bounds[rows].map(np.transpose), 1).T
            _keep_likelier(own, q, rows, self._marginal_q(replace(own, target=nearest)))
        # By largest remainders the arms' shares are not the target, so the nearest may be wrong.
        if (rows := wide & (has_rare_arm() | (self._by_largest and strays()))).any():
            _keep_likelier(own := sequences[rows], q, rows, self._known_q(own))

    def problems(self, sequences: Sequences) -> dict[str, Bools]:
        if sequences.block is None and sequences.block_size is None:
            return {}
        found = _recorded_cut(sequences, self.sizes).problems
        return {words: rows for words, rows in found.items() if rows.any()}

    def improbable(self, sequences: Sequences) -> dict[str, Bools]:
        """The rows in blocks whose sizes, as far as the record shows them, were not equally likely."""
        if len(self.sizes) == 1:
            return {}
        cut = _recorded_cut(sequences, self.sizes)
        rows, possible = cut.is_recorded, (cut.sizes[..., None] == self.sizes).any(1)
        sequence = np.cumsum(sequences.first)
        possible, starts = possible[rows[cut.first]], np.flatnonzero(cut.first & rows)
        if not rows.any() and (recorded := sequences.recorded_q):
            bounds = sequences.target_bounds()
            rows = _totals(sequences, any_arm(bounds.high - bounds.low > 2 * WHOLE)) == 0
            rows &= np.cumsum(rows) <= MAX_ROWS_SIZED
            if rows.any():
                possible, starts = self._sizes_by_q(sequences[rows], recorded[rows])
                starts = np.flatnonzero(rows)[starts]
        shown = possible.any(-1)
        possible, owner = possible[shown], sequence[starts[shown]]
        if counts := self._uneven(possible):
            return {f"fell in blocks too uneven for equally likely sizes ({counts})": rows}
        enough = np.log(UNEVEN_TAIL) / -np.log(len(self.sizes))
        for each in np.flatnonzero(np.bincount(owner) >= enough):
            if counts := self._uneven(possible[owner == each]):
                words = (
                    f"fell in one sequence's blocks, too uneven for equally likely sizes ({counts})"
                )
                return {words: rows & (sequence == each)}
        return {}

    def _uneven(self, possible: Bools) -> str:
        """The number of blocks of each size in words, if chance cannot account for it."""
        if not (blocks := len(possible)):
            return ""
        least, most = possible[possible.sum(-1) == 1].sum(0), possible.sum(0)
        equal = np.ones(len(most)) / len(most)
        if could_give(least / blocks, most / blocks, blocks + 0 * equal, equal, UNEVEN_TAIL).all():
            return ""
        return ", ".join(f"{n} of size {size}" for n, size in zip(least, self.sizes, strict=True))

    def _sizes_by_q(self, sequences: Sequences, recorded: Interval) -> tuple[Bools, Ints]:
        """The sizes that each block may have had by its recorded q, and the row that it starts at."""
        arms = self._arms(sequences)
        known = arms.known_cutting(sequences.target_bounds(), recorded)
        sized = arms.sized_cutting(recorded)
        is_marginal, is_known, is_sized = (
            _totals(sequences, misfit(q, recorded) >= 1) == 0
            for q in (arms.marginal_q(), known.q, sized.q)
        )
        possible = np.zeros((len(sequences.arm), len(self.sizes)), dtype=bool)
        for blocks in (known.fitting, sized.fitting):
            at, size = np.nonzero(blocks.size[:, None] == self.sizes)
            possible[blocks.start[at], size] = True
        possible[is_marginal | ~(is_known | is_sized)] = True
        starts = known.starts[is_known[known.starts]], sized.starts[~is_known[sized.starts]]
        first = np.concatenate(starts)
        return possible.take(first, 0), first


def _totals(sequences: Sequences, values: Floats | Bools) -> Floats:
    """For each row, the sum of the values over its whole sequence."""
    sums = np.add.reduceat(values, np.flatnonzero(sequences.first), dtype=float)
    return np.asarray(sums[np.cumsum(sequences.first) - 1])


def _q_under(
    reading: Callable[[Sequences], Floats], sequences: Sequences, rows: Bools, target: Floats
) -> Floats:
    return reading(replace(sequences[rows], target=target))


def _keep_closer(own: Sequences, q: Floats, rows: Bools, other: Floats) -> None:
    """Put `other` in q's rows for each sequence where it leaves fewer unlike the record."""
    if recorded := own.recorded_q:
        # A row that is plainly out counts for more than one that another notation might explain.
        more = (recorded.high - recorded.low) / 2
        wider = Interval(recorded.low - more, recorded.high + more)
        new, old = (misfit(each, recorded) + 4 * misfit(each, wider) for each in (other, q[rows]))
        better = _totals(own, new) < _totals(own, old)
        q[np.flatnonzero(rows)[better]] = other[better]


def _keep_likelier(own: Sequences, q: Floats, rows: Bools, other: Floats) -> None:
    """Put `other` in q's rows for each sequence that it makes likelier, and fits no worse."""
    chances = (each[np.arange(len(other)), own.arm].clip(1e-300) for each in (other, q[rows]))
    better = _totals(own, np.subtract(*map(np.log, chances))) > 0
    if recorded := own.recorded_q:
        better &= _totals(own, misfit(other, recorded)) <= _totals(own, misfit(q[rows], recorded))
    q[np.flatnonzero(rows)[better]] = other[better]


@dataclass(frozen=True)
class _Cut:
    """Sequences, split wherever the record says that a block begins."""

    first: Bools
    sizes: Ints
    """The sizes that each part's blocks may have, padded with 0: (parts, choices)."""
    problems: dict[str, Bools]
    is_recorded: Bools
    """The rows whose block the record gives."""


def _recorded_cut(sequences: Sequences, sizes: list[int]) -> _Cut:
    """Cut by `block` in the sequences that have it at every row, or else likewise by `block_size`."""
    row = np.arange(len(sequences.arm))
    block = np.full(len(row), -1) if sequences.block is None else sequences.block
    size = np.zeros_like(row) if sequences.block_size is None else sequences.block_size
    by_block = _totals(sequences, block < 0) == 0
    by_size = ~by_block & (_totals(sequences, size <= 0) == 0)
    first = sequences.first | (np.diff(block * by_block + size * by_size, prepend=0) != 0)
    first |= by_size & ((row - np.maximum.accumulate(row * first)) % size.clip(1) == 0)

    begins, part = np.flatnonzero(first), np.cumsum(first) - 1
    length, is_block = np.diff(begins, append=len(row)), (by_block | by_size)[begins]
    is_last = np.append(sequences.first[begins[1:]], True)
    stated = np.maximum.reduceat(size, begins) * is_block
    unstated, listed = is_block & (stated == 0), np.isin(length, sizes)
    known = np.where(unstated & listed & ~is_last, length, stated * (stated <= MAX_PLACES))
    choices = np.array(sizes) * (
        np.array(sizes) >= (length * is_block).clip(0, max(sizes))[:, None]
    )
    choices[known > 0] = known[known > 0, None] * (np.arange(len(sizes)) == 0)

    mixed = is_block & np.logical_or.reduceat((size > 0) & (size != stated[part]), begins)
    long, short = (stated > 0) & (length > stated), ~is_last & (length < stated)
    odd_length = unstated & ~listed & (~is_last | (length > max(sizes)))
    odd_size = (size > 0) & ~np.isin(size, sizes)
    problems = {
        f"recorded a block size that is not among the design's {sizes}": odd_size,
        f"fell in a block whose length is not among the design's sizes {sizes}": odd_length[part],
        "fell in a block that was recorded with more than one size": mixed[part],
        "fell in a block that was longer than its recorded size": long[part],
        "fell in a block that ended short of its recorded size": short[part],
    }
    return _Cut(first, choices[:, choices.any(0)], problems, by_block | by_size)


KIND = Blocks
