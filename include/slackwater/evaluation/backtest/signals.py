"""The signals of a replay: what was known at each moment."""

from collections.abc import Iterable
from datetime import datetime, timedelta

import numpy as np
import pandas as pd

from slackwater.billing.rates import series_of
from slackwater.common.times import from_epoch, to_epoch
from slackwater.evaluation.backtest.scenario import Scenario
from slackwater.forecast import Model
from slackwater.planner.spot.markets import REMEMBERED, spells
from slackwater.signals.covariates import LEAD_SECONDS, covariates_of
from slackwater.signals.curve import Curve, epoch_seconds
from slackwater.signals.kinds import SPOT_AVAILABLE, SPOT_PRICE, SeriesKey
from slackwater.signals.outlook import HISTORY, HORIZON, expected, refresh

REFRESH = 15 * 60
"""The fewest seconds between two forecasts of one series. Newer values are used at once all the same."""
SUMMARISE = 12 * 3600
"""The fewest seconds between two summaries of a spot market's history."""
SNAPSHOT_SECONDS = 3600
"""Seconds between the snapshots that a `ForecastCache` keeps of each series."""
_PAST = timedelta(days=15)
"""How far back a replayed curve goes: enough for `Curve.typical`."""


class _Rows:
    """A series' rows in the order in which they became known."""

    def __init__(self, rows: pd.DataFrame) -> None:
        rows = rows.sort_values("known_at", kind="stable")
        self._known_at, self._start, self._end = (epoch_seconds(rows[name]) for name in ("known_at", "start", "end"))
        self._value = rows["value"].to_numpy(np.float64)

    def count(self, instant: int) -> int:
        return int(self._known_at.searchsorted(instant, side="right"))

    def curve(self, instant: int, back: timedelta) -> Curve:
        """As it was known at `instant`, from `back` before that."""
        recent = np.flatnonzero(self._end[: self.count(instant)] > instant - back.total_seconds())
        return Curve.from_intervals(self._start[recent], self._end[recent], self._value[recent])


class ReplayedSeries:
    """One series as it became known. It never reads a row, its own or a covariate's, before that row's `known_at`."""

    def __init__(self, scenario: Scenario, key: SeriesKey) -> None:
        self._rows, self._stale_after = _Rows(scenario.rows(key)), scenario.policy.stale_after
        ahead = {other.signal: _known_ahead(scenario.rows(other)) for other in covariates_of(key)}
        self._covariates = {signal: _Rows(rows) for signal, rows in ahead.items() if len(rows)}
        self._ahead: dict[str, tuple[int, Curve]] = {}
        """Each covariate's curve, with the number of rows that it was made from."""
        self._asked_at: datetime | None = None
        self._rows_seen = self._rows_forecast = self._forecast_at = 0
        self._known = self._forecast = Curve.empty()
        self._known_end: datetime | None = None
        self._model: Model | None = None
        self._curve: Curve | None = None
        self.typical: float | None = None

    def at(self, now: datetime) -> Curve | None:
        """Known values and the forecast at `now`, or None if the series is stale. `now` must never decrease."""
        if now != self._asked_at:
            self._advance(now)
        return self._curve

    def _advance(self, now: datetime) -> None:
        self._asked_at, instant = now, to_epoch(now)
        count = self._rows.count(instant)
        if changed := count > self._rows_seen:
            self._known = self._rows.curve(instant, HISTORY)
            self._rows_seen, self._known_end = count, self._known.end
        if self._known_end is None or self._known_end < now - self._stale_after:
            self._curve = None
            return
        count += sum(rows.count(instant) for rows in self._covariates.values())
        if count > self._rows_forecast and instant >= self._forecast_at + REFRESH:
            outlook = refresh(self._known, self._covariates_at(instant), self._model, now)
            self._model, self._forecast, self.typical = outlook.model, outlook.curve, outlook.typical
            self._rows_forecast, self._forecast_at, changed = count, instant, True
        if changed:
            recent = self._rows.curve(instant, max(_PAST, 2 * self._stale_after))
            self._curve = expected(recent, self._forecast, now, self._stale_after)

    def _covariates_at(self, instant: int) -> dict[str, Curve]:
        for signal, rows in self._covariates.items():
            if signal not in self._ahead or self._ahead[signal][0] < rows.count(instant):
                self._ahead[signal] = rows.count(instant), rows.curve(instant, HISTORY)
        return {signal: curve for signal, (_, curve) in self._ahead.items()}


def _known_ahead(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[epoch_seconds(rows["known_at"]) + LEAD_SECONDS <= epoch_seconds(rows["start"])]


class SpotSeries:
    """A spot market's price or availability as it became known. A price is expected to stay as it is."""

    def __init__(self, rows: pd.DataFrame, stale_after: timedelta, is_price: bool) -> None:
        rows = rows.sort_values("known_at", kind="stable")
        self._known_at, self._start, self._end = (epoch_seconds(rows[name]) for name in ("known_at", "start", "end"))
        self._value = rows["value"].to_numpy(np.float64)
        self._stale_after, self._is_price = stale_after, is_price
        self._rows_seen = self._summarised_at = self._known_end = 0
        self._curve = self.spells = Curve.empty()
        self.typical: float | None = None

    def at(self, now: datetime) -> Curve | None:
        instant = to_epoch(now)
        count = int(self._known_at.searchsorted(instant, side="right"))
        if count > self._rows_seen:
            self._known_end = max(self._known_end, int(self._end[self._rows_seen : count].max()))
            self._rows_seen = count
            if instant >= self._summarised_at + SUMMARISE:
                known, self._summarised_at = self._since(instant - int(REMEMBERED.total_seconds())), instant
                if self._is_price:
                    self.typical = known.typical(now)
                else:
                    self.spells = spells(known, now)
            self._curve = self._expected(instant) if self._is_price else self._since(self._summarised_at - SUMMARISE)
        return self._curve if count and self._known_end >= to_epoch(now - self._stale_after) else None

    def _since(self, instant: int) -> Curve:
        rows = np.flatnonzero(self._end[: self._rows_seen] > min(instant, self._known_end - 1))
        start, end = self._start[rows], self._end[rows]
        if (start[1:] == end[:-1]).all():
            return Curve(np.append(start, end[-1]), self._value[rows])
        return Curve.from_intervals(start, end, self._value[rows])

    def _expected(self, instant: int) -> Curve:
        known = self._since(instant - 3600)
        return Curve(np.append(known.edges[:-1], known.edges[-1] + int(HORIZON.total_seconds())), known.values)


class HourlySnapshots:
    """One series as it was known at each whole hour. It may be asked about any time, in any order."""

    def __init__(self, live: ReplayedSeries, first: datetime) -> None:
        self._live, self._first = live, to_epoch(first) // SNAPSHOT_SECONDS
        self._snapshots: list[tuple[Curve | None, float | None]] = []
        self._whole: Curve | None = None
        self.typical: float | None = None

    def at(self, now: datetime) -> Curve | None:
        index = to_epoch(now) // SNAPSHOT_SECONDS - self._first
        while len(self._snapshots) <= index:
            self._take_snapshot((self._first + len(self._snapshots)) * SNAPSHOT_SECONDS)
        curve, self.typical = self._snapshots[index]
        return curve

    def _take_snapshot(self, instant: int) -> None:
        curve = whole = self._live.at(from_epoch(instant))
        if whole is self._whole and self._snapshots:
            curve = self._snapshots[-1][0]
        elif whole is not None:  # The planner has no use for the past, which is most of the curve.
            past = min(max(int(whole.edges.searchsorted(instant, side="right")) - 1, 0), len(whole.values) - 1)
            curve = Curve(whole.edges[past:].copy(), whole.values[past:].copy())
        self._whole = whole
        self._snapshots.append((curve, self._live.typical))


class ForecastCache:
    """Forecasts for several replays of the same jobs and signals. Each is made once, and all replays see the same."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario, self._series = scenario, dict[SeriesKey, HourlySnapshots]()

    def of(self, key: SeriesKey) -> HourlySnapshots:
        if key not in self._series:
            scenario = self._scenario
            first = min(job.submitted for job in scenario.jobs) - timedelta(seconds=SNAPSHOT_SECONDS)
            self._series[key] = HourlySnapshots(ReplayedSeries(scenario, key), first)
        return self._series[key]


class ReplayedSignals:
    """All the series that the planner weighs, as they became known."""

    def __init__(self, scenario: Scenario, keys: Iterable[SeriesKey], forecasts: ForecastCache | None = None) -> None:
        stale_after = scenario.policy.stale_after
        self._spot = {
            key: SpotSeries(scenario.rows(key), stale_after, key.signal == SPOT_PRICE)
            for key in series_of(scenario.fleet, scenario.policy)
            if key.signal in (SPOT_PRICE, SPOT_AVAILABLE)
        }
        self._series: dict[SeriesKey, HourlySnapshots | ReplayedSeries | SpotSeries] = {
            key: forecasts.of(key) if forecasts else ReplayedSeries(scenario, key) for key in keys
        }
        self._series |= self._spot

    def spells(self) -> dict[str, Curve]:
        """Each spot market's history, as of the last call of `at`."""
        return {key.zone: series.spells for key, series in self._spot.items() if key.signal == SPOT_AVAILABLE}

    def at(self, now: datetime) -> tuple[dict[SeriesKey, Curve], dict[SeriesKey, float]]:
        """The curves and the typical values for a `PlanningSnapshot`."""
        curves = {key: curve for key, series in self._series.items() if (curve := series.at(now)) is not None}
        return curves, {key: series.typical for key, series in self._series.items() if series.typical is not None}
