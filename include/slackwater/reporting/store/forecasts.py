"""Stored forecasts, with their quantiles."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

import numpy as np
from sqlalchemy import func, select

from slackwater.common.times import from_epoch, to_epoch
from slackwater.signals.curve import Curve
from slackwater.signals.kinds import SeriesKey
from slackwater.signals.store.forecasts import OWN
from slackwater.signals.store.series import of_series
from slackwater.store import Transaction
from slackwater.store.schema import forecast_models, forecasts


class IssuedForecast(NamedTuple):
    source: str
    method: str | None
    issued_at: datetime
    steps: list[tuple[int, int, float, float | None, float | None, float | None]]
    """Start and end in epoch seconds, mean, p10, p50 and p90."""


def forecast_band(tx: Transaction, key: SeriesKey, now: datetime) -> tuple[Curve, Curve]:
    """The p10 and p90 of Slackwater's own latest forecast. Vendors' forecasts have no quantiles."""
    c = forecasts.c
    ours = (of_series(forecasts, key), c.source == OWN)
    issued = tx.scalar(select(func.max(c.issued_at)).where(*ours, c.issued_at <= to_epoch(now)))
    query = select(c.starts_at, c.ends_at, c.p10, c.p90).where(*ours, c.issued_at == issued)
    rows = tx.execute(query.where(c.p10.is_not(None), c.p90.is_not(None)))
    starts, ends, low, high = np.array([tuple(row) for row in rows]).reshape(-1, 4).T
    return Curve.from_intervals(starts, ends, low), Curve.from_intervals(starts, ends, high)


def latest_forecasts(
    tx: Transaction, key: SeriesKey, now: datetime, since: datetime, until: datetime
) -> Iterator[IssuedForecast]:
    """Each source's latest forecast, with the steps that overlap the window."""
    c, series = forecasts.c, of_series(forecasts, key)
    issues = select(c.source, func.max(c.issued_at)).where(series, c.issued_at <= to_epoch(now))
    steps = select(c.starts_at, c.ends_at, c.mean, c.p10, c.p50, c.p90).order_by(c.starts_at)
    steps = steps.where(series, c.ends_at > to_epoch(since), c.starts_at < to_epoch(until))
    method = tx.scalar(select(forecast_models.c.method).where(of_series(forecast_models, key)))
    for source, issued in tx.execute(issues.group_by(c.source).order_by(c.source)).all():
        rows = tx.execute(steps.where(c.source == source, c.issued_at == issued))
        yield IssuedForecast(source, method if source == OWN else None, from_epoch(issued), list(map(tuple, rows)))
