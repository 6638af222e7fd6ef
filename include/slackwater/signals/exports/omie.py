"""OMIE's day-ahead prices for Spain and Portugal: the `marginalpdbc` file, and the daily report with periods across."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np

from slackwater.signals.exports import across, intervals
from slackwater.signals.exports.request import ConvertRequest, PublishedSeries, day_ahead_known_at
from slackwater.signals.exports.units import EUR_PER_MWH, parse_unit
from slackwater.signals.tables.clock import HOUR
from slackwater.signals.tables.reader import TableHeader
from slackwater.signals.tables.table import Column, Table, key

_CLOCK = ZoneInfo("Europe/Madrid")  # Portugal's periods follow it too.
_QUARTERS_FROM = datetime(2025, 10, 1, tzinfo=UTC).timestamp()
_COLUMNS = ["year", "month", "day", "period", "MarginalPT", "MarginalES"]
"""`marginalpdbc` has no header, only its own name."""
_SERIES = "OMIE series"
_COUNTRIES = {"Spain": "ES", "España": "ES", "MarginalES": "ES", "Portugal": "PT", "MarginalPT": "PT"}


def find_header(rows: Sequence[list[str]]) -> TableHeader | None:
    for index, cells in enumerate(rows):
        if cells and _is_file_name(cells[0]) and any(len(below) >= len(_COLUMNS) for below in rows[index + 1 :]):
            return TableHeader(_COLUMNS, index + 1)
        if cells and key(cells[0]).startswith("omie") and "preciodelmercadodiario" in key("".join(cells)):
            header = across.find_header(rows)
            return header and header._replace(names=[_SERIES, *header.names[1:]])
    return None


def recognises(names: Sequence[str]) -> bool:
    return list(names) == _COLUMNS or _SERIES in names


def read(table: Table, request: ConvertRequest) -> PublishedSeries:
    price = _from_report(table, request) if _SERIES in table.names else _from_list(table, request)
    table, request = price.table, request.with_date_order("dmy")
    date, period = table.column("date"), table.column(across.PERIOD, across.HOUR)
    days = request.read_times(date)
    midnight, next_midnight = intervals.day_bounds(days, _CLOCK)
    last = intervals.last_period(days, period, price)
    # A whole day shows its step by the number of its periods. For part of a day, the date decides.
    hourly = (last * HOUR == next_midnight - midnight) | ((last <= 25) & (days.wall < _QUARTERS_FROM))
    start, end = intervals.periods(request, _CLOCK, price, date, period, np.where(hourly, HOUR, HOUR // 4))
    unit = parse_unit(f"EUR {table.optional(_SERIES).sole()}") or EUR_PER_MWH
    decimal = "," if _SERIES in table.names else "."
    return PublishedSeries(price, start, end, unit, day_ahead_known_at(start, _CLOCK), decimal=decimal)


def _is_file_name(text: str) -> bool:
    return key(text) in ("marginalpdbc", "marginalpdbcpt")


def _country(table: Table, request: ConvertRequest) -> str:
    return request.choose(table, "countries", ["ES", "PT"], request.hints.zone, _COUNTRIES)


def _from_list(table: Table, request: ConvertRequest) -> Column:
    table = table.where(~table.column("year").parse(_is_file_name, bool))  # Where daily files were joined.
    parts = zip(*(table.column(name).parse(str) for name in _COLUMNS[:3]), strict=True)
    return table.with_column("date", list(map("-".join, parts))).column(f"Marginal{_country(table, request)}")


def _from_report(table: Table, request: ConvertRequest) -> Column:
    system = {"ES": "espa", "PT": "portugu"}[country := _country(table, request)]
    pattern = re.compile(rf"preciomarginal(enelsistema{system}|cent|eur)")  # Spain was once alone, and unnamed.
    wanted = table.column(_SERIES).parse(lambda text: pattern.match(key(text)) is not None, bool)
    if not wanted.any():
        raise table.header_error(f"no row below holds the 'Precio marginal' of {country}.")
    return across.unpivot(table.where(wanted)).column(across.VALUE)
