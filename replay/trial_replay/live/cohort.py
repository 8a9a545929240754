"""The participants, and running totals of their outcomes that cost the same at any trial size."""

from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from trial_replay.models import SufficientStats


class Report(NamedTuple):
    """One outcome event."""

    known: datetime
    seq: int
    value: float | None
    observed_at: str | None
    source: tuple[int, str] | None
    """The seq of its import, and its file."""


@dataclass(slots=True)
class Participant:
    index: int
    seq: int
    arm: str
    stratum: str | None
    reports: tuple[Report, ...] = ()
    in_force: Report | None = None
    voided_by: int | None = None

    @property
    def value(self) -> float | None:
        return self.in_force.value if self.in_force and not self.voided_by else None


class Tally(NamedTuple):
    """Exact, so that a wild value that is later corrected leaves no trace."""

    n: int = 0
    total: Fraction | int = 0
    squares: Fraction | int = 0

    def changed(self, value: float, sign: int) -> "Tally":
        exact = int(value) if value.is_integer() else Fraction(value)
        return Tally(self.n + sign, self.total + sign * exact, self.squares + sign * exact**2)

    @property
    def spread(self) -> float:
        return float((self.n * self.squares - self.total**2) / self.n) if self.n else 0.0


Tallies = dict[str | None, dict[str, Tally]]
"""By stratum and then arm, with everyone together under None."""


def stats_of(tallies: dict[str, Tally], arms: list[str]) -> SufficientStats:
    found = [tallies.get(arm, Tally()) for arm in arms]
    return SufficientStats(
        np.array([[float(each.n) for each in found]]),
        np.array([[float(each.total) for each in found]]),
        np.array([[each.spread for each in found]]),
    )


class Cohort:
    def __init__(self) -> None:
        self.in_order: list[Participant] = []
        self.named: dict[str, Participant] = {}
        self._counted = 0
        self._tallies: Tallies = {}

    def enrol(self, name: str, seq: int, arm: str, stratum: str | None) -> None:
        participant = Participant(len(self.in_order), seq, arm, stratum)
        self.in_order.append(participant)
        self.named[name] = participant

    def report(
        self, participant: Participant, reports: tuple[Report, ...], in_force: Report
    ) -> None:
        self._count(participant, -1)
        participant.reports, participant.in_force = reports, in_force
        self._count(participant, +1)

    def void(self, participant: Participant, seq: int) -> None:
        self._count(participant, -1)
        participant.voided_by = participant.voided_by or seq

    def tallies(self, first: int) -> Tallies:
        """The present outcomes of the first participants. Later changes do not reach the result."""
        for participant in self.in_order[first : self._counted]:
            self._count(participant, -1)
        entering, self._counted = self.in_order[self._counted : first], first
        for participant in entering:
            self._count(participant, +1)
        return dict(self._tallies)

    def _count(self, participant: Participant, sign: int) -> None:
        if participant.index < self._counted and (value := participant.value) is not None:
            for stratum in {participant.stratum, None}:
                arms = self._tallies.get(stratum, {})
                tally = arms.get(participant.arm, Tally()).changed(value, sign)
                self._tallies[stratum] = arms | {participant.arm: tally}
