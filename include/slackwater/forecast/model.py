"""The fitted model and the two ways to get a forecast."""

import json
from dataclasses import dataclass
from datetime import timedelta
from functools import cache, cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import PositiveInt, ValidationError
from threadpoolctl import ThreadpoolController

from slackwater.errors import InputError
from slackwater.forecast.blend import Ensemble, can_fit, fit_ensemble
from slackwater.forecast.grid import DAY, HOUR, Floats, RegularSeries, to_grid
from slackwater.forecast.mixing import MEMBERS
from slackwater.forecast.rule import by_rule
from slackwater.forecast.stored import FittedParameters
from slackwater.forecast.subhourly import hourly, near_steps, refine
from slackwater.forecast.transform import LOOKBACK_DAYS, MAX_LEADS

_VERSION = 1
_MAX_JSON = 1_000_000
_MIN_LEADS = 72
_RULE = "profile"
_NAMED_WEIGHT = 0.1
_COLUMNS = pd.Index(["p10", "p50", "p90", "mean"])

_Fallback = Literal["constant", "short_history"]


class _State(FittedParameters):
    """`far` forecasts hourly or longer steps, and `near` the first sub-hourly ones. None falls back on `by_rule`."""

    version: int
    step: PositiveInt
    end: int
    known: PositiveInt
    fallback: _Fallback | None
    far: Ensemble | None
    near: Ensemble | None


@dataclass(frozen=True, repr=False)
class Model:
    """Parameters fitted to one series. Get one from `fit` or `from_json`."""

    _state: _State

    def __repr__(self) -> str:
        return f"Model(method={self.method!r}, fallback={self.fallback!r})"

    @cached_property
    def method(self) -> str:
        """The members that carry weight, heaviest first, such as "ridge+arima"; or "profile" for the unfitted rule."""
        blend = self._state.far or self._state.near
        if blend is None:
            return _RULE
        weights = blend.mix.shares()
        return "+".join(MEMBERS[i] for i in np.argsort(-weights, kind="stable") if weights[i] >= _NAMED_WEIGHT)

    @property
    def fallback(self) -> str | None:
        """Why the full method is not in use, or None if it is."""
        return self._state.fallback

    def predict(self, history: pd.Series, horizon: timedelta) -> pd.DataFrame:
        """p10, p50, p90 and mean for the steps that follow the history, which may be newer than the fit."""
        state = self._state
        whole = to_grid(history, state.step)
        steps = whole.steps_in(horizon)
        grid = whole.trimmed()
        unknown = len(whole.values) - len(grid.values)
        if grid.step != state.step:
            values, method, fallback = _forecast(grid, unknown + steps, None, None), _RULE, "step_changed"
        elif state.far and hourly(grid.tail(2 * DAY // grid.step + 1)).per_day < state.far.period:
            values, method, fallback = _forecast(grid, unknown + steps, None, None), _RULE, "short_history"
        else:
            values, method, fallback = _forecast(grid, unknown + steps, state.far, state.near), self.method, None
        times = whole.end + whole.step * np.arange(steps)
        index = pd.DatetimeIndex(times.astype("datetime64[us]"), tz="UTC")
        frame = pd.DataFrame(values[unknown:], index, _COLUMNS)
        frame.attrs = {"method": method, "fallback": fallback or self.fallback}
        return frame

    def is_stale(self, history: pd.Series, horizon: timedelta) -> bool:
        """Whether fitting again is due: a day of new values, a quarter more of them, or a change of kind."""
        state = self._state
        grid = to_grid(history, state.step).trimmed()
        leads = _leads(grid, horizon)
        return (
            grid.step != state.step
            or not 0 <= grid.end - state.end < DAY
            or grid.known >= 1.25 * state.known
            or _fallback(grid) != state.fallback
            or (state.far is not None and leads > len(state.far.bands.by_lead))
        )

    def to_json(self) -> str:
        """The model as versioned JSON."""
        return self._state.model_dump_json()

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Read what `to_json` wrote. On InputError, fit again."""
        if len(text) > _MAX_JSON:
            raise InputError(f"stored forecast model: over the limit of {_MAX_JSON:,} characters; fit it again")
        try:
            stored = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"stored forecast model: not JSON ({error}); fit it again") from error
        version = stored.get("version") if isinstance(stored, dict) else None
        if version != _VERSION:
            raise InputError(f"stored forecast model: version {version!r:.40} is not {_VERSION}; fit it again")
        try:
            return cls(_State.model_validate(stored))
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise InputError(f"stored forecast model: {place}: {first['msg']}; fit it again") from error


def fit(history: pd.Series, horizon: timedelta) -> Model:
    """Fit a model to the history. This is the costly part; `Model.predict` is cheap."""
    grid = to_grid(history).trimmed()
    leads, fallback = _leads(grid, horizon), _fallback(grid)
    far = near = None
    # The matrices are small: more threads only fight over the cores.
    with _thread_pools().limit(limits=1):
        if fallback is None:
            far = fit_ensemble(hourly(grid), leads)
        if fallback != "constant" and grid.step < HOUR and can_fit(grid):
            near = fit_ensemble(grid, near_steps(grid.step))
    return Model(
        _State(version=_VERSION, step=grid.step, end=grid.end, known=grid.known, fallback=fallback, far=far, near=near)
    )


def predict(history: pd.Series, horizon: timedelta) -> pd.DataFrame:
    """p10, p50 and p90 for the steps that follow the history, on a UTC index.

    `attrs["method"]` names the method, and `attrs["fallback"]` says why the full one was not used, or is None.
    """
    return fit(history, horizon).predict(history, horizon).drop(columns="mean")


def _leads(grid: RegularSeries, horizon: timedelta) -> int:
    """How many steps ahead the errors are measured. Horizons up to the minimum all give the same model."""
    wanted = -(-grid.steps_in(horizon) * grid.step // max(grid.step, HOUR))
    return min(max(wanted, _MIN_LEADS), MAX_LEADS)


def _fallback(grid: RegularSeries) -> _Fallback | None:
    recent = grid.values[~np.isnan(grid.values)][-max(LOOKBACK_DAYS * DAY // grid.step, 2) :]
    if len(recent) > 1 and not np.ptp(recent):
        return "constant"
    return None if can_fit(hourly(grid)) else "short_history"


def _forecast(grid: RegularSeries, steps: int, far: Ensemble | None, near: Ensemble | None) -> Floats:
    """A row of (p10, p50, p90, mean) for each step."""
    if grid.step >= HOUR:
        values = _by(far, grid, steps)
    else:
        recent = grid.tail(2 * LOOKBACK_DAYS * DAY // grid.step)
        by_hour = _by(far, hourly(recent), steps * grid.step // HOUR + 2)
        values = refine(recent, by_hour, _by(near, recent, min(steps, near_steps(grid.step))), steps)
    return np.maximum(values, 0.0) if np.nanmin(grid.values) >= 0 else values


def _by(blend: Ensemble | None, grid: RegularSeries, steps: int) -> Floats:
    return blend.forecast(grid, steps) if blend else by_rule(grid, steps)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
