"""The load to provide for, in replicas: a forecast, and a margin that is calibrated on its own errors."""

from typing import NamedTuple

import numpy as np

from slackwater.endpoints.autoscaling.demand import (
    HOUR,
    Flags,
    Floats,
    RequestSeries,
    exponential_mean,
    known_mean,
    last_known,
    recent,
    shifted,
)

_RIDGE = 40
"""The ridge penalty: a coefficient is shrunk by half with about this many steps of data."""
_MIN_STEPS = 30
_FIRST_MARGIN, _MIN_MARGIN, _MAX_MARGIN = 2.0, 1.3, 6.0
"""Safety margins, in mean absolute errors. The minimum keeps a calm week from removing the next week's margin."""
_FIRST_ERROR = 0.1
"""The assumed forecast error as a share of the load, until a real one has been seen."""
_OUTAGE_BELOW = 0.1
_OUTAGE_AFTER, _OUTAGE_LASTS = HOUR // 2, 2 * HOUR


class LoadForecast(NamedTuple):
    expected: Floats
    with_margin: Floats
    outage: Flags
    """Whether steady traffic has stopped so suddenly that it is expected back."""


def forecast_load(
    demand: RequestSeries, per_replica: float, learnt_to: int, lead: int, share: float, most: int
) -> LoadForecast:
    """Forecast the peak load of the next `lead` steps. The margin lets at most `share` of the requests overload."""
    load = demand.requests / per_replica
    outage = _outages(load, demand)
    load = np.where(outage, np.nan, load)
    level = last_known(load)
    last = shifted(level, 1)
    peak = np.where(np.isnan(load), np.nan, shifted(recent(load, lead, "max"), -lead) if lead > 1 else load)
    settled = slice(0, max(learnt_to - lead, 0))
    features = _features(demand, level, peak - last, lead)
    expected = np.maximum(last + features @ _weights(features[settled], (peak - last)[settled]), 0)
    error = _usual_error(demand, np.abs(peak - expected), lead)
    error = np.where(np.isnan(error), _FIRST_ERROR * last, error)
    margin = _margin(expected[settled], error[settled], np.minimum(peak[settled], most), share)
    return LoadForecast(expected, expected + margin * error, shifted(outage.astype(np.float64), 1) > 0)


def _outages(load: Floats, demand: RequestSeries) -> Flags:
    """Flag sudden stops of steady traffic, as an upstream fault causes. A stop that lasts is taken for closing time."""
    steady, longest = demand.steps(_OUTAGE_AFTER), demand.steps(_OUTAGE_LASTS)
    floor = recent(load, steady, "min")
    outage, trust = np.zeros(len(load), bool), 0
    for start in np.flatnonzero((floor >= 1) & (load < _OUTAGE_BELOW * floor)):
        back = np.flatnonzero(load[start : start + longest] >= _OUTAGE_BELOW * floor[start])
        if trust >= 0:
            outage[start : start + (back[0] if len(back) else longest)] = True
        trust += 1 if len(back) else -1
    return outage


def _earlier_hours(demand: RequestSeries, values: Floats, hours: int, lead: int) -> Floats:
    hour = demand.steps(HOUR)
    first = -(-lead // hour)
    return np.array([shifted(values, hour * back) for back in range(first, first + hours)])


def _features(demand: RequestSeries, level: Floats, change: Floats, lead: int) -> Floats:
    """Features that predict the change from the last step: recent levels, and hourly and daily seasonality."""
    hour, last = demand.steps(HOUR), shifted(level, 1)
    levels = [shifted(level, 2), shifted(level, hour), recent(level, hour, "max")]
    levels += [recent(level, steps, "mean") for steps in (demand.steps(HOUR / 6), hour, 3 * hour)]
    levels += [known_mean(demand.earlier_days(level))]
    hourly = _earlier_hours(demand, change, 24, lead)
    changes = [known_mean(rows, prior_zeros=1) for rows in (hourly[:4], hourly, demand.earlier_days(change))]
    return np.asarray(np.nan_to_num(np.column_stack([*(one - last for one in levels), *changes])))


def _weights(features: Floats, change: Floats) -> Floats:
    """Robust ridge regression: large errors are down-weighted, so that a spike does not distort the fit."""
    known = ~np.isnan(change)
    features, change, weights = features[known], change[known], np.zeros(features.shape[1])
    if len(change) < _MIN_STEPS or not change.any():
        return weights
    ridge, trust = _RIDGE * np.mean(change**2) * np.eye(len(weights)), np.ones(len(change))
    for _ in range(3):
        weights = np.linalg.solve((features.T * trust) @ features + ridge, (features.T * trust) @ change)
        errors = np.abs(change - features @ weights) + 1e-9
        trust = np.minimum(1.5 * errors.mean() / errors, 1)
    return weights


def _usual_error(demand: RequestSeries, errors: Floats, lead: int) -> Floats:
    known = shifted(errors, lead - 1)
    short, long = (exponential_mean(known, half_life / demand.step) for half_life in (2 * HOUR / 3, 4 * HOUR))
    hourly = known_mean(_earlier_hours(demand, errors, 24, lead))
    return 0.5 * short + 0.3 * long + 0.2 * np.where(np.isnan(hourly), long, hourly)


def _margin(expected: Floats, error: Floats, load: Floats, share: float) -> float:
    """The smallest margin that would have kept the overload within `share`."""
    known = ~np.isnan(expected + error + load)
    expected, error, load = expected[known], error[known], load[known]
    if (load > 1).sum() < _MIN_STEPS:
        return _FIRST_MARGIN
    low, high = _MIN_MARGIN, _MAX_MARGIN
    for _ in range(10):
        middle = (low + high) / 2
        over = np.maximum(load - np.maximum(np.ceil(expected + middle * error), 1), 0).sum()
        low, high = (low, middle) if over <= share * load.sum() else (middle, high)
    return high
