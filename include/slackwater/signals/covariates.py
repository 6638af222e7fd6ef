"""Which other series a series is forecast with, and which of their values count."""

from collections.abc import Iterable

from slackwater.signals.kinds import CARBON, MARGINAL_CARBON, PRICE, WEATHER, SeriesKey

LEAD_SECONDS = 3600
"""A covariate's value counts only if it was known this long before its interval began.

So a model is trained on day-ahead prices and weather forecasts, as it is used, and not on the real-time prices and
observations that replace them later.
"""
_COVARIATES = {CARBON: (PRICE, *WEATHER), MARGINAL_CARBON: (PRICE, *WEATHER), PRICE: WEATHER}


def covariates_of(key: SeriesKey) -> list[SeriesKey]:
    return [SeriesKey(key.zone, signal) for signal in _COVARIATES.get(key.signal, ())]


def with_covariates(keys: Iterable[SeriesKey]) -> list[SeriesKey]:
    return sorted({each for key in keys for each in (key, *covariates_of(key))})
