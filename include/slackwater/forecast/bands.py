"""Prediction intervals, learned from the errors at past forecast origins."""

from typing import Self

import numpy as np
from pydantic import Field

from slackwater.forecast.grid import Floats, Ints, hour_of_day
from slackwater.forecast.stored import FittedParameters, Row, row
from slackwater.forecast.transform import TransformedSeries

# Errors are kept as the quantiles in the middle of these ranges of probability, finer in the tails.
_EDGES = np.array([0, 0.005, 0.015, 0.035, 0.07, 0.13, 0.25, 0.4, 0.6, 0.75, 0.87, 0.93, 0.965, 0.985, 0.995, 1])
_LEVELS = (_EDGES[:-1] + _EDGES[1:]) / 2
SHARES = np.diff(_EDGES)
P10, P50, P90 = 4, 7, 10
# The validation errors also chose the weights and the scales, so they understate out-of-sample errors.
_WIDEN = 1.06
_GROWTH = 0.25
_MAX_GROWTH = 4.0
_FLOOR = 1e-5


class ErrorQuantiles(FittedParameters):
    """Error = scale for the lead x factor for the hour of day x recent volatility x a draw from `shape`."""

    by_lead: Row = Field(min_length=1)
    by_hour: Row = Field(min_length=24, max_length=24)
    shape: Row = Field(min_length=len(_LEVELS), max_length=len(_LEVELS))

    @classmethod
    def fit(cls, errors: Floats, series: TransformedSeries, origins: Ints) -> Self:
        """Fit to errors of shape (origins, leads), NaN where the outcome is unknown."""
        known = ~np.isnan(errors)
        scaled = errors / _volatility(series, origins)[:, None]
        sizes = np.abs(np.where(known, scaled, 0.0))
        leads = np.log(np.arange(errors.shape[1]) + 1.0)
        near = np.exp(-0.5 * ((leads[:, None] - leads) / 0.25) ** 2) + 1e-12
        by_lead = np.maximum.accumulate(near @ sizes.sum(0) / (near @ known.sum(0))) + _FLOOR
        hours = hour_of_day(series.grid.times(origins[:, None] + np.arange(errors.shape[1])))[known]
        relative = (scaled / by_lead)[known]
        by_hour = _hour_factors(np.abs(relative), hours) if series.period > 1 else np.ones(24)
        shape = np.quantile(relative / by_hour[hours], _LEVELS)
        return cls(by_lead=row(by_lead), by_hour=row(by_hour), shape=row(_WIDEN * (shape - shape[P50])))

    def offsets(self, series: TransformedSeries, steps: int) -> Floats:
        """Each quantile's distance from the median, of shape (steps, quantiles)."""
        origin, ahead, measured = len(series.grid.values), np.arange(steps), len(self.by_lead)
        growth = np.clip(((ahead + 1) / measured) ** _GROWTH, 1, _MAX_GROWTH)
        size = np.array(self.by_lead)[np.minimum(ahead, measured - 1)] * growth
        size *= np.array(self.by_hour)[hour_of_day(series.grid.times(origin + ahead))]
        return np.outer(size * _volatility(series, np.array([origin])), self.shape)


def _volatility(series: TransformedSeries, origins: Ints) -> Floats:
    """The mean absolute seasonal difference before each origin: the geometric mean of a short and a long window."""
    values, period = series.padded, series.period
    sums = np.append(0.0, np.cumsum(np.abs(values[period:] - values[:-period])))
    ends = origins + len(sums) - 1 - len(series.grid.values)
    spans = np.array([[3 * period], [21 * period]] if period > 1 else [[12], [40]])
    spans = np.minimum(spans, np.maximum(origins - period, 1))
    lately, longer = (sums[ends] - sums[ends - spans]) / spans + 0.01
    size: Floats = np.sqrt(lately * longer)
    return size


def _hour_factors(sizes: Floats, hours: Ints) -> Floats:
    """The relative size of errors at each hour of the day, smoothed over its neighbours and shrunk towards 1."""
    plain = np.array([np.bincount(hours, sizes, 24), np.bincount(hours, minlength=24)])
    totals, counts = 2 * plain + np.roll(plain, 1, axis=1) + np.roll(plain, -1, axis=1)
    prior = 0.1 * counts.mean() + 50
    factors: Floats = (totals / (sizes.mean() + 1e-12) + prior) / (counts + prior)
    return factors
