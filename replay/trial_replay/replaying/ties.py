"""Outcomes that tie with a decision in time: every order they could have had, or bounds on all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trial_replay.designs.band import q_band
from trial_replay.designs.compiled import CompiledDesign
from trial_replay.history.data_cuts import DataCuts
from trial_replay.history.known_outcomes import History
from trial_replay.models import SufficientStats
from trial_replay.numerics.arrays import Floats, Ints, groups
from trial_replay.numerics.intervals import Interval, log_hull
from trial_replay.replaying.recomputing import Recomputed, recompute, target_of
from trial_replay.rules import TIE_MARGIN, Doubt, Ties

MAX_ORDERS = 512

Distortion = Callable[[SufficientStats, DataCuts], SufficientStats]


@dataclass(frozen=True)
class Computation:
    """One way that some rows may have been computed: by which designs, from which outcomes."""

    designs: Sequence[CompiledDesign]
    history: History
    cuts: DataCuts
    distort: Distortion = lambda stats, cuts: stats

    def __getitem__(self, rows: Ints | slice) -> "Computation":
        return replace(self, cuts=self.cuts[rows])

    def recomputed(self, sums: Floats | None = None) -> Recomputed:
        """From what was surely known, or else from these running sums."""
        sums = self.history.sums(self.cuts, self.history.amounts) if sums is None else sums
        stats = self.distort(self.history.stats_from(sums), self.cuts)
        return recompute(self.designs, self.cuts, stats)

    def with_every_tie(self) -> Recomputed:
        """From every outcome that may have been known."""
        return self.recomputed(self.history.sums(self.cuts, self.history.amounts, "maybe"))

    def tied_sums(self, amounts: Floats) -> Floats:
        """`amounts` summed over the outcomes that tie with each row: (kinds, rows, arms)."""
        sums = self.history.sums
        return sums(self.cuts, amounts, "maybe") - sums(self.cuts, amounts)


@dataclass(frozen=True)
class Bounds(Ties):
    """The least and the most that each quantity can be, whichever tied outcomes were in."""

    log_pi: Interval


def fewest_orders(computation: Computation) -> Floats:
    """A quick lower bound for each row: how many high, and low, first outcomes each arm may add."""
    history, changes = computation.history, computation.history.changes
    high = changes.new > (0.5 if history.model.zero_or_one else history.centre[changes.arm])
    counts = computation.tied_sums(np.isnan(changes.old) * np.array([high, ~high], dtype=float))
    return np.asarray(np.exp(np.log1p(counts).sum((0, 2)).clip(max=100)).round())


def every_order(computation: Computation) -> Floats | None:
    """The running sums (kinds, orders, arms) that a single row may have seen, unless too many."""
    history = computation.history
    tied = history.seen_by(computation.cuts, "maybe") & ~history.seen_by(computation.cuts)
    changes, amounts = history.changes[tied], history.amounts[:, tied].T
    orders = {(0.0,) * (history.arms * len(history.amounts))}
    for _, rows in groups(changes.owner):
        # A participant's correction can only be in if what it corrects is.
        steps = np.zeros((len(amounts[rows]), history.arms, amounts.shape[1]))
        steps[:, changes.arm[rows][0]] = amounts[rows].cumsum(0)
        so_far = np.array(list(orders))
        for step in steps:
            orders.update(map(tuple, (so_far + step.ravel()).tolist()))
        if len(orders) > MAX_ORDERS:
            return None
    extra = np.array(sorted(orders)).reshape(len(orders), history.arms, -1).transpose(2, 0, 1)
    return np.asarray(history.sums(computation.cuts, history.amounts) + extra)


def bounds_of(computation: Computation) -> Bounds:
    """π_j is extreme when arm j gets only its best tied outcomes and the others only their worst."""
    history, sure = (
        computation.history,
        computation.history.sums(computation.cuts, computation.history.amounts),
    )
    exact = history.model.zero_or_one
    middle = 0.5 if exact else history.centre[history.changes.arm]
    rise = np.nan_to_num(history.changes.new - middle) - np.nan_to_num(history.changes.old - middle)
    up = computation.tied_sums(history.amounts * (rise > 0))
    every = computation.tied_sums(history.amounts)
    contrasts = [(up, every - up), (every - up, up)]
    contrasts += [] if exact else [(every, 0 * every), (0 * every, every)]
    extras = [0 * every, every, up, every - up] + [
        np.where(np.arange(history.arms) == arm, own, others)
        for own, others in contrasts
        for arm in range(history.arms)
    ]
    found = [computation.recomputed(history.possible(sure + extra)) for extra in extras]
    log_pi = log_hull(np.array([each.log_pi for each in found]), 0.0 if exact else TIE_MARGIN)
    extremes = SufficientStats.side_by_side([each.inputs.stats for each in found])
    base = computation.recomputed(sure).inputs.stats
    gains = (
        history.amounts[0],
        np.nan_to_num(history.changes.new) - np.nan_to_num(history.changes.old),
    )
    least, most = (computation.tied_sums(side(gains, 0)) for side in (np.minimum, np.maximum))
    return Bounds(
        Interval(base.n + least[0], base.n + most[0]),
        Interval(base.total + least[1], base.total + most[1]),
        extremes,
        log_pi.map(lambda bound: np.minimum(bound, 0)),
    )


def target_range(computation: Computation) -> Interval:
    """The target that a single row may have had, given its ties: (arms,)."""
    if (orders := every_order(computation)) is not None:
        q = target_of(
            computation.designs,
            computation[np.zeros(orders.shape[1], dtype=int)].recomputed(orders),
        )
        return Interval(np.fmin.reduce(q), np.fmax.reduce(q))
    found, bounds = computation.recomputed(), bounds_of(computation)
    if not found.inputs.adaptive[0]:
        return Interval(*target_of(computation.designs, found)[[0, 0]])
    compiled = computation.designs[found.version[0]]
    return q_band(compiled, found.inputs, bounds.log_pi, Doubt(bounds)).hull()[0]
