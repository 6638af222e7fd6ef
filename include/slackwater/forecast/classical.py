"""ETS and ARIMA, from statsmodels, on the deviation from the daily profile.

Both are linear filters, so each is kept as its weights on past deviations. Only fitting imports statsmodels,
which takes seconds.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Self

import numpy as np
from pydantic import Field

from slackwater.forecast.grid import Floats
from slackwater.forecast.stored import FittedParameters, Row, row
from slackwater.forecast.transform import MAX_LEADS, NONSEASONAL_LOOKBACK, TransformedSeries

_LAGS = NONSEASONAL_LOOKBACK
_ARIMA_STEPS = 1000
_ETS_STEPS = 336
_MAX_MA = 0.9  # beyond this, the weights would reach past the lags that are kept
_FAILURES = (ValueError, ArithmeticError)  # LinAlgError is a ValueError


class LinearFilter(FittedParameters):
    """Forecasts the profile plus a deviation that is a weighted sum of earlier ones, oldest first."""

    weights: Row = Field(min_length=1, max_length=_LAGS)

    @classmethod
    def fading(cls, kept: float) -> Self:
        """The filter that keeps this share of the last deviation at each step."""
        return cls(weights=(kept,))

    @cached_property
    def _response(self) -> Floats:
        """The impulse response, of shape (past deviations, steps ahead)."""
        lags, weights = len(self.weights), np.array(self.weights)
        path = np.eye(lags + MAX_LEADS, lags)
        for ahead in range(MAX_LEADS):
            np.dot(weights, path[ahead : ahead + lags], out=path[ahead + lags])
        return path[lags:].T

    def forecast(self, profile: Floats, deviations: Floats, steps: int) -> Floats:
        """Forecasts of shape (origins, steps), from the result of `TransformedSeries.profiles`."""
        ahead = deviations[:, -len(self.weights) :] @ self._response[:, :steps]
        return ahead + profile.take(np.arange(steps), axis=1, mode="wrap")


def fit_ets(series: TransformedSeries) -> LinearFilter:
    """ETS(A,Ad,N): a moving level and a damped trend."""
    return _first_that_fits(_deviations(series)[-_ETS_STEPS:], [_damped_trend], LinearFilter.fading(1.0))


def fit_arima(series: TransformedSeries) -> LinearFilter:
    """ARIMA(2,0,1), or ARIMA(2,0,0) where that is not stationary and invertible."""
    candidates = [partial(_arima, ma_order=order) for order in (1, 0)]
    return _first_that_fits(_deviations(series)[-_ARIMA_STEPS:], candidates, LinearFilter.fading(0.0))


def _deviations(series: TransformedSeries) -> Floats:
    """The recent known values, less the profile."""
    values = series.grid.values
    profile, _ = series.profiles(np.array([len(values)]))
    deviations = values - np.resize(profile[0, ::-1], len(values))[::-1]
    known: Floats = deviations[~np.isnan(deviations)]
    return known


def _first_that_fits(
    deviations: Floats, candidates: Sequence[Callable[[Floats], Floats]], last_resort: LinearFilter
) -> LinearFilter:
    """The first candidate that fits. If all fail on degenerate values, `last_resort` becomes the member."""
    spread = deviations.std()
    if spread < 1e-9:
        return last_resort
    for candidate in candidates:
        try:
            weights = candidate(deviations / spread)
        except _FAILURES:
            continue
        if np.isfinite(weights).all():
            return LinearFilter(weights=row(weights))
    return last_resort


def _damped_trend(deviations: Floats) -> Floats:
    from statsmodels.tsa.exponential_smoothing.ets import ETSModel

    with warnings.catch_warnings(action="ignore"):
        model = ETSModel(
            deviations,
            trend="add",
            damped_trend=True,
            initialization_method="known",
            initial_level=deviations[0],
            initial_trend=0.0,
            bounds={"damping_trend": (0.3, 0.95)},
        )
        level, trend, damping = model.fit(disp=False, maxiter=20, return_params=True)
    # The same model written as ARIMA(1,1,2).
    weights = _lag_weights([1 + damping, -damping], [level + damping * (trend - 1) - 1, (1 - level) * damping])
    weights += (1 - weights.sum()) / len(weights)  # the lags cut off still count towards the level
    return weights


def _arima(deviations: Floats, ma_order: int) -> Floats:
    from statsmodels.tsa.arima.estimators.hannan_rissanen import hannan_rissanen

    with warnings.catch_warnings(action="ignore"):
        params, _ = hannan_rissanen(deviations, ar_order=2, ma_order=ma_order, demean=False, unbiased=False)
    if not params.is_stationary or (np.abs(params.ma_params) > _MAX_MA).any():
        raise ValueError("not stationary and invertible")
    return _lag_weights(params.ar_params, params.ma_params)


def _lag_weights(ar: Sequence[float], ma: Sequence[float]) -> Floats:
    """An ARMA model's weights on past values, oldest first."""
    from statsmodels.tsa.arima_process import arma2ar

    polynomial: Floats = arma2ar(np.r_[1, -np.array(ar)], np.r_[1, ma], _LAGS + 1)
    return -polynomial[:0:-1]
