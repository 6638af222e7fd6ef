"""The fitted model and the two ways to get a forecast."""

import json
from dataclasses import dataclass
from datetime import timedelta
from functools import cache, cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import PositiveInt, ValidationError
from threadpoolctl import ThreadpoolController

from slackwater.errors import InputError
from slackwater.forecast.blend import Ensemble, can_fit, fit_ensemble
from slackwater.forecast.covariates import Covariates, covariates_in
from slackwater.forecast.grid import DAY, HOUR, Floats, Ints, RegularSeries, to_grid
from slackwater.forecast.mixing import MEMBERS
from slackwater.forecast.regression import long_enough
from slackwater.forecast.rule import by_rule
from slackwater.forecast.stored import FittedParameters
from slackwater.forecast.subhourly import hourly, near_steps, refine
from slackwater.forecast.transform import LOOKBACK_DAYS, MAX_LEADS

_VERSION = 1
_MAX_JSON = 1_000_000
_MIN_LEADS = 72
_RULE = "profile"
_NAMED_WEIGHT = 0.1
COLUMNS = ["p10", "p50", "p90", "mean"]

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
    tried: tuple[str, ...] = ()
    """The covariates that were long enough to be tried, whether or not they helped."""


class ForecastArrays(NamedTuple):
    """What `Model.predict` returns, as arrays."""

    edges: Ints
    """The start of each step, and the end of the last."""
    values: Floats
    """A row of (p10, p50, p90, mean) for each step."""
    method: str
    fallback: str | None
    covariates: list[str]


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

    @property
    def covariates(self) -> dict[str, float]:
        """The weight, above 0 and up to 1, of each covariate that helped in the trials."""
        regression = self._state.far and self._state.far.regression
        return {name: effect.weight for name, effect in regression.effects.items()} if regression else {}

    @property
    def step(self) -> int:
        return self._state.step

    def predict(self, history: pd.Series, horizon: timedelta, covariates: pd.DataFrame | None = None) -> pd.DataFrame:
        """p10, p50, p90 and mean for the steps that follow the history, which may be newer than the fit."""
        made = self.forecast(to_grid(history, self.step), horizon, covariates_in(covariates))
        frame = pd.DataFrame(made.values, pd.DatetimeIndex(made.edges[:-1].astype("datetime64[us]"), tz="UTC"), COLUMNS)
        frame.attrs = {"method": made.method, "fallback": made.fallback}
        if covariates is not None:
            frame.attrs["covariates"] = made.covariates
        return frame

    def forecast(self, whole: RegularSeries, horizon: timedelta, covariates: Covariates) -> ForecastArrays:
        """`predict` without pandas."""
        state, steps, grid = self._state, whole.steps_in(horizon), whole.trimmed()
        far, near, method, fallback = state.far, state.near, self.method, self.fallback
        if grid.step != state.step:
            far, near, method, fallback = None, None, _RULE, "step_changed"
        elif far and hourly(grid.tail(2 * DAY // grid.step + 1)).per_day < far.period:
            far, near, method, fallback = None, None, _RULE, "short_history"
        unknown = len(whole.values) - len(grid.values)
        values, used = _forecast(grid, unknown + steps, far, near, covariates)
        return ForecastArrays(whole.end + whole.step * np.arange(steps + 1), values[unknown:], method, fallback, used)

    def is_stale(self, history: pd.Series, horizon: timedelta, covariates: pd.DataFrame | None = None) -> bool:
        """Whether fitting again is due: a day of new values, a quarter more of them, or a change of kind."""
        return self.is_due(to_grid(history, self.step), horizon, covariates_in(covariates), DAY)

    def is_due(self, whole: RegularSeries, horizon: timedelta, covariates: Covariates, every: int) -> bool:
        """`is_stale` without pandas, for a model that is fitted again after `every` microseconds of new values."""
        state, grid = self._state, whole.trimmed()
        leads, new = _leads(grid, horizon), {name: own for name, own in covariates.items() if name not in state.tried}
        return (
            grid.step != state.step
            or not 0 <= grid.end - state.end < every
            or grid.known >= 1.25 * state.known
            or _fallback(grid) != state.fallback
            or (state.far is not None and leads > len(state.far.bands.by_lead))
            or bool(_worth_trying(grid, new))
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


def fit(history: pd.Series, horizon: timedelta, covariates: pd.DataFrame | None = None) -> Model:
    """Fit a model to the history, and to series that are known ahead. `Model.predict` is far cheaper than this."""
    return fit_grid(to_grid(history), horizon, covariates_in(covariates))


def fit_grid(whole: RegularSeries, horizon: timedelta, covariates: Covariates) -> Model:
    """`fit` without pandas."""
    grid = whole.trimmed()
    leads, fallback = _leads(grid, horizon), _fallback(grid)
    far = near = None
    # The matrices are small: more threads only fight over the cores.
    with _thread_pools().limit(limits=1):
        if fallback is None:
            far = fit_ensemble(hourly(grid), leads, covariates)
        if fallback != "constant" and grid.step < HOUR and can_fit(grid):
            near = fit_ensemble(grid, near_steps(grid.step), {})
    seen = {"step": grid.step, "end": grid.end, "known": grid.known}
    tried = _worth_trying(grid, covariates)
    return Model(_State(version=_VERSION, fallback=fallback, far=far, near=near, tried=tried, **seen))


def predict(history: pd.Series, horizon: timedelta, covariates: pd.DataFrame | None = None) -> pd.DataFrame:
    """p10, p50 and p90 for the steps that follow the history, on a UTC index.

    `covariates` has a column for each series that is known ahead, on a timezone-aware index that may reach into the
    horizon. `attrs["method"]` names the method, and `attrs["fallback"]` says why the full one was not used, or is None.
    """
    return fit(history, horizon, covariates).predict(history, horizon, covariates).drop(columns="mean")


def _worth_trying(grid: RegularSeries, covariates: Covariates) -> tuple[str, ...]:
    return tuple(long_enough(covariates, hourly(grid))) if covariates and grid.step <= HOUR else ()


def _leads(grid: RegularSeries, horizon: timedelta) -> int:
    """How many steps ahead the errors are measured. Horizons up to the minimum all give the same model."""
    wanted = -(-grid.steps_in(horizon) * grid.step // max(grid.step, HOUR))
    return min(max(wanted, _MIN_LEADS), MAX_LEADS)


def _fallback(grid: RegularSeries) -> _Fallback | None:
    recent = grid.values[~np.isnan(grid.values)][-max(LOOKBACK_DAYS * DAY // grid.step, 2) :]
    if len(recent) > 1 and not np.ptp(recent):
        return "constant"
    return None if can_fit(hourly(grid)) else "short_history"


def _forecast(
    grid: RegularSeries, steps: int, far: Ensemble | None, near: Ensemble | None, covariates: Covariates
) -> tuple[Floats, list[str]]:
    """A row of (p10, p50, p90, mean) for each step, and the covariates that were used."""
    if grid.step >= HOUR:
        values, used = _by(far, grid, steps, covariates)
    else:
        recent = grid.tail(2 * LOOKBACK_DAYS * DAY // grid.step)
        by_hour, used = _by(far, hourly(recent), steps * grid.step // HOUR + 2, covariates)
        values = refine(recent, by_hour, _by(near, recent, min(steps, near_steps(grid.step)), {})[0], steps)
    return np.maximum(values, 0.0) if np.nanmin(grid.values) >= 0 else values, used


def _by(blend: Ensemble | None, grid: RegularSeries, steps: int, covariates: Covariates) -> tuple[Floats, list[str]]:
    return blend.forecast(grid, steps, covariates) if blend else (by_rule(grid, steps), [])


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
