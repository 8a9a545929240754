"""The times of new events, held to the kind of clock that the ledger already uses."""

import re
from datetime import UTC, datetime, tzinfo

from trial_ledger.admission import TIME_FIELDS, AdmissionError
from trial_ledger.events import Commitment, Event, Import
from trial_ledger.times import TIME_PATTERN, is_zoned, moment_of, now, zone_named


class Clock:
    """Reads and writes times with or without a zone, as the ledger already does."""

    def __init__(self) -> None:
        self._zone: tzinfo | None = None
        self._zoned: bool | None = None
        """Whether the ledger's times state their zone. None until it has any."""

    def note(self, event: Event) -> None:
        """Learn from a stored event whether the ledger's times have a zone, and which."""
        if type(event) is Import and event.timezone:
            self._zone = zone_named(event.timezone)
        elif type(event) is Commitment:
            self._zoned = True
        elif self._zoned is None:
            for field in TIME_FIELDS.get(type(event), ()):
                if time := getattr(event, field):
                    self._zoned = is_zoned(time)

    def moment(self, time: str) -> datetime:
        """Return the instant that a stored time stands for."""
        return moment_of(time, self._zone)

    def stamp(self, field: str, given: str | None) -> str:
        """Return the time given for a field, or else now. Raises AdmissionError if it does not fit."""
        time = now() if given is None else given.strip().replace(" ", "T", 1)
        example = "2024-01-08T14:00" + "+01:00" * (self._zoned is not False)
        try:
            if not re.fullmatch(TIME_PATTERN, time):
                raise ValueError(time)
            moment = self.moment(time)
        except ValueError as error:
            raise AdmissionError(field, given, f"expected a time like {example}") from error
        if not self._zone and self._zoned not in (None, is_zoned(time)):
            kind = "state their zone" if self._zoned else "have no zone"
            option = f"--{field.replace('_', '-')} {example}"
            raise AdmissionError(field, given, f"this ledger's times {kind}, as in {option}")
        if (self._zone or is_zoned(time)) and given and moment > datetime.now(UTC):
            raise AdmissionError(field, given, "that is in the future")
        return time
