"""The forecast for a history too short, or too flat, to fit anything to."""

import numpy as np

from slackwater.forecast.grid import DAY, HOUR, Floats, RegularSeries
from slackwater.forecast.transform import AsinhTransform, TransformedSeries, lookback

_KEPT_PER_HOUR = 0.92
_Z90 = 1.2816
# Under a day of values says little about the next, so the spread starts from this share of the level.
_PRIOR_SPREAD = 0.3


def by_rule(grid: RegularSeries, steps: int) -> Floats:
    """Rows of (p10, p50, p90, mean): the daily profile (the level, with under a day) plus a decaying last deviation."""
    grid = grid.tail(lookback(grid.per_day))
    period = grid.per_day if grid.known >= 0.75 * grid.per_day else 1
    transform = AsinhTransform.fit(grid)
    series = TransformedSeries.of(grid, transform, period)
    profiles, deviations = series.profiles(np.array([len(grid.values)]))
    kept = max(_KEPT_PER_HOUR ** (grid.step / HOUR), 0.5) ** np.arange(1, steps + 1)
    middle = np.resize(profiles[0], steps) + deviations[0, -1] * kept
    middle = transform.inverse(np.clip(middle, np.nanmin(series.grid.values), np.nanmax(series.grid.values)))
    near, far = _spreads(grid, period)
    width = _Z90 * np.sqrt(near**2 * kept**2 + far**2 * (1 - kept**2))
    return np.column_stack([middle - width, middle, middle + width, middle])


def _spreads(grid: RegularSeries, period: int) -> tuple[float, float]:
    """The error's standard deviation one step ahead, and far ahead."""
    known = grid.values[~np.isnan(grid.values)]
    near = _typical(np.diff(known))
    daily = grid.values[period:] - grid.values[:-period]
    daily = daily[~np.isnan(daily)]
    far = _typical(daily if 1 < period <= 2 * len(daily) else known - np.median(known))
    unseen = max(0.0, 1 - (len(known) - 1) * grid.step / DAY)
    far = float(np.hypot(far, unseen * _PRIOR_SPREAD * np.median(np.abs(known))))
    return min(near, far), far


def _typical(errors: Floats) -> float:
    """A standard deviation that a few spikes do not inflate."""
    return float(np.quantile(np.abs(errors), 0.8)) / _Z90 if len(errors) else 0.0
