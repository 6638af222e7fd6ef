import pandas as pd
import pytest

from slackwater.batch.forecasting import refresh_forecasts
from slackwater.common.times import to_epoch
from slackwater.signals.kinds import PRICE, SeriesKey
from slackwater.signals.store.forecast_errors import errors_of
from slackwater.signals.store.forecasts import forecast_curve, load_model, save_forecast
from testkit.projects import HOUR, T0, Project

TEXAS = SeriesKey("TEXAS", PRICE)
DAY = [100.0] * 10 + [10.0] * 2 + [100.0] * 12


def test_forecast_error_is_stored_for_each_series_and_lead(tmp_path, store_url):
    project = Project(tmp_path, store_url)
    project.prices("TEXAS", DAY * 14, start=T0 - 14 * 24 * HOUR)
    assert refresh_forecasts(project.store, project.ledger.config, T0) == [TEXAS]

    project.now += 24 * HOUR
    project.prices("TEXAS", [value + 30 for value in DAY], start=T0)
    refresh_forecasts(project.store, project.ledger.config, project.now)

    with project.store.read() as tx:
        errors = errors_of(tx, TEXAS)
    assert [(error.lead_hours, error.points) for error in errors] == [(1, 1), (6, 5), (24, 18)]
    assert errors[-1].mean_absolute_error == pytest.approx(30, abs=5)


def test_one_value_that_began_long_ago_and_still_holds_is_not_taken_for_none(project):
    project.prices("TEXAS", [50.0], start=T0 - 4000 * HOUR, step=8000 * HOUR)
    assert refresh_forecasts(project.store, project.ledger.config, T0) == [TEXAS]


def test_the_model_is_kept_between_fits(project):
    project.prices("TEXAS", DAY * 14, start=T0 - 14 * 24 * HOUR)
    models = []
    for _ in range(2):
        refresh_forecasts(project.store, project.ledger.config, project.now)
        with project.store.read() as tx:
            models.append(load_model(tx, TEXAS).to_json())
        project.prices("TEXAS", [101.0])
        project.now += HOUR
    assert models[0] == models[1]


def test_published_values_come_first_then_a_fresh_vendor_forecast_then_ours(project):
    project.prices("TEXAS", [50.0] * 49, start=T0 - 48 * HOUR)
    refresh_forecasts(project.store, project.ledger.config, T0)
    starts = pd.date_range(T0, periods=3, freq="h")
    with project.store.write() as tx:
        save_forecast(tx, TEXAS, "vendor", T0, pd.DataFrame({"start": starts, "end": starts + HOUR, "mean": 7}))

    with project.ledger.reading() as tx:
        assert tx.curves[TEXAS].at([to_epoch(T0 + n * HOUR) for n in range(4)]) == pytest.approx([50, 7, 7, 50])
        stale = forecast_curve(tx, TEXAS, T0 + 2 * HOUR, stale_after=HOUR)
    assert stale.at(to_epoch(T0 + 2 * HOUR)) == pytest.approx(50)
