"""Stored signals. A revised value is a new row with a later `known_at`, so the past can be replayed."""

from collections.abc import Iterable
from datetime import datetime
from itertools import chain

import numpy as np
import pandas as pd
from sqlalchemy import ColumnElement, Table, and_, bindparam, func, select

from slackwater.common.times import from_epoch, to_epoch
from slackwater.signals.curve import Curve, epoch_seconds
from slackwater.signals.kinds import COLUMNS, GENERATED, SeriesKey
from slackwater.store import Database, Transaction
from slackwater.store.schema import signals

_TIMES = ("start", "end", "known_at")
_KEY = ["zone", "signal", "start", "known_at"]
_CHUNK = 20_000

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
_ANY_GENERATED = select(_s.source).where(*_KNOWN, _s.source == GENERATED).limit(1)


class SignalStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, table: pd.DataFrame) -> int:
        """Store a signals table, whole or not at all, and count the rows that were new or corrected."""
        rows = table.assign(**{name: epoch_seconds(table[name]) for name in _TIMES}).astype({"value": float})
        # In the order of the key, rows go in fastest, and two writers cannot deadlock.
        rows = rows.drop_duplicates(_KEY, keep="last").sort_values(_KEY)
        changed = 0
        with self._database.write() as tx:
            for first in range(0, len(rows), _CHUNK):
                columns = [rows[name].iloc[first : first + _CHUNK].tolist() for name in COLUMNS]
                if self._database.is_sqlite:
                    result = tx.exec_driver_sql(_ADD_ROWS, list(zip(*columns, strict=True)))
                else:
                    result = tx.exec_driver_sql(_ADD_ARRAYS, [tuple(columns)], {"preserve_rowcount": True})
                changed += result.rowcount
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
