"""A regularised autoregression of the next step, with coefficients that vary by hour of day, run forward.

Each hour's coefficients are shrunk towards those of all hours together, so a few days of history give one model
and a year gives 24.
"""

from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field, model_validator

from slackwater.forecast.grid import DAY, MAX_STEPS_PER_DAY, Floats, Ints, day_of_week, hour_of_day
from slackwater.forecast.stored import FittedParameters, Row, row
from slackwater.forecast.transform import LOOKBACK_DAYS, TransformedSeries, lookback

_MAX_ROWS = 17_000
_HALF_LIFE = 300 * DAY
_CALENDAR = 8  # an intercept and the days of the week
# Penalties on (lags, intercept, weekdays). Those on lags are in units of the mean squared step.
_SHARED_PENALTY = (5.0, 5.0, 100.0)
_HOURLY_PENALTY = (40.0, 30.0, 10.0)
_HUBER_MEDIANS = 1.5


class Ridge(FittedParameters):
    """One row of coefficients for each hour of the day, or a single row where there is no daily cycle."""

    period: int = Field(ge=1, le=MAX_STEPS_PER_DAY)
    coefficients: tuple[Row, ...]

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if np.shape(self.coefficients) != (_groups(self.period), len(_basis(self.period)) + _CALENDAR):
            raise ValueError("the coefficients do not match the period")
        return self

    @cached_property
    def _recursion(self) -> tuple[Floats, Floats]:
        """For each hour of the day: the weight of each past value, and the constant for each day of the week."""
        coefficients, basis = np.array(self.coefficients), _basis(self.period)
        lags, calendar = coefficients[:, :-_CALENDAR], coefficients[:, -_CALENDAR:]
        weights = lags @ basis - lags.sum(1, keepdims=True) / basis.shape[1]
        weights[:, -1] += 1
        return weights, calendar[:, :1] + calendar[:, 1:]

    def forecast(self, series: TransformedSeries, origins: Ints, steps: int) -> Floats:
        """Recursive forecasts, of shape (origins, steps)."""
        weights, constants = self._recursion
        lags = weights.shape[1]
        times = series.grid.times(origins[:, None] + np.arange(steps))
        groups = hour_of_day(times) % len(weights)
        path = np.concatenate([series.windows(origins), constants[groups, day_of_week(times)]], axis=1)
        if len(origins) == 1:  # an update: plain vectors cost a quarter as much
            single = path[0]
            for ahead, group in enumerate(groups[0].tolist()):
                single[lags + ahead] += weights[group].dot(single[ahead : ahead + lags])
        else:
            for ahead in range(steps):
                path[:, lags + ahead] += np.vecdot(path[:, ahead : ahead + lags], weights[groups[:, ahead]])
        return path[:, lags:]


class RidgeTrainer:
    """Builds the features once, to fit at several origins."""

    def __init__(self, series: TransformedSeries) -> None:
        self._series = series
        known = np.flatnonzero(~np.isnan(series.grid.values))
        rows = known[known >= series.warm_up][-_MAX_ROWS:]
        times = series.grid.times(rows)
        # Rows are laid out as hour of day by occurrence; unused places get no weight.
        groups = hour_of_day(times) % _groups(series.period)
        counts = np.bincount(groups, minlength=_groups(series.period))
        used = np.arange(counts.max()) < counts[:, None]
        self._rows = np.full(used.shape, len(series.grid.values))
        self._rows[used] = rows[np.argsort(groups, kind="stable")]
        self._features = _features(series, np.minimum(self._rows, rows[-1]))
        self._changes = np.append(np.diff(series.padded)[lookback(series.period) - 1 :], 0.0)[self._rows]

    def fit(self, origin: int) -> Ridge:
        """Fit to the rows before `origin`, then again with less weight on those it explains badly."""
        used = self._rows < origin
        if not used.any():
            return self._model(np.zeros(self._features.shape[:2]))
        age = (origin - self._rows[used]) * float(self._series.grid.step)
        recency = np.zeros(used.shape)
        recency[used] = 0.5 ** (age / _HALF_LIFE)
        unit = float(np.mean(self._changes[used] ** 2)) + 1e-12
        first = self._solve(recency, unit)
        errors = np.abs(self._changes - (first[:, None] @ self._features)[:, 0]) + 1e-9
        return self._model(self._solve(recency * self._robust_weights(errors, used), unit))

    def _model(self, coefficients: Floats) -> Ridge:
        return Ridge(period=self._series.period, coefficients=tuple(row(one) for one in coefficients))

    def _robust_weights(self, errors: Floats, used: np.typing.NDArray[np.bool_]) -> Floats:
        """Robust row weights: lower for outliers, for volatile days and for noisy hours of the day."""
        ranked = np.sort(np.where(used, errors, np.inf), axis=1)
        usual = ranked[np.arange(len(used)), used.sum(1) // 2 % used.shape[1]]
        usual[np.isinf(usual)] = errors[used].mean()
        weights: Floats = np.minimum(1, _HUBER_MEDIANS * usual[:, None] / errors)
        weights *= np.minimum(usual.mean() / usual, 10)[:, None] ** 0.5
        days = self._rows[used] // max(self._series.period, 24)
        daily = np.bincount(days, errors[used])[days] / np.bincount(days)[days]
        weights[used] *= np.minimum(1, np.median(daily) / daily)
        return weights

    def _solve(self, weights: Floats, unit: float) -> Floats:
        """The shared coefficients, plus each hour's departure from them, which its neighbours help to estimate."""
        weighted = self._features * weights[:, None]
        gram = weighted @ self._features.transpose(0, 2, 1)
        moment = (weighted @ self._changes[:, :, None])[:, :, 0]
        shared = np.linalg.solve(gram.sum(0) + self._penalty(_SHARED_PENALTY, unit), moment.sum(0))
        apart = np.abs(np.arange(len(gram))[:, None] - np.arange(len(gram)))
        kernel = np.exp(-np.minimum(apart, 24 - apart))
        local_gram = np.tensordot(kernel, gram, 1) + self._penalty(_HOURLY_PENALTY, unit)
        local = np.linalg.solve(local_gram, (kernel @ (moment - gram @ shared))[:, :, None])
        coefficients: Floats = shared + local[:, :, 0]
        return coefficients

    def _penalty(self, strengths: tuple[float, float, float], unit: float) -> Floats:
        lags, intercept, weekdays = strengths
        return np.diag([lags * unit] * (self._features.shape[1] - _CALENDAR) + [intercept] + [weekdays] * 7)


def _groups(period: int) -> int:
    return 24 if period > 1 else 1


def _features(series: TransformedSeries, rows: Ints) -> Floats:
    """Features of shape (hours, features, occurrences). Lags are centred on the mean of the lookback window."""
    basis, values = _basis(series.period), series.padded
    first, stop = int(rows.min()), int(rows.max()) + 1
    sums = np.append(0.0, np.cumsum(values))
    level = (sums[rows + basis.shape[1]] - sums[rows]) / basis.shape[1]
    features = np.ones((len(rows), len(basis) + _CALENDAR, rows.shape[1]))
    for column, weights in enumerate(basis):
        places = np.flatnonzero(weights)
        if places[-1] - places[0] + 1 == len(places):
            feature = (sums[rows + places[-1] + 1] - sums[rows + places[0]]) / len(places)
        else:
            feature = (weights[places] @ sliding_window_view(values[first:], stop - first)[places])[rows - first]
        features[:, column] = feature - level
    features[:, -7:] = day_of_week(series.grid.times(rows))[:, None] == np.arange(7)[:, None]
    return features


@lru_cache(maxsize=8)
def _basis(period: int) -> Floats:
    """Each lag feature as weights on the lookback window, oldest first. Consecutive lags are always a plain mean."""
    size = lookback(period)
    if period == 1:
        edges = [1, 2, 3, 4, 7, 13, 25]
    else:
        recent = [edge for edge in (1, 2, 3, 4, 7, 13, 19, 37, 73, 145) if edge < period - 1]
        edges = [*recent, period - 1, period, period + 1, period + 2, 2 * period + 1, 7 * period + 1]
    features: list[tuple[Ints, Floats]] = [(np.arange(near, far), np.ones(far - near)) for near, far in pairwise(edges)]
    if period > 1:
        # The usual value at this time of day and one step before it: of late, for longer, and on this weekday.
        days, weeks = np.arange(2, LOOKBACK_DAYS + 1), np.arange(7, LOOKBACK_DAYS + 1, 7)
        for ages, decay in ((days, 0.6), (days, 0.92), (weeks, 0.96)):
            features += [(ages * period + before, np.power(decay, ages, dtype=np.float64)) for before in (0, 1)]
    basis = np.zeros((len(features), size))
    for weights, (lags, strengths) in zip(basis, features, strict=True):
        weights[size - lags] = strengths / strengths.sum()
    return basis
