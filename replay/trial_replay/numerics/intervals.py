"""Lower and upper bounds on arrays of numbers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trial_replay.numerics.arrays import Bools, Columns, Floats
from trial_replay.numerics.logspace import log


@dataclass(frozen=True)
class Interval(Columns):
    """The least and the most that each cell may be."""

    low: Floats
    high: Floats

    def map(self, rising: Callable[[Floats], Floats]) -> "Interval":
        """The bounds on a function that never falls."""
        return Interval(rising(self.low), rising(self.high))


def either(choice: Bools, chosen: Interval, other: Interval) -> Interval:
    """`chosen` where `choice` holds, and `other` elsewhere."""
    return Interval(
        np.where(choice, chosen.low, other.low), np.where(choice, chosen.high, other.high)
    )


def hull(values: Floats, margin: float = 0.0) -> Interval:
    """The range over the first axis, widened on each side by a share of its width."""
    low, high = values.min(0), values.max(0)
    return Interval(low - margin * (high - low), high + margin * (high - low))


def log_hull(logs: Floats, margin: float) -> Interval:
    """As `hull`, for the logs of numbers that must stay positive."""
    low, high = logs.min(0), logs.max(0)
    width = np.subtract(high, low, out=np.zeros_like(low), where=np.isfinite(low))
    return Interval(low - margin * width, log(np.exp(-width) * -margin + 1 + margin) + high)
