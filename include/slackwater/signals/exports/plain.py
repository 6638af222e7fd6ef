"""Any table of time and value. What the table does not say is asked for, never guessed."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from slackwater.errors import InputError
from slackwater.signals.exports import across
from slackwater.signals.exports.plain_times import is_hour, mostly, read_intervals
from slackwater.signals.exports.request import ConvertRequest, PublishedSeries, day_ahead_known_at
from slackwater.signals.exports.units import Unit, contradicts, parse_unit
from slackwater.signals.tables.clock import looks_like_time_of_day
from slackwater.signals.tables.instants import ABSENT, instants, looks_like_date
from slackwater.signals.tables.numbers import looks_like_number
from slackwater.signals.tables.reader import TableHeader
from slackwater.signals.tables.table import Column, Table, key, show

_LABEL = re.compile(
    r"(grid|bidding|price|load)?(zone|node|region|area|country|location|hub|market|site|signal)(id|name)?|name"
)
_NOT_A_VALUE = re.compile(r"index|id|unnamed\d*|year|month|day")


def find_header(rows: Sequence[list[str]], is_time: Callable[[str], bool] = looks_like_date) -> TableHeader | None:
    """The row of words above the first row with a time and a number. A table may also have no header."""
    dated = [index for index, cells in enumerate(rows) if any(map(is_time, cells))]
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
    if len(above) > 1 and rows[above[-2]][0] == rows[above[-1]][0] == "H":  # The second gives the columns' types.
        above.pop()
    names = rows[above[-1]] + [""] * (width - len(rows[above[-1]]))
    if len(above) > 1 and above[-2] == above[-1] - 1 and _is_units_row(names, rows[above[-2]]):
        names = [f"{name} {unit}".strip() for name, unit in zip(rows[above[-2]] + [""] * width, names, strict=False)]
    used = [any(cells[at : at + 1] != [""] and at < len(cells) for cells in rows[first:]) for at in range(len(names))]
    return TableHeader(
        [name or (f"column {at + 1}" if used[at] else "") for at, name in enumerate(names)], above[-1] + 1
    )


def find_undated_header(rows: Sequence[list[str]]) -> TableHeader | None:
    """Of a table with only times of day, so that its refusal can say so."""
    return find_header(rows, looks_like_time_of_day)


def _is_value(text: str) -> bool:
    return looks_like_number(text) and not looks_like_date(text)


def _is_units_row(cells: list[str], above: list[str]) -> bool:
    return (
        sum(map(bool, above)) > 1
        and sum(map(bool, above)) >= sum(map(bool, cells))
        and (not all(cells) or any(parse_unit(cell) or key(cell) in ("utc", "gmt") for cell in cells))
    )


def read(table: Table, request: ConvertRequest) -> PublishedSeries:
    undated = not any(mostly(column, looks_like_date) for column in table.columns)
    table = across.unpivot(_one_series(table, request))
    if undated and table.find(across.VALUE):
        day = show(table.column("date").text(0))
        request.notes.append(f"{table.header_place}: {day}, above the header, was taken as the day of these hours.")
    known = table.find("known_at")
    dates = [
        column for column in table.columns if mostly(column, looks_like_date) and column.name != (known and known.name)
    ]
    if not dates:
        raise table.header_error("no column holds dates, such as 2026-03-01 or 2026-03-01T18:00:00Z. Add one.")
    hours = [column for column in table.columns if is_hour(column)]
    values = _value_column(table, request, {column.index for column in dates + hours})
    start, end = read_intervals(dates, hours, values, request)
    known_at = None
    if request.hints.day_ahead:
        if request.timezone is None:
            raise InputError(f"{table.file}: --day-ahead needs the market's time zone. Give --timezone.")
        known_at = day_ahead_known_at(start, request.timezone)
    elif known:
        stated = instants(known, required=False, zone=request.timezone)
        known_at = np.where(stated == ABSENT, end, stated)
    return PublishedSeries(values, start, end, _unit(values, request), known_at)


def _one_series(table: Table, request: ConvertRequest) -> Table:
    """Filter to one series: by each column that names a place, and by any text that separates rows of one time."""
    times = [column.index for column in table.columns if mostly(column, looks_like_date) or is_hour(column)]

    hours_across = across.hour_columns(table.names)

    def repeats(indexes: list[int]) -> int:
        rows = pd.DataFrame({index: table.codes[index] for index in indexes})
        return int(rows.duplicated().sum()) if indexes else len(table) - 1

    for index, name in enumerate(table.names):
        if index in times or index in hours_across or not (times or hours_across):
            continue
        if _LABEL.fullmatch(key(name)) or (
            not mostly(table.columns[index], looks_like_number)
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
        return mostly(column, looks_like_number) or parse_unit(column.name) is not None

    columns = [cells] if (cells := table.find(across.VALUE)) else list(filter(may_be, table.columns))
    if not columns:
        raise table.header_error("no column holds plain numbers. Leave units out of the cells.")
    counts = Counter(column.name for column in columns)
    named = {c.name if counts[c.name] == 1 else f"{c.name} (column {c.index + 1})": c for c in columns}
    likely = [name for name in named if parse_unit(name) or key(name) == "value"]
    short = {name: re.split(r"[\[(]", name)[0].rpartition(".")[2] for name in named}
    aliases = {alias: name for name, alias in short.items() if list(short.values()).count(alias) == 1}
    return named[
        request.choose(table, "columns of numbers", list(named), likely[0] if len(likely) == 1 else None, aliases)
    ]


def _unit(values: Column, request: ConvertRequest) -> Unit | None:
    """From the column's name and the columns that describe it, or else from the title if it can mean no other."""
    table = values.table
    stated = (table.optional(name).sole() for name in ("unit", "units", "currency", "signal"))
    text = " ".join([values.name, *stated]).strip()
    if unit := parse_unit(text):
        return unit
    if request.hints.unit and contradicts(text, request.hints.unit):
        raise table.header_error(f"{show(text)} states another unit than --unit {request.hints.unit}.")
    alone = (
        values.name == across.VALUE or sum(mostly(c, looks_like_number) and not is_hour(c) for c in table.columns) == 1
    )
    titled = set(filter(None, map(parse_unit, table.title)))
    return titled.pop() if alone and len(titled) == 1 else None
