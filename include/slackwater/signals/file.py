"""The signals file: CSV with the columns of `kinds.COLUMNS`, plain or gzip."""

import codecs
import csv
import gzip
import re
from contextlib import nullcontext
from datetime import tzinfo
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from slackwater.common.files import replacing
from slackwater.errors import InputError, suggest
from slackwater.signals import kinds
from slackwater.signals.curve import epoch_seconds
from slackwater.signals.tables.clock import first_overlap
from slackwater.signals.tables.instants import ABSENT, instants
from slackwater.signals.tables.numbers import numbers
from slackwater.signals.tables.reader import header_with, read_table
from slackwater.signals.tables.source import SourceFile
from slackwater.signals.tables.table import CellError, Column, Table, key, parse_name, show

MAX_VALUE = 1e9

_SIGNALS = {key(name): name for name in (*kinds.SIGNALS, *kinds.WEATHER)}
_FORMULA = re.compile(r"'*[-=+@]")
_ROWS_PER_WRITE = 50_000


def read_signals(path: Path | str) -> pd.DataFrame:
    """The file's rows in their order, less those with no value and exact repeats."""
    expected = f"A signals file starts with {','.join(kinds.COLUMNS[:-1])}. "
    expected += "`slackwater signals convert` makes one from a publisher's export."
    return signals_in(read_table(SourceFile.read(path), [header_with(kinds.COLUMNS)], expected))


def signals_in(table: Table, timezone: tzinfo | None = None) -> pd.DataFrame:
    """`timezone` is for times that have no offset, which are otherwise refused."""
    table.refuse_misspelt(kinds.COLUMNS)
    for name in kinds.COLUMNS[:-1]:
        table.column(name)
    value = numbers(table.column("value"))
    start, end = (instants(table.column(name), zone=timezone) for name in ("start", "end"))
    table.column("end").refuse(end <= start, "is not after the start.")
    known_at = instants(table.column("known_at"), required=False, zone=timezone)
    zone = _zones(table.column("zone"))
    signal = table.column("signal").parse(_signal)
    check_values(table.column("value"), signal, value)
    source = table.optional("source").parse(lambda text: _label(" ".join(text.split())))
    rows = signals_table(start, end, zone, signal, value, np.where(known_at == ABSENT, end, known_at), source)
    return without_repeats(rows[~np.isnan(value)], table)


def signals_table(
    start: ArrayLike,
    end: ArrayLike,
    zone: ArrayLike,
    signal: ArrayLike,
    value: ArrayLike,
    known_at: ArrayLike,
    source: ArrayLike,
) -> pd.DataFrame:
    """Build a signals table from times in epoch seconds. A single string fills its whole column."""

    def times(seconds: ArrayLike) -> pd.DatetimeIndex:
        return pd.DatetimeIndex(np.asarray(seconds, np.int64).astype("datetime64[s]"), tz="UTC")

    columns = (times(start), times(end), zone, signal, np.asarray(value, np.float64), times(known_at), source)
    table = pd.DataFrame(dict(zip(kinds.COLUMNS, columns, strict=True)))
    return table.astype({"zone": str, "signal": str, "source": str})


def check_values(column: Column, signal: NDArray[np.object_] | str, value: NDArray[np.float64]) -> None:
    """Refuse what the signal cannot be. Prices and marginal carbon do go below zero."""
    column.refuse(np.abs(value) > MAX_VALUE, f"is larger than the limit of {MAX_VALUE:,.0f}.")
    for name in (kinds.CARBON, kinds.SPOT_PRICE, kinds.SPOT_AVAILABLE, *kinds.WEATHER):
        column.refuse((signal == name) & (value < 0), f"is below zero, which {name} cannot be.")


def without_repeats(rows: pd.DataFrame, table: Table, *, revised: bool = True) -> pd.DataFrame:
    """Drop exact repeats, and refuse rows that disagree or overlap. The index of `rows` counts the rows of `table`.

    If `revised`, rows with another source or a stated `known_at` of their own may overlap.
    """
    identity = ["zone", "signal", "start", "known_at"]
    if rows.duplicated(identity).any():
        rows = rows.drop_duplicates([*identity, "end", "value"])
        if len(clashes := rows[rows.duplicated(identity)]):
            clash = clashes.iloc[0]
            first = rows.index[(rows[identity] == clash[identity]).all(axis=1)][0]
            raise table.error(
                int(clashes.index[0]),
                f"{clash['zone']} {clash['signal']} from {clash['start']:%Y-%m-%dT%H:%M:%SZ} is also given at "
                f"{table.place(int(first))}, with another value or end. Remove one of the two rows.",
            )
    start, end, known_at = (epoch_seconds(rows[name]) for name in ("start", "end", "known_at"))
    versions = rows.assign(known_at=np.where(revised & (known_at != end), known_at, ABSENT))
    series = versions.groupby(["zone", "signal", "source", "known_at"], sort=False).ngroup()
    if pair := first_overlap(np.asarray(series, np.int64), start, end):
        earlier, later = (int(rows.index[row]) for row in pair)
        raise table.error(
            later,
            f"the interval from {rows['start'].iloc[pair[1]]:%Y-%m-%dT%H:%M:%SZ} overlaps the one at "
            f"{table.place(earlier)}. Keep one series, at one step.",
        )
    return rows.reset_index(drop=True)


def _zones(column: Column) -> NDArray[np.object_]:
    """Each row's zone. Near-duplicates are rejected, since a typo would silently split a series in two."""
    spelling: dict[str, str] = {}

    def parse(text: str) -> str:
        if not (zone := _label(text)):
            raise CellError("is empty. Fill it in.")
        if (other := spelling.setdefault(key(zone), zone)) != zone:
            raise CellError(f"{show(zone)} is {show(other)} in other rows. Spell each zone one way.")
        return zone

    return column.parse(parse)


def _signal(text: str) -> str:
    if key(text) not in _SIGNALS:
        raise CellError(f"{show(text)} is not a signal. {suggest(text[:60], _SIGNALS.values())}")
    return _SIGNALS[key(text)]


def _label(text: str) -> str:
    return parse_name(text.removeprefix("'") if _FORMULA.match(text) else text)


def write_signals(table: pd.DataFrame, target: Path | str | TextIO) -> None:
    """Write to a text stream or to a path, which is replaced whole or not at all, and packed if it ends in `.gz`."""
    if not isinstance(target, Path | str):
        _write(table, target)
        return
    path = Path(target)
    packed = path.suffix.lower() == ".gz"
    try:
        with replacing(path) as raw, gzip.GzipFile("", "wb", 6, raw, mtime=0) if packed else nullcontext(raw) as file:
            _write(table, codecs.getwriter("utf-8")(file))
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}.") from None


def _write(table: pd.DataFrame, stream: TextIO | codecs.StreamWriter) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(kinds.COLUMNS)
    table = table[table["value"].notna()].reindex(columns=list(kinds.COLUMNS), fill_value="")
    for at in range(0, len(table), _ROWS_PER_WRITE):
        part = table.iloc[at : at + _ROWS_PER_WRITE]
        writer.writerows(zip(*(_cells(part[name]) for name in kinds.COLUMNS), strict=True))


def _cells(column: "pd.Series[Any]") -> list[str]:
    if column.name in ("start", "end", "known_at"):
        return list(np.datetime_as_string(epoch_seconds(column).astype("datetime64[s]"), timezone="UTC").tolist())
    if column.name == "value":
        return [repr(value + 0.0).removesuffix(".0") for value in column.tolist()]
    # The apostrophe keeps a spreadsheet from running a label as a formula. Reading takes it off.
    return [f"'{text}" if _FORMULA.match(text) else text for text in column.fillna("").tolist()]
