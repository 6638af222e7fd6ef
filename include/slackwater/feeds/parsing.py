"""Helpers for times, numbers and points that the feeds share."""

import math
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Any

from slackwater.common.times import format_instant
from slackwater.feeds.base import Point
from slackwater.feeds.http import FeedError
from slackwater.signals.exports.request import PUBLISHED_BY
from slackwater.signals.power.readings import PowerReading

HOUR, DAY = timedelta(hours=1), timedelta(days=1)


def instant(text: str) -> datetime:
    moment = datetime.fromisoformat(text.strip())
    if moment.utcoffset() is None:
        raise FeedError(f"The reply gives the time {text[:40]!r} without a time zone.")
    return moment.astimezone(UTC)


def number(value: Any, factor: float = 1) -> float | None:
    """A finite number times `factor`. A missing value is None, never 0."""
    if value is None or value == "":
        return None
    if isinstance(value, bool):
        raise TypeError(f"{value} is not a number")
    return found * factor if math.isfinite(found := float(value)) else None


def midnight(day: date, clock: tzinfo) -> datetime:
    return datetime.combine(day, time(), clock).astimezone(UTC)


def market_days(since: datetime, now: datetime, clock: tzinfo) -> tuple[datetime, datetime]:
    """From the start of the day of `since` to the end of tomorrow, by a market's clock."""
    return midnight(since.astimezone(clock).date(), clock), midnight(now.astimezone(clock).date() + 2 * DAY, clock)


def auction_result(start: datetime, clock: tzinfo) -> datetime:
    """When the day-ahead price of the interval at `start` was published."""
    return datetime.combine(start.astimezone(clock).date() - DAY, PUBLISHED_BY, clock).astimezone(UTC)


def spans(start: datetime, end: datetime, longest: timedelta) -> Iterator[tuple[datetime, datetime]]:
    while start < end:
        yield start, min(start + longest, end)
        start += longest


def within(points: Iterable[Point], start: datetime, end: datetime) -> list[Point]:
    """The points that overlap what was asked for. A reply that is all about some other time is refused."""
    given = list(points)
    refuse_other_time(given, start, end)
    return [point for point in given if point.end > start and point.start < end]


def refuse_other_time(given: Sequence[Point | PowerReading], start: datetime, end: datetime) -> None:
    if given and not any(one.end >= start and one.start <= end for one in given):
        first, asked = min(one.start for one in given), f"{format_instant(start)} to {format_instant(end)}"
        raise FeedError(f"The reply starts at {format_instant(first)}, but {asked} was asked for.")


def repeated_hourly(value: float | None, now: datetime, hours: int) -> list[Point]:
    """Hourly points that repeat an undated value for `hours`, from the start of the current hour."""
    first = now.replace(minute=0, second=0, microsecond=0)
    return [Point(start, end, value) for start, end in spans(first, first + hours * HOUR, HOUR)]
