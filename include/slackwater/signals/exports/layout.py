"""A publisher's file described as data, and the one reader that follows such a description."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, time, tzinfo
from typing import NamedTuple

from slackwater.errors import InputError
from slackwater.signals.exports import across
from slackwater.signals.exports.intervals import Intervals
from slackwater.signals.exports.request import PUBLISHED_BY, ConvertRequest, PublishedSeries, day_ahead_known_at
from slackwater.signals.exports.units import USD_PER_MWH, Unit
from slackwater.signals.tables.instants import DateOrder
from slackwater.signals.tables.table import Column, Table, key


class Choice(NamedTuple):
    """A column that tells the series of a file apart, of whose values `--select` names one."""

    plural: str
    columns: Sequence[str]
    """The names that the column may have."""
    default: str | None = None
    """Without one, `--zone` chooses if it is among the values."""
    ids: str = ""
    """A column of numbers that `--select` may use instead."""

    def narrow(self, table: Table, request: ConvertRequest) -> Table:
        names, ids = table.find(*self.columns), table.find(self.ids) if self.ids else None
        aliases = dict(zip(ids.parse(str), names.parse(str), strict=True)) if names and ids else {}
        default = self.default or request.hints.zone
        return request.narrow(table, self.plural, *self.columns, default=default, aliases=aliases)


@dataclass(frozen=True)
class Layout:
    source: str
    values: Sequence[str]
    """The names that the column of values may have."""
    times: Sequence[Sequence[str]]
    """For each column that `intervals` takes, the names that it may have."""
    intervals: Callable[..., Intervals]
    """A function of `intervals.py`."""
    header: Sequence[str] = ()
    """Patterns that the keys of the header's names must match. Default: it has the values and the times."""
    clock: tzinfo = UTC
    """For times with no offset, unless the column's name says UTC."""
    date_order: DateOrder = "mdy"
    unit: Unit = USD_PER_MWH
    choices: Sequence[Choice] = ()
    keep: Callable[[Table], Table] | None = None
    """Drops the rows that no choice should offer."""
    first_value_is_default: bool = False
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Short names for `values`."""
    is_day_ahead: Callable[[Column], bool | None] = lambda _values: False
    """None where day-ahead and real-time files look alike, so that `--day-ahead` counts."""
    market_clock: tzinfo | None = None
    """In which a delivery day starts at midnight, if that is not `clock`."""
    published_by: time = PUBLISHED_BY

    def recognises(self, names: Sequence[str]) -> bool:
        keys = [key(name) for name in names]
        wanted = self.header or [f"({'|'.join(map(key, one))})(utc)?" for one in (self.values, *self.times)]
        return all(any(map(re.compile(pattern).fullmatch, keys)) for pattern in wanted)

    def read(self, table: Table, request: ConvertRequest) -> PublishedSeries:
        table = self.keep(table) if self.keep else table
        if not len(table):
            raise InputError(f"{table.file}: has no row of a current price, only components or older versions.")
        for choice in self.choices:
            table = choice.narrow(table, request)
        table = across.unpivot(table)
        present = [name for name in self.values if table.find(name)] or self.values[:1]
        default = present[0] if self.first_value_is_default else None
        values = table.column(request.choose(table, "columns of values", present, default, self.aliases))
        times = (table.column(*names) for names in self.times)
        start, end = self.intervals(request.with_date_order(self.date_order), self.clock, values, *times)
        shown = self.is_day_ahead(values)
        ahead = request.hints.day_ahead if shown is None else shown
        known_at = day_ahead_known_at(start, self.market_clock or self.clock, self.published_by) if ahead else None
        return PublishedSeries(values, start, end, self.unit, known_at, decimal=".", shows_market=shown is not None)
