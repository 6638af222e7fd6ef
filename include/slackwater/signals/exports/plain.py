"""Any table of time and value. What the table does not say is asked for, never guessed."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import tzinfo

import numpy as np
import pandas as pd

from slackwater.errors import InputError
from slackwater.signals.exports.request import (
    ConvertRequest,
    PublishedSeries,
    day_ahead_known_at,
    ending_at,
    spaced_lengths,
)
from slackwater.signals.exports.units import Unit, parse_unit
from slackwater.signals.tables.clock import DAY, HOUR, looks_like_time_of_day, parse_time_of_day, stated_ends
from slackwater.signals.tables.instants import ABSENT, LocalTimes, Seconds, instants, looks_like_date, says_utc
from slackwater.signals.tables.numbers import MISSING, looks_like_number
from slackwater.signals.tables.reader import TableHeader
from slackwater.signals.tables.table import Column, Table, key, show

NAME = "file"

_START = re.compile(r"start|begin|(?<![a-z])(from|von|ab|d[eé]but|hb)(?![a-z])")
_END = re.compile(
    r"(?<![a-z])(to|until|till|bis|stop|fin|he|(interval|period|hour|time|date)*end(s|ing|ed|e)?(date|time|stamp|zeit)*)"
    r"(utc|gmt)?(?![a-z])"
)
_HOUR = re.compile(r"(delivery|operating)?(hour|hr|he|stunde|heure)(ending|beginning|ofday)?(utc)?")
_LABEL = re.compile(
    r"(grid|bidding|price|load)?(zone|node|region|area|country|location|hub|market|site|signal)(id|name)?|name"
)
_NOT_A_VALUE = re.compile(r"index|id|unnamed\d*|year|month|day")


def find_header(rows: Sequence[list[str]]) -> TableHeader | None:
    """The row of words above the first row with a time and a number. A table may also have no header."""
    dated = [index for index, cells in enumerate(rows) if any(map(looks_like_date, cells))]
    first = next((index for index in dated if any(map(_is_value, rows[index]))), None)
    if first is None:
        return None
    width = len(rows[first])
    above = [
        index
        for index, cells in enumerate(rows[:first])
        if len(cells) > 1 and any(cells) and index not in dated and not any(map(_is_value, cells))
    ]
    if not above:
        top = next(index for index, cells in enumerate(rows) if len(cells) > 1 and any(cells))
        return TableHeader([f"column {number + 1}" for number in range(width)], top)
    names = rows[above[-1]] + [""] * (width - len(rows[above[-1]]))
    if len(above) > 1 and above[-2] == above[-1] - 1 and _is_units_row(names, rows[above[-2]]):
        names = [f"{name} {unit}".strip() for name, unit in zip(rows[above[-2]] + [""] * width, names, strict=False)]
    used = [any(cells[at : at + 1] != [""] and at < len(cells) for cells in rows[first:]) for at in range(len(names))]
    return TableHeader(
        [name or (f"column {at + 1}" if used[at] else "") for at, name in enumerate(names)], above[-1] + 1
    )


def _is_value(text: str) -> bool:
    return looks_like_number(text) and not looks_like_date(text)


def _is_units_row(cells: list[str], above: list[str]) -> bool:
    return (
        sum(map(bool, above)) > 1
        and sum(map(bool, above)) >= sum(map(bool, cells))
        and (not all(cells) or any(parse_unit(cell) or key(cell) in ("utc", "gmt") for cell in cells))
    )


def read(table: Table, request: ConvertRequest) -> PublishedSeries:
    table = _one_series(table, request)
    known = table.find("known_at")
    dates = [
        column for column in table.columns if _mostly(column, looks_like_date) and column.name != (known and known.name)
    ]
    if not dates:
        raise table.header_error("no column holds times such as 2026-03-01T18:00:00Z.")
    hours = [column for column in table.columns if _is_hour(column)]
    values = _value_column(table, request, {column.index for column in dates + hours})
    start, end = _intervals(dates, hours, values, request)
    known_at = None
    if request.hints.day_ahead:
        if request.timezone is None:
            raise InputError(f"{table.file}: --day-ahead needs the market's time zone. Give --timezone.")
        known_at = day_ahead_known_at(start, request.timezone)
    elif known:
        stated = instants(known, required=False, zone=request.timezone)
        known_at = np.where(stated == ABSENT, end, stated)
    return PublishedSeries(values, start, end, _unit(values), known_at)


def _mostly(column: Column, test: Callable[[str], bool]) -> bool:
    texts = [text for text in column.distinct()[:200] if text.casefold() not in MISSING]
    return 2 * sum(map(test, texts)) >= max(len(texts), 1)


def _is_hour(column: Column) -> bool:
    return (_HOUR.fullmatch(key(column.name)) is not None and not _mostly(column, looks_like_date)) or _mostly(
        column, looks_like_time_of_day
    )


def _one_series(table: Table, request: ConvertRequest) -> Table:
    """Filter to one series: by each column that names a place, and by any text that separates rows of one time."""
    times = [column.index for column in table.columns if _mostly(column, looks_like_date) or _is_hour(column)]

    def repeats(indexes: list[int]) -> int:
        return int(pd.DataFrame({index: table.codes[index] for index in indexes}).duplicated().sum())

    for index, name in enumerate(table.names):
        if index in times or not times:
            continue
        if _LABEL.fullmatch(key(name)) or (
            not _mostly(table.columns[index], looks_like_number)
            and repeats(times) - repeats([*times, index]) >= len(table) / 4
        ):
            table = request.narrow(table, f"values of {name}", name, default=request.hints.zone)
    return table


def _value_column(table: Table, request: ConvertRequest, taken: set[int]) -> Column:
    def may_be(column: Column) -> bool:
        name = key(column.name)
        numbered = name == "column1" and column.text(0) in ("0", "1")
        if column.index in taken or numbered or _NOT_A_VALUE.fullmatch(name) or _LABEL.fullmatch(name):
            return False
        return _mostly(column, looks_like_number) or parse_unit(column.name) is not None

    columns = list(filter(may_be, table.columns))
    if not columns:
        raise table.header_error("no column holds plain numbers. Leave units out of the cells.")
    counts = Counter(column.name for column in columns)
    named = {c.name if counts[c.name] == 1 else f"{c.name} (column {c.index + 1})": c for c in columns}
    likely = [name for name in named if parse_unit(name) or key(name) == "value"]
    short = {name: re.split(r"[\[(]", name)[0] for name in named}
    aliases = {alias: name for name, alias in short.items() if list(short.values()).count(alias) == 1}
    return named[
        request.choose(table, "columns of numbers", list(named), likely[0] if len(likely) == 1 else None, aliases)
    ]


def _unit(values: Column) -> Unit | None:
    stated = (values.table.optional(name).sole() for name in ("unit", "units", "currency", "signal"))
    return parse_unit(" ".join([values.name, *stated]))


def _words(column: Column) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column.name).casefold()


def _is_end(column: Column) -> bool:
    return _END.search(_words(column)) is not None


def _intervals(
    dates: list[Column], hours: list[Column], values: Column, request: ConvertRequest
) -> tuple[Seconds, Seconds]:
    starts, ends = [c for c in dates if not _is_end(c)], [c for c in dates if _is_end(c)]
    column = _time_column(starts or ends, request)
    read = request.read_times(column)
    if hours and not (read.wall % DAY).any():
        return _by_date_and_hour(column, read, hours, values, request)
    zone = request.clock_of(column, read)
    if not starts:
        return ending_at(column, read, zone, values, request)
    if not ends:
        return _starting_at(column, read, zone, values, request)
    start = request.instants(column, read, zone, values)
    until = _time_column(ends, request)
    read_ends = request.read_times(until)
    return start, stated_ends(start, read, read_ends, request.clock_of(until, read_ends))


def _time_column(columns: list[Column], request: ConvertRequest) -> Column:
    """The time column to use: the one in UTC if there is just one, or else the one that `--select` names."""
    named = {column.name: column for column in columns}
    if len(named) == 1:
        return columns[0]
    in_utc = [name for name, column in named.items() if says_utc(column)]
    return named[request.choose(columns[0].table, "time columns", list(named), in_utc[0] if len(in_utc) == 1 else None)]


def _starting_at(
    column: Column, read: LocalTimes, zone: tzinfo, values: Column, request: ConvertRequest
) -> tuple[Seconds, Seconds]:
    """Read single times as interval starts. Reject them if they look like ends: from 00:05, or 01:00 to 24:00."""
    start = request.instants(column, read, zone, values)
    lengths = spaced_lengths(column, start)
    first = int(read.wall.argmin())
    step = lengths[first]
    like_ends = read.wall[first] % DAY == step and (0 < step < HOUR or (step == HOUR and read.wall.max() % DAY == 0))
    if like_ends and not _START.search(_words(column)):
        raise column.error(
            first,
            f"the times begin one interval after midnight, at {show(column.text(first))}, so each may be the end of "
            "its interval. Name the column 'interval start' or 'interval end', and keep any 'UTC' in its name.",
        )
    return start, start + lengths


def _by_date_and_hour(
    date: Column, days: LocalTimes, hours: list[Column], values: Column, request: ConvertRequest
) -> tuple[Seconds, Seconds]:
    hour = next((column for column in hours if not _is_end(column)), hours[0])
    seconds = hour.parse(parse_time_of_day, np.int64)
    read = LocalTimes(days.wall + seconds, days.offset)
    zone = request.clock_of(hour if says_utc(hour) else date, read)
    if _is_end(hour) or (seconds.max() == DAY and seconds.min() > 0):
        return ending_at(hour, read, zone, values, request)
    if seconds.min() >= HOUR and ":" not in hour.text(0) and "beginning" not in key(hour.name):
        raise hour.error(0, "hours may count from 0 or from 1. Name the column 'hour beginning' or 'hour ending'.")
    return _starting_at(hour, read, zone, values, request)
