"""An endpoint's request counts as a regular time series, and trailing-window helpers that never look ahead."""

from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Ints = NDArray[np.int64]

MINUTE, HOUR, DAY = 60, 3600, 86400
DAYS_BACK = 14
HISTORY = timedelta(days=DAYS_BACK + 1)
"""The length of history that the scaling rule is fitted on."""
REFIT = 6 * HOUR
"""The rule is refitted at each multiple of this many seconds."""


def history_start(epoch: int) -> int:
    """Where the history begins for a decision at this time."""
    return epoch - epoch % REFIT - int(HISTORY.total_seconds())


def wall_clock(epochs: Ints, timezone: str) -> Ints:
    """What the local clock shows, as if it were UTC."""
    local = pd.DatetimeIndex(epochs.astype("datetime64[s]"), tz="UTC").tz_convert(timezone).tz_localize(None)
    return local.to_numpy().astype("datetime64[s]").astype(np.int64)


@dataclass(frozen=True, eq=False)
class RequestSeries:
    start: int
    """In epoch seconds."""
    step: int
    """In seconds. It divides an hour."""
    requests: Floats
    """NaN where nothing is known."""
    timezone: str = "UTC"

    def __len__(self) -> int:
        return len(self.requests)

    @property
    def epochs(self) -> Ints:
        return self.start + self.step * np.arange(len(self), dtype=np.int64)

    def steps(self, seconds: float) -> int:
        """How many steps cover that long: at least one."""
        return max(int(-(-seconds // self.step)), 1)

    def index(self, epoch: int) -> int:
        """The first step that starts then or later."""
        return max(-((self.start - epoch) // self.step), 0)

    def between(self, first: int, end: int) -> "RequestSeries":
        return replace(self, start=self.start + first * self.step, requests=self.requests[first:end])

    @cached_property
    def _same_time(self) -> Ints:
        wall = np.maximum.accumulate(wall_clock(self.epochs, self.timezone))
        ticks = (wall - wall[0]) // self.step
        step_at = np.searchsorted(ticks, np.arange(ticks[-1] + 1))
        wanted = ticks - DAY // self.step * np.arange(1, DAYS_BACK + 1)[:, None]
        return np.where(wanted < 0, len(self), step_at[np.maximum(wanted, 0)])

    def earlier_days(self, values: Floats) -> Floats:
        """Row k has each step's value k + 1 days before by the local clock, or NaN."""
        return np.append(values, np.nan)[self._same_time]


def shifted(values: Floats, steps: int, fill: float = np.nan) -> Floats:
    """Each step gets the value of so many steps before it, or after it if that is negative."""
    padding = np.full(min(abs(steps), len(values)), fill)
    return np.append(padding, values)[: len(values)] if steps >= 0 else np.append(values[-steps:], padding)


def recent(values: Floats, steps: int, how: Literal["mean", "min", "max"]) -> Floats:
    """The `mean`, `min` or `max` of the known values in the `steps` steps before each step."""
    if how == "mean":
        return shifted(pd.Series(values).rolling(steps, min_periods=1).mean().to_numpy(np.float64), 1)
    pick, covered = np.fmin if how == "min" else np.fmax, 1
    while covered < steps:  # Doubling the window is several times quicker than rolling it.
        more = min(covered, steps - covered)
        values, covered = pick(values, shifted(values, more)), covered + more
    return shifted(values, 1)


def exponential_mean(values: Floats, half_life: float) -> Floats:
    """The exponentially weighted mean of the known values before each step."""
    return shifted(pd.Series(values).ewm(halflife=half_life, ignore_na=True).mean().to_numpy(np.float64), 1)


def last_known(values: Floats) -> Floats:
    return np.asarray(pd.Series(values).ffill(), np.float64)


def known_mean(rows: Floats, prior_zeros: float = 0) -> Floats:
    """Column means that ignore NaN, shrunk as if there were `prior_zeros` more rows of 0. NaN if there is no data."""
    known = ~np.isnan(rows)
    count = known.sum(axis=0) + prior_zeros
    return np.asarray(np.where(known, rows, 0).sum(axis=0) / np.where(count > 0, count, np.nan))
