"""When an update is due, whose outcomes it sees, and how soon it must take effect."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from trial_ledger.design import Design
from trial_replay.numerics.arrays import Bools, Ints

_HOURS = {"hour": 1, "day": 24, "week": 7 * 24}


@dataclass(frozen=True)
class Schedule:
    """A design's [updates] table, with its burn-in. Counts are of participants assigned."""

    when: Literal["continuous", "recorded"] | int | list[int]
    lag: int
    burn_in: int
    within: int | str | None

    @classmethod
    def of(cls, design: Design) -> Self:
        """The schedule that a design states."""
        updates = design.updates
        return cls(updates.when, updates.lag, design.allocation.burn_in, updates.within)

    @property
    def is_continuous(self) -> bool:
        """Whether every decision is an update."""
        return self.when == "continuous"

    @property
    def is_by_hand(self) -> bool:
        """Whether updates come only when someone records one."""
        return self.when == "recorded"

    @property
    def is_by_count(self) -> bool:
        """Whether updates come after counts of participants."""
        return not isinstance(self.when, str)

    def is_due(self, assigned: Ints) -> Bools:
        """Whether an update falls due once so many have been assigned."""
        if isinstance(self.when, str):
            return np.full(len(assigned), self.is_continuous)
        if isinstance(self.when, int):
            return np.asarray((assigned > 0) & (assigned % self.when == 0))
        return np.isin(assigned, self.when)

    @property
    def allowed_participants(self) -> float:
        """How many may be assigned while a due update waits. Infinite if the design does not say."""
        return self.within if isinstance(self.within, int) else np.inf

    @property
    def allowed_hours(self) -> float:
        """How long a due update may wait. Infinite if the design does not say."""
        if not isinstance(self.within, str):
            return np.inf
        amount, unit = self.within.removesuffix("s").split()
        return float(amount) * _HOURS[unit]
