"""Lower and upper bounds on arrays of numbers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trial_replay.numerics.arrays import Bools, Columns, Floats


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
