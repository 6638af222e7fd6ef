"""An ensemble of three models at one step size, weighted by their errors in rolling-origin validation."""

import numpy as np

from slackwater.forecast.bands import P10, P50, P90, SHARES, ErrorQuantiles
from slackwater.forecast.classical import LinearFilter, fit_arima, fit_ets
from slackwater.forecast.covariates import Covariates
from slackwater.forecast.direct import corrected
from slackwater.forecast.grid import HOUR, Floats, Ints, RegularSeries
from slackwater.forecast.mixing import EnsembleWeights
from slackwater.forecast.regression import CovariateRegression
from slackwater.forecast.ridge import Ridge, RidgeTrainer
from slackwater.forecast.stored import FittedParameters
from slackwater.forecast.transform import MAX_LEADS, AsinhTransform, TransformedSeries

_MIN_VALUES = 96
_MIN_DAYS = 4
_VALIDATION_DAYS = 56
_VALIDATION_ORIGINS = 200
_FOLDS = 2
_RANGE_DAYS = 10
_HEADROOM = 0.7  # on the transformed scale: about twice the largest spike


class EnsembleMembers(FittedParameters):
    """The models, in the order of `mixing.MEMBERS`."""

    ets: LinearFilter
    arima: LinearFilter
    ridge: Ridge

    def forecast(self, series: TransformedSeries, origins: Ints, steps: int) -> Floats:
        """Each member's forecasts, of shape (origins, steps, members)."""
        profile, deviations = series.profiles(origins)
        paths = [one.forecast(profile, deviations, steps) for one in (self.ets, self.arima)]
        paths.append(self.ridge.forecast(series, origins, steps))
        low, high = series.padded.min(), series.padded.max()
        margin = (high - low) / 4
        bounded: Floats = np.clip(np.stack(paths, axis=2), low - margin, high + margin)
        return bounded


class Ensemble(FittedParameters):
    """A fitted ensemble for one step size. Field names are stored as JSON; `tamer` is the variance transform."""

    tamer: AsinhTransform
    members: EnsembleMembers
    mix: EnsembleWeights
    bands: ErrorQuantiles
    regression: CovariateRegression | None = None

    @property
    def period(self) -> int:
        """The steps in the daily cycle, or 1 where none is modelled."""
        return self.members.ridge.period

    def forecast(self, grid: RegularSeries, steps: int, covariates: Covariates) -> tuple[Floats, list[str]]:
        """A row of (p10, p50, p90, mean) for each step, in the series' own unit, and the covariates that were used."""
        series = TransformedSeries.of(grid, self.tamer, self.period)
        measured = len(self.bands.by_lead)
        reach = measured if steps <= measured else MAX_LEADS
        middle = self.mix.combine(self.members.forecast(series, np.array([len(series.grid.values)]), reach))[0]
        middle, offsets, used = corrected(series, middle), self.bands.offsets(series, steps), list[str]()
        if self.regression:
            middle, trust, used = self.regression.correct(series, covariates, middle)
            narrower = self.regression.bands.offsets(series, steps)[:reach]
            offsets[:reach] += trust[:steps, None] * (narrower - offsets[:reach])
        if steps > reach:
            middle = np.append(middle, np.resize(middle[-self.period :], steps - reach))
        middle = middle[:steps]
        outcomes = middle[:, None] + offsets
        # The inverse transform is exponential, so outcomes far beyond the recent ones would swamp the mean.
        day = max(self.period, 24)
        recent = series.padded[-_RANGE_DAYS * day :]
        peaks = np.sort(np.maximum.reduceat(recent, np.arange(0, len(recent), day)))
        outcomes = np.maximum(outcomes, np.minimum(recent.min(), middle)[:, None] - _HEADROOM)
        band = np.minimum(outcomes[:, [P10, P50, P90]], np.maximum(peaks[-1], middle)[:, None] + _HEADROOM)
        # One day's spike says little about the next, so the mean is capped by the second-highest daily peak.
        likely = np.minimum(outcomes, np.maximum(peaks[-2], middle)[:, None] + _HEADROOM / 2)
        return np.column_stack([self.tamer.inverse(band), self.tamer.inverse(likely) @ SHARES]), used


def can_fit(grid: RegularSeries) -> bool:
    """Whether there are enough values to fit and validate the members."""
    return grid.known >= _MIN_VALUES


def fit_ensemble(grid: RegularSeries, leads: int, covariates: Covariates) -> Ensemble:
    """Validate the members at past origins, then fit them on all the values.

    For validation the autoregression is fitted on earlier values only. ETS and ARIMA, with three parameters each,
    have little to overfit and are fitted once.
    """
    period = grid.per_day if grid.known >= _MIN_DAYS * grid.per_day else 1
    transform = AsinhTransform.fit(grid)
    series = TransformedSeries.of(grid, transform, period)
    trainer = RidgeTrainer(series)
    ets, arima = fit_ets(series), fit_arima(series)

    def members_at(origin: int) -> EnsembleMembers:
        return EnsembleMembers(ets=ets, arima=arima, ridge=trainer.fit(origin))

    origins = _validation_origins(series)
    folds = np.array_split(origins, _FOLDS)
    paths = np.concatenate([members_at(int(fold[0])).forecast(series, fold, leads) for fold in folds])
    outcomes = np.append(series.grid.values, np.full(leads, np.nan))[origins[:, None] + np.arange(leads)]
    mix = EnsembleWeights.fit(outcomes[:, :, None] - paths)
    combined = mix.combine(paths)
    takes_covariates = covariates and grid.step == HOUR and period == 24
    return Ensemble(
        tamer=transform,
        members=members_at(len(grid.values)),
        mix=mix,
        bands=ErrorQuantiles.fit(outcomes - combined, series, origins),
        regression=CovariateRegression.fit(series, covariates, origins, combined) if takes_covariates else None,
    )


def _validation_origins(series: TransformedSeries) -> Ints:
    """Origins over the latest half of the values, or eight weeks, that fall on every time of day."""
    known = np.flatnonzero(~np.isnan(series.grid.values))
    count = min(len(known) // 2, _VALIDATION_DAYS * max(series.period, 24))
    stride = -(-count // _VALIDATION_ORIGINS)
    while np.gcd(stride, series.period) > 1:
        stride += 1
    return known[-count::stride]
