"""Steps under an hour. The days ahead are forecast as hourly means, and the first hours at the series' own step."""

import numpy as np

from slackwater.forecast.grid import DAY, HOUR, Floats, RegularSeries
from slackwater.forecast.transform import LOOKBACK_DAYS

_NEAR = 3 * HOUR
_MAX_NEAR_STEPS = 60


def near_steps(step: int) -> int:
    """How far ahead the forecast at the series' own step reaches."""
    return min(-(-_NEAR // step), _MAX_NEAR_STEPS)


def hourly(grid: RegularSeries) -> RegularSeries:
    """Means over the hours that end where the grid ends. A grid of an hour or coarser is returned as it is."""
    if grid.step >= HOUR:
        return grid
    hours = (np.arange(len(grid.values))[::-1] * grid.step + grid.step // 2) // HOUR
    known = ~np.isnan(grid.values)
    counts = np.bincount(hours[known])
    means = np.bincount(hours[known], grid.values[known]) / np.where(counts, counts, np.nan)
    return RegularSeries(means[::-1], HOUR, grid.end)


def refine(grid: RegularSeries, by_hour: Floats, near: Floats, steps: int) -> Floats:
    """Merge the hourly forecast and the short-range one. All have a row of (p10, p50, p90, mean) for each step."""
    middles = (np.arange(steps) + 0.5) * grid.step / HOUR - 0.5
    far = np.column_stack([np.interp(middles, np.arange(len(by_hour)), column) for column in by_hour.T])
    pattern, noise = _within_the_hour(grid.tail(LOOKBACK_DAYS * DAY // grid.step))
    far[:, 0] = far[:, 1] - np.hypot(far[:, 1] - far[:, 0], noise)
    far[:, 2] = far[:, 1] + np.hypot(far[:, 2] - far[:, 1], noise)
    far += np.resize(pattern, steps)[:, None]
    # The near forecast alone counts for the first third of its reach, then gives way.
    share = np.minimum(1.5 * (1 - np.arange(len(near)) / near_steps(grid.step)), 1)[:, None]
    far[: len(near)] = share * near + (1 - share) * far[: len(near)]
    return far


def _within_the_hour(grid: RegularSeries) -> tuple[Floats, float]:
    """What hourly means miss: a daily pattern, from the next step on, and the 80% range of what is left."""
    means = hourly(grid).values
    seen = np.flatnonzero(~np.isnan(means))
    middles = (np.arange(-len(grid.values), 0) + 0.5) * grid.step / HOUR + len(means) - 0.5
    missed = grid.values - np.interp(middles, seen, means[seen])
    known = np.flatnonzero(~np.isnan(missed))
    limit = np.quantile(np.abs(missed[known]), 0.98)
    missed, period = np.clip(missed[known], -limit, limit), grid.per_day
    phases = (known - len(grid.values)) % period
    pattern = np.zeros(period)
    days = len(known) / period
    if period > 1 and days >= 3 and limit > 0:
        pattern = np.bincount(phases, missed, period) / np.maximum(np.bincount(phases, minlength=period), 1)
        chance = np.var(missed - pattern[phases]) / (days - 1)
        pattern *= max(0.0, 1 - chance / pattern.var()) if pattern.var() else 0.0
    return pattern, float(np.quantile(np.abs(missed - pattern[phases]), 0.8))
