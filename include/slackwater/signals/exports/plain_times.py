"""Which interval each row of an unknown table stands for. Where the table does not say, a note tells what was taken."""

import re
from collections.abc import Callable
from datetime import tzinfo

import numpy as np
import pandas as pd

from slackwater.signals.exports import intervals
from slackwater.signals.exports.intervals import Intervals
from slackwater.signals.exports.request import ConvertRequest, Stamps, spaced_lengths
from slackwater.signals.tables.clock import DAY, HOUR, looks_like_time_of_day, parse_time_of_day, stated_ends
from slackwater.signals.tables.instants import LocalTimes, Seconds, looks_like_date, says_utc
from slackwater.signals.tables.numbers import MISSING
from slackwater.signals.tables.table import Column, key, show

_START = re.compile(r"start|begin|(?<![a-z])(from|von|ab|d[eé]but|hb)(?![a-z])")
_END = re.compile(
    r"(?<![a-z])(to|until|till|bis|stop|fin|he|(interval|period|hour|time|date)*end(s|ing|ed|e)?(date|time|stamp|zeit)*)"
    r"(utc|gmt)?(?![a-z])"
)
_HOUR = re.compile(r"(delivery|operating)?(hour|hr|he|stunde|heure|hora|ora)(end|ending|beginning|ofday)?(utc)?")
_PERIOD = re.compile(r"(settlement|trading|delivery)?(period[oe]?)(id|number|no)?")
_PERIOD_LENGTHS = (HOUR, HOUR // 2, HOUR // 4, HOUR // 12)


def mostly(column: Column, test: Callable[[str], bool]) -> bool:
    texts = [text for text in column.distinct()[:200] if text.casefold() not in MISSING]
    return 2 * sum(map(test, texts)) >= max(len(texts), 1)


def is_hour(column: Column) -> bool:
    """Whether the column holds a time of day, or the number of an hour or period."""
    named = _HOUR.fullmatch(key(column.name)) is not None and not mostly(column, looks_like_date)
    return named or _is_period(column) or mostly(column, looks_like_time_of_day)


def read_intervals(dates: list[Column], hours: list[Column], values: Column, request: ConvertRequest) -> Intervals:
    starts, ends = [c for c in dates if not _is_end(c)], [c for c in dates if _is_end(c)]
    column = _time_column(starts or ends, request)
    read = request.read_times(column)
    if hours and not (read.wall % DAY).any():
        return _by_date_and_hour(column, read, hours, values, request)
    zone = request.clock_of(column, read)
    if not (starts and ends):
        return _by_one_time(column, read, zone, values, request)
    start = request.instants(column, read, zone, values)
    until = _time_column(ends, request)
    read_ends = request.read_times(until)
    return start, stated_ends(start, read, read_ends, request.clock_of(until, read_ends))


def _is_period(column: Column) -> bool:
    return _PERIOD.fullmatch(key(column.name)) is not None and mostly(
        column, lambda text: re.fullmatch(r"\d{1,3}(\.0)?|[Hh]\d+[Qq]\d", text) is not None
    )


def _words(column: Column) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column.name).casefold()


def _is_end(column: Column) -> bool:
    return _END.search(_words(column)) is not None


def _stamps(column: Column, request: ConvertRequest) -> Stamps | None:
    """What the column's times mark, by its name or by `--stamps`."""
    named: Stamps | None = "end" if _is_end(column) else "start" if _START.search(_words(column)) else None
    if named and (given := request.hints.stamps) not in (None, named):
        raise column.table.header_error(
            f"the column {show(column.name)} says that its times are {named}s. Leave --stamps {given} out."
        )
    return named or request.hints.stamps


def _note(column: Column, request: ConvertRequest, taken: str, other: Stamps) -> None:
    request.notes.append(
        f"{column.table.header_place}: the column {show(column.name)} was read as {taken}. "
        f"If it marks the {other} of each interval, give --stamps {other}."
    )


def _time_column(columns: list[Column], request: ConvertRequest) -> Column:
    """The time column to use: the one in UTC if there is just one, or else the one that `--select` names."""
    named = {column.name: column for column in columns}
    if len(named) == 1:
        return columns[0]
    in_utc = [name for name, column in named.items() if says_utc(column)]
    return named[request.choose(columns[0].table, "time columns", list(named), in_utc[0] if len(in_utc) == 1 else None)]


def _by_one_time(column: Column, read: LocalTimes, zone: tzinfo, values: Column, request: ConvertRequest) -> Intervals:
    """Times are starts by default, but are refused if they run like ends: from 00:05, or from 01:00 to 24:00."""
    if (stamps := _stamps(column, request)) == "end":
        return intervals.ending_at(request, zone, values, column, read)
    start = request.instants(column, read, zone, values)
    lengths = spaced_lengths(column, start)
    if stamps is None:
        first = int(read.wall.argmin())
        step = lengths[first]
        if read.wall[first] % DAY == step and (0 < step < HOUR or (step == HOUR and read.wall.max() % DAY == 0)):
            raise column.error(
                first,
                f"the times begin one interval after midnight, at {show(column.text(first))}, so each may be the end "
                "of its interval. Give --stamps start or --stamps end.",
            )
        _note(column, request, "the start of each interval", "end")
    return start, start + lengths


def _by_date_and_hour(
    date: Column, days: LocalTimes, hours: list[Column], values: Column, request: ConvertRequest
) -> Intervals:
    hour = min(hours, key=lambda column: (_is_period(column), _is_end(column)))
    zone, stamps = request.clock_of(hour if says_utc(hour) else date, days), _stamps(hour, request)
    if _is_period(hour):
        length = _period_length(days, zone, hour, values)
        minutes = " or ".join(str(one // 60) for one in np.unique(length))
        request.notes.append(
            f"{date.table.header_place}: the column {show(hour.name)} was read as periods of {minutes} minutes, "
            "counted from 1 at midnight."
        )
        return intervals.periods(request, zone, values, date, hour, length)
    if stamps != "start" and any(text.endswith(tuple(intervals.REPEAT_MARK)) for text in hour.distinct()):
        return intervals.hours_ending(request, zone, values, date, hour)
    if stamps != "start" and not _is_end(hour) and _counts_through_a_clock_change(days, zone, hour, values):
        if stamps is None:
            _note(hour, request, "hours counted from 1 at midnight", "start")
        return intervals.periods(request, zone, values, date, hour, HOUR)
    seconds = hour.parse(parse_time_of_day, np.int64)
    read = LocalTimes(days.wall + seconds, days.offset)
    if stamps is None and seconds.max() == DAY and seconds.min() > 0:
        _note(hour, request, "the end of each interval, since it runs to 24", "start")
        return intervals.ending_at(request, zone, values, hour, read)
    if stamps is None and seconds.min() >= HOUR and ":" not in hour.text(0):
        raise hour.error(0, "hours may count from 0 or from 1. Give --stamps start for 0, or --stamps end for 1.")
    return _by_one_time(hour, read, zone, values, request)


def _counts_through_a_clock_change(days: LocalTimes, zone: tzinfo, hour: Column, values: Column) -> bool:
    """Whether hours are numbered from 1 to 23 on the short day, and to 25 on the long one."""
    if not all(text.isdigit() and text.strip("0") for text in hour.distinct()):
        return False
    midnight, next_midnight = intervals.day_bounds(days, zone)
    odd = next_midnight - midnight != DAY
    return bool(odd.any() and (intervals.last_period(days, hour, values) * HOUR == next_midnight - midnight)[odd].all())


def _period_length(days: LocalTimes, zone: tzinfo, period: Column, values: Column) -> Seconds:
    """A whole day shows it. Markets only ever shorten it, so a later day with fewer periods is cut off."""
    midnight, next_midnight = intervals.day_bounds(days, zone)
    shown = (next_midnight - midnight) / np.maximum(intervals.last_period(days, period, values), 1)
    whole = np.isin(shown, _PERIOD_LENGTHS)
    if not whole.any():
        raise period.error(
            0,
            f"the periods of this day do not fill it in {zone}, so their length is unknown. Give whole days, or times.",
        )
    by_day = pd.Series(np.where(whole, shown, np.nan)).groupby(days.wall).first().cummin().ffill().bfill()
    return np.asarray(by_day.reindex(days.wall), np.int64)
