"""Carbon is forecast with what was known ahead of time, in a replay as it is live."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from slackwater.batch.forecasting import refresh_forecasts
from slackwater.common.times import to_epoch
from slackwater.evaluation.backtest.replay import replay
from slackwater.evaluation.backtest.scenario import Scenario
from slackwater.evaluation.backtest.signals import ReplayedSeries
from slackwater.signals.file import read_signals, signals_table, write_signals
from slackwater.signals.kinds import CARBON, PRICE, WIND_SPEED, SeriesKey
from slackwater.signals.store.series import SignalStore
from testkit.projects import Project
from tests.forecast.test_covariates import windy
from tests.planner.builders import NOW, at, job, site, snapshot

KEY = SeriesKey("home", CARBON)
HOURS = np.arange(-30 * 24, 4 * 24)
STARTS = to_epoch(NOW) + 3600 * HOURS
CUT = at(30)


def rows(signal, values, known_at):
    return signals_table(STARTS, STARTS + 3600, "home", signal, np.asarray(values), known_at, "generated")


@pytest.fixture(scope="module", params=[PRICE, WIND_SPEED])
def scenario(request, tmp_path_factory):
    """The covariate is published at noon for the next day, and replaced by another value once its hour is over."""
    carbon, known = windy(len(HOURS) // 24)
    published = rows(request.param, 60 + known["wind"], STARTS // 86400 * 86400 - 12 * 3600)
    replaced = rows(request.param, 60 + known["noise"], STARTS + 3600)
    path = tmp_path_factory.mktemp("signals") / "signals.csv"
    write_signals(pd.concat([rows(CARBON, carbon, STARTS + 3600), published, replaced]), path)
    world = snapshot(batch={"weights": {"carbon": 1}, "min_saving": 0})
    jobs = [job(f"j{hour}", due=hour + 13, gpus=1, submitted=at(hour)) for hour in range(0, 48, 2)]
    return Scenario(world.fleet, world.policy, jobs, read_signals(path))


def forecast(scenario, hour=13):
    return ReplayedSeries(scenario, KEY).at(at(hour)).at(to_epoch(at(hour)) + 3600 * np.arange(30))


def test_a_covariate_is_trained_on_as_it_was_known_ahead_and_not_as_it_was_revised(scenario):
    signals = scenario.signals
    actual = scenario.rows(KEY)["value"].to_numpy()[(HOURS >= 13) & (HOURS < 43)]
    alone = replace(scenario, signals=scenario.rows(KEY))
    assert np.abs(forecast(scenario) - actual).mean() < 0.6 * np.abs(forecast(alone) - actual).mean()
    revised = (signals["signal"] != CARBON) & (signals["known_at"] > signals["start"])
    assert list(forecast(replace(scenario, signals=signals[~revised]))) == list(forecast(scenario))


def test_changing_a_covariate_that_is_not_yet_known_changes_no_earlier_run(scenario):
    signals = scenario.signals.copy()
    later = (signals["known_at"] >= CUT) & (signals["signal"] != CARBON)
    signals.loc[later, "value"] = 120 - signals.loc[later, "value"]
    first, second = replay(scenario), replay(replace(scenario, signals=signals))
    early = [{name: own for name, own in runs.items() if own[0].start < at(36)} for runs in (first, second)]
    assert len(early[0]) >= 10
    assert early[0] == early[1]
    assert first != second


def test_the_live_forecast_is_the_replays(scenario, tmp_path, store_url):
    project = Project(tmp_path, store_url)
    project.write_fleet(site("home"))
    SignalStore(project.store).add(scenario.signals)
    project.now = at(13)
    assert KEY in refresh_forecasts(project.store, project.ledger.config, project.now)
    with project.ledger.reading() as tx:
        live = tx.curves[KEY].at(to_epoch(at(13)) + 3600 * np.arange(30))
    assert live == pytest.approx(forecast(scenario))
