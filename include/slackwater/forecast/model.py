"""The fitted model and the two ways to get a forecast."""

import json
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import pandas as pd

from slackwater.errors import InputError
from slackwater.forecast.grid import DAY, HOUR, to_grid


@dataclass(frozen=True)
class Model:
    """A daily profile plus a fading residual."""

    method: str
    fallback: str | None
    step: int
    end: int

    def predict(self, history: pd.Series, horizon: timedelta) -> pd.DataFrame:
        """p10, p50, p90 and mean for the steps that follow the history."""
        grid = to_grid(history, self.step)
        steps = grid.steps_in(horizon)
        values = pd.Series(grid.values).ffill().to_numpy()
        period = max(1, DAY // grid.step) if len(values) * grid.step >= DAY else 1
        days = values[-min(14, len(values) // period) * period :].reshape(-1, period)
        profile = days.mean(0)
        ahead = np.arange(steps)
        middle = profile[ahead % period] + (values[-1] - profile[-1]) * 0.92 ** ((ahead + 1) * grid.step / HOUR)
        spread = 1.28 * (days - profile).std()
        index = pd.DatetimeIndex((grid.end + grid.step * ahead).astype("datetime64[us]"), tz="UTC")
        frame = pd.DataFrame({"p10": middle - spread, "p50": middle, "p90": middle + spread, "mean": middle}, index)
        frame.attrs = {"method": self.method, "fallback": self.fallback}
        return frame

    def is_stale(self, history: pd.Series, horizon: timedelta) -> bool:
        """Whether to fit again."""
        grid = to_grid(history, self.step)
        return grid.step != self.step or not 0 <= grid.end - self.end < DAY

    def to_json(self) -> str:
        """The model as JSON."""
        return json.dumps({"version": 0, "model": [self.method, self.fallback, self.step, self.end]})

    @classmethod
    def from_json(cls, text: str) -> "Model":
        """Read what `to_json` wrote."""
        stored = json.loads(text)
        if stored.get("version") != 0:
            raise InputError("stored forecast model: unknown version; fit it again")
        return cls(*stored["model"])


def fit(history: pd.Series, horizon: timedelta) -> Model:
    """Fit a model to the history."""
    grid = to_grid(history)
    grid.steps_in(horizon)
    return Model("profile", None, grid.step, grid.end)


def predict(history: pd.Series, horizon: timedelta) -> pd.DataFrame:
    """p10, p50 and p90 for the steps that follow the history."""
    return fit(history, horizon).predict(history, horizon).drop(columns="mean")
