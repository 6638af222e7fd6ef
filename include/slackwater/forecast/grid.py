"""Turns a caller's history into evenly spaced values, and a horizon into the steps that follow them."""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from slackwater.errors import InputError

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

# Instants and durations are whole microseconds.
SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

MAX_HISTORY = 730 * DAY
MAX_HISTORY_STEPS = 120_000
MAX_HORIZON = timedelta(days=366)
MAX_HORIZON_STEPS = 120_000
MAX_MAGNITUDE = 1e100
MAX_STEPS_PER_DAY = 288


@dataclass(frozen=True)
class RegularSeries:
    """Values `step` apart, NaN where unknown. The last one's interval ends at `end`."""

    values: Floats
    step: int
    end: int

    @property
    def known(self) -> int:
        """How many values are not missing."""
        return int(np.count_nonzero(~np.isnan(self.values)))

    @property
    def per_day(self) -> int:
        """The steps in a day, or 1 where the grid cannot show a daily cycle."""
        steps, rest = divmod(DAY, self.step)
        return steps if not rest and steps <= min(MAX_STEPS_PER_DAY, len(self.values)) else 1

    def times(self, positions: Ints) -> Ints:
        """When the steps at these positions start. Positions past the last value lie in the future."""
        return self.end + (positions - len(self.values)) * self.step

    def head(self, count: int) -> "RegularSeries":
        """The first `count` steps."""
        return RegularSeries(self.values[:count], self.step, self.end - (len(self.values) - count) * self.step)

    def tail(self, count: int) -> "RegularSeries":
        """The last `count` steps."""
        return RegularSeries(self.values[-count:], self.step, self.end)

    def trimmed(self) -> "RegularSeries":
        """The grid up to its last known value."""
        return self.head(len(self.values) - int(np.isnan(self.values[::-1]).argmin()))

    def steps_in(self, horizon: timedelta) -> int:
        """How many steps cover the horizon."""
        if not isinstance(horizon, timedelta) or not timedelta(0) < horizon <= MAX_HORIZON:
            raise InputError(f"forecast horizon: expected a positive timedelta of at most 366 days, got {horizon!r}")
        steps = max(1, -(-(horizon // timedelta(microseconds=1)) // self.step))
        if steps > MAX_HORIZON_STEPS:
            raise InputError(f"forecast horizon: {horizon} is {steps:,} steps, and the limit is {MAX_HORIZON_STEPS:,}")
        return steps


def to_grid(history: pd.Series, default_step: int = HOUR) -> RegularSeries:
    return lay_out(*rows_of(history), default_step)


def lay_out(times: Ints, values: Floats, default_step: int = HOUR) -> RegularSeries:
    """Lay sorted rows on the grid of the latest ones. A single row takes `default_step`."""
    step = _recent_step(times) if len(times) > 1 else default_step
    reach = min(MAX_HISTORY, MAX_HISTORY_STEPS * step)
    wanted = np.isfinite(values) & (times > times[-1] - reach)
    if not wanted.any():
        raise InputError(f"forecast history: no finite value in its last {timedelta(microseconds=reach)}")
    first = int(wanted.argmax())
    times, values = times[first:], values[first:]
    if (np.diff(times) != step).any():
        values = _resample(times, values, step)
    return RegularSeries(values, step, int(times[-1]) + step)


def rows_of(series: pd.Series, what: str = "forecast history") -> tuple[Ints, Floats]:
    """Sorted, distinct times and their values. Of rows with one time, the last that has a value wins."""
    if not isinstance(series, pd.Series) or not isinstance(series.index, pd.DatetimeIndex):
        raise InputError(f"{what}: expected a pandas Series indexed by time (a DatetimeIndex)")
    if series.index.tz is None:
        raise InputError(f"{what}: the index has no time zone; set one, as with .tz_localize('UTC')")
    if series.dtype.kind in "cmM":
        raise InputError(f"{what}: the values must be real numbers, not {series.dtype}")
    try:
        values = series.to_numpy(dtype=np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what}: the values must be numbers: {error}") from error
    stamps = series.index.tz_convert(None).to_numpy().astype("datetime64[us]")
    dated = ~np.isnat(stamps)
    times, values = stamps[dated].astype(np.int64), np.where(np.isfinite(values), values, np.nan)[dated]
    if not len(times):
        raise InputError(f"{what}: it is empty; at least one value is needed")
    if (np.abs(values) > MAX_MAGNITUDE).any():
        raise InputError(f"{what}: a value is beyond the limit of {MAX_MAGNITUDE:g}")
    if (np.diff(times) <= 0).any():
        order = np.lexsort((~np.isnan(values), times))
        last = np.append(np.diff(times[order]) > 0, True)
        times, values = times[order][last], values[order][last]
    return times, values


def _recent_step(times: Ints) -> int:
    """The usual distance between the latest rows. A finer step counts as soon as it repeats."""
    gaps = np.diff(times[-49:])
    minutes = np.maximum(np.rint(gaps / MINUTE), 1).astype(np.int64) * MINUTE
    seconds = np.maximum(np.rint(gaps / SECOND), 1).astype(np.int64) * SECOND
    gaps = np.where(np.abs(gaps - minutes) <= minutes // 20, minutes, seconds)  # stamps may jitter
    sizes, counts = np.unique(gaps, return_counts=True)
    common = sizes[counts >= max(2, len(gaps) / 4)]
    step = int(common[0] if len(common) else np.sort(gaps)[(len(gaps) - 1) // 2])
    if len(gaps) > 1 and gaps[-1] == gaps[-2] < step:
        return int(gaps[-1])
    return step


def _resample(times: Ints, values: Floats, step: int) -> Floats:
    """Average rows finer than `step`, hold rows of a coarser run over their intervals, and leave gaps NaN."""
    cells = (times - times[-1] + step // 10) // step
    cells -= cells[0]
    known = ~np.isnan(values)
    size = int(cells[-1]) + 1
    counts = np.bincount(cells[known], minlength=size)
    means = np.bincount(cells[known], values[known], size) / np.where(counts, counts, np.nan)
    spans = np.diff(cells)
    padded = np.pad(spans, 1)
    coarse = (spans > 1) & ((spans == padded[:-2]) | (spans == padded[2:])) & (spans * step <= HOUR)
    means[:-1] = np.where(np.repeat(coarse, spans), np.repeat(means[cells[:-1]], spans), means[:-1])
    return means


def hour_of_day(times: Ints) -> Ints:
    """The hour in UTC, 0 to 23."""
    return times // HOUR % 24


def day_of_week(times: Ints) -> Ints:
    """The day in UTC, 0 (Thursday) to 6."""
    return times // DAY % 7
