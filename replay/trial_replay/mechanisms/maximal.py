"""`kind = "maximal"`: the maximal procedure of Berger, Ivanova and Knoll."""

from functools import lru_cache
from typing import Annotated

import numpy as np
from pydantic import Field

from trial_ledger.design import Design, require
from trial_replay.mechanisms import Mechanism, own_and_others, require_two_equal_arms
from trial_replay.numerics.arrays import Floats

MAX_TOLERANCE = 50


class Maximal(Mechanism):
    """All sequences that keep within the tolerance and end level are equally likely.

    A trial that runs past `planned_size` begins another such sequence.
    """

    description = "the maximal procedure"

    tolerance: Annotated[int, Field(ge=1, le=MAX_TOLERANCE)]
    _planned_size: int = 0

    def check(self, design: Design) -> None:
        """Also keeps the design's `planned_size`, which q depends on."""
        super().check(design)
        require_two_equal_arms(design, "maximal")
        size = design.planned_size or 0
        require(size, "mechanism.kind", "maximal", "needs planned_size")
        require(size % 2 == 0, "planned_size", size, "must be even for a maximal procedure")
        unknown = "the maximal procedure must know each sequence's length, so it runs only one"
        require(not design.strata, "strata", design.strata, unknown)
        require(not self.within, "mechanism.within", self.within, unknown)
        self._planned_size = size

    def q(self, target: Floats, state: Floats) -> Floats:
        own, other = (each.astype(np.int64) for each in own_and_others(target, state))
        endings = _endings(self.tolerance)
        left, last = -(own + other + 1) % self._planned_size, len(endings) - 1
        left = np.minimum(left, last - (last - left) % 2)
        lead, edge = own - other, self.tolerance + 1
        ahead, back = (endings[left, (lead + step).clip(-edge, edge) + edge] for step in (1, -1))
        # After a forbidden arm there may be no way to end level. Then the arm behind is forced.
        return np.where(ahead + back > 0, ahead, 1.0 * (lead < 0))


@lru_cache(maxsize=4)
def _endings(tolerance: int) -> Floats:
    """In proportion to the ways of ending level, by assignments left and by lead + tolerance + 1.

    Further rows would repeat the last two, to the precision of a float.
    """
    ways = np.zeros((5 * (tolerance + 1) ** 2, 2 * tolerance + 3))
    ways[0, tolerance + 1] = 1
    for left in range(1, len(ways)):
        row = ways[left - 1, :-2] + ways[left - 1, 2:]
        ways[left, 1:-1] = row / row.max()
    return ways


KIND = Maximal
