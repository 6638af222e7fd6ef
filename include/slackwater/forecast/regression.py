"""Corrects a forecast from history by what its covariates say that their own past did not foretell.

One simple filter forecasts the series and each feature of its covariates: the daily profile, plus weights on recent
departures from it. What the filter misses is the *surprise*. A ridge regression explains the series' surprises by the
features', which are known ahead. So a covariate that is missing, or as usual, changes nothing.
"""

from collections.abc import Mapping
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field

from slackwater.forecast.bands import ErrorQuantiles
from slackwater.forecast.covariates import (
    FEATURES,
    KEPT_PER_HOUR,
    PROFILE_DECAY,
    Covariates,
    CovariateScale,
    hourly_means,
    reach,
)
from slackwater.forecast.grid import Floats, Ints, RegularSeries, hour_of_day
from slackwater.forecast.stored import FittedParameters, Row, row
from slackwater.forecast.transform import LOOKBACK_DAYS, TransformedSeries

MIN_DAYS = 14
"""A covariate is tried once it has this many days in common with the history."""
_MAX_DAYS = 180
_LEADS = 24
_LAGS = 4
_WARM_UP = 4 * 24
_STRIDE = 5
_HALF_LIFE_HOURS = 60 * 24
_PENALTY = 20.0
_FOLD_HOURS, _FOLDS = 4 * 24, 8
_WEIGHTS = np.linspace(0, 1, 5)
_LEAST_GAIN = 0.01
"""The share of the error in the trials that the covariates must take away together. Each needs a fifth of that."""
_FILTER_SHARES = (0.4, 0.6, 0.8)
"""The filter is fitted beside the covariates, and the ensemble without. A mix of the two is better than either."""


class CovariateEffect(FittedParameters):
    scale: CovariateScale
    coefficients: Row = Field(min_length=FEATURES, max_length=FEATURES)
    weight: float = Field(gt=0, le=1)
    """How much of the regression's effect proved useful in the trials."""


class Correction(NamedTuple):
    path: Floats
    trust: Floats
    """By step, from 1 where all the covariates are known, down to 0 long after they end."""
    used: list[str]


class CovariateRegression(FittedParameters):
    """Fitted to one hourly series, on the scale of its transform."""

    effects: dict[str, CovariateEffect] = Field(min_length=1)
    lags: tuple[Annotated[Row, Field(min_length=_LAGS, max_length=_LAGS)], ...] = Field(
        min_length=_LEADS, max_length=_LEADS
    )
    """By lead, the filter's weights on the departures that `_departures` lists."""
    filter_share: float = Field(ge=0, le=1)
    bands: ErrorQuantiles

    @classmethod
    def fit(cls, series: TransformedSeries, covariates: Covariates, origins: Ints, paths: Floats) -> Self | None:
        """None if no covariate improves `paths`, the ensemble's forecasts at the validation `origins`."""
        grid, leads = series.grid.tail(_MAX_DAYS * 24), paths.shape[1]
        size, known = len(grid.values), long_enough(covariates, series.grid)
        if not known:
            return None
        scales = {name: CovariateScale.fit(values[~np.isnan(values)]) for name, values in known.items()}
        features = [scales[name].features(values, _first_hour(grid)) for name, values in known.items()]
        table = np.column_stack([series.padded[-size:], *features])
        lags, coefficients, held_out = _train(table, ~np.isnan(grid.values))

        at = origins - (len(series.grid.values) - size)
        tried = at >= _WARM_UP
        origins, at, paths = origins[tried], at[tried], paths[tried]
        outcomes = np.append(grid.values, np.full(leads, np.nan))[at[:, None] + np.arange(leads)]
        expected = _filtered(table, lags, at, leads)
        surprises = (table.take(at[:, None] + np.arange(leads), axis=0, mode="clip") - expected)[:, :, 1:]
        moves = (surprises * held_out[_fold(at), None]).reshape(len(at), leads, len(known), FEATURES).sum(axis=3)
        errors, to_filter = outcomes - paths, expected[:, :, 0] - paths
        share, weights = _weights(errors[:, :_LEADS], to_filter[:, :_LEADS], moves[:, :_LEADS])
        effects = {
            name: CovariateEffect(scale=scales[name], coefficients=row(own), weight=weight)
            for name, own, weight in zip(known, coefficients.reshape(-1, FEATURES), weights.tolist(), strict=True)
            if weight
        }
        if not effects:
            return None
        bands = ErrorQuantiles.fit(errors - share * to_filter - moves @ weights, series, origins)
        return cls(effects=effects, lags=tuple(map(row, lags)), filter_share=share, bands=bands)

    def correct(self, series: TransformedSeries, covariates: Covariates, path: Floats) -> Correction:
        """The ensemble's forecast from the end of the series, corrected by those covariates that reach into it."""
        grid, steps = series.grid.tail(LOOKBACK_DAYS * 24), len(path)
        size, effect, trust, used = len(grid.values), np.zeros(len(grid.values) + steps), np.zeros(steps), []
        for name, own in self.effects.items():
            if name in covariates and (hours := reach(values := hourly_means(covariates[name], grid, steps), size)):
                effect += own.scale.features(values, _first_hour(grid)) @ own.coefficients * own.weight
                trust += own.weight * KEPT_PER_HOUR ** np.maximum(np.arange(1, steps + 1) - hours, 0)
                used.append(name)
        if not used:
            return Correction(path, trust, used)
        table = np.column_stack([series.padded[-size:], effect[:size]])
        own_forecast, foretold = _filtered(table, np.array(self.lags), np.array([size]), steps)[0].T
        moved = path + self.filter_share * (own_forecast - path) + effect[size:] - foretold
        low, high = min(series.padded.min(), path.min()), max(series.padded.max(), path.max())
        trust /= sum(own.weight for own in self.effects.values())
        return Correction(np.clip(moved, low - (high - low) / 4, high + (high - low) / 4), trust, used)


def long_enough(covariates: Covariates, grid: RegularSeries) -> Mapping[str, Floats]:
    """The covariates that can be tried on an hourly series, each on the hours that are trained on."""
    grid = grid.tail(_MAX_DAYS * 24)
    hourly = {name: hourly_means(covariate, grid, 0) for name, covariate in covariates.items()}
    return {name: own for name, own in hourly.items() if (~np.isnan(own + grid.values)).sum() >= MIN_DAYS * 24}


def _first_hour(grid: RegularSeries) -> int:
    return int(hour_of_day(grid.times(np.array([0])))[0])


def _fold(origins: Ints) -> Ints:
    return origins // _FOLD_HOURS % _FOLDS


def _profiles(table: Floats) -> Floats:
    """For each row, and a day more, the weighted mean of the same hour on earlier days."""
    days = len(table) // 24 + 2
    age = np.arange(days)[:, None] - np.arange(days)
    weights = PROFILE_DECAY ** np.abs(age) * ((age > 0) & (age <= LOOKBACK_DAYS))
    weights[0, 0] = 1
    padded = np.concatenate([table, np.zeros((days * 24 - len(table), table.shape[1]))])
    profiles: Floats = weights / weights.sum(1, keepdims=True) @ padded.reshape(days, -1)
    return profiles.reshape(days * 24, -1)[: len(table) + 24]


def _departures(apart: Floats, origins: Ints) -> tuple[Floats, Floats]:
    """Departures from the profile before each origin: the last two with the day's mean, and the day's hours."""
    day = apart[origins[:, None] + np.arange(-24, 0)]
    return np.stack([day[:, -1], day[:, -2], day.mean(axis=1)], axis=1), day


def _filtered(table: Floats, lags: Floats, origins: Ints, steps: int) -> Floats:
    """The filter's forecast of each column, of shape (origins, steps, columns)."""
    profiles, ahead = _profiles(table), np.arange(steps)
    recent, day = _departures(table - profiles[: len(table)], origins)
    weights = lags[np.minimum(ahead, _LEADS - 1)] * KEPT_PER_HOUR ** np.maximum(ahead - _LEADS + 1, 0)[:, None]
    usual = profiles[origins[:, None] + ahead % 24]
    forecast: Floats = usual + weights[:, :-1] @ recent + weights[:, -1:] * day[:, ahead % 24]
    return forecast


def _train(table: Floats, known: np.typing.NDArray[np.bool_]) -> tuple[Floats, Floats, Floats]:
    """The filter, the coefficients, and those fitted without each fold. The first column is the series.

    The filter and the regression are fitted in turn, each to what the other leaves, with less weight on outliers.
    """
    apart = table - _profiles(table)[: len(table)]
    origins = np.arange(len(table) - _LEADS, _WARM_UP, -_STRIDE)
    (recent, day), rows = _departures(apart, origins), origins[:, None] + np.arange(_LEADS)
    outcomes, residual = apart[rows], np.eye(table.shape[1])[0]
    weights = recency = known[rows] * 0.5 ** ((len(table) - rows) / _HALF_LIFE_HOURS)
    for turn in range(3):
        inputs = np.dstack([np.broadcast_to(recent @ residual, (_LEADS, len(origins), _LAGS - 1)), (day @ residual).T])
        weighted = (inputs * weights.T[:, :, None]).mT
        gram = weighted @ inputs
        gram += (0.01 * gram[:, :1, :1] + 1e-9) * np.eye(_LAGS)
        lags = np.linalg.solve(gram, weighted @ (outcomes @ residual).T[:, :, None])[:, :, 0]
        surprises = outcomes - lags[:, :-1] @ recent - lags[:, -1:] * day
        sizes = np.abs(surprises @ residual) + 1e-9
        usual = np.sqrt((sizes**2).mean(axis=0))
        weights = recency * np.minimum(1, usual / sizes) if turn else recency
        scaled = surprises * np.sqrt(weights / usual / (1 / usual).mean())[:, :, None]
        residual[1:] = -_solve(scaled)
    touched = _fold(origins[:, None] + np.array([-_LEADS, 0, _LEADS]))  # Origins within a day share their outcomes.
    apart_from = [(touched != fold).all(axis=1) for fold in range(_FOLDS)]
    return lags, -residual[1:], np.array([_solve(scaled[others]) for others in apart_from])


def _solve(surprises: Floats) -> Floats:
    """The ridge regression of the first column on the others."""
    rows = surprises.reshape(-1, surprises.shape[2])
    gram = rows.T @ rows
    return np.asarray(np.linalg.solve(gram[1:, 1:] + _PENALTY * np.eye(len(gram) - 1), gram[1:, 0]))


def _weights(errors: Floats, to_filter: Floats, moves: Floats) -> tuple[float, Floats]:
    """The filter's share and each covariate's weight, by the absolute error left. Too small a gain gives 0."""
    known, weights = ~np.isnan(errors), np.ones(moves.shape[2])
    if not known.any():
        return 0, 0 * weights
    errors, to_filter, moves = errors[known], to_filter[known], moves[known]
    share = min(_FILTER_SHARES, key=lambda each: np.abs(errors - each * to_filter - moves @ weights).mean())
    left = errors - share * to_filter
    for index, move in enumerate(moves.T):
        weights[index] = 0
        losses = np.abs(left - moves @ weights - _WEIGHTS[:, None] * move).mean(axis=1)
        if losses.min() < (1 - _LEAST_GAIN / 5) * losses[0]:
            weights[index] = _WEIGHTS[losses <= (1 + _LEAST_GAIN / 5) * losses.min()].max()
    without = min(np.abs(errors).mean(), np.abs(left).mean())
    return share, weights * float(np.abs(left - moves @ weights).mean() < (1 - _LEAST_GAIN) * without)
