"""A site's signals over a window: what is known, and the forecast with its band beyond that."""

from datetime import datetime

import numpy as np

from slackwater.batch.jobs import Record
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.billing.rates import carbon_series, price_series, spot_price_series
from slackwater.common.times import to_epoch
from slackwater.config import Site
from slackwater.reporting.store.forecasts import forecast_band
from slackwater.signals.curve import Curve
from slackwater.signals.events import surcharged
from slackwater.signals.kinds import PRICE, SeriesKey
from slackwater.signals.store.events import surcharges_since
from slackwater.signals.store.forecasts import forecast_curve
from slackwater.signals.store.freshness import SeriesFreshness, is_stale
from slackwater.signals.store.series import is_generated, known_curve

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
    freshness = SeriesFreshness(tx, tx.config.fleet, tx.config.policy)
    return [_series(tx, key, start, end, freshness) for key in dict.fromkeys(keys) if key]


def _series(
    tx: LedgerTransaction, key: SeriesKey, start: datetime, end: datetime, freshness: SeriesFreshness
) -> SeriesView:
    now, stale_after = tx.now, freshness.stale_after(key)
    known = known_curve(tx, key, min(start, now - stale_after), now)
    curves = [known, forecast_curve(tx, key, now, stale_after), *forecast_band(tx, key, now)]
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
        trusted=not is_stale(known.end, stale_after, now),
        generated=is_generated(tx, key, start, now, end),
    )


def _steps(curve: Curve, start: datetime, end: datetime) -> list[Step]:
    starts, ends, values = curve.intervals()
    starts, ends = np.maximum(starts, to_epoch(start)), np.minimum(ends, to_epoch(end))
    inside = starts < ends
    return list(zip(starts[inside].tolist(), ends[inside].tolist(), values[inside].round(4).tolist(), strict=True))
