"""Write a feed's values into a series that other feeds may share, adding only what changes it."""

import math
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from typing import Any

import numpy as np
from sqlalchemy import func, select

from slackwater.common.times import to_epoch
from slackwater.signals.curve import Curve, Ints
from slackwater.signals.kinds import SeriesKey
from slackwater.signals.store.series import of_series
from slackwater.store import Transaction
from slackwater.store.database import upsert
from slackwater.store.schema import signals

_SKEW_SECONDS = 600
"""A feed that started later may have written first. Its rows count, though they are stamped after `now`."""


@dataclass(frozen=True)
class SeriesWriter:
    """The feed that is writing to a series, and its precedence."""

    source: str
    outranked_by: Collection[str]
    """The sources whose values this one never replaces."""
    now: datetime


def merge_values(tx: Transaction, key: SeriesKey, values: Curve, known_at: Ints, writer: SeriesWriter) -> int:
    """Merge values, and count the new rows. `known_at` has an entry per step; a revision is known from now."""
    if not len(values.values):
        return 0
    if not tx.is_sqlite:
        tx.execute(select(func.pg_advisory_xact_lock(zlib.crc32(str(key).encode()))))
    now = to_epoch(writer.now)
    stored = _stored(tx, key, values, now)
    winners = Curve.from_intervals(
        [row.starts_at for row in stored], [row.ends_at for row in stored], range(len(stored))
    )
    edges = np.union1d(values.edges, winners.edges.clip(values.edges[0], values.edges[-1]))
    steps = np.searchsorted(values.edges, edges[:-1], side="right") - 1
    rows: list[dict[str, Any]] = []
    last_piece = None
    for (start, end), step, winner in zip(
        pairwise(edges.tolist()), steps.tolist(), winners.at(edges[:-1]), strict=True
    ):
        value, known = float(values.values[step]), int(known_at[step])
        if math.isnan(value):
            continue
        if not math.isnan(winner):
            old = stored[int(winner)]
            own = old.source == writer.source
            if old.source in writer.outranked_by or (own and old.value == value):
                continue
            # Readers take the row known last, so this one must come strictly after the one that it replaces.
            known = max(now if own else known, old.known_at + 1)
        if last_piece == (step, start):
            rows[-1].update(ends_at=end, known_at=max(known, rows[-1]["known_at"]))
        else:
            rows.append({"starts_at": start, "ends_at": end, "value": value, "known_at": known})
        last_piece = (step, end)
    series = key._asdict() | {"source": writer.source}
    upsert(tx, signals, [row | series for row in rows])
    return len(rows)


def _stored(tx: Transaction, key: SeriesKey, values: Curve, now: int) -> Sequence[Any]:
    c = signals.c
    overlaps = (c.ends_at > int(values.edges[0]), c.starts_at + 0 < int(values.edges[-1]))
    query = select(c.starts_at, c.ends_at, c.value, c.known_at, c.source).order_by(c.known_at)
    return tx.execute(query.where(of_series(signals, key), *overlaps, c.known_at <= now + _SKEW_SECONDS)).all()


def held_by(tx: Transaction, key: SeriesKey, sources: Collection[str], since: int) -> Curve:
    """A curve that is 1 wherever one of `sources` has given a value."""
    c = signals.c
    query = select(c.starts_at, c.ends_at).where(of_series(signals, key), c.ends_at > since, c.source.in_(sources))
    starts, ends = np.array([tuple(row) for row in tx.execute(query)]).reshape(-1, 2).T
    return Curve.from_intervals(starts, ends, np.ones(len(starts)))
