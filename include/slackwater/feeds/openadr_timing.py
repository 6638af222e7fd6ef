"""When each value of an OpenADR 3 event applies. Sums are in epoch seconds, since "for ever" overflows a datetime."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from slackwater.common.times import from_epoch, to_epoch
from slackwater.feeds.http import FeedError
from slackwater.feeds.parsing import instant

_DAY = 86400
_AHEAD = 31 * _DAY
"""The planning horizon. Longer events are extended by later fetches."""
_MAX_REPEATS = 20_000
_DURATION = re.compile("P{}{}{}{}(?:T{}{}{})?".format(*(rf"(?:(\d{{1,9}}(?:\.\d+)?){unit})?" for unit in "YMWDHMS")))
_SECONDS = (365 * _DAY, 30 * _DAY, 7 * _DAY, _DAY, 3600, 60, 1)


class EventSlice(NamedTuple):
    position: str
    start: datetime
    end: datetime
    kind: str
    value: Any


def slices(event: dict[str, Any], now: datetime) -> Iterator[EventSlice]:
    """The event's values, each with its window, from a day ago on. A cancelled event has none."""
    intervals = list(_intervals(event, now))
    if not intervals:
        return
    first = min(start for start, _, _ in intervals)
    cycle = max(end for _, end, _ in intervals) - first
    since, horizon = to_epoch(now) - _DAY, to_epoch(now) // _DAY * _DAY + _AHEAD
    # An event's own duration cuts its intervals short, or repeats them.
    last = min(first + (_seconds(event["duration"]) if event.get("duration") else cycle), horizon)
    shifts = range(max(since - first, 0) // cycle * cycle, last - first, cycle)
    if len(shifts) * len(intervals) > _MAX_REPEATS:
        raise FeedError(f"An event repeats its intervals more than the limit of {_MAX_REPEATS:,} times.")
    for shift in shifts:
        for number, (start, end, payloads) in enumerate(intervals):
            for kind, part, parts, value in _values(payloads):
                begins, ends = (start + shift + (end - start) * n // parts for n in (part, part + 1))
                if max(begins, since) < (ends := min(ends, last)):
                    yield EventSlice(
                        f"{shift // cycle}.{number}.{part}", from_epoch(begins), from_epoch(ends), kind, value
                    )


def _values(payloads: list[dict[str, Any]]) -> Iterator[tuple[str, int, int, Any]]:
    """Several values share an interval evenly. An alert's values are only its text."""
    for payload in payloads:
        values = [None] if payload["type"].startswith("ALERT") else payload["values"]
        yield from ((payload["type"], part, len(values), value) for part, value in enumerate(values))


def _intervals(event: dict[str, Any], now: datetime) -> Iterator[tuple[int, int, list[dict[str, Any]]]]:
    default = event.get("intervalPeriod") or {}
    # A start of "now" means when the event was issued. Using the poll's time would postpone its end for ever.
    issued = _start(event.get("modificationDateTime")) or _start(event.get("createdDateTime")) or to_epoch(now)
    cursor = _start(default.get("start")) or min(issued, to_epoch(now))
    for interval in event.get("intervals") or []:
        period = interval.get("intervalPeriod") or {}
        start = _start(period.get("start")) or cursor
        cursor = start + _seconds(period.get("duration") or default.get("duration") or "PT0S")
        if cursor > start and not _is_cancelled(default):
            yield start, cursor, interval.get("payloads") or []


def _is_cancelled(period: dict[str, Any]) -> bool:
    return str(period.get("start")).startswith("0001-01-01") and _seconds(period.get("duration") or "PT1S") == 0


def _start(text: str | None) -> int | None:
    return None if not text or text == "0" or text.startswith(("0000-", "0001-01-01")) else to_epoch(instant(text))


def _seconds(text: str) -> int:
    if (match := _DURATION.fullmatch(text.strip())) is None:
        raise FeedError(f"{text!r:.40} is not a duration.")
    return round(sum(float(count or 0) * seconds for count, seconds in zip(match.groups(), _SECONDS, strict=True)))
