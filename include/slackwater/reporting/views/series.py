"""A site's signals over a window: what is known, and the forecast with its band beyond that."""

from datetime import datetime

import numpy as np
from sqlalchemy import func, select

from slackwater.batch.jobs import Record
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.billing.rates import carbon_series, price_series, spot_price_series
from slackwater.common.times import to_epoch
from slackwater.config import Site
from slackwater.signals.curve import Curve
from slackwater.signals.events import surcharged
from slackwater.signals.kinds import PRICE, SeriesKey
from slackwater.signals.store.events import surcharges_since
from slackwater.signals.store.forecasts import OWN, forecast_curve
from slackwater.signals.store.freshness import Freshness
from slackwater.signals.store.series import is_generated, known_curve, of_series
from slackwater.store.schema import forecasts

Step = tuple[int, int, float]
"""A start and an end in epoch seconds, and the value between them."""


class SeriesView(Record):
    zone: str
    signal: str
    known: list[Step]
    forecast: list[Step]
    band: list[tuple[int, int, float, float]]
    """Start, end, p10 and p90."""
    trusted: bool
    """Whether the planner uses it."""
    generated: bool


def site_series(tx: LedgerTransaction, site: Site, start: datetime, end: datetime) -> list[SeriesView]:
    """The series that the site's jobs are planned on. A price includes any surcharge."""
    keys = [price_series(site), carbon_series(site, tx.config.policy), *map(spot_price_series, site.pools)]
    freshness = Freshness(tx, tx.config.fleet, tx.config.policy)
    return [_series(tx, key, start, end, freshness) for key in dict.fromkeys(keys) if key]


def _series(tx: LedgerTransaction, key: SeriesKey, start: datetime, end: datetime, freshness: Freshness) -> SeriesView:
    tx, now, stale_after = tx, tx.now, freshness.stale_after(key)
    known = known_curve(tx, key, min(start, now - stale_after), now)
    curves = [known, forecast_curve(tx, key, now, stale_after), *_band(tx, key)]
    if key.signal == PRICE:
        surcharges = surcharges_since(tx, start)
        curves = [surcharged(curve, surcharges, key.zone) for curve in curves]
    ahead = max(start, known.end or start)
    mean, low, high = (_steps(curve, ahead, end) for curve in curves[1:])
    return SeriesView(
        zone=key.zone,
        signal=key.signal,
        known=_steps(curves[0], start, end),
        forecast=mean,
        band=[(*lower, upper[2]) for lower, upper in zip(low, high, strict=True)],
        trusted=known.end is not None and known.end >= now - stale_after,
        generated=is_generated(tx, key, start, now, end),
    )


def _band(tx: LedgerTransaction, key: SeriesKey) -> tuple[Curve, Curve]:
    """From our own latest forecast, since vendors give none."""
    c = forecasts.c
    ours = (of_series(forecasts, key), c.source == OWN)
    issued = tx.scalar(select(func.max(c.issued_at)).where(*ours, c.issued_at <= to_epoch(tx.now)))
    query = select(c.starts_at, c.ends_at, c.p10, c.p90).where(*ours, c.issued_at == issued)
    rows = tx.execute(query.where(c.p10.is_not(None), c.p90.is_not(None)))
    starts, ends, low, high = np.array([tuple(row) for row in rows]).reshape(-1, 4).T
    return Curve.from_intervals(starts, ends, low), Curve.from_intervals(starts, ends, high)


def _steps(curve: Curve, start: datetime, end: datetime) -> list[Step]:
    starts, ends, values = curve.intervals()
    starts, ends = np.maximum(starts, to_epoch(start)), np.minimum(ends, to_epoch(end))
    inside = starts < ends
    return list(zip(starts[inside].tolist(), ends[inside].tolist(), values[inside].round(4).tolist(), strict=True))
