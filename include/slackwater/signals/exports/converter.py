"""Recognise a file's publisher by its header, and bring the series that it reads into Slackwater's units."""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd

from slackwater.errors import InputError, suggest
from slackwater.signals import file, kinds
from slackwater.signals.exports import across, aws, electricity_maps, entsoe, ercot, omie, plain, smard, watttime
from slackwater.signals.exports.publishers import LAYOUTS
from slackwater.signals.exports.request import ConvertOptions, ConvertRequest, PublishedSeries, Publisher
from slackwater.signals.exports.units import (
    ALL_UNITS,
    CARBON_UNITS,
    CENTS,
    DOLLARS,
    SHARED_SIGNS,
    Unit,
    parse_unit_option,
    same_money,
)
from slackwater.signals.tables.numbers import numbers
from slackwater.signals.tables.reader import HeaderFinder, TableHeader, read_table
from slackwater.signals.tables.records import read_records
from slackwater.signals.tables.source import SourceFile
from slackwater.signals.tables.table import CellError, Table, clean, key, parse_name, show

PUBLISHERS: Sequence[tuple[str, Publisher]] = (
    *((layout.source, layout) for layout in LAYOUTS),
    ("aws", aws),
    ("electricity-maps", electricity_maps),
    ("entsoe", entsoe),
    ("ercot", ercot),
    ("omie", omie),
    ("smard", smard),
    ("watttime", watttime),
)
"""Each with the `source` of its rows."""

_CARBON = (kinds.CARBON, kinds.MARGINAL_CARBON)
_RATE = "the US dollars for one whole unit of the currency, such as 1.08 for a euro or 0.0067 for a yen"
_EXPECTED = (
    "A table needs a column of times, such as 2026-03-01 18:00, and a column of numbers. JSON must start with { or [."
)


class ConversionResult(NamedTuple):
    table: pd.DataFrame
    notes: list[str]
    """What the user should know about how the file was read."""


def convert(path: Path | str, hints: ConvertOptions) -> ConversionResult:
    """Convert a file to a signals table. A signals file passes through, filtered to `hints.zone` if given."""
    request = ConvertRequest(hints, _timezone(hints.timezone))
    _check(hints)
    table = _read(SourceFile.read(path))
    if not len(table):
        raise table.header_error("there are no rows below the header.")
    if any(text.startswith("http") for text in table.optional("next").distinct()):
        request.notes.append(f"{table.header_place}: this is one page of a longer reply. The link 'next' has more.")
    rows = _ready(table, request) if _is_signals_file(table.names) else _export(table, request)
    if rows.empty:
        raise InputError(f"{table.file}: none of the chosen rows has a value.")
    return ConversionResult(rows, [f"{table.file}, {note}" for note in request.notes])


@cache
def _timezones() -> dict[str, str]:
    return {zone.casefold(): zone for zone in available_timezones()}


def _timezone(name: str | None) -> ZoneInfo | None:
    if name is None:
        return None
    known = _timezones()
    if name.casefold() not in known:
        hint = suggest(name[:60], known.values())
        hint = hint if hint.endswith("?") else "Give a name such as UTC, Europe/Berlin or America/Chicago."
        raise InputError(f"--timezone: {show(name)} is not a time zone. {hint}")
    return ZoneInfo(known[name.casefold()])


def _check(hints: ConvertOptions) -> None:
    if hints.usd_rate is not None and not 0.00001 <= hints.usd_rate <= 10:
        raise InputError(f"--usd-rate: {hints.usd_rate} is not between 0.00001 and 10. Give {_RATE}.")
    if hints.gpus_per_instance is not None and not 0.01 <= hints.gpus_per_instance <= 1000:
        raise InputError(f"--gpus-per-instance: {hints.gpus_per_instance} is not between 0.01 and 1,000.")
    if hints.unit is not None and parse_unit_option(hints.unit) is None:
        raise InputError(f"--unit: {show(hints.unit)} is not a unit. Choose from: {ALL_UNITS}.")
    try:
        parse_name(hints.zone or "")
    except CellError as error:
        raise InputError(f"--zone: {error}") from None


def _is_signals_file(names: Sequence[str]) -> bool:
    keys = {key(name).removesuffix("utc") for name in names}
    return "signal" in keys and len(keys & set(map(key, kinds.COLUMNS[:-1]))) >= 5


def _find_header(rows: Sequence[list[str]]) -> TableHeader | None:
    for index, names in enumerate(rows):
        if _is_signals_file(names) or any(publisher.recognises(names) for _, publisher in PUBLISHERS):
            return TableHeader(names, index + 1)
    return None


def _read(source: SourceFile) -> Table:
    if not source.is_json:
        finders: list[HeaderFinder] = [
            _find_header,
            omie.find_header,
            across.find_header,
            plain.find_header,
            plain.find_undated_header,
        ]
        return read_table(source, finders, _EXPECTED)
    name, table = read_records(source, nested=True)
    if name == "forecast" or table.find("generated_at"):
        raise InputError(f"{source.name}: is a forecast. Only actual values can be converted.")
    return table


def _ready(table: Table, request: ConvertRequest) -> pd.DataFrame:
    hints = request.hints
    if hints.select or hints.unit or hints.day_ahead or hints.stamps:
        raise InputError(
            f"{table.file}: is a signals file already. Leave out --select, --unit, --stamps and --day-ahead."
        )
    rows = file.signals_in(table, request.timezone)
    if hints.zone is None:
        return rows
    if not (wanted := rows["zone"] == hints.zone).any():
        choices = suggest(hints.zone, rows["zone"].unique())
        raise InputError(f"{table.file}: is a signals file with no rows for --zone {hints.zone}. {choices}")
    return rows[wanted].reset_index(drop=True)


def _export(table: Table, request: ConvertRequest) -> pd.DataFrame:
    if not (zone := clean(request.hints.zone or "")):
        raise InputError(f"{table.file}: give --zone, the zone in fleet.yaml that these values are for.")
    source, publisher = next((one for one in PUBLISHERS if one[1].recognises(table.names)), ("file", None))
    if publisher and request.hints.stamps:
        raise table.header_error(f"this is a file of {source}, whose times are known. Leave --stamps out.")
    series = (publisher or plain).read(table, request)
    request.refuse_unused(table)
    if publisher and series.shows_market and request.hints.day_ahead:
        request.notes.append(f"{table.header_place}: --day-ahead was not used. The file shows its own market.")
    column = series.values
    unit = _unit(series, request.hints)
    factor = unit.factor * _usd_per(unit.currency, table, request) / series.divisor
    value = numbers(column, series.decimal)
    file.check_values(column, unit.signal, value)
    value = value if factor == 1 else np.round(value * factor, 9)
    file.check_values(column, unit.signal, value)
    present = np.flatnonzero(~np.isnan(value))
    start, end = series.start[present], series.end[present]
    if (backward := end <= start).any():
        raise column.table.error(present[backward.argmax()], "the interval's end is not after its start.")
    known_at = end if series.known_at is None else series.known_at[present]
    rows = file.signals_table(start, end, zone, unit.signal, value[present], known_at, source)
    rows = file.without_repeats(rows.set_axis(present), column.table, revised=table.find("known_at") is not None)
    return rows.sort_values(["start", "known_at"], kind="stable", ignore_index=True)


def _unit(series: PublishedSeries, hints: ConvertOptions) -> Unit:
    table, stated = series.values.table, series.unit
    given = parse_unit_option(hints.unit) if hints.unit else None
    if stated and given and not _agree(stated, given):
        raise InputError(f"{table.file}: states another unit than --unit {hints.unit}. Leave --unit out.")
    unit = stated if stated and given and given.currency in SHARED_SIGNS else given or stated
    if unit is None or (series.signal in _CARBON and unit.signal not in _CARBON):
        raise table.header_error(
            f"the column {show(series.values.name)} states no unit. Give one of these with --unit: "
            f"{CARBON_UNITS if series.signal in _CARBON else ALL_UNITS}."
        )
    marginal = unit.signal in _CARBON and any(word in key(series.values.name) for word in ("marginal", "moer"))
    marginal = marginal or (stated is not None and stated.signal == kinds.MARGINAL_CARBON)
    signal = series.signal or (kinds.MARGINAL_CARBON if marginal else unit.signal)
    if given and given.signal == kinds.MARGINAL_CARBON and signal != given.signal:
        raise InputError(f"{table.file}: holds average carbon, not marginal. Leave --unit out.")
    return unit._replace(signal=signal)


def _agree(stated: Unit, given: Unit) -> bool:
    alike = stated.signal == given.signal or (stated.signal in _CARBON and given.signal in _CARBON)
    return alike and same_money(stated.currency, given.currency) and math.isclose(stated.factor, given.factor)


def _usd_per(currency: str | None, table: Table, request: ConvertRequest) -> float:
    rate = request.hints.usd_rate
    if currency is None:
        return 1
    if currency in ("USD", DOLLARS):
        if rate not in (None, 1):
            other = " For another dollar, give a --unit such as AUD/MWh." * (currency == DOLLARS)
            request.notes.append(f"{table.header_place}: --usd-rate was not used. The prices are in USD.{other}")
        return 1
    if rate is None and currency == CENTS:
        request.notes.append(f"{table.header_place}: the cents were taken as US cents. For others, give --usd-rate.")
        return 1
    if rate is None:
        raise InputError(f"{table.file}: its prices are in {currency}. Give --usd-rate (or --usd-per-eur): {_RATE}.")
    if rate < 0.1 and currency in ("EUR", "GBP", "CHF", CENTS):
        raise InputError(f"--usd-rate: {rate} is too low for {currency}. Give {_RATE}.")
    return rate
