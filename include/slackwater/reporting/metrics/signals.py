"""Signals and their age, the error of their forecasts, and the health of feeds."""

from collections.abc import Iterator
from datetime import timedelta
from typing import get_args

from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.common.times import to_epoch
from slackwater.reporting.metrics.gauges import Gauge, Sample, seconds_since
from slackwater.reporting.views.feeds import FeedState, feed_rows, series_states
from slackwater.signals import kinds
from slackwater.signals.kinds import SeriesKey
from slackwater.signals.store.forecast_errors import errors_of
from slackwater.signals.store.series import is_generated

PRICE = Gauge("price_usd_per_mwh", "The power price that plans take for now, with any surcharge.", "zone")
CARBON = Gauge("carbon_grams_per_kwh", "The average or marginal intensity that plans take for now.", "zone", "kind")
SPOT_PRICE = Gauge("spot_price_usd_per_gpu_hour", "The spot price that plans take for now.", "zone")
SPOT_AVAILABLE = Gauge("spot_available", "Whether the market has spot GPUs, or else the forecast chance of it.", "zone")

_SERIES = ("zone", "signal")
AGE = Gauge("signal_age_seconds", "The time since the last known value ended. 0 while it lasts.", *_SERIES)
USABLE = Gauge("signal_usable", "0 if the series is missing or stale, so that plans do without it.", *_SERIES)
GENERATED = Gauge("signal_generated", "Whether the series' latest values are made up.", *_SERIES)

_SCORE = (*_SERIES, "source", "lead")
ERROR = Gauge("forecast_error", "The mean absolute error of the last 7 days' forecasts, in the signal's unit.", *_SCORE)
COVERAGE = Gauge("forecast_coverage_ratio", "The share of values between p10 and p90. It should be near 0.8.", *_SCORE)

FEED_STATE = Gauge("feed_state", "1 for the state that the feed is in, and 0 for the others.", "feed", "state")
FEED_AGE = Gauge("feed_success_age_seconds", "The time since the feed was last fetched without error.", "feed")


def samples(tx: LedgerTransaction) -> Iterator[Sample]:
    for key, (state, end) in series_states(tx).items():
        yield USABLE(state == "ok", *key)
        if end is not None:
            yield AGE(seconds_since(end, tx.now), *key)
            yield GENERATED(is_generated(tx, key, end - timedelta(hours=1), tx.now), *key)
        if key in tx.curves:
            yield _value(key, float(tx.curves[key].at(to_epoch(tx.now))))
        for error in errors_of(tx, key):
            labels = (*key, error.source, f"{error.lead_hours}h")
            yield from (ERROR(error.mean_absolute_error, *labels), COVERAGE(error.coverage, *labels))
    for feed in feed_rows(tx):
        yield from (FEED_STATE(feed.state == one, feed.name, one) for one in get_args(FeedState))
        yield FEED_AGE(seconds_since(feed.succeeded_at, tx.now), feed.name)


def _value(key: SeriesKey, value: float) -> Sample:
    if key.signal in (kinds.CARBON, kinds.MARGINAL_CARBON):
        return CARBON(value, key.zone, "average" if key.signal == kinds.CARBON else "marginal")
    gauges = {kinds.PRICE: PRICE, kinds.SPOT_PRICE: SPOT_PRICE, kinds.SPOT_AVAILABLE: SPOT_AVAILABLE}
    return gauges[key.signal](value, key.zone)
