"""Weather from Open-Meteo: what is stored, when it counts as known, and that forecasts take it up."""

import pytest

from slackwater.errors import InputError
from slackwater.feeds import FeedError
from slackwater.feeds.open_meteo import past_runs_url
from slackwater.feeds.secrets import from_environment
from slackwater.signals.kinds import CARBON, RADIATION, TEMPERATURE, WIND_SPEED, SeriesKey
from slackwater.signals.store.series import covariate_curves
from testkit.http import Response
from tests.feeds.project import NOON, ZONE
from tests.feeds.services import DAY, HOUR, truth

MEAN_LATITUDE = 51


def test_the_points_are_averaged_over_the_hour_that_each_stamp_ends(project):
    project.run("open_meteo")
    at = NOON + 80 * HOUR
    wanted = truth(at + HOUR) + MEAN_LATITUDE
    assert [project.value(at, signal) for signal in (WIND_SPEED, RADIATION)] == [wanted, wanted]
    assert project.value(at, TEMPERATURE) == pytest.approx(wanted + 273.15)


def test_the_past_is_filled_with_what_was_forecast_for_it_and_every_hour_was_known_in_advance(project):
    project.run("open_meteo")
    at = NOON - DAY
    assert project.value(at, WIND_SPEED, known_at=at - 18 * HOUR) == truth(at + HOUR) + MEAN_LATITUDE + 7
    assert project.value(at, WIND_SPEED, known_at=at - 19 * HOUR) is None
    assert project.value(NOON + 3 * HOUR, WIND_SPEED, known_at=NOON) is None
    with project.store.read() as tx:
        wind = covariate_curves(tx, SeriesKey(ZONE, CARBON), at, project.now)[WIND_SPEED]
    assert len(wind.intervals()[2]) == (wind.end - at) / HOUR > 5 * 24


def test_a_newer_run_revises_only_the_coming_hours(project):
    project.run("open_meteo")
    project.advance(6 * HOUR)
    project.services.weather_shift = 3
    project.ingest("open_meteo")
    for hours, shift in ((5, 0), (9, 3)):
        at = NOON + hours * HOUR
        assert project.value(at, WIND_SPEED) == truth(at + HOUR) + MEAN_LATITUDE + shift


def test_a_plan_without_past_forecasts_still_gives_the_coming_days(project, caplog):
    refusal = Response({"error": True, "reason": "Needs the Professional plan"}, 403)
    project.services.fault = lambda request: "previous_day" in request.query["hourly"] and refusal
    project.run("open_meteo")
    assert project.value(NOON - HOUR, WIND_SPEED) is None
    assert project.value(NOON + DAY, WIND_SPEED)
    assert "once two weeks are stored" in caplog.text


def test_one_point_is_answered_without_a_list_and_an_unknown_zone_needs_points(project):
    project.run("open_meteo", points=[[40, 3]])
    assert project.value(NOON + DAY, WIND_SPEED) == truth(NOON + DAY + HOUR) + 40
    with pytest.raises(InputError, match=r"options\.points is required"):
        project.run("open_meteo", points=None)
    project.run("open_meteo", points=None, zone="DE")
    assert project.curve(WIND_SPEED, "DE").end > NOON + 4 * DAY


def test_another_unit_is_refused(project):
    def in_kmh(request):
        reply = project.services.open_meteo(request, "v1/forecast")
        reply.body[0]["hourly_units"]["wind_speed_100m"] = "km/h"
        return reply

    project.services.fault = in_kmh
    with pytest.raises(FeedError, match="km/h"):
        project.run("open_meteo")


@pytest.mark.parametrize(
    ("host", "past"),
    [
        ("api.open-meteo.com", "previous-runs-api.open-meteo.com"),
        ("customer-api.open-meteo.com", "customer-previous-runs-api.open-meteo.com"),
        ("weather.example", "weather.example"),
    ],
)
def test_the_address_comes_from_the_connection(monkeypatch, host, past):
    for text in (f"openmeteo://:k3y-k3y@{host}", f'{{"host": "{host}", "password": "k3y-k3y"}}'):
        monkeypatch.setenv("AIRFLOW_CONN_WEATHER", text)
        assert (from_environment("weather").host, from_environment("weather").key) == (host, "k3y-k3y")
    assert past_runs_url(f"https://{host}") == f"https://{past}"
