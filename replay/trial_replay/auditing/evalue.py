"""An e-value against "each arm was drawn with its q", valid however the trial adapted or ended.

For any alternative r that is fixed before the assignment A is seen, Π r(A)/q(A) over any fixed
window of decisions has mean at most one. So has a weighted mixture of such products, and by
Ville's inequality an honest trial takes it past 1/α with probability at most α.

References
----------
Ramdas, Grünwald, Vovk and Shafer (2023). Game-theoretic statistics and safe anytime-valid
inference. Statistical Science 38, 576-601.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from trial_replay.arrays import Bools, Floats, Ints

BLOCK, BLOCKS_IN_CHUNK = 16, 512
CHUNK = BLOCK * BLOCKS_IN_CHUNK
POWERS = (0.0, 0.5, 0.8, 1.25, 2.0, 4.0)
TILTS = (0.2, 0.5, 0.8, 1.25, 2.0, 5.0)
OVERRIDES = (0.01, 0.05, 0.2, 0.7)
SMALLEST_Q = 1e-30
EARLY_WINDOWS = 16
"""Windows of one length weigh about the same up to this many, and less and less after that."""


@dataclass(frozen=True)
class Suspicion:
    """The alternative and the window of decisions that weigh most in the mixture."""

    log_share: float
    alternative: str
    start: int
    stop: int


class EValue:
    """Takes the decisions in order, CHUNK at a time, so that memory does not grow with the trial."""

    def __init__(self, arms: list[str]) -> None:
        self._pairs = np.array(list(combinations(range(len(arms)), 2))).T
        families = [
            [f"q raised to a power near {power:g}" for power in POWERS],
            [
                f"{'more' if tilt > 1 else 'fewer'} on arm {arm} than q gives"
                for tilt in TILTS
                for arm in arms
            ],
            [f"about {share:.0%} overridden to arm {arm}" for share in OVERRIDES for arm in arms],
            [f"arms {arms[one]} and {arms[other]} swapped" for one, other in self._pairs.T],
        ]
        self._names = [name for family in families for name in family]
        self._log_weights = -np.log(
            [len(families) * len(family) for family in families for _ in family]
        )
        self._totals: list[Floats] = []
        self._terms: list[float] = []
        self.suspicion = Suspicion(-np.inf, "", 0, 0)

    def add(self, q: Floats, eligible: Bools, arm: Ints, upper: Floats) -> None:
        """`q` shapes the alternatives. `upper` bounds the assigned arm's true q, or is NaN to skip."""
        blocks = self._block_sums(q, eligible, arm, upper)
        first = len(self._totals) * BLOCKS_IN_CHUNK
        self._mix(blocks, 0, first)
        self._mix_pairs(blocks, 0, first, BLOCKS_IN_CHUNK)
        self._totals.append(blocks.sum(0))

    def finish(self) -> float:
        """The e-value's natural logarithm. Half the weight is on the whole trial."""
        totals = np.array(self._totals)
        self._include(totals.sum(0)[None] + np.log(0.5), np.array([0]), len(totals) * CHUNK)
        self._mix_pairs(totals, BLOCKS_IN_CHUNK.bit_length() - 1, 0, 2 * len(totals))
        return float(np.logaddexp.reduce(self._terms))

    def _mix_pairs(self, sums: Floats, level: int, first: int, widest: int) -> None:
        """Windows of twice, four times, ... the length of `sums`, each overlapping the next by half."""
        while widest > 1 and len(sums) > 1:
            pairs = sums + np.vstack([sums[1:], 0 * sums[:1]])
            self._mix(pairs[:-1], level + 1, first)
            sums, level, first, widest = pairs[::2], level + 1, first // 2, widest // 2

    def _mix(self, sums: Floats, level: int, first: int) -> None:
        place = first + np.arange(len(sums))
        by_place = EARLY_WINDOWS / ((place + EARLY_WINDOWS) * (place + EARLY_WINDOWS + 1.0))
        by_length = 4 / ((level + 4) * (level + 5))
        step = BLOCK << max(level - 1, 0)
        self._include(
            sums + np.log(0.5 * by_length * by_place)[:, None], place * step, BLOCK << level
        )

    def _include(self, log_terms: Floats, starts: Ints, length: int) -> None:
        log_terms = log_terms + self._log_weights
        window, alternative = np.unravel_index(log_terms.argmax(), log_terms.shape)
        top = float(log_terms[window, alternative])
        self._terms.append(top + np.log(np.exp(np.maximum(log_terms - top, -700)).sum()))
        if top > self.suspicion.log_share:
            self.suspicion = Suspicion(
                top, self._names[alternative], starts[window], starts[window] + length
            )

    def _block_sums(self, q: Floats, eligible: Bools, arm: Ints, upper: Floats) -> Floats:
        """Σ log r(A)/upper over each block of decisions: (blocks, alternatives)."""
        used = np.flatnonzero(~np.isnan(upper))
        blocks, arms = -(-len(arm) // BLOCK), q.shape[1]
        open_arms, arm, block = eligible[used].T.copy(), arm[used], used // BLOCK
        q = np.maximum(np.nan_to_num(q[used].T.copy()), SMALLEST_Q) * open_arms
        q /= q.sum(0)
        log_q, place = np.log(np.maximum(q, SMALLEST_Q**2)), np.arange(len(used))
        chosen, log_chosen, given = (
            q[arm, place],
            log_q[arm, place],
            arm == np.arange(arms)[:, None],
        )
        filled, firsts = np.unique(block, return_index=True)

        def per_block(terms: Floats) -> Floats:
            sums = np.zeros((len(terms), blocks))
            sums[:, filled] = np.add.reduceat(terms, firsts, axis=-1) if len(used) else 0
            return sums

        def log_ratios() -> Iterator[Floats]:
            """log r(A)/q(A), by block, in the order of the alternatives' names."""
            for power in POWERS:
                whole = (np.exp(power * log_q) * open_arms).sum(0)
                yield per_block(((power - 1) * log_chosen - np.log(whole))[None])
            counts = per_block(1.0 * given)
            for tilt in TILTS:
                yield counts * np.log(tilt) - per_block(np.log(1 + (tilt - 1) * q))
            chances = per_block(1.0 * open_arms)
            for share in OVERRIDES:
                bonus = np.log(1 + share / (1 - share) / chosen)
                yield chances * np.log(1 - share) + per_block(given * bonus)
            cell = arm * blocks + block
            moved = np.array(
                [
                    np.bincount(cell, gain, arms * blocks)
                    for gain in (log_q - log_chosen) * open_arms
                ]
            )
            moved = moved.reshape(arms, arms, blocks)
            yield moved[self._pairs[0], self._pairs[1]] + moved[self._pairs[1], self._pairs[0]]

        return np.asarray(
            (np.vstack(list(log_ratios())) + per_block((log_chosen - np.log(upper[used]))[None])).T
        )
