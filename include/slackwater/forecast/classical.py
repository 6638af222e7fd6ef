"""ETS and ARIMA, from statsmodels, on the deviation from the daily profile.

Both are linear filters, so each is kept as its weights on past deviations. Forecasting then needs no statsmodels.
"""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, Self

import numpy as np
from pydantic import Field

from slackwater.forecast.grid import Floats, Ints
from slackwater.forecast.stored import Row, Stored, row
from slackwater.forecast.taming import PLAIN_MEMORY, Tamed

_LAGS = PLAIN_MEMORY
_ARIMA_STEPS = 1000
_ETS_STEPS = 336
_FAILURES = (ValueError, ArithmeticError)  # LinAlgError is a ValueError


class Filter(Stored):
    """Forecasts the profile plus a deviation that is a weighted sum of earlier ones, oldest first."""

    weights: Row = Field(min_length=1, max_length=_LAGS)

    @classmethod
    def fading(cls, kept: float) -> Self:
        """The filter that keeps this share of the last deviation at each step."""
        return cls(weights=(kept,))

    def forecast(self, profile: Floats, deviations: Floats, steps: int) -> Floats:
        """Origins by steps, from what `Tamed.profiles` gives."""
        lags = len(self.weights)
        weights = np.array(self.weights)
        path = np.concatenate([deviations[:, -lags:].T, np.empty((steps, len(profile)))])
        for ahead in range(steps):
            np.dot(weights, path[ahead : ahead + lags], out=path[ahead + lags])
        phases: Ints = np.arange(steps) % profile.shape[1]
        return path[lags:].T + profile[:, phases]


def fit_ets(series: Tamed) -> Filter:
    """ETS(A,Ad,N): a moving level and a damped trend."""
    return _first_that_fits(_deviations(series)[-_ETS_STEPS:], [_damped_trend], Filter.fading(1.0))


def fit_arima(series: Tamed) -> Filter:
    """ARIMA(2,0,1), or ARIMA(2,0,0) where that is not stationary and invertible."""
    candidates = [lambda x: _arima(x, 1, "hannan_rissanen"), lambda x: _arima(x, 0, "burg")]
    return _first_that_fits(_deviations(series)[-_ARIMA_STEPS:], candidates, Filter.fading(0.0))


def _deviations(series: Tamed) -> Floats:
    """The recent known values, less the profile."""
    values = series.grid.values
    profile, _ = series.profiles(np.array([len(values)]))
    deviations = values - np.resize(profile[0, ::-1], len(values))[::-1]
    known: Floats = deviations[~np.isnan(deviations)]
    return known


def _first_that_fits(deviations: Floats, candidates: list[Callable[[Floats], Floats]], last_resort: Filter) -> Filter:
    """An estimator may fail on degenerate values. The blend judges the last resort like any other member."""
    spread = deviations.std()
    if spread < 1e-9:
        return last_resort
    statsmodels()  # importing it changes the warning filters, so that comes first
    for candidate in candidates:
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                weights = candidate(deviations / spread)
        except _FAILURES:
            continue
        if np.isfinite(weights).all():
            return Filter(weights=row(weights))
    return last_resort


def _damped_trend(deviations: Floats) -> Floats:
    model = statsmodels()["ets"](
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
    return weights + float(1 - weights.sum()) / len(weights)  # the lags cut off still count towards the level


def _arima(deviations: Floats, ma_order: int, method: str) -> Floats:
    model = statsmodels()["arima"](deviations, order=(2, 0, ma_order), trend="n")
    params = model.fit(method=method, return_params=True)
    ar, ma = list(params[:2]), list(params[2 : 2 + ma_order])
    if np.abs(np.roots([1, -ar[0], -ar[1]])).max() >= 1 or any(abs(value) > 0.9 for value in ma):
        raise ValueError("not stationary and invertible")
    return _lag_weights(ar, ma)


def _lag_weights(ar: list[float], ma: list[float]) -> Floats:
    """An ARMA model's weights on past values, oldest first."""
    polynomial: Floats = statsmodels()["arma2ar"](np.r_[1, -np.array(ar)], np.r_[1, ma], _LAGS + 1)
    return -polynomial[:0:-1]


@cache
def statsmodels() -> dict[str, Any]:
    """Import on first use: it takes seconds, and only fitting needs it."""
    from statsmodels.tsa.arima.model import ARIMA
    from statsmodels.tsa.arima_process import arma2ar
    from statsmodels.tsa.exponential_smoothing.ets import ETSModel

    return {"ets": ETSModel, "arima": ARIMA, "arma2ar": arma2ar}
