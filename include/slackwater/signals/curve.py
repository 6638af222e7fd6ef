"""A signal as a step function of time, in which missing stays missing."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from slackwater.common.times import from_epoch, to_epoch

if TYPE_CHECKING:  # The triggerer imports this module, and pandas would dominate its memory.
    import pandas as pd

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]


def epoch_seconds(times: "pd.Series | pd.Index") -> Ints:
    import pandas as pd

    return pd.DatetimeIndex(times).as_unit("s").astype("int64").to_numpy()


@dataclass(frozen=True, eq=False)
class Curve:
    """`values[i]` holds on [edges[i], edges[i + 1]), in epoch seconds. NaN, and all time outside, is unknown."""

    edges: Ints
    values: Floats

    @classmethod
    def from_intervals(cls, starts: ArrayLike, ends: ArrayLike, values: ArrayLike) -> "Curve":
        """Where intervals overlap, the one listed later wins."""
        start, end = np.asarray(starts, np.int64), np.asarray(ends, np.int64)
        if len(start) and (start < end).all() and np.array_equal(start[1:], end[:-1]):  # As a feed gives them.
            return cls(np.append(start, end[-1]), np.array(values, np.float64))
        edges = np.unique(np.concatenate([start, end]))
        first = np.searchsorted(edges, start)
        spans = np.searchsorted(edges, end) - first
        row = np.repeat(np.arange(len(start)), spans)
        step = np.arange(len(row)) - np.repeat(np.cumsum(spans) - spans - first, spans)
        winner = np.full(max(len(edges) - 1, 0), -1)
        np.maximum.at(winner, step, row)
        return cls(edges, np.append(np.asarray(values, np.float64), np.nan)[winner])

    @classmethod
    def from_table(cls, rows: "pd.DataFrame") -> "Curve":
        """One series of a signals table. The value known last wins."""
        rows = rows.sort_values("known_at", kind="stable")
        return cls.from_intervals(epoch_seconds(rows["start"]), epoch_seconds(rows["end"]), rows["value"].to_numpy())

    @classmethod
    def empty(cls) -> "Curve":
        return cls.from_intervals([], [], [])

    def intervals(self) -> tuple[Ints, Ints, Floats]:
        """The start, end and value of each known step."""
        known = ~np.isnan(self.values)
        return self.edges[:-1][known], self.edges[1:][known], self.values[known]

    @property
    def end(self) -> datetime | None:
        """Where the last known value ends."""
        ends = self.intervals()[1]
        return from_epoch(ends[-1]) if len(ends) else None

    def over(self, other: "Curve") -> "Curve":
        """This curve where it is known, and `other` elsewhere."""
        return Curve.from_intervals(*map(np.concatenate, zip(other.intervals(), self.intervals(), strict=True)))

    def plus(self, extra: "Curve") -> "Curve":
        """With `extra` added wherever that is known."""
        edges = np.union1d(self.edges, extra.edges.clip(self.edges[0], self.edges[-1]))
        return Curve(edges, self.at(edges[:-1]) + np.nan_to_num(extra.at(edges[:-1])))

    def bridged(self, longest: timedelta) -> "Curve":
        """With each inner gap of at most `longest` filled by the value before it."""
        start, end, value = self.intervals()
        following = np.append(start[1:], end[-1:])
        return Curve.from_intervals(start, np.where(following - end <= longest.total_seconds(), following, end), value)

    def at(self, seconds: ArrayLike) -> Floats:
        """The value at each instant."""
        padded = np.concatenate([[np.nan], self.values, [np.nan]])
        return np.asarray(padded[np.searchsorted(self.edges, np.asarray(seconds), side="right")])

    def means(self, edges: ArrayLike) -> Floats:
        """The mean between each pair of neighbouring `edges`; NaN unless all of that time is known."""
        bounds = np.asarray(edges, np.float64)
        if not len(self.values):
            return np.full(len(bounds) - 1, np.nan)
        widths, known, spans = np.diff(self.edges), ~np.isnan(self.values), np.diff(bounds)

        def between(per_step: Floats) -> Floats:
            sums: Floats = np.interp(bounds, self.edges, np.concatenate([[0], np.cumsum(per_step * widths)]))
            return sums[1:] - sums[:-1]

        whole = between(known.astype(np.float64)) > spans - 1e-3
        return np.where(whole, between(np.nan_to_num(self.values)) / spans, np.nan)

    def typical(self, now: datetime, lookback: timedelta = timedelta(days=14)) -> float | None:
        """The trailing mean of the absolute values: a positive scale for a signal that may be zero or negative."""
        start, end, value = self.intervals()
        seconds = np.clip(np.minimum(end, to_epoch(now)) - np.maximum(start, to_epoch(now - lookback)), 0, None)
        return float(np.average(np.abs(value), weights=seconds)) if seconds.any() else None
