"""The three members at one step size, weighted by their errors at past origins."""

from typing import Annotated

import numpy as np
from pydantic import Field

from slackwater.forecast.bands import P10, P50, P90, SHARES, Bands
from slackwater.forecast.classical import Filter, fit_arima, fit_ets
from slackwater.forecast.grid import Floats, Grid, Ints
from slackwater.forecast.ridge import Ridge, RidgeTrainer
from slackwater.forecast.stored import Row, Stored, row
from slackwater.forecast.taming import Tamed, Tamer, memory

MEMBERS = ("ets", "arima", "ridge")
MAX_LEADS = 168
_MIN_VALUES = 96
_MIN_DAYS = 4
_TRIAL_DAYS = 56
_TRIAL_ORIGINS = 200
_FOLDS = 2
# Weights are chosen for the leads up to each of these, and interpolated between.
_LEAD_GROUPS = (2, 6, 24, MAX_LEADS)
_MIXES = np.array([(a, b, 10 - a - b) for a in range(11) for b in range(11 - a)]) / 10
_TOLERANCE = 0.01
_HEADROOM = 0.7  # tamed: about twice the largest spike

Mix = Annotated[Row, Field(min_length=len(MEMBERS), max_length=len(MEMBERS))]


class Members(Stored):
    """The models, in the order of MEMBERS."""

    ets: Filter
    arima: Filter
    ridge: Ridge

    def forecast(self, series: Tamed, origins: Ints, steps: int) -> Floats:
        """Origins by steps by members."""
        profile, deviations = series.profiles(origins)
        paths = [one.forecast(profile, deviations, steps) for one in (self.ets, self.arima)]
        paths.append(self.ridge.forecast(series, origins, steps))
        low, high = series.padded.min(), series.padded.max()
        margin = (high - low) / 4
        bounded: Floats = np.clip(np.stack(paths, axis=2), low - margin, high + margin)
        return bounded


class Blend(Stored):
    """All that is needed to forecast a grid of one step size."""

    tamer: Tamer
    members: Members
    weights: tuple[Mix, ...] = Field(min_length=len(_LEAD_GROUPS), max_length=len(_LEAD_GROUPS))
    bands: Bands

    @property
    def period(self) -> int:
        """The steps in the daily cycle, or 1 where none is modelled."""
        return self.members.ridge.period

    def forecast(self, grid: Grid, steps: int) -> Floats:
        """Steps by (p10, p50, p90, mean), in the series' own unit."""
        series = Tamed.of(grid.tail(2 * memory(self.period)), self.tamer, self.period)
        reach = min(steps, MAX_LEADS)
        paths = self.members.forecast(series, np.array([len(series.grid.values)]), reach)
        middle = np.vecdot(paths[0], _by_lead(np.array(self.weights), reach))
        if steps > reach:
            middle = np.append(middle, np.resize(middle[-self.period :], steps - reach))
        outcomes = middle[:, None] + self.bands.offsets(series, steps)
        # Restoring grows exponentially, so outcomes far beyond anything seen would swamp the mean.
        low, high = np.minimum(series.padded.min(), middle), np.maximum(series.padded.max(), middle)
        outcomes = self.tamer.restore(np.clip(outcomes, low[:, None] - _HEADROOM, high[:, None] + _HEADROOM))
        return np.column_stack([outcomes[:, [P10, P50, P90]], outcomes @ SHARES])


def can_fit(grid: Grid) -> bool:
    """Whether there are values enough to fit the members and to try them."""
    return grid.known >= _MIN_VALUES


def fit_blend(grid: Grid, leads: int) -> Blend:
    """Try the members at past origins, each time fitted on earlier values only, then fit them on everything."""
    period = grid.per_day if grid.known >= _MIN_DAYS * grid.per_day else 1
    tamer = Tamer.fit(grid)
    series = Tamed.of(grid, tamer, period)
    trainer = RidgeTrainer(series)

    def members_at(origin: int) -> Members:
        past = series.head(origin)
        return Members(ets=fit_ets(past), arima=fit_arima(past), ridge=trainer.fit(origin))

    origins = _trial_origins(series)
    folds = np.array_split(origins, _FOLDS)
    paths = np.concatenate([members_at(int(fold[0])).forecast(series, fold, leads) for fold in folds])
    outcomes = np.append(series.grid.values, np.full(leads, np.nan))[origins[:, None] + np.arange(leads)]
    errors = outcomes[:, :, None] - paths
    weights = _choose_weights(errors)
    return Blend(
        tamer=tamer,
        members=members_at(len(grid.values)),
        weights=tuple(row(one) for one in weights),
        bands=Bands.fit(np.vecdot(errors, _by_lead(weights, leads)), series, origins),
    )


def _trial_origins(series: Tamed) -> Ints:
    """Origins over the latest half of the values, or eight weeks, that fall on every time of day."""
    known = np.flatnonzero(~np.isnan(series.grid.values))
    count = min(len(known) // 2, _TRIAL_DAYS * max(series.period, 24))
    stride = -(-count // _TRIAL_ORIGINS)
    while np.gcd(stride, series.period) > 1:
        stride += 1
    return known[-count::stride]


def _choose_weights(errors: Floats) -> Floats:
    """For each group of leads, the mean of the mixes whose absolute error is close to the best."""
    weights = [_MIXES.mean(0)]
    for first, stop in zip((0, *_LEAD_GROUPS), _LEAD_GROUPS, strict=False):
        group = errors[:, first:stop].reshape(-1, errors.shape[2])
        group = group[~np.isnan(group[:, 0])]
        if not len(group):
            weights.append(weights[-1])
            continue
        loss = np.abs(group @ _MIXES.T).mean(0) + 1e-12
        merit = np.exp((1 - loss / loss.min()) / _TOLERANCE)
        weights.append(merit @ _MIXES / merit.sum())
    return np.array(weights[1:])


def _by_lead(weights: Floats, steps: int) -> Floats:
    """Steps by members, summing to one at each step."""
    centres = np.sqrt(np.multiply((1, *_LEAD_GROUPS[:-1]), _LEAD_GROUPS))
    spread = np.column_stack([np.interp(np.arange(1, steps + 1), centres, member) for member in weights.T])
    shares: Floats = spread / spread.sum(1, keepdims=True)
    return shares
