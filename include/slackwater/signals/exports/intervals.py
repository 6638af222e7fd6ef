"""The ways in which files mark time, each as a function from their columns to each row's start and end.

They take the request, the file's time zone, the column of values and then the columns of time.
"""

import re
from datetime import UTC, tzinfo

import numpy as np
import pandas as pd

from slackwater.signals.exports.request import ConvertRequest, spaced_lengths
from slackwater.signals.tables.clock import DAY, HOUR, parse_time_of_day, stated_ends
from slackwater.signals.tables.instants import ABSENT, LocalTimes, Seconds, candidates, local_times, says_utc
from slackwater.signals.tables.numbers import is_missing
from slackwater.signals.tables.table import CellError, Column, show

Intervals = tuple[Seconds, Seconds]

REPEAT_MARK = "Xx*"
"""What follows the number of an hour that comes for the second time, as in `02X`."""


def starting_at(request: ConvertRequest, zone: tzinfo, values: Column, time: Column) -> Intervals:
    """A market's starts. No value holds for more than an hour."""
    start = request.instants(time, request.read_times(time), _clock(time, zone), values)
    return start, start + spaced_lengths(time, start, HOUR)


def ending_at(
    request: ConvertRequest, zone: tzinfo, values: Column, time: Column, read: LocalTimes | None = None
) -> Intervals:
    """At a clock change, a label may be the true local end, or the start plus the length."""
    read, zone = read or request.read_times(time), _clock(time, zone)
    if not read.naive.any():
        end = request.instants(time, read, zone, values)
        return end - spaced_lengths(time, -end), end
    lengths = spaced_lengths(time, -read.wall)
    labelled = LocalTimes(read.wall - lengths, read.offset)
    first, second = candidates(labelled, zone)
    repeated = pd.Index(read.wall).duplicated()
    if (first <= second).all() and (first < second)[repeated].all():
        start = request.instants(time, labelled, zone, values)
        return start, start + lengths
    end = request.instants(time, read, zone, values)
    return end - spaced_lengths(time, np.where(end == ABSENT, end, -end)), end


def hours_starting_or_minutes_ending(request: ConvertRequest, zone: tzinfo, values: Column, time: Column) -> Intervals:
    return (starting_at if on_the_hour(time) else ending_at)(request, zone, values, time)


def on_the_hour(time: Column) -> bool:
    return not (local_times(time, "mdy").wall % HOUR).any()


def between(request: ConvertRequest, zone: tzinfo, values: Column, since: Column, until: Column) -> Intervals:
    starts = request.read_times(since)
    start = request.instants(since, starts, _clock(since, zone), values)
    return start, stated_ends(start, starts, request.read_times(until), _clock(until, zone))


def hours_ending(request: ConvertRequest, zone: tzinfo, values: Column, date: Column, hour: Column) -> Intervals:
    """Hours from 1 to 24 by the clock. The hour before the clocks go forward may be called 2 or 3."""
    ending = hour.parse(lambda text: parse_time_of_day(text.rstrip(REPEAT_MARK)), np.int64)
    hour.refuse((ending < HOUR) | (ending % HOUR != 0), "is not an hour from 1 to 24.")
    days = request.read_times(date)
    read = LocalTimes(days.wall + ending - HOUR, days.offset)
    first, second = candidates(read, zone)
    marked = hour.parse(lambda text: text[-1] in REPEAT_MARK, bool)
    hour.refuse(marked & (first >= second), f"is marked as repeated, but the clocks of {zone} did not go back then.")
    if marked.any():
        start = np.where(marked, second, np.minimum(first, second))
    else:
        start = request.instants(hour, read._replace(wall=read.wall - HOUR * (first > second)), zone, values)
    return start, start + HOUR


def periods(
    request: ConvertRequest, zone: tzinfo, values: Column, date: Column, period: Column, length: Seconds | int
) -> Intervals:
    """Periods counted from 1 at midnight, straight through a clock change, so that a day has 23 to 25 hours."""
    midnight, next_midnight = day_bounds(request.read_times(date), zone)
    start = midnight + np.asarray((period_numbers(period) - 1) * length, np.int64)
    period.refuse((start >= next_midnight) & ~is_missing(values), f"is past the end of that day in {zone}.")
    return start, start + length


def day_bounds(days: LocalTimes, zone: tzinfo) -> Intervals:
    return candidates(days, zone)[0], candidates(days._replace(wall=days.wall + DAY), zone)[0]


def period_numbers(period: Column) -> Seconds:
    """From `7`, or from an hour and its quarter, such as `H2Q3`."""

    def number(text: str) -> int:
        if quarter := re.fullmatch(r"H([1-9]\d?)Q([1-4])", text, re.IGNORECASE | re.ASCII):
            return 4 * (int(quarter[1]) - 1) + int(quarter[2])
        if not re.fullmatch(r"0*[1-9]\d{0,2}(\.0+)?", text, re.ASCII):
            raise CellError(f"{show(text)} is not the number of a period, counted from 1.")
        return int(float(text))

    return period.parse(number, np.int64)


def last_period(days: LocalTimes, period: Column, values: Column) -> Seconds:
    """For each row, the highest number on its day that has a value."""
    numbers = pd.Series(np.where(is_missing(values), 0, period_numbers(period)))
    return numbers.groupby(days.wall).transform("max").to_numpy(np.int64)


def _clock(time: Column, zone: tzinfo) -> tzinfo:
    return UTC if says_utc(time) else zone
