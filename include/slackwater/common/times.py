"""Parse and format instants and durations. Instants are UTC, to the second."""

import math
import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from slackwater.errors import InputError

_UNITS = {
    name: seconds
    for seconds, names in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
    }.items()
    for name in names.split()
}
_PART = re.compile(r"(\d{1,9}(?:\.\d+)?)\s*([a-z]+)\s*")


def utcnow() -> datetime:
    """The present, to the second."""
    return datetime.now(UTC).replace(microsecond=0)


def to_epoch(moment: datetime) -> int:
    return math.floor(moment.timestamp())


@lru_cache(maxsize=4096)  # A plan repeats the same few slot boundaries many thousands of times.
def from_epoch(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)


def parse_instant(value: datetime | str, what: str = "time") -> datetime:
    """An aware datetime or ISO 8601 text, as plain UTC to the second. A time with no zone is refused."""
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(str(value).strip())
        if moment.utcoffset() is not None:
            return from_epoch(to_epoch(moment))
    except (ValueError, OverflowError):
        raise InputError(f"{what}: {value!r} is not a time. Write it like 2026-03-01T18:00:00Z.") from None
    raise InputError(f"{what}: {value} has no time zone. Add Z for UTC, or an offset such as +01:00.")


def parse_duration(value: timedelta | str, what: str = "duration") -> timedelta:
    """A timedelta, or text such as `90s`, `15m` or `1h30m`, rounded up to the second."""
    if isinstance(value, timedelta):
        return timedelta(seconds=math.ceil(value.total_seconds()))
    text = str(value).strip().lower()
    if text == "0":
        return timedelta(0)
    parts = _PART.findall(text)
    if not parts or _PART.sub("", text) or any(unit not in _UNITS for _, unit in parts):
        raise InputError(f"{what}: {value!r} is not a duration. Give a unit, as in 90s, 15m, 1h30m or 2d.")
    seconds = math.ceil(sum(float(number) * _UNITS[unit] for number, unit in parts))
    if seconds > 100 * 365 * 86400:
        raise InputError(f"{what}: {value!r} is longer than 100 years.")
    return timedelta(seconds=seconds)


def format_instant(moment: datetime) -> str:
    return f"{moment.astimezone(UTC).isoformat()[:19]}Z"


def format_duration(span: timedelta) -> str:
    """The shortest exact text that `parse_duration` reads back; negative spans get a minus sign."""
    left, parts = abs(round(span.total_seconds())), []
    for unit in "dhms":
        count, left = divmod(left, _UNITS[unit])
        if count:
            parts.append(f"{count}{unit}")
    return ("-" if parts and span < timedelta(0) else "") + ("".join(parts) or "0s")
