"""The participants, and running totals of their outcomes that cost the same at any trial size."""

from bisect import bisect_left
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from trial_replay.models import Model, SufficientStats
from trial_replay.numerics.arrays import Floats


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
    """One participant's assignment, and the reports of their outcome."""

    index: int
    seq: int
    arm: str
    stratum: str | None
    factors: dict[str, str] | None
    version: int
    """The design that they were assigned under, from 0."""
    restricted: tuple[dict[str, float], bool] | None
    """Under a mechanism, their target and whether they came in the burn-in."""
    reports: tuple[Report, ...] = ()
    in_force: Report | None = None
    voided_by: int | None = None

    @property
    def value(self) -> float | None:
        """The outcome in force: None if it is pending, retracted or void."""
        return self.in_force.value if self.in_force and not self.voided_by else None


Sums = tuple[Fraction | int, ...]
"""An arm's number of outcomes, and the sum of each of the model's terms. They are exact, so that a
wild value that is later corrected leaves no trace."""
ArmSums = dict[str | None, dict[str, Sums]]
"""By stratum and then arm, with everyone together under None."""


def stats_of(model: Model, sums: dict[str, Sums], arms: list[str]) -> SufficientStats:
    """The sufficient statistics of some arms, as one row."""
    nothing = (0, *model.terms(0, 0))
    n, *terms = np.array([sums.get(arm, nothing) for arm in arms], dtype=object).T[:, None]
    exact = model.stats(n, terms, 0)
    spread = None if exact.spread is None else exact.spread.astype(float)
    return SufficientStats(exact.n.astype(float), exact.total.astype(float), spread)


class Cohort:
    """The participants in order, and the sums of the first so many's outcomes."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.in_order: list[Participant] = []
        self.named: dict[str, Participant] = {}
        self._places: dict[tuple[str | None, str], list[int]] = {}
        self._counted = 0
        self._sums: ArmSums = {}

    def enrol(self, name: str, participant: Participant) -> None:
        """Add a participant, with no outcome yet."""
        self.named[name] = participant
        self.in_order.append(participant)
        for stratum in {participant.stratum, None}:
            self._places.setdefault((stratum, participant.arm), []).append(participant.index)

    def given(self, first: int, stratum: str | None, arms: list[str]) -> Floats:
        """Return how many of the first participants had each arm, in a stratum or in all: one row."""
        return np.array(
            [[bisect_left(self._places.get((stratum, arm), []), first) for arm in arms]], float
        )

    def report(
        self, participant: Participant, reports: tuple[Report, ...], in_force: Report
    ) -> None:
        """Replace a participant's reports, and correct the sums."""
        self._count(participant, -1)
        participant.reports, participant.in_force = reports, in_force
        self._count(participant, +1)

    def void(self, participant: Participant, seq: int) -> None:
        """Take a participant's outcome out of the sums for good."""
        self._count(participant, -1)
        participant.voided_by = participant.voided_by or seq

    def sums_of(self, first: int) -> ArmSums:
        """Return the sums of the first participants' outcomes, as a copy that later events leave alone."""
        for participant in self.in_order[first : self._counted]:
            self._count(participant, -1)
        entering, self._counted = self.in_order[self._counted : first], first
        for participant in entering:
            self._count(participant, +1)
        return dict(self._sums)

    def _count(self, participant: Participant, sign: int) -> None:
        if participant.index < self._counted and (value := participant.value) is not None:
            exact = int(value) if value.is_integer() else Fraction(value)
            terms = (1, *self._model.terms(exact, 0))
            for stratum in {participant.stratum, None}:
                arms = self._sums.get(stratum, {})
                earlier = arms.get(participant.arm, (0,) * len(terms))
                sums = tuple(each + sign * term for each, term in zip(earlier, terms, strict=True))
                self._sums[stratum] = arms | {participant.arm: sums}
