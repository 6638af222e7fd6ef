"""ETS and ARIMA on the deviation from the daily profile. Both are linear filters, kept as weights on past values."""

from collections.abc import Sequence
from functools import cache, cached_property
from itertools import product
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field

from slackwater.forecast.grid import Floats
from slackwater.forecast.stored import FittedParameters, Row, row
from slackwater.forecast.transform import MAX_LEADS, NONSEASONAL_LOOKBACK, TransformedSeries

_LAGS = NONSEASONAL_LOOKBACK
_ARIMA_STEPS = 1000
_ETS_STEPS = 336
_MAX_MA = 0.9  # beyond this, the weights would reach past the lags that are kept
_LONG_AR = 30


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
    """ETS(A,Ad,N), a moving level and a damped trend, with the parameters of least squared one-step error on a grid."""
    deviations, candidates = _deviations(series)[-_ETS_STEPS:], _ets_candidates()
    windows = sliding_window_view(np.pad(deviations, (_LAGS, 0), "edge"), _LAGS + 1)
    filters = np.column_stack([candidates, np.full(len(candidates), -1.0)])
    return LinearFilter(weights=row(candidates[np.vecdot(filters @ (windows.T @ windows), filters).argmin()]))


def fit_arima(series: TransformedSeries) -> LinearFilter:
    """ARIMA(2,0,1) by Hannan and Rissanen's method, or ARIMA(2,0,0) where that is not stationary and invertible."""
    deviations = _deviations(series)[-_ARIMA_STEPS:]
    if deviations.std() < 1e-9:
        return LinearFilter.fading(0.0)
    windows = sliding_window_view(deviations / deviations.std(), min(_LONG_AR, len(deviations) // 6) + 1)
    shocks = windows[:, -1] - windows[:, :-1] @ _least_squares(windows[:, :-1], windows[:, -1])
    past = np.column_stack([windows[1:, -2], windows[1:, -3], shocks[:-1]])
    for columns in (3, 2):
        first, second, *ma = _least_squares(past[:, :columns], windows[1:, -1])
        if abs(second) < 1 and abs(first) < 1 - second and np.abs(ma).max(initial=0) <= _MAX_MA:
            return LinearFilter(weights=row(_lag_weights([first, second], ma)))
    return LinearFilter.fading(0.0)


def _deviations(series: TransformedSeries) -> Floats:
    """The recent known values, less the profile."""
    values = series.grid.values
    profile, _ = series.profiles(np.array([len(values)]))
    deviations = values - np.resize(profile[0, ::-1], len(values))[::-1]
    known: Floats = deviations[~np.isnan(deviations)]
    return known


def _least_squares(features: Floats, outcomes: Floats) -> Floats:
    return np.asarray(np.linalg.solve(features.T @ features + 1e-6 * np.eye(features.shape[1]), outcomes @ features))


@cache
def _ets_candidates() -> Floats:
    """The weights of each point of the grid, from the same model written as ARIMA(1,1,2)."""
    grid = product(np.linspace(0.05, 1, 20), (0, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 1), np.linspace(0.3, 0.95, 9))
    level, share, damping = np.array(list(grid)).T
    weights = _lag_weights(
        [1 + damping, -damping], [level + damping * (level * share - 1) - 1, (1 - level) * damping]
    ).T
    # The lags that are cut off still count towards the level.
    return np.asarray(weights + (1 - weights.sum(1, keepdims=True)) / _LAGS)


def _lag_weights(ar: Sequence[Floats], ma: Sequence[Floats]) -> Floats:
    """An ARMA model's weights on past values, oldest first. Coefficients may be arrays, for many models at once."""
    polynomial = np.zeros((_LAGS + 1, *np.shape(ar[0])))
    polynomial[0], polynomial[1 : len(ar) + 1] = 1, np.negative(ar)
    for lag in range(1, _LAGS + 1):
        polynomial[lag] -= sum(weight * polynomial[lag - back] for back, weight in enumerate(ma[:lag], 1))
    return -polynomial[:0:-1]
