"""Fewer points for the same picture. Nothing is averaged, so a lone spike is still drawn."""

import numpy as np

from trial_replay.numerics.arrays import Bools, Floats, Ints


def extremes(values: Floats, buckets: int) -> Ints:
    """Return the indices of both ends, and of the least and greatest value in each equal bucket."""
    size = len(values)
    if size <= 2 * buckets:
        return np.arange(size)
    run = -(-size // buckets)
    runs = np.pad(values, (0, -size % run), "edge").reshape(-1, run)
    starts, unknown = np.arange(0, size, run), np.isnan(runs)
    least = np.where(unknown, np.inf, runs).argmin(1)
    greatest = np.where(unknown, -np.inf, runs).argmax(1)
    return np.unique(np.concatenate([[0, size - 1], starts + least, starts + greatest]))


def stretches(chosen: Bools, buckets: int) -> list[tuple[int, int]]:
    """Return the first and last index of each run of True, closing gaps under a bucket wide."""
    places = np.flatnonzero(chosen)
    if not len(places):
        return []
    breaks = np.flatnonzero(np.diff(places) > max(len(chosen) / buckets, 1))
    firsts, lasts = places[np.append(0, breaks + 1)], places[np.append(breaks, -1)]
    return list(zip(firsts.tolist(), lasts.tolist(), strict=True))
