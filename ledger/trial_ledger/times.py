"""How a ledger writes times: ISO 8601, as precise as the source and no more."""

from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from trial_ledger.errors import InputError, shown

TIME_PATTERN = (
    r"^[0-9]{4}-[0-9]{2}-[0-9]{2}"
    r"(T[0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]{1,6})?)?(Z|[+-][0-9]{2}:[0-9]{2})?)?$"
)
DATE_LENGTH = len("2024-01-08")


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def is_zoned(time: str) -> bool:
    return len(time) > DATE_LENGTH and (time[-1] == "Z" or time[-6] in "+-")


def zone_named(name: str) -> tzinfo:
    """A zone such as Europe/London, UTC or +05:30."""
    try:
        if name.startswith(("+", "-")):
            return timezone(datetime.strptime(name, "%z").utcoffset() or timedelta())
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError) as error:
        raise InputError(
            f"unknown time zone {shown(name)}: give a name like Europe/London, or +01:00"
        ) from error
