"""Save the result of a fetch."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from itertools import pairwise

import numpy as np
import pandas as pd

from slackwater.common.times import from_epoch, to_epoch
from slackwater.feeds.base import Harvest, Point
from slackwater.signals.curve import Curve, epoch_seconds
from slackwater.signals.kinds import SIGNALS, SeriesKey
from slackwater.signals.power.readings import GPU_WATTS
from slackwater.signals.store.events import replace_events
from slackwater.signals.store.forecasts import has_forecast, save_forecast
from slackwater.signals.store.merge import SeriesWriter, held_by, merge_values
from slackwater.signals.store.power import save_power
from slackwater.signals.store.series import SignalStore
from slackwater.store import Database, Transaction

_CURRENT = timedelta(hours=1)
"""For this long, a vendor's forecast blocks those of lower-ranked feeds."""


def ends_of(found: Harvest | pd.DataFrame) -> dict[SeriesKey, datetime]:
    if isinstance(found, Harvest):
        last = {key: max(point.end for point in points) for key, points in found.values.items() if points}
        if (power := found.power) and power.readings:
            last[SeriesKey(f"{power.site}/{power.pool}", GPU_WATTS)] = max(reading.end for reading in power.readings)
        return last
    ends = found.groupby(["zone", "signal"])["end"].max().reset_index()
    return {SeriesKey(zone, signal): end.to_pydatetime() for zone, signal, end in ends.itertuples(index=False)}


def save_harvest(tx: Transaction, harvest: Harvest, writer: SeriesWriter, known_at: Callable[[Point], datetime]) -> int:
    """Save a harvest, and count the values and events that were new or changed."""
    added = 0
    for key, points in sorted(harvest.values.items()):
        values = _curve(points)
        steps = (Point(from_epoch(start), from_epoch(end), None) for start, end in pairwise(values.edges.tolist()))
        times = (min(known_at(step), writer.now) if key.signal in SIGNALS else writer.now for step in steps)
        known = np.array([to_epoch(time) for time in times], np.int64)
        added += merge_values(tx, key, values, known, writer)
    for key, points in sorted(harvest.forecasts.items()):
        starts, ends, means = _curve([point for point in points if point.end > writer.now]).intervals()
        if len(means) and not has_forecast(tx, key, writer.outranked_by, writer.now - _CURRENT):
            edges = {name: pd.to_datetime(at, unit="s", utc=True) for name, at in (("start", starts), ("end", ends))}
            save_forecast(tx, key, writer.source, writer.now, pd.DataFrame(edges).assign(mean=means))
    if harvest.events is not None:
        added += replace_events(tx, writer.source, harvest.events, writer.now)
    if harvest.power is not None:
        added += save_power(tx, writer.source, harvest.power)
    return added


def save_table(store: Database, table: pd.DataFrame, writer: SeriesWriter) -> int:
    """Save a signals table with its own sources and `known_at`, except rows that overlap a higher-ranked feed's."""
    if writer.outranked_by and len(table):
        starts, ends, free = epoch_seconds(table["start"]), epoch_seconds(table["end"]), np.ones(len(table), bool)
        with store.read() as tx:
            for key in ends_of(table):
                rows = ((table["zone"] == key.zone) & (table["signal"] == key.signal)).to_numpy()
                first, last, _ = held_by(tx, key, writer.outranked_by, int(starts[rows].min())).intervals()
                free[rows] = np.searchsorted(first, ends[rows]) == np.searchsorted(last, starts[rows], side="right")
        table = table[free]
    return SignalStore(store).add(table)


def _curve(points: Sequence[Point]) -> Curve:
    rows = np.array([(to_epoch(start), to_epoch(end), value) for start, end, value in points], np.float64)
    return Curve.from_intervals(*rows.reshape(-1, 3).T)
