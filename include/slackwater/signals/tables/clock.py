"""Turn a series' local timestamps into half-open UTC intervals, across daylight saving changes."""

import re
from datetime import tzinfo

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from slackwater.signals.tables.instants import ABSENT, LocalTimes, Seconds, candidates
from slackwater.signals.tables.table import CellError, Column, show

HOUR, DAY = 3600, 86400

_TIME_OF_DAY = re.compile(r"(\d{1,2}):([0-5]\d)(?::([0-5]\d))?(?: ?([ap])\.?m\.?)?", re.IGNORECASE | re.ASCII)
_JITTER = 1.11
"""Rows up to this many steps apart still touch: clocks drift, and days and months differ in length."""


def looks_like_time_of_day(text: str) -> bool:
    return _TIME_OF_DAY.fullmatch(text) is not None


def parse_time_of_day(text: str) -> int:
    """Seconds after midnight, from `14:30`, `2:30 PM`, `24:00` or a bare hour."""
    if text == "1900-01-01 00:00:00":  # How a workbook keeps 24:00.
        return DAY
    if match := _TIME_OF_DAY.fullmatch(text if ":" in text else f"{text.removesuffix('.0')}:00"):
        hour = int(match[1])
        if match[4] and 1 <= hour <= 12:
            hour = hour % 12 + 12 * (match[4].lower() == "p")
        if (seconds := hour * HOUR + int(match[2]) * 60 + int(match[3] or 0)) <= DAY:
            return seconds
    raise CellError(f"{show(text)} is not a time of day between 00:00 and 24:00.")


def resolve(column: Column, read: LocalTimes, zone: tzinfo) -> tuple[Seconds, list[int]]:
    """Each row's instant, or `ABSENT` in a skipped hour. Row order tells the two passes of a repeated hour apart.

    Also gives a row of each repeated hour that is there only once, and was taken for the first pass.
    """
    early, late = candidates(read, zone)
    instant, lone = np.where(early > late, ABSENT, early), []
    twice = np.flatnonzero(early < late)
    steps = np.sign(np.diff(read.wall))
    if (steps < 0).sum() > (steps > 0).sum():
        twice, steps = twice[::-1], -steps
    nights = read.wall[twice] // DAY
    for night in np.unique(nights):
        rows = twice[nights == night]
        if rows.max() - rows.min() >= len(rows) or (steps < 0).sum() > 1 + len(steps) / 4:
            raise column.error(
                int(rows[0]),
                f"{show(column.text(int(rows[0])))} happened twice in {zone}, and the order of the rows does not "
                "show which is meant. Put the rows in the order of time, or add offsets.",
            )
        second = _second_pass(read.wall[rows])
        instant[rows[second]] = late[rows[second]]
        if not second.any():
            lone.append(int(rows[0]))
    return instant, lone


def _second_pass(walls: Seconds) -> NDArray[np.bool_]:
    setbacks = np.flatnonzero(np.diff(walls) <= 0)
    if len(setbacks) == 1:
        return np.asarray(np.arange(len(walls)) > setbacks[0])
    # Sorted by the clock's reading, as a spreadsheet does: 02:00, 02:00, 02:15, 02:15.
    return np.asarray(pd.Series(walls).groupby(walls).cumcount().to_numpy() % 2 == 1)


def stated_ends(start: Seconds, starts: LocalTimes, ends: LocalTimes, zone: tzinfo) -> Seconds:
    """Interval ends: the first instant after `start` that each local end time can mean, or `start` if none."""
    early, late = candidates(ends, zone)
    first, second = candidates(starts, zone)
    # Publishers label both passes of a repeated hour "02:00 - 03:00", though the first one ends at 02:00.
    by_length = np.where((first < second) & ends.naive, start + ends.wall - starts.wall, early)
    options = np.stack([early, late, by_length])
    latest = np.maximum(options.max(axis=0), start)
    return np.asarray(np.where(options > start, options, latest).min(axis=0))


def first_overlap(series: Seconds, start: Seconds, end: Seconds) -> tuple[int, int] | None:
    """Two rows of one series, of which the second starts before the first ends. `series` numbers each row's."""
    order = np.lexsort((start, series))
    earlier, later = order[:-1], order[1:]
    found = np.flatnonzero((series[earlier] == series[later]) & (start[later] < end[earlier]))
    return (int(earlier[found[0]]), int(later[found[0]])) if len(found) else None


def lengths(times: Seconds, longest: int | None = None) -> Seconds | None:
    """The length of each row, from the spacing of the rows. A gap stays a gap. None if there is no spacing to go by.

    The step may change within a file, as when a market moves from hours to quarters.
    """
    unique, index = np.unique(times, return_inverse=True)
    gaps = np.diff(unique)
    if not len(gaps):
        return None if longest is None else np.full(len(times), longest)
    sizes, counts = np.unique(gaps, return_counts=True)
    usual = min(int(sizes[counts.argmax()]), longest or int(sizes[-1]))
    run = np.cumsum(np.append(0, np.diff(gaps) != 0))
    steady = (np.bincount(run)[run] >= 4) & (gaps <= max(usual, HOUR))
    step = (
        pd.Series(np.append(np.where(steady, gaps, np.nan), np.nan)).ffill().fillna(usual).to_numpy(np.int64, copy=True)
    )
    # A file may begin or end too near a change of step for four rows to show it.
    for edge, rows in ((0, run == 0), (-1, run == run[-1])):
        gap, twice = gaps[edge], rows.sum() > 1
        if (twice and gap in (HOUR // 2, HOUR)) or (gap in (HOUR // 12, HOUR // 4, HOUR // 2) and gap < step[edge]):
            step[np.append(rows, rows[-1])] = gap
    following = np.append(gaps, step[-1])
    return np.asarray(np.where(following <= step * _JITTER, following, step)[index])
