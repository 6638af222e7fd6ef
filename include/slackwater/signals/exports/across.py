"""Tables with a row for each day and a column for each hour or period."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from slackwater.errors import InputError
from slackwater.signals.tables.instants import looks_like_date
from slackwater.signals.tables.reader import MAX_ROWS, TableHeader
from slackwater.signals.tables.table import Table

HOUR_ENDING, HOUR, PERIOD, VALUE = "hour ending", "hour", "period", "hourly value"
"""The names of the columns that `unpivot` makes."""

_LABEL = re.compile(
    r"(?:(?P<ending>he|hour[ _]?ending)|hour|hr|h)?[ _]?(?P<label>\d{1,3}(?::\d\d(?::00)?)?[x*]?)"
    r"|(?P<quarter>h\d\d?q[1-4])",
    re.IGNORECASE | re.ASCII,
)
_SHORTEST_DAY = 23


def find_header(rows: Sequence[list[str]]) -> TableHeader | None:
    for index, names in enumerate(rows):
        if not any(map(looks_like_date, names)) and hour_columns(names):
            return TableHeader(names, index + 1)
    return None


def hour_columns(names: Sequence[str]) -> dict[int, re.Match[str]]:
    """By index, the names that count through a day, such as `HE 1` to `HE 24`, `1` to `96` or `00:00` to `23:30`."""
    found = {index: match for index, name in enumerate(names) if (match := _LABEL.fullmatch(name))}
    if len(found) > 1 and all(match["ending"] for match in found.values()):
        return found
    counts = [int(match["label"]) for match in found.values() if (match["label"] or "").isdigit()]
    in_turn = not counts or (counts[0] <= 1 and counts == list(range(counts[0], counts[0] + len(counts))))
    return found if len(found) >= _SHORTEST_DAY and in_turn else {}


def unpivot(table: Table) -> Table:
    """A row for each hour, dated by the title if no column is. Any other table is returned as it is."""
    if not (hours := hour_columns(table.names)):
        return table
    if len(table) * len(hours) > MAX_ROWS:
        raise InputError(f"{table.file}: has more than the limit of {MAX_ROWS:,} values in one series. Split it.")
    others = [index for index in range(len(table.names)) if index not in hours]
    rest = replace(
        table,
        names=[table.names[index] for index in others],
        texts=[table.texts[index] for index in others],
        codes=[table.codes[index] for index in others],
    )
    if not any(looks_like_date(text) for column in rest.columns for text in column.distinct()[:200]):
        rest = rest.with_column("date", [_title_date(table)] * len(table))
    labels = [match["label"] or match["quarter"] for match in hours.values()]
    is_period = len(labels) > 25 and ":" not in labels[0]
    name = HOUR_ENDING if next(iter(hours.values()))["ending"] else PERIOD if is_period else HOUR
    cells = pd.DataFrame({index: table.columns[index].parse(str) for index in hours}).to_numpy().ravel()
    long = rest.where(np.repeat(np.arange(len(table)), len(hours)))
    return long.with_column(name, labels * len(table)).with_column(VALUE, cells)


def _title_date(table: Table) -> str:
    dates = set(filter(looks_like_date, table.title))
    if len(dates) != 1:
        raise table.header_error(
            "the hours run across, but no column and no single cell above the header gives their day. "
            "Add a column of dates."
        )
    return dates.pop()
