"""Billing months and times of use, by a site's own clock. Instants are epoch seconds."""

from collections.abc import Iterable, Iterator
from datetime import date, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from slackwater.config.tariffs import DAYS, TimeOfUse
from slackwater.signals.curve import Bools, Ints

_DAY, _QUARTER_HOUR = 86400, 900


class Month(NamedTuple):
    name: str
    """Such as 2026-03."""
    start: int
    end: int


def month_at(timezone: str, instant: int) -> Month:
    local = datetime.fromtimestamp(instant, ZoneInfo(timezone))
    start = datetime(local.year, local.month, 1, tzinfo=local.tzinfo)
    end = start.replace(year=local.year + local.month // 12, month=local.month % 12 + 1)
    return Month(f"{start:%Y-%m}", int(start.timestamp()), int(end.timestamp()))


def months_between(timezone: str, start: int, end: int) -> Iterator[Month]:
    """The month of `start`, and each later one that begins before `end`."""
    yield (month := month_at(timezone, start))
    while month.end < end:
        yield (month := month_at(timezone, month.end))


class WallClock:
    """Many instants as local times."""

    def __init__(self, instants: Ints, timezone: str, holidays: Iterable[date] = ()) -> None:
        zone, (quarters, index) = ZoneInfo(timezone), np.unique(instants // _QUARTER_HOUR, return_inverse=True)
        offsets = (datetime.fromtimestamp(at * _QUARTER_HOUR, zone).utcoffset() for at in quarters.tolist())
        local = instants + np.array([offset.total_seconds() if offset else 0 for offset in offsets], np.int64)[index]
        days, self._day = np.unique(local // _DAY, return_inverse=True)
        self._minute, self._holidays = local % _DAY // 60, set(holidays)
        self._dates = days.astype("datetime64[D]")

    def within(self, times: TimeOfUse) -> Bools:
        started, unfinished = self._minute >= times.start, self._minute < times.end
        if times.start < times.end:
            return started & unfinished & self._on_its_days(times, 0)
        return (started & self._on_its_days(times, 0)) | (unfinished & self._on_its_days(times, 1))

    def _on_its_days(self, times: TimeOfUse, days_before: int) -> Bools:
        def counts(day: date) -> bool:
            name = "holiday" if day in self._holidays else DAYS[day.weekday()]
            return day.month in times.months and name in times.days and _in_season(times, f"{day:%m-%d}")

        return np.array([counts(day) for day in (self._dates - days_before).tolist()], bool)[self._day]


def _in_season(times: TimeOfUse, day: str) -> bool:
    if times.first_day <= times.last_day:
        return times.first_day <= day <= times.last_day
    return day >= times.first_day or day <= times.last_day
