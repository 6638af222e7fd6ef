"""Vendors' forecasts, plans that lack them, and the two kinds of carbon."""

import pytest

from slackwater.batch.forecasting import refresh_forecasts
from slackwater.batch.ledger.store import jobs
from slackwater.feeds import FeedError
from slackwater.planner.model import Fallback
from slackwater.signals.kinds import CARBON, MARGINAL_CARBON, SeriesKey
from slackwater.signals.store.series import SignalStore
from testkit.http import Response
from tests.feeds.project import NOON, ZONE
from tests.feeds.services import DAY, HOUR, MINUTE, truth

ON_CARBON = {"weights": {"carbon": 1}}
LATER = NOON + 20 * HOUR


def planned(project, signal=CARBON):
    with project.ledger.reading() as tx:
        return tx.curves.get(SeriesKey(ZONE, signal))


@pytest.mark.parametrize(
    ("kind", "carbon", "signal", "wanted"),
    [
        ("electricity_maps", "average", CARBON, truth(LATER)),
        ("neso", "average", CARBON, truth(LATER) + 5),
        ("watttime", "marginal", MARGINAL_CARBON, truth(LATER) * 0.45359237),
    ],
)
def test_a_vendors_forecast_is_planned_on_but_never_stored_as_a_value(project, kind, carbon, signal, wanted):
    project.write(project.feed(kind), carbon=carbon)
    project.ingest(kind)
    assert planned(project, signal).at(LATER.timestamp()) == pytest.approx(wanted)
    assert project.value(LATER, signal) is None


def test_nesos_forecast_reaches_past_new_year(project):
    project.services.now = NOON.replace(month=12, day=31)
    project.write(project.feed("neso"))
    project.ingest("neso")
    ahead = [project.now + hours * HOUR for hours in (11, 11.5, 12, 47)]
    assert [planned(project).at(at.timestamp()) for at in ahead] == [truth(at) + 5 for at in ahead]


def test_of_two_vendors_forecasts_the_first_listed_counts_whichever_came_last(project):
    project.write(project.feed("electricity_maps"), project.feed("neso"))
    project.ingest("electricity_maps")
    project.advance(MINUTE)
    project.ingest("neso")
    assert planned(project).at(LATER.timestamp()) == truth(LATER)


def test_a_free_plan_without_forecast_or_history_works_on_our_own_forecast(project, caplog):
    project.services.plan = ("history",)
    assert project.run("electricity_maps") == 24
    assert "own forecast stands in" in caplog.text
    assert planned(project).end == NOON + HOUR
    refresh_forecasts(project.store, project.ledger.config, project.now)
    assert planned(project).end > NOON + 2 * DAY


def test_a_plan_with_a_shorter_forecast_gets_that(project):
    project.services.fault = lambda r: r.query.get("horizonHours") == "72" and Response({"error": "No"}, 403)
    project.run("electricity_maps")
    assert NOON + DAY <= planned(project).end <= NOON + DAY + HOUR


def test_a_401_that_only_means_too_fast_is_waited_out(project):
    faults = [Response({"message": "Unauthorized"}, 401)]
    project.services.fault = lambda _: faults.pop() if faults else None
    assert project.run("electricity_maps") == 49
    assert max(project.slept) >= 1


def test_a_lasting_401_names_the_plan_and_the_rate_as_causes_beside_the_token(project):
    project.services.plan = ()
    with pytest.raises(FeedError, match=r"token is wrong, or the plan does not cover this zone, or .* too fast"):
        project.run("electricity_maps")


def test_an_answer_for_the_callers_own_zone_is_refused(project):
    with pytest.raises(FeedError, match="answered for the zone 'DK-DK2', not 'NOWHERE'"):
        project.run("electricity_maps", grid="NOWHERE")
    assert project.server.requests[0].query["disableCallerLookup"] == "true"


@pytest.mark.parametrize("meta", [{"units": "percentile"}, {"signal_type": "co2_aoer"}, {"region": "PJM_DC"}])
def test_watttime_values_of_another_unit_kind_or_region_are_refused(project, meta):
    meta = {"region": "CAISO_NORTH", "signal_type": "co2_moer", "units": "lbs_co2_per_mwh"} | meta
    project.services.fault = lambda _: Response({"data": [{"point_time": NOON.isoformat(), "value": 9}], "meta": meta})
    with pytest.raises(FeedError, match="WattTime answered with the"):
        project.run("watttime")


def test_marginal_carbon_never_stands_in_for_average(project):
    project.write(project.feed("watttime"), batch=ON_CARBON)
    project.ingest("watttime")
    stored = SignalStore(project.store).table(
        [SeriesKey(ZONE, CARBON), SeriesKey(ZONE, MARGINAL_CARBON)], NOON - DAY, NOON
    )
    assert set(zip(stored["signal"], stored["source"], strict=True)) == {(MARGINAL_CARBON, "watttime/watttime")}
    project.submit()
    with project.store.read() as tx:
        assert jobs.decisions_of(tx, "job")[0].fallback is Fallback.NO_SIGNAL
