"""Write a feed's values into a series that other feeds may share, adding only what changes it."""

import zlib
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pandas as pd
from sqlalchemy import Connection, func, select

from slackwater.signals.curve import Curve, Ints
from slackwater.signals.kinds import SeriesKey
from slackwater.store.database import upsert
from slackwater.store.forecasts import of_series
from slackwater.store.schema import signals
from slackwater.times import to_epoch

_SKEW_SECONDS = 600
"""A feed that started later may have written first. Its rows count, though they are stamped after `now`."""


@dataclass(frozen=True)
class Writer:
    source: str
    outranked_by: Collection[str]
    """The sources whose values this one never replaces."""
    now: datetime


def merge_values(connection: Connection, key: SeriesKey, values: Curve, known_at: Ints, writer: Writer) -> int:
    """Count the rows added. `known_at` has an entry for each step of `values`; a revision is known from now."""
    if not len(values.values):
        return 0
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(zlib.crc32(str(key).encode()))))
    now = to_epoch(writer.now)
    stored = _stored(connection, key, values, now)
    winners = Curve.from_intervals(stored["starts_at"], stored["ends_at"], stored.index)
    edges = np.union1d(values.edges, winners.edges.clip(values.edges[0], values.edges[-1]))
    starts = edges[:-1]
    step = np.searchsorted(values.edges, starts, side="right") - 1
    old = stored.reindex(np.nan_to_num(winners.at(starts), nan=-1).astype(int)).reset_index(drop=True)
    own = old["source"] == writer.source
    after_old = old["known_at"].astype(float).fillna(0).astype(np.int64) + 1
    pieces = pd.DataFrame({"starts_at": starts, "ends_at": edges[1:], "value": values.values[step], "step": step})
    pieces["known_at"] = np.maximum(np.where(own, now, known_at[step]), after_old)
    unchanged = own & (old["value"] == pieces["value"])
    pieces = pieces[pieces["value"].notna() & ~unchanged & ~old["source"].isin(writer.outranked_by)]
    apart = (pieces["step"] != pieces["step"].shift()) | (pieces["starts_at"] != pieces["ends_at"].shift())
    rows = pieces.groupby(apart.cumsum()).agg({"starts_at": "min", "ends_at": "max", "value": "max", "known_at": "max"})
    rows = rows.assign(zone=key.zone, signal=key.signal, source=writer.source)
    upsert(connection, signals, rows.to_dict("records"))  # type: ignore[arg-type]
    return len(rows)


def _stored(connection: Connection, key: SeriesKey, values: Curve, now: int) -> pd.DataFrame:
    c = signals.c
    columns = (c.starts_at, c.ends_at, c.value, c.known_at, c.source)
    overlaps = (c.ends_at > int(values.edges[0]), c.starts_at + 0 < int(values.edges[-1]))
    query = select(*columns).where(of_series(signals, key), *overlaps, c.known_at <= now + _SKEW_SECONDS)
    rows = [tuple(row) for row in connection.execute(query.order_by(c.known_at))]
    return pd.DataFrame(rows, columns=[column.name for column in columns])


def held_by(connection: Connection, key: SeriesKey, sources: Collection[str], since: int) -> Curve:
    """1 wherever one of `sources` has given a value."""
    c = signals.c
    query = select(c.starts_at, c.ends_at).where(of_series(signals, key), c.ends_at > since, c.source.in_(sources))
    starts, ends = np.array([tuple(row) for row in connection.execute(query)]).reshape(-1, 2).T
    return Curve.from_intervals(starts, ends, np.ones(len(starts)))
