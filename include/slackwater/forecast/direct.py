"""A direct multi-step forecast of the next 24 hours: one ridge regression from whole days to the day after.

It does not accumulate one-step errors as the members do. Its days must end at the origin, so it is solved at each
update, which takes one small linear system.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from slackwater.forecast.grid import Floats, day_of_week
from slackwater.forecast.transform import LOOKBACK_DAYS, TransformedSeries

_MIN_DAYS = 35
# The ensemble is better in the first hours, so this forecast's weight grows with the lead.
_SHARES = 0.5 * np.minimum(np.arange(1, 25) / 3, 1)
_KEPT_PER_HOUR = 0.92
_PENALTY = 20.0
_OUTLIER_MEDIANS = 2.5
_HALF_LIFE_DAYS = 400
_TREND_SIZE = 3.0
_TREND_LIMIT = 4.0


def corrected(series: TransformedSeries, path: Floats) -> Floats:
    """An hourly path moved part of the way to the direct forecast. After 24 hours the move fades."""
    if series.period != 24 or series.grid.known < _MIN_DAYS * 24:
        return path
    direct = np.clip(_next_day(series), series.padded.min(), series.padded.max())
    move = _SHARES * (direct - path[:24])
    return path + np.append(move, move[-1] * _KEPT_PER_HOUR ** np.arange(1, len(path) - 23))


def _next_day(series: TransformedSeries) -> Floats:
    count = len(series.grid.values) // 24 - series.warm_up // 24
    days = series.padded[-(count + LOOKBACK_DAYS) * 24 :].reshape(-1, 24)
    features, level = _features(series, days)
    outcomes = days[LOOKBACK_DAYS:] - level[:-1]
    known = 1 - np.isnan(series.grid.values[-count * 24 :]).reshape(-1, 24).mean(1)
    recency = known * 0.5 ** (np.arange(count)[::-1] / _HALF_LIFE_DAYS)
    changes = outcomes - features[:-1, :24]
    variance = np.mean(changes**2)
    features = np.column_stack([features, np.sqrt(variance) * _trend(days[LOOKBACK_DAYS - 1 :])])
    past = features[:-1]
    sizes = np.abs(changes).mean(1) + 1e-9
    weighted = past.T * (recency * np.minimum(1, _median(sizes) / sizes))  # volatile days count less
    gram = weighted @ past + (_PENALTY * variance + 1e-6) * np.eye(past.shape[1])
    inverse = np.linalg.inv(gram)
    coefficients = inverse @ (weighted @ outcomes)
    for _ in range(2):  # least squares chases spikes, so outcomes far from the fit are pulled in
        fitted = past @ coefficients
        limit = _OUTLIER_MEDIANS * _median(np.abs(outcomes - fitted))
        coefficients = inverse @ (weighted @ np.clip(outcomes, fitted - limit, fitted + limit))
    forecast: Floats = features[-1] @ coefficients + level[-1]
    return forecast


def _features(series: TransformedSeries, days: Floats) -> tuple[Floats, Floats]:
    """For each training day and the coming one: lag features less the previous week's mean, and that mean."""
    before = sliding_window_view(days, LOOKBACK_DAYS, axis=0)
    means = sliding_window_view(days.mean(1), LOOKBACK_DAYS)
    level = means[:, -7:].mean(1, keepdims=True)
    fading = 0.7 ** np.arange(LOOKBACK_DAYS - 1)[::-1]
    starts = series.grid.times(len(series.grid.values) - 24 * np.arange(len(level))[::-1])
    columns = [
        before[:, :, -1] - level,
        2 * (before[:, -2:, -1] - level),
        before[:, :, :-1] @ (fading / fading.sum()) - level,
        0.7 * (before[:, :, ::7].mean(2) - level),
        means[:, [-1, -2, -3, -7]] - level,
        means.mean(1, keepdims=True) - level,
        np.eye(7)[day_of_week(starts)],
        np.full_like(level, 3.0),
    ]
    return np.hstack(columns), level


def _trend(days: Floats) -> Floats:
    """How unusual each day's last step was, on a scale that the penalty barely shrinks.

    In a smooth series one step is tiny beside the change from day to day, yet it shows where the series is heading.
    """
    steps = days[:, -1] - days[:, -2]
    steps -= steps.mean()
    trend: Floats = _TREND_SIZE * np.clip(steps / (np.abs(steps).mean() + 1e-9), -_TREND_LIMIT, _TREND_LIMIT)
    return trend


def _median(values: Floats) -> float:
    """The upper median, at a fraction of the cost of `np.median`."""
    middle = values.size // 2
    return float(np.partition(values, middle, axis=None)[middle])
