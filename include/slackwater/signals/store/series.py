"""Stored signals. A revised value is a new row with a later `known_at`, so the past can be replayed."""

from collections.abc import Iterable
from datetime import datetime
from itertools import chain
from time import monotonic, sleep
from typing import Any

import numpy as np
import pandas as pd
from sqlalchemy import ColumnElement, Table, and_, bindparam, func, select

from slackwater.common.times import from_epoch, to_epoch
from slackwater.errors import StoreUnavailableError
from slackwater.signals.covariates import LEAD_SECONDS, covariates_of
from slackwater.signals.curve import Curve, epoch_seconds
from slackwater.signals.kinds import COLUMNS, GENERATED, SeriesKey
from slackwater.store import Database, Transaction
from slackwater.store.schema import signals

_TIMES = ("start", "end", "known_at")
_KEY = ["zone", "signal", "start", "known_at"]
_CHUNK = 20_000
_PAUSE_SECONDS = 0.12
"""A writer that waits for SQLite's lock tries again every 0.1 seconds."""

# Plain SQL, since SQLAlchemy's work on each row would take most of the time of a large import.
_ADD = """
INSERT INTO signals (starts_at, ends_at, zone, signal, value, known_at, source) {rows}
ON CONFLICT (zone, signal, starts_at, known_at) DO UPDATE
SET ends_at = excluded.ends_at, value = excluded.value, source = excluded.source
WHERE signals.value != excluded.value OR signals.ends_at != excluded.ends_at
"""
_ADD_ROWS = _ADD.format(rows="VALUES (?, ?, ?, ?, ?, ?, ?)")
_ADD_ARRAYS = _ADD.format(
    rows="SELECT * FROM unnest(%b::int8[], %b::int8[], %b::text[], %b::text[], %b::float8[], %b::int8[], %b::text[])"
)

# Every admission reads each series, and building a statement takes longer than running it.
_s = signals.c
_NO_END = 2**62
_KNOWN = (
    _s.zone == bindparam("zone"),
    _s.signal == bindparam("signal"),
    _s.ends_at > bindparam("since"),
    _s.known_at <= bindparam("now"),
    _s.starts_at + 0 < bindparam("until"),  # "+ 0" keeps SQLite on the index by end, which is the narrow one here.
)
_KNOWN_VALUES = select(_s.starts_at, _s.ends_at, _s.value).where(*_KNOWN).order_by(_s.known_at)
_KNOWN_AHEAD = _KNOWN_VALUES.where(_s.known_at + LEAD_SECONDS <= _s.starts_at)
_ANY_GENERATED = select(_s.source).where(*_KNOWN, _s.source == GENERATED).limit(1)


class SignalStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, table: pd.DataFrame) -> int:
        """Store a signals table, and count the rows that were new or corrected.

        On PostgreSQL it is stored whole or not at all. SQLite has one writer at a time, so there a large table goes in
        in parts, between which jobs can be submitted. Storing it again completes it.
        """
        rows = table.assign(**{name: epoch_seconds(table[name]) for name in _TIMES}).astype({"value": float})
        # In the order of the key, rows go in fastest, and two writers cannot deadlock.
        rows = rows.drop_duplicates(_KEY, keep="last").sort_values(_KEY)
        firsts = range(0, len(rows), _CHUNK)
        parts = ([rows[name].iloc[first : first + _CHUNK].tolist() for name in COLUMNS] for first in firsts)
        if self._database.is_sqlite:
            return self._add_in_turns(parts, len(rows))
        with self._database.write() as tx:
            options = {"preserve_rowcount": True}
            return sum(tx.exec_driver_sql(_ADD_ARRAYS, [tuple(columns)], options).rowcount for columns in parts)

    def _add_in_turns(self, parts: Iterable[list[list[Any]]], total: int) -> int:
        changed = stored = 0
        free_until = 0.0
        for columns in parts:
            rows = list(zip(*columns, strict=True))
            sleep(max(free_until - monotonic(), 0))
            try:
                with self._database.write() as tx:
                    changed += tx.exec_driver_sql(_ADD_ROWS, rows).rowcount
            except StoreUnavailableError as error:
                if not stored:
                    raise
                progress = f"{stored:,} of {total:,} rows were stored. Import the file again for the rest."
                raise StoreUnavailableError(f"{str(error).rstrip('.')}. {progress}") from None
            stored, free_until = stored + len(rows), monotonic() + _PAUSE_SECONDS
        return changed

    def table(self, keys: Iterable[SeriesKey], start: datetime, end: datetime) -> pd.DataFrame:
        """Every revision of the values that overlap [start, end), as a signals table."""
        c = signals.c
        query = select(c.starts_at, c.ends_at, c.zone, c.signal, c.value, c.known_at, c.source)
        query = query.where(c.ends_at > to_epoch(start), c.starts_at < to_epoch(end)).order_by(c.starts_at, c.known_at)
        with self._database.read() as tx:
            rows = [tuple(row) for key in keys for row in tx.execute(query.where(of_series(signals, key)))]
        table = pd.DataFrame(rows, columns=list(COLUMNS)).astype({"value": float})
        return table.assign(**{name: pd.to_datetime(table[name], unit="s", utc=True) for name in _TIMES})


def of_series(table: Table, key: SeriesKey) -> ColumnElement[bool]:
    return and_(table.c.zone == key.zone, table.c.signal == key.signal)


def _window(key: SeriesKey, since: datetime, now: datetime, until: datetime | None) -> dict[str, object]:
    times = {"since": to_epoch(since), "now": to_epoch(now), "until": to_epoch(until) if until else _NO_END}
    return key._asdict() | times


def curve_of(rows: Iterable[Iterable[float]]) -> Curve:
    """A curve from rows of start, end and value. A later row wins."""
    return Curve.from_intervals(*np.fromiter(chain.from_iterable(rows), np.float64).reshape(-1, 3).T)


def known_curve(
    tx: Transaction, key: SeriesKey, since: datetime, now: datetime, until: datetime | None = None
) -> Curve:
    """The series from `since` on, as it was known at `now`."""
    return curve_of(tx.execute(_KNOWN_VALUES, _window(key, since, now, until)).all())


def covariate_curves(tx: Transaction, key: SeriesKey, since: datetime, now: datetime) -> dict[str, Curve]:
    """By signal, the covariates of a series from `since` on, each interval as it was last known in advance."""
    windows = {other.signal: _window(other, since, now, None) for other in covariates_of(key)}
    return {signal: curve_of(tx.execute(_KNOWN_AHEAD, window).all()) for signal, window in windows.items()}


def is_generated(
    tx: Transaction, key: SeriesKey, since: datetime, now: datetime, until: datetime | None = None
) -> bool:
    """Whether any value that `known_curve` would return is generated."""
    return tx.scalar(_ANY_GENERATED, _window(key, since, now, until)) is not None


def last_end(tx: Transaction, key: SeriesKey, now: datetime) -> datetime | None:
    """Where the series ends, as known at `now`."""
    query = select(func.max(_s.ends_at)).where(of_series(signals, key), _s.known_at <= to_epoch(now))
    end = tx.scalar(query)
    return None if end is None else from_epoch(end)
