"""Preprocessing for the models: compress spikes, fill gaps, and pad the history."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import PositiveFloat

from slackwater.forecast.grid import DAY, Floats, Ints, RegularSeries
from slackwater.forecast.stored import FittedParameters

MAX_LEADS = 168
LOOKBACK_DAYS = 28
NONSEASONAL_LOOKBACK = 48
_FIT_WINDOW = 60 * DAY
# The linear range, in deviations: wide for a series with normal tails, narrow for a spiky one.
_LINEAR_RANGE = (1.8, 5.0)
_TAIL_PRODUCT = 11.0
_SPIKY_TAIL = 4.5
_PROFILE_DECAY = 0.88


class AsinhTransform(FittedParameters):
    """An inverse hyperbolic sine: nearly linear for usual values, logarithmic for spikes of either sign."""

    centre: float
    scale: PositiveFloat

    @classmethod
    def fit(cls, grid: RegularSeries) -> Self:
        """Centre and scale on the median and the median deviation of the recent values."""
        recent = grid.values[~np.isnan(grid.values)][-max(_FIT_WINDOW // grid.step, 100) :]
        centre = float(np.median(recent))
        distance = np.abs(recent - centre)
        # A series that mostly sits on one value has no median deviation.
        deviation = max(1.4826 * float(np.median(distance)), 0.1 * float(distance.mean()), 1e-9 * abs(centre), 1e-100)
        tail = max(float(np.quantile(distance, 0.995)) / deviation, 1.0)
        if recent.min() > 0 and tail < _SPIKY_TAIL and deviation > 0.03 * centre:
            return cls(centre=0.0, scale=centre / 4)  # nearly a logarithm: such series move by proportions
        return cls(centre=centre, scale=float(np.clip(_TAIL_PRODUCT / tail, *_LINEAR_RANGE)) * deviation)

    def forward(self, values: Floats) -> Floats:
        """Transform values to the models' scale."""
        return np.arcsinh((values - self.centre) / self.scale)

    def inverse(self, transformed: Floats) -> Floats:
        """Transform values back to the series' own unit."""
        return np.sinh(transformed) * self.scale + self.centre


def lookback(period: int) -> int:
    """How many past steps a forecast reads."""
    return LOOKBACK_DAYS * period + 1 if period > 1 else NONSEASONAL_LOOKBACK


@dataclass(frozen=True)
class TransformedSeries:
    """Transformed values with a seasonal cycle of `period` steps (1 for none). An origin is an index into them."""

    grid: RegularSeries
    period: int

    @classmethod
    def of(cls, grid: RegularSeries, transform: AsinhTransform, period: int) -> Self:
        """Apply the transform to a series."""
        return cls(RegularSeries(transform.forward(grid.values), grid.step, grid.end), period)

    @property
    def warm_up(self) -> int:
        """How many initial steps are repeated as padding before the history, and so are never trained on."""
        long_enough = self.period > 1 and self.grid.known >= 21 * self.period
        return 7 * self.period if long_enough else self.period

    @cached_property
    def padded(self) -> Floats:
        """The values with gaps filled, after `lookback` steps of padding."""
        filled = fill(self.grid.values, self.period)
        past = np.resize(filled[: self.warm_up][::-1], lookback(self.period))[::-1]
        return np.concatenate([past, filled])

    def windows(self, origins: Ints) -> Floats:
        """For each origin, the `lookback` values before it."""
        return np.array([self.padded[origin : origin + lookback(self.period)] for origin in origins])

    def profiles(self, origins: Ints) -> tuple[Floats, Floats]:
        """For each origin: the seasonal profile that starts there, and the earlier values' deviations from it."""
        cycles = lookback(self.period) // self.period
        past = self.windows(origins)[:, -cycles * self.period :].reshape(len(origins), cycles, self.period)
        age = np.arange(cycles)[::-1]
        decay = _PROFILE_DECAY if self.period > 1 else 1.0
        weights = decay**age * (age < np.maximum(origins // self.period, 1)[:, None])
        profile = (weights[:, None] @ past)[:, 0] / weights.sum(1, keepdims=True)
        return profile, (past - profile[:, None]).reshape(len(origins), -1)


def fill(values: Floats, period: int) -> Floats:
    """Bridge each gap with the mean cycle, shifted to meet the values on both sides."""
    missing = np.isnan(values)
    if not missing.any():
        return values
    known = np.flatnonzero(~missing)
    counts = np.bincount(known % period, minlength=period)
    seen = np.flatnonzero(counts)
    means = np.bincount(known % period, values[known], period)[seen] / counts[seen]
    usual = np.resize(np.interp(np.arange(period), seen, means, period=period), len(values))
    return usual + np.interp(np.arange(len(values)), known, (values - usual)[known])
