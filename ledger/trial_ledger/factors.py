"""Which factors a trial has, and which of them an assignment must state."""

from collections.abc import Iterable
from datetime import tzinfo

from trial_ledger.design import Design
from trial_ledger.events import Amendment, Assignment, Opening
from trial_ledger.times import is_same_time, moment_of


class FactorsInForce:
    """The factors of a trial's designs, and when each design took effect."""

    def __init__(self) -> None:
        self.names: dict[str, None] = {}
        """The factors of any design."""
        self._first: list[str] = []
        self._amended: list[tuple[str, Design]] = []

    def note(self, event: Opening | Amendment) -> None:
        """Take in a design."""
        self.names |= dict.fromkeys(event.design.factors)
        if event.type == "design":
            self._first = event.design.factors
            return
        if event.revises:  # A restated amendment keeps its time or its design.
            self._amended = [
                (time, design)
                for time, design in self._amended
                if time != event.effective_at and design != event.design
            ]
        self._amended.append((event.effective_at, event.design))

    def lacking(self, event: Assignment, zone: tzinfo | None) -> list[str]:
        """Return the factors that an assignment omits, though they were certainly in force."""
        stated = event.factors or {}
        first, *others = self._candidates(event.drawn_at or event.assigned_at, zone)
        return [name for name in first if name not in stated and all(name in o for o in others)]

    def _candidates(self, time: str | None, zone: tzinfo | None) -> Iterable[list[str]]:
        """The factors of each design that may have been in force at a time."""
        found = [self._first]
        for start, design in sorted(self._amended, key=lambda each: moment_of(each[0], zone)):
            if time is None or is_same_time(start, time, zone):
                found.append(design.factors)
            elif moment_of(start, zone) < moment_of(time, zone):
                found = [design.factors]
        return found
