"""Extend a series' known values with a forecast, for the planner. Live DAGs and the backtest share these steps."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import pandas as pd

from slackwater.common.times import to_epoch
from slackwater.forecast.grid import DAY, SECOND, lay_out
from slackwater.forecast.model import COLUMNS, ForecastArrays, Model, fit_grid
from slackwater.signals.curve import Curve, Floats, Ints

HORIZON = timedelta(hours=72)
"""How far past its last known value a series is forecast."""
HISTORY = timedelta(days=90)
"""How much history a forecast is given."""
LONGEST_GAP = timedelta(hours=3)
"""A hole up to this long between two values takes the earlier one. A longer hole stays unknown."""
_REFIT = 3 * DAY


@dataclass(frozen=True)
class SeriesOutlook:
    """A series' forecast, with the model that made it and the series' typical magnitude."""

    model: Model
    forecast: ForecastArrays
    typical: float | None

    @property
    def curve(self) -> Curve:
        """The expected values."""
        return Curve(self.forecast.edges // SECOND, self.forecast.values[:, COLUMNS.index("mean")])

    @property
    def frame(self) -> pd.DataFrame:
        """start, end, p10, p50, p90 and mean of each step."""
        edges = pd.to_datetime(self.forecast.edges, unit="us", utc=True)
        return pd.DataFrame(self.forecast.values, columns=COLUMNS).assign(start=edges[:-1], end=edges[1:])


def refresh(known: Curve, covariates: Mapping[str, Curve], model: Model | None, now: datetime) -> SeriesOutlook:
    """Forecast a series that has at least one value, fitting again only if `model` is missing or stale.

    `covariates` are by signal. Those that end no later than the series can tell nothing, and are left out.
    """
    starts, ends, values = known.intervals()
    # A flat price may be one value that began long ago.
    first = min(int(starts.searchsorted(to_epoch(now - HISTORY))), len(starts) - 1)
    rows = starts[first:] * SECOND, values[first:]
    ahead = {name: _hourly_rows(one, now) for name, one in covariates.items() if one.edges.max(initial=0) > ends[-1]}
    grid = lay_out(*rows, model.step) if model else lay_out(*rows)
    if model is None or model.is_due(grid, HORIZON, ahead, _REFIT):
        model = fit_grid(grid := lay_out(*rows), HORIZON, ahead)
    return SeriesOutlook(model, model.forecast(grid, HORIZON, ahead), known.typical(now))


def _hourly_rows(curve: Curve, now: datetime) -> tuple[Ints, Floats]:
    """The known hourly means of a covariate, whose intervals may be of any length, from the history to the horizon."""
    first, last = max(curve.edges[0], to_epoch(now - HISTORY)), min(curve.edges[-1], to_epoch(now + 3 * HORIZON))
    edges = 3600 * np.arange(first // 3600, max(last, first + 3600) // 3600 + 1)
    means = curve.means(edges)
    return edges[:-1][~np.isnan(means)] * SECOND, means[~np.isnan(means)]


def expected(known: Curve, forecast: Curve, now: datetime, stale_after: timedelta) -> Curve | None:
    """Known values, then the forecast. None if the series is empty, or ended more than `stale_after` ago."""
    if known.end is None or to_epoch(known.end) < to_epoch(now - stale_after):
        return None
    return known.over(forecast).bridged(LONGEST_GAP)
