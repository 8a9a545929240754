"""From weights to q: exploration, suspension and limits. Rows are cases, and q is kept as a log."""

from dataclasses import dataclass

import numpy as np

from trial_ledger.design import THRESHOLD_SLACK
from trial_replay.numerics.arrays import Bools, Columns, Floats
from trial_replay.numerics.logspace import count, largest, log, log_shares

TIE = 1e-9
"""Log weights this close are tied: equal posteriors differ in the last digits of π."""


@dataclass(frozen=True)
class Pool(Columns):
    """The free arms, and the probability they share. Other fields have one column."""

    free: Bools
    rest: Floats
    floor: Floats
    cap: Floats

    def among(self, free: Bools) -> "Pool":
        """The same share and limits, for other free arms."""
        return Pool(free, self.rest, self.floor, self.cap)

    @property
    def impossible(self) -> Bools:
        """Whether no q could meet the limits, in which case the free arms share equally."""
        arms = count(self.free)
        too_much = arms * self.floor > self.rest + THRESHOLD_SLACK
        return too_much | (arms * self.cap < self.rest - THRESHOLD_SLACK)


def with_epsilon(log_share: Floats, free: Bools, epsilon: float) -> Floats:
    """Log shares, with a share ε spread equally over the free arms."""
    if not epsilon:
        return log_share
    return log(free * (epsilon / np.maximum(count(free), 1)) + (1 - epsilon) * np.exp(log_share))


def shared(log_weights: Floats, pool: Pool, epsilon: float) -> Floats:
    """log q of the free arms: their pool, shared by weight and ε."""
    return log(pool.rest) + with_epsilon(log_shares(log_weights, pool.free), pool.free, epsilon)


def after_suspension(log_weights: Floats, pool: Pool, epsilon: float, threshold: float) -> Pool:
    """Take away the smallest arms, one group of ties at a time, until none is under threshold."""
    if epsilon == 1:
        return pool
    while True:
        smallest = pool.free & (log_weights <= TIE - largest(-log_weights, pool.free))
        under = np.exp(shared(log_weights, pool, epsilon)) < threshold - THRESHOLD_SLACK
        going = smallest & (count(smallest & under) > 0) & (count(smallest) < count(pool.free))
        if not going.any():
            return pool
        pool = pool.among(pool.free & ~going)


def limited(log_q: Floats, pool: Pool, method: str) -> Floats:
    """Bring the free arms within the floor and the cap. Only the ratios of `log_q` matter."""
    log_q = np.where(pool.impossible, 0.0, log_q)
    if method == "clip":
        q = np.clip(shared(log_q, pool, 0.0), log(pool.floor), log(np.maximum(pool.cap, 0)))
    else:
        q = _pinned(log_q, pool, both_sides_at_once=method == "pin")
    return shared(np.where(pool.impossible, 0.0, q), pool, 0.0)


def _pinned(log_q: Floats, pool: Pool, *, both_sides_at_once: bool) -> Floats:
    """Pin arms at the limits they break, and share what is left among the others, until none does.

    Pinning only the side that is further out in each pass gives clip(c·q, floor, cap) exactly
    (the variable-fixing method of Bitran and Hax), since that side is still out once c is right.
    """
    loose, pins = pool.free, np.zeros_like(log_q)
    while True:
        left = np.maximum(pool.rest - pins.sum(-1, keepdims=True), 0)
        log_loose = log(left) + log_shares(log_q, loose)
        q = np.exp(log_loose)
        under = loose & (q < pool.floor - THRESHOLD_SLACK)
        over = loose & (q > pool.cap + THRESHOLD_SLACK)
        if not (under | over).any():
            return np.where(loose, log_loose, log(pins))
        if not both_sides_at_once:
            excess = (over * (q - pool.cap) + under * (q - pool.floor)).sum(-1, keepdims=True)
            under, over = under & (excess <= 0), over & (excess >= 0)
        pins = np.where(under, pool.floor, np.where(over, np.maximum(pool.cap, 0), pins))
        loose = loose & ~(under | over)
