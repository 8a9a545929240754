"""Times as spans of microseconds. A date stands for its whole day, 14:00 for its whole minute."""

from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from typing import Literal

import numpy as np

from trial_ledger.errors import InputError
from trial_ledger.times import DATE_LENGTH
from trial_replay.numerics.arrays import Bools, Columns, Ints, Texts

Reading = Literal["stated", "earliest", "latest"]
"""Which design or update to take when one came into force in the same day, minute or second."""
READINGS: tuple[Reading, ...] = ("earliest", "stated", "latest")
EARLIEST, LATEST = -(2**62), 2**62
SECOND = 1_000_000
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND
_AT_ONCE = 2**15
_WIDTH = len("2024-01-08T14:00:00.000000+01:00")
_GRAIN_BY_LENGTH = np.array(
    [DAY] * 16 + [MINUTE] * 3 + [SECOND] * 2 + [10**k for k in range(6)][::-1]
)
_OFFSET_DIGITS = np.array([5, 4, 2, 1])
"""Where the digits of +01:00 stand, counting from the end."""
_MICROSECOND = timedelta(microseconds=1)


@dataclass(frozen=True)
class TimeSpans(Columns):
    """Each event happened at or after `start`, and before `end`. With no time, that is ever."""

    start: Ints
    end: Ints

    @property
    def stated(self) -> Bools:
        """The events that have a time."""
        return self.start > EARLIEST


def spans_of(times: Texts, zone: tzinfo | None) -> TimeSpans:
    """Read a ledger's times (empty for none). Those without an offset are in `zone`, if given."""
    if not times.any():
        return TimeSpans(
            *(np.broadcast_to(np.int64(end), len(times)) for end in (EARLIEST, LATEST))
        )
    if len(times) > _AT_ONCE:
        parts = np.array_split(times, len(times) // _AT_ONCE + 1)
        return TimeSpans.joined([spans_of(part, zone) for part in parts])
    local = np.array(times, dtype=f"S{_WIDTH}")
    length = np.strings.str_len(local)
    letters, rows = local.view(np.uint8).reshape(-1, _WIDTH), np.arange(len(local))
    sign = letters[rows, length - 6]
    in_utc = letters[rows, length - 1] == ord("Z")
    has_offset = (length > DATE_LENGTH) & ((sign == ord("+")) | (sign == ord("-")))
    offset = np.zeros(len(local), dtype=np.int64)
    if (zoned := in_utc | has_offset).any():
        cells = rows[has_offset, None], length[has_offset, None] - _OFFSET_DIGITS
        digits = letters[cells] - ord("0")
        east = np.where(sign[has_offset] == ord("+"), 1, -1)
        offset[has_offset] = east * (digits @ np.array([10 * HOUR, HOUR, 10 * MINUTE, MINUTE]))
        length = length - in_utc - 6 * has_offset
        letters[np.arange(_WIDTH) >= length[:, None]] = 0
    try:
        start = local.astype("datetime64[us]").view(np.int64) - offset
    except ValueError as error:
        raise InputError(f"the ledger holds an impossible time: {error}") from error
    end = start + _GRAIN_BY_LENGTH[length]
    if zone is not None:
        # A repeated hour, when clocks go back, may be either one.
        unzoned = ~zoned & (length > 0)
        start[unzoned] -= _offsets(start[unzoned], zone, fold=0)
        end[unzoned] -= _offsets(end[unzoned] - 1, zone, fold=1)
        end = np.maximum(end, start + 1)
    return TimeSpans(np.where(length > 0, start, EARLIEST), np.where(length > 0, end, LATEST))


def _offsets(local: Ints, zone: tzinfo, fold: int) -> Ints:
    """The zone's offset at each local time, looked up once a day except when the clocks change."""

    def at(moments: Ints) -> Ints:
        clocks: list[datetime] = moments.astype("datetime64[us]").tolist()
        offsets = [zone.utcoffset(clock.replace(fold=fold)) or timedelta() for clock in clocks]
        return np.array([offset // _MICROSECOND for offset in offsets], dtype=np.int64)

    days, day = np.unique(local // DAY * DAY, return_inverse=True)
    morning = at(days)
    offsets, changing = morning[day], (morning != at(days + DAY - 1))[day]
    offsets[changing] = at(local[changing])
    return np.asarray(offsets)
