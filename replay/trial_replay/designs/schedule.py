"""When an update is due, whose outcomes it sees, and how soon it must take effect."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from trial_ledger.design import Design, require
from trial_replay.numerics.arrays import Bools, Floats, Ints

_HOURS = {"hour": 1, "day": 24, "week": 7 * 24}


@dataclass(frozen=True)
class Schedule:
    """A design's [updates] table, with its burn-in. Counts are of participants assigned."""

    when: str | int | list[int]
    lag: int
    burn_in: int
    outcomes_per_arm: int
    """If above 0, the burn-in lasts while any active arm has fewer outcomes in the history."""
    within: int | str | None

    @classmethod
    def of(cls, design: Design) -> Self:
        """The schedule that a design states. Raises ValueError for updates under an hour apart."""
        updates, burn_in = design.updates, design.allocation.burn_in
        start = (burn_in, 0) if isinstance(burn_in, int) else (0, burn_in.outcomes_per_arm)
        schedule = cls(updates.when, updates.lag, *start, updates.within)
        too_often = schedule.is_by_calendar and schedule.period < 3600 * 10**6
        require(not too_often, "updates.when", updates.when, "the least is 1 hour")
        return schedule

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

    @property
    def is_by_calendar(self) -> bool:
        """Whether updates come at fixed intervals of time, from the first assignment."""
        return not (self.is_continuous or self.is_by_hand or self.is_by_count)

    @property
    def period(self) -> int:
        """The microseconds between updates by the calendar, or else 0."""
        return round(_hours(str(self.when)) * 3600 * 10**6) if self.is_by_calendar else 0

    def is_due(self, assigned: Ints) -> Bools:
        """Whether an update falls due once so many have been assigned. By the calendar, none does."""
        if isinstance(self.when, str):
            return np.full(len(assigned), self.is_continuous)
        if isinstance(self.when, int):
            return np.asarray((assigned > 0) & (assigned % self.when == 0))
        return np.isin(assigned, self.when)

    def has_outcomes(self, n: Floats, active: Bools) -> Bools:
        """Whether each row's active arms have the outcomes that end the burn-in."""
        if not self.outcomes_per_arm:
            return np.ones(len(active), dtype=bool)
        return np.asarray(((n >= self.outcomes_per_arm) | ~active).all(-1))

    def in_burn_in(self, assigned: Ints | int, adaptive: Bools) -> Bools:
        """Whether decisions fall in the burn-in, given how many came before and if they adapt."""
        return np.asarray((assigned < self.burn_in) | (~adaptive & (self.outcomes_per_arm > 0)))

    @property
    def allowed_participants(self) -> float:
        """How many may be assigned while a due update waits. Infinite if the design does not say."""
        return self.within if isinstance(self.within, int) else np.inf

    @property
    def allowed_hours(self) -> float:
        """How long a due update may wait. Infinite if the design does not say."""
        return _hours(self.within) if isinstance(self.within, str) else np.inf


def _hours(duration: str) -> float:
    amount, unit = duration.removesuffix("s").split()
    return float(amount) * _HOURS[unit]
