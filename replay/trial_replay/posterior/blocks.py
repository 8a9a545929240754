"""π for many rows: similar rows share a grid, and any that fail a check get a safer method."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from trial_replay.numerics.arrays import Bools, Floats, Ints
from trial_replay.posterior import adaptive_quadrature, grids, panels
from trial_replay.posterior.densities import Density

BLOCK_SIZES = (512, 128, 32, 8)
MAX_DRIFT = 2.0  # in widths, from the middle row of a block
NEGLIGIBLE = -25.0  # the log of a total π that leaves the leader's as good as 1
MANY_IN_DOUBT = 8
RETRY_SLACKS = (0.25, 2.5)  # wider, finer grids for the rows that fail
MAX_CELLS = 4096  # arms × rows in a block, and arms × blocks in a pilot
BLOCK_COST = 4  # rows that take as much room as the tables of a block's first row
TABLE_CELLS = (120_000, 500_000)  # arms × rows × nodes at once, for small and for large jobs


@dataclass
class Blocks:
    """Runs of similar rows. `slack` is how many posterior widths a row may lie from the middle one."""

    start: Ints
    length: Ints
    slack: Floats

    def __getitem__(self, index: Ints | Bools | slice) -> "Blocks":
        return Blocks(self.start[index], self.length[index], self.slack[index])

    def rows(self) -> tuple[Ints, Ints]:
        """Return the index of every row in the blocks, and the index of its block."""
        block = np.repeat(np.arange(len(self.start)), self.length)
        skipped = self.start + self.length - np.cumsum(self.length)
        return np.arange(len(block)) + skipped[block], block


def log_best(arms: Density, tolerance: float) -> Floats:
    """Return log π, shaped (arms, rows) like `arms`."""
    logs, good = solve(arms, find_blocks(arms), tolerance)
    for slack in RETRY_SLACKS:
        if len(rows := np.flatnonzero(~good.all(axis=0))):
            singles = Blocks(np.arange(len(rows)), np.ones_like(rows), np.full(len(rows), slack))
            logs[:, rows], good[:, rows] = solve(arms.take(rows), singles, tolerance)
    for row in np.flatnonzero(~good.all(axis=0)):
        failed = np.flatnonzero(~good[:, row])
        logs[failed, row] = adaptive_quadrature.log_best_of(arms[:, row], failed)
    return logs


def find_blocks(arms: Density) -> Blocks:
    """Return blocks that cover the rows, each as long as the rows' similarity allows."""
    shapes = np.array([*arms.centre_width(), arms.tail_rate])
    rows = np.arange(shapes.shape[2])
    drift, first = np.zeros(len(rows)), np.ones(len(rows) + 1, bool)
    for length in BLOCK_SIZES:
        if len(rows) < 2 or length * shapes.shape[1] > MAX_CELLS:
            continue
        starts = np.arange(0, len(rows), length)
        lengths = np.minimum(len(rows) - starts, length)
        moved = np.abs(shapes - np.repeat(shapes[..., starts + lengths // 2], lengths, axis=2))
        distance = np.maximum((moved[0] + 5 * moved[1]) / shapes[1], 2 * moved[2] / shapes[2])
        worst = np.maximum.reduceat(distance.max(axis=0), starts)
        drift[rows[starts]] = np.where(worst < MAX_DRIFT, worst + 0.1, 0)
        loose = np.repeat(worst >= MAX_DRIFT, lengths)
        first[rows] = loose
        first[rows[starts]] = True
        rows, shapes = rows[loose], shapes.compress(loose, axis=2)
    starts = np.flatnonzero(first)
    return Blocks(starts[:-1], np.diff(starts), drift[starts[:-1]])


def solve(arms: Density, blocks: Blocks, tolerance: float) -> tuple[Floats, Bools]:
    """Return log π, and whether it passed its checks: both (arms, rows).

    Tail bounds come first, then a grid for all arms, then a grid for each arm still in doubt.
    Each of those last costs as much as all arms do, so where there are many, one grid in logs
    is tried before them.
    """
    logs, good = tail_bounds(arms, tolerance)
    unsettled = np.logical_or.reduceat(
        (~good & (logs > negligible(len(logs)))).any(axis=0), blocks.start
    )
    for rows, table, state, covers in tables(arms, blocks[unsettled], tolerance, None):
        values, passed = panels.all_arms(table, state, covers, tolerance)
        logs[:, rows] = np.where(passed, values, logs[:, rows])
        good[:, rows] |= passed
    if len(good) > MANY_IN_DOUBT:
        crowded = in_doubt(good, blocks).sum(axis=0) > MANY_IN_DOUBT
        for rows, table, state, _ in tables(arms, blocks[crowded], None, None):
            values, passed = panels.all_arms_in_logs(table, state)
            logs[:, rows] = np.where(passed & ~good[:, rows], values, logs[:, rows])
            good[:, rows] |= passed
    target, block = np.nonzero(in_doubt(good, blocks))
    for rows, table, state, covers in tables(arms, blocks[block], None, target):
        arm = covers.argmax(axis=0)
        values, passed = panels.one_arm(table, state, arm)
        passed &= ~good[arm, rows]
        cells = arm[passed], rows[passed]
        logs[cells], good[cells] = values[passed], True
    total = np.exp(np.maximum(logs, -700)).sum(axis=0)
    good &= np.abs(total - 1) < 2 * panels.ABSOLUTE
    return logs, good


def negligible(arms: int) -> float:
    """Return a log π so small that all of this many arms could have it, and not matter."""
    return NEGLIGIBLE - float(np.log(arms))


def in_doubt(good: Bools, blocks: Blocks) -> Bools:
    """Return whether each arm has yet to pass its checks in some row of each block."""
    return ~np.logical_and.reduceat(good, blocks.start, axis=1)


def tail_bounds(arms: Density, tolerance: float) -> tuple[Floats, Bools]:
    """Return upper bounds on log π, and where they meet the tolerance: both (arms, rows).

    To beat the leader an arm must pass some point between them, or the leader fall short of it.
    In every family a tail holds at most exp(−score²/2).
    """
    mode, width = arms.mode, arms.centre_width()[1]
    top = mode.argmax(axis=0), np.arange(mode.shape[1])
    gap = (mode[top] - mode) / (width[top] + width)
    nearest = np.minimum(arms.z_score(gap * width), -arms[top].z_score(-gap * width[top]))
    logs = np.minimum(np.log(2) - nearest**2 / 2, 0)
    good = logs < min(negligible(len(logs)), np.log(tolerance) if tolerance > 0 else -np.inf)
    good[top] = (logs > negligible(len(logs))).sum(axis=0) == 1
    return logs, good


def tables(
    arms: Density, blocks: Blocks, tolerance: float | None, target: Ints | None
) -> Iterator[tuple[Ints, panels.DensityTable, Ints, Bools]]:
    """Yield batches of blocks: their rows, what `tabulate` returns, and the arms that grids cover."""
    count = arms.fields.shape[1]
    step = MAX_CELLS // count
    for part in (slice(first, first + step) for first in range(0, len(blocks.start), step)):
        some, targets = blocks[part], None if target is None else target[part]
        plan = grids.plan(arms.take(some.start + some.length // 2), some.slack, tolerance, targets)
        for chosen, size in batches(plan.panel_counts(), (some.length + BLOCK_COST) * count):
            rows, grid = some[chosen].rows()
            edges = plan.edges(chosen, size)
            rule = panels.Quadrature(plan.centre[chosen], plan.unit[chosen], edges)
            yield rows, *panels.tabulate(arms.take(rows), grid, rule), plan.covers[:, chosen[grid]]


def batches(sizes: Ints, loads: Ints) -> Iterator[tuple[Ints, int]]:
    """Yield the indices of as many grids as fit in one table, and the panels that serve them all."""
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    # Fresh memory is slow, so large tables pay only if they are used again and again.
    room = np.clip(loads @ sizes * panels.ORDER // 8, *TABLE_CELLS)
    while len(order):
        size = int(sizes[order[0]])
        cells = np.cumsum(loads[order]) * size * panels.ORDER
        count = max(np.count_nonzero(cells < room), 1)
        yield order[:count], size
        order = order[count:]
