"""How a ledger writes times: ISO 8601, as precise as the source and no more."""

from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from trial_ledger.errors import InputError, shown

TIME_PATTERN = (
    r"^[0-9]{4}-[0-9]{2}-[0-9]{2}"
    r"(T[0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]{1,6})?)?(Z|[+-][0-9]{2}:[0-9]{2})?)?$"
)
DATE_LENGTH = len("2024-01-08")
TIME_COLUMNS = ("assigned_at", "drawn_at", "known_at", "observed_at", "data_cutoff", "effective_at")
CLOCK_ERROR = timedelta(minutes=5)
"""How far another system's clock may run ahead of this one."""
_EASTERNMOST = timezone(timedelta(hours=14))
_DAY = timedelta(days=1)


def now() -> str:
    """Return the present time in UTC, to the microsecond."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def is_zoned(time: str) -> bool:
    """Return whether a time states its offset from UTC."""
    return len(time) > DATE_LENGTH and (time[-1] == "Z" or time[-6] in "+-")


def moment_of(time: str, zone: tzinfo | None) -> datetime:
    """Return the instant at which a time begins. With no offset it is in `zone`, or else UTC."""
    moment = datetime.fromisoformat(time)
    return moment if moment.tzinfo else moment.replace(tzinfo=zone or UTC)


def is_future(time: str, zone: tzinfo | None) -> bool:
    """Return whether a time is yet to come in `zone`, or with no zone, everywhere on earth."""
    return moment_of(time, zone or _EASTERNMOST) > datetime.now(UTC) + CLOCK_ERROR


def resolution(time: str) -> timedelta:
    """Return how precise a time is: a day, minute, second or less. Trailing zeros do not count."""
    moment = datetime.fromisoformat(time)
    if moment.microsecond:
        return timedelta(microseconds=10 ** (6 - len(f"{moment.microsecond:06}".rstrip("0"))))
    if moment.second:
        return timedelta(seconds=1)
    return timedelta(minutes=1) if moment.hour or moment.minute else _DAY


def is_same_time(one: str, other: str, zone: tzinfo | None) -> bool:
    """Return whether two times could be one, written to different precision or in other zones."""
    coarse, fine = sorted((one, other), key=resolution, reverse=True)
    if not zone and is_zoned(one) != is_zoned(other):
        return len(coarse) == DATE_LENGTH and fine.startswith(coarse)
    gap, unit = moment_of(fine, zone) - moment_of(coarse, zone), resolution(coarse)
    rounded_up = timedelta() if unit == _DAY else unit / 2
    return -rounded_up <= gap < unit


def zone_named(name: str) -> tzinfo:
    """Return a zone such as Europe/London, UTC or +05:30, or raise InputError."""
    try:
        if name.startswith(("+", "-")):
            return timezone(datetime.strptime(name, "%z").utcoffset() or timedelta())
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError) as error:
        raise InputError(
            f"unknown time zone {shown(name)}: give a name like Europe/London, or +01:00"
        ) from error
