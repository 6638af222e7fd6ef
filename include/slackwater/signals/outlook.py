"""Extend a series' known values with a forecast, for the planner. Live DAGs and the backtest share these steps."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import pandas as pd

from slackwater.common.times import to_epoch
from slackwater.forecast import Model, fit
from slackwater.signals.curve import Curve

HORIZON = timedelta(hours=72)
"""How far past its last known value a series is forecast."""
HISTORY = timedelta(days=90)
"""How much history a forecast is given."""
LONGEST_GAP = timedelta(hours=3)
"""A hole up to this long between two values takes the earlier one. A longer hole stays unknown."""


@dataclass(frozen=True)
class SeriesOutlook:
    """A series' forecast, with the model that made it and the series' typical magnitude."""

    model: Model
    frame: pd.DataFrame
    """start, end, p10, p50, p90 and mean of each step after the last known value."""
    typical: float | None

    @property
    def curve(self) -> Curve:
        """The expected values."""
        start, end = (self.frame[name].to_numpy("datetime64[s]").astype("int64") for name in ("start", "end"))
        return Curve.from_intervals(start, end, self.frame["mean"].to_numpy())


def refresh(known: Curve, model: Model | None, now: datetime, horizon: timedelta = HORIZON) -> SeriesOutlook:
    """Forecast a series that has at least one value, fitting again only if `model` is missing or stale."""
    history = known.history()
    first = int(known.intervals()[0].searchsorted(to_epoch(now - HISTORY)))
    history = history.iloc[min(first, len(history) - 1) :]  # A flat price may be one value that began long ago.
    if model is None or model.is_stale(history, horizon):
        model = fit(history, horizon)
    frame = model.predict(history, horizon)
    starts = pd.DatetimeIndex(frame.index)
    step = starts[-1] - starts[-2] if len(starts) > 1 else starts[0] - history.index[-1]
    return SeriesOutlook(model, frame.assign(start=starts, end=starts + step), known.typical(now))


def expected(known: Curve, forecast: Curve, now: datetime, stale_after: timedelta) -> Curve | None:
    """Known values, then the forecast. None if the series is empty, or ended more than `stale_after` ago."""
    if known.end is None or to_epoch(known.end) < to_epoch(now - stale_after):
        return None
    return known.over(forecast).bridged(LONGEST_GAP)
