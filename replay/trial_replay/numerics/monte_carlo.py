"""How far a π that was estimated from posterior draws can stray, by exact binomial tails."""

import numpy as np
from scipy.special import betainc

from trial_replay.numerics.arrays import Bools, Floats


def at_least(wins: Floats, draws: Floats, pi: Floats) -> Floats:
    """P(Binomial(draws, π) ≥ wins)."""
    inside = np.clip(wins, 1, draws)
    tail = betainc(inside, draws - inside + 1, np.clip(pi, 0, 1))
    return np.where(wins <= 0, 1.0, np.where(wins > draws, 0.0, tail))


def could_give(low: Floats, high: Floats, draws: Floats, pi: Floats, tail: float) -> Bools:
    """Whether a share of wins from `low` to `high` is outside both tails of size `tail`."""
    above = low > pi
    wins = np.ceil(np.where(above, low, 1 - high) * draws - 1e-6)
    return at_least(wins, draws, np.where(above, pi, 1 - pi)) > tail


def share_range(pi: Floats, draws: Floats, tail: float) -> tuple[Floats, Floats]:
    """The least and the greatest share of wins that are outside both tails."""
    pi, draws = np.broadcast_arrays(pi, draws)
    return 1 - _most_wins(1 - pi, draws, tail) / draws, _most_wins(pi, draws, tail) / draws


def _most_wins(pi: Floats, draws: Floats, tail: float) -> Floats:
    """By bisection, between the mean and Bernstein's bound."""
    surprise = -np.log(tail)
    reach = np.sqrt(2 * surprise * draws * np.clip(pi * (1 - pi), 0, 1)) + 2 * surprise / 3
    likely, unlikely = np.floor(pi * draws), np.minimum(np.ceil(pi * draws + reach), draws) + 1
    while (unlikely - likely > 1).any():
        middle = (likely + unlikely) // 2
        fits = at_least(middle, draws, pi) > tail
        likely, unlikely = np.where(fits, middle, likely), np.where(fits, unlikely, middle)
    return likely
