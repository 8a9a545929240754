"""Alternatives under which the arm given depends on earlier arms: runs, cycles and reused draws."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from trial_replay.auditing.allocation.alternatives import Alternative, Family, tilted
from trial_replay.auditing.allocation.sequences import (
    STEP,
    Assignments,
    Batch,
    Grouping,
    runs,
    step_sums,
)
from trial_replay.history.trial import NONE
from trial_replay.numerics.arrays import Bools, Floats, Ints

LONGEST_SHORT_LAG = 12
REPEATS = (0.2, 0.6, 0.98)
AVOIDANCES = (0.6, 0.25, 0.02)


@cache
def short_patterns(arms: int) -> Family:
    """Return the family that repeats a recent arm, takes the arms in turn, or avoids recent arms."""
    lags = sorted({*range(1, LONGEST_SHORT_LAG + 1), arms, 2 * arms})
    moves = [(lag, 0) for lag in lags] + [(1, 1), (1, -1)] * (arms > 2)
    memories = range(1, min(arms, 4))

    def log_ratios(batch: Batch) -> Iterator[Floats]:
        padded = np.dstack([np.zeros((arms, len(batch.arm), lags[-1]), dtype=bool), batch.given])
        ago = {lag: padded[..., lags[-1] - lag : -lag] for lag in lags}
        yield from _repeats(
            batch, [np.roll(ago[lag], by, 0) if by else ago[lag] for lag, by in moves]
        )
        recent = np.zeros_like(batch.given)
        for lag in memories:
            recent |= ago[lag]
            yield tilted(batch, recent, AVOIDANCES)

    alternatives = [
        Alternative("cycle" if shift else "repeat", share, lag=lag, shift=shift)
        for share in REPEATS
        for lag, shift in moves
    ]
    alternatives += [Alternative("avoid", tilt, lag=lag) for lag in memories for tilt in AVOIDANCES]
    # Runs, and periods up to the number of arms, are the likeliest.
    weights = np.array([1 / max(each.lag - arms + 1, 1) for each in alternatives])
    return Family(alternatives, weights / weights.sum(), log_ratios)


def reused_draws(data: Assignments, grouping: Grouping) -> Family:
    """Return the family whose random numbers restart at each update, each day, or a fixed count.

    Every long lag has a weight that is fixed in advance. Only the likeliest lag is computed, and
    leaving out the others can only lower the e-value.
    """
    lag = _likeliest_long_lag(data, grouping)
    sources = [(0, "update"), (0, "day"), (lag, "")]
    weights = np.array([1, 1, LONGEST_SHORT_LAG / (lag * (lag - 1))]) / len(sources) / len(REPEATS)
    earlier, arms = [earlier_arm(data, grouping, *each) for each in sources], data.q.shape[1]

    def log_ratios(batch: Batch) -> Iterator[Floats]:
        return _repeats(
            batch, [arm[batch.rows] == np.arange(arms)[:, None, None] for arm in earlier]
        )

    alternatives = [
        Alternative("repeat", share, lag=lag, restart=restart)
        for share in REPEATS
        for lag, restart in sources
    ]
    return Family(alternatives, np.tile(weights, len(REPEATS)), log_ratios)


def earlier_arm(data: Assignments, grouping: Grouping, lag: int, restart: str = "") -> Ints:
    """Return, for each decision, the arm given `lag` decisions earlier in its group, or NONE.

    With a `restart` of "update" or "day", it is the arm at the same position in the previous one.
    """
    rows = grouping.order
    level, source = grouping.level[rows], np.arange(len(rows)) - lag
    if restart:
        starts, sizes = runs(level, getattr(data, restart)[rows])
        source -= np.append(0, sizes[:-1]).repeat(sizes)
        source[source >= starts.repeat(sizes)] = NONE
    exists = (source >= 0) & (level.take(source, mode="clip") == level)
    arm = np.empty_like(data.arm)
    arm[rows] = np.where(exists, data.arm[rows.take(source, mode="clip")], NONE)
    return arm


def _likeliest_long_lag(data: Assignments, grouping: Grouping) -> int:
    """The shortest long lag at which the arms' autocorrelation is near its greatest."""
    residual = np.nan_to_num(data.arm - data.q @ np.arange(data.q.shape[1]))[grouping.order]
    size, first = len(residual), LONGEST_SHORT_LAG + 1
    spectrum = np.fft.rfft(residual.astype(np.float32), 2 ** (2 * size - 1).bit_length())
    z = np.fft.irfft(np.abs(spectrum) ** 2)[first:size] / np.sqrt(size - np.arange(first, size))
    return first + int(np.argmax(z >= 0.9 * z.max())) if len(z) else first


def _repeats(batch: Batch, favoured: list[Bools]) -> Iterator[Floats]:
    """Log ratios where a share of decisions goes to a favoured arm if it is open, and the rest by q."""
    followed = np.array([(arm & batch.given).any(0) for arm in favoured])
    chances = step_sums(np.array([(arm & batch.open).any(0) for arm in favoured]))
    # A step's log ratio is linear in which decisions gave the favoured arm, and which could have.
    shares = np.array(REPEATS)
    odds = shares / (1 - shares)
    bonus = np.log1p(odds[:, None] / batch.chosen.reshape(-1)).T.reshape(-1, STEP, len(shares))
    gains = followed.reshape(len(favoured), -1, STEP).transpose(1, 0, 2) @ bonus
    for share, gain in zip(shares, gains.T.reshape(-1, *chances.shape), strict=True):
        yield gain + chances * np.log1p(-share)
