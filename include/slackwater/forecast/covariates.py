"""Series that are known ahead, such as a day-ahead price or a weather forecast: from a caller's frame to features."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import pandas as pd
from pydantic import PositiveFloat

from slackwater.errors import InputError
from slackwater.forecast.grid import HOUR, Floats, Ints, RegularSeries, rows_of
from slackwater.forecast.stored import FittedParameters
from slackwater.forecast.transform import LOOKBACK_DAYS, AsinhTransform, fill

MAX_COVARIATES = 20
FEATURES = 6
"""The columns that one covariate gives the regression."""
KEPT_PER_HOUR = 0.98
"""The share of a departure from the daily profile that is expected to last another hour."""
PROFILE_DECAY = 0.95
"""What a day counts for in the daily profile, beside the day after it."""
_LINEAR_RANGE = 1.0
_NEARBY, _ALL_DAY = np.exp(-0.5 * (np.arange(-4, 5) / 2) ** 2), np.ones(25)

Covariates = Mapping[str, tuple[Ints, Floats]]
"""By name, the sorted starts of a covariate's known values, and those values."""


def covariates_in(frame: pd.DataFrame | None) -> Covariates:
    if frame is None:
        return {}
    if not isinstance(frame, pd.DataFrame):
        raise InputError("forecast covariates: expected a pandas DataFrame with a column for each")
    names = [str(name) for name in frame.columns]
    if len(names) > MAX_COVARIATES:
        raise InputError(f"forecast covariates: there are {len(names):,} columns, and the limit is {MAX_COVARIATES}")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"forecast covariates: two columns are called {repeated[0]!r:.60}")
    found = {}
    for name, (_, column) in zip(names, frame.items() if len(frame) else (), strict=False):
        times, values = rows_of(column, f"forecast covariate {name!r:.60}")
        found[name] = times[~np.isnan(values)], values[~np.isnan(values)]
    return dict(sorted(found.items()))


def hourly_means(covariate: tuple[Ints, Floats], grid: RegularSeries, ahead: int) -> Floats:
    """A covariate in each hour of an hourly grid, and in `ahead` more. NaN where over half of the hour is unknown.

    A value holds until the next one, but no longer than its series' usual step or an hour, whichever is longer.
    """
    (times, values), edges = covariate, grid.times(np.arange(len(grid.values) + ahead + 1))
    if len(times) < 2:
        return np.full(len(edges) - 1, np.nan)
    gaps = np.diff(times)
    widths = np.minimum(np.append(gaps, gaps[-1]), max(int(np.sort(gaps)[len(gaps) // 2]), HOUR))
    row = np.maximum(times.searchsorted(edges, side="right") - 1, 0)
    inside, widths = np.clip(edges - times[row], 0, widths[row]) / HOUR, widths / HOUR

    def integral(of: Floats) -> Floats:
        return np.asarray(np.diff(np.append(0, np.cumsum(of * widths))[row] + of[row] * inside))

    hours = integral(np.ones(len(values)))
    return integral(values) / np.where(hours >= 0.5, hours, np.nan)


def reach(values: Floats, origin: int) -> int:
    """For how many hours from `origin` on a covariate is known. 0 also if most of the week before is missing."""
    known = ~np.isnan(values)
    if known[max(origin - 7 * 24, 0) : origin].sum() < 7 * 24 / 2:
        return 0
    return int(np.flatnonzero(known[origin:]).max(initial=-1)) + 1


class CovariateScale(FittedParameters):
    """Brings a covariate to a mean of 0 and a deviation of 1, with its spikes compressed."""

    transform: AsinhTransform
    mean: float
    deviation: PositiveFloat

    @classmethod
    def fit(cls, known: Floats) -> Self:
        centre = float(np.median(known[-60 * 24 :]))
        distance = np.abs(known[-60 * 24 :] - centre)
        spread = max(1.4826 * float(np.median(distance)), 0.5 * float(distance.mean()), 1e-9 * abs(centre), 1e-100)
        transform = AsinhTransform(centre=centre, scale=_LINEAR_RANGE * spread)
        compressed = transform.forward(known)
        return cls(transform=transform, mean=float(compressed.mean()), deviation=float(compressed.std()) + 1e-3)

    def features(self, values: Floats, first_hour: int) -> Floats:
        """By hour: the means over the hours and the day around it, and the first bent twice and by the time of day.

        The smoothing forgives a forecast that is an hour or two off. The bends let high and low values count
        differently, as where fossil plants set the price only above some level.
        """
        level = _continued((self.transform.forward(values) - self.mean) / self.deviation)
        near, angle = _smoothed(level, _NEARBY), (first_hour + np.arange(len(level))) * (np.pi / 12)
        bent = [np.hypot(0.5, near - bend) for bend in (-1, 1)]
        by_hour = [near * wave(angle) / 2 for wave in (np.sin, np.cos)]
        return np.column_stack([near, _smoothed(level, _ALL_DAY), *bent, *by_hour])


def _smoothed(values: Floats, kernel: Floats) -> Floats:
    edge = len(kernel) // 2
    return np.convolve(values.take(np.arange(-edge, len(values) + edge), mode="clip"), kernel / kernel.sum(), "valid")


def _continued(values: Floats) -> Floats:
    """With gaps filled. After the last known value comes the daily profile, plus a fading last deviation from it."""
    known = fill(values[: np.flatnonzero(~np.isnan(values))[-1] + 1], 24)
    days = known[-min(len(known) // 24, LOOKBACK_DAYS) * 24 :].reshape(-1, 24)
    weights = PROFILE_DECAY ** np.arange(len(days))[::-1]
    profile, ahead = weights @ days / weights.sum(), np.arange(len(values) - len(known))
    return np.append(known, profile[ahead % 24] + (days[-1] - profile)[-3:].mean() * KEPT_PER_HOUR ** (ahead + 1))
