"""Prices and carbon: the right value at the right instant, and nothing where nothing is known."""

from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from slackwater.errors import InputError
from slackwater.feeds import FeedError
from slackwater.signals.kinds import CARBON, MARGINAL_CARBON, PRICE, USD_PER_EUR
from testkit.http import Response
from tests.feeds import services
from tests.feeds.project import NOON, NOW, SITE, ZONE
from tests.feeds.services import DAY, HOUR, MINUTE, entsoe_document, entsoe_series, midnight, steps, truth

US, EUROPE = (date(2026, 3, 8), date(2026, 11, 1)), (date(2026, 3, 29), date(2026, 10, 25))
REAL_TIME = {"market": "real-time"}
SERIES = [
    ("ercot", {}, PRICE, 60, 1, "America/Chicago"),
    ("ercot", REAL_TIME, PRICE, 15, 1, "America/Chicago"),
    ("caiso", {}, PRICE, 60, 1, "America/Los_Angeles"),
    ("caiso", {"market": "fifteen-minute"}, PRICE, 15, 1, "America/Los_Angeles"),
    ("caiso", REAL_TIME, PRICE, 5, 1, "America/Los_Angeles"),
    ("pjm", {}, PRICE, 60, 1, "America/New_York"),
    ("pjm", REAL_TIME, PRICE, 5, 1, "America/New_York"),
    ("entsoe", {}, PRICE, 15, services.USD_PER_EUR, "Europe/Berlin"),
    ("energy_charts", {}, PRICE, 15, services.USD_PER_EUR, "Europe/Berlin"),
    ("electricity_maps", {}, CARBON, 60, 1, "Europe/Berlin"),
    ("electricity_maps", {"step": "5m"}, CARBON, 5, 1, "Europe/Berlin"),
    ("watttime", {}, MARGINAL_CARBON, 5, 0.45359237, "America/Los_Angeles"),
    ("neso", {}, CARBON, 30, 1, "Europe/London"),
    ("neso", {"region": 13}, CARBON, 30, 1, "Europe/London"),
]
TODAY = midnight(NOW.date(), services.BRUSSELS)
TARIFF = {"zone": ZONE, "timezone": "America/Chicago", "price_per_kwh": 0.1, "history": "3d"}


@pytest.mark.parametrize("hours", [23, 25])
@pytest.mark.parametrize(("kind", "options", "signal", "minutes", "factor", "timezone"), SERIES)
def test_a_day_on_which_the_clocks_change_has_every_value_in_its_place(
    project, kind, options, signal, minutes, factor, timezone, hours
):
    day = (US if timezone.startswith("America") else EUROPE)[hours == 25]
    start, end = (midnight(one, ZoneInfo(timezone)) for one in (day, day + DAY))
    project.services.now = end + 2 * HOUR
    project.run(kind, **options)
    starts, ends, values = project.curve(signal).intervals()
    that_day = (starts >= start.timestamp()) & (starts < end.timestamp())
    wanted = steps(start, end, minutes * MINUTE)
    assert len(wanted) == hours * 60 // minutes
    assert starts[that_day].tolist() == [at.timestamp() for at in wanted]
    assert set((ends - starts).tolist()) == {minutes * 60}
    assert values[that_day] == pytest.approx([truth(at) * factor for at in wanted])


@pytest.mark.parametrize(
    ("kind", "signal"),
    [
        ("caiso", PRICE),
        ("entsoe", PRICE),
        ("electricity_maps", CARBON),
        ("watttime", MARGINAL_CARBON),
        ("neso", CARBON),
    ],
)
def test_the_first_fetch_brings_history_in_pieces_that_the_service_allows(project, kind, signal):
    days = 33 if kind in ("caiso", "watttime") else 15
    project.run(kind, history=f"{days}d")
    assert not np.isnan(project.curve(signal).means([(NOON - days * DAY).timestamp(), NOON.timestamp()])).any()


@pytest.mark.parametrize("region", [None, 13])
def test_nesos_history_has_every_half_hour_across_new_year(project, region):
    project.services.now = now = datetime(2027, 1, 3, tzinfo=UTC)
    project.run("neso", history="5d", region=region)
    assert project.curve(CARBON).intervals()[2].tolist() == [truth(at) for at in steps(now - 5 * DAY, now, HOUR / 2)]


@pytest.mark.parametrize("kind", ["energy_charts", "entsoe"])
@pytest.mark.parametrize("name", ["IE", "IE(SEM)"])
def test_ireland_has_prices_under_either_name(project, kind, name):
    project.run(kind, bidding_zone=name)
    assert project.value(NOON) == truth(NOON) * services.USD_PER_EUR


def test_entsoe_is_paged_past_a_hundred_documents(project):
    hours = steps(NOON - 40 * HOUR, NOON + 10 * HOUR, HOUR / 4)
    series = [entsoe_series(at, at + HOUR / 4, 15, {1: 8}) for at in hours[:150]]
    project.services.fault = lambda r: entsoe_document(*series[int(r.query["offset"]) :][:100])
    project.run("entsoe")
    assert len(project.curve().intervals()[0]) == 150


def test_history_is_known_from_when_it_was_published_and_later_values_from_when_they_came(project):
    project.run("caiso")
    auction = datetime(2026, 6, 8, 21, tzinfo=UTC)
    assert project.value(NOON - DAY, known_at=auction - MINUTE) is None
    assert project.value(NOON - DAY, known_at=auction) == truth(NOON - DAY)
    project.advance(DAY)
    project.ingest("caiso")
    assert project.value(NOON + 2 * DAY, known_at=project.now - MINUTE) is None
    assert project.value(NOON + 2 * DAY) == truth(NOON + 2 * DAY)


def test_prices_that_are_not_published_stay_unknown_while_zero_and_negative_ones_count(project):
    starts = [int(at.timestamp()) for at in steps(NOON, NOON + 5 * HOUR, HOUR)]
    project.services.fault = lambda _: Response({"unix_seconds": starts, "price": [4, None, 0, -8, None]})
    project.run("energy_charts")
    assert [project.value(NOON + n * HOUR) for n in range(6)] == [5, None, 0, -10, None, None]


def test_a_reply_about_another_time_than_the_one_asked_for_is_refused(project):
    present = {"from": f"{NOON:%FT%H:%MZ}", "to": f"{NOON + HOUR / 2:%FT%H:%MZ}", "intensity": {"actual": 100}}
    project.services.fault = lambda _: Response({"data": [present]})
    with pytest.raises(FeedError, match=r"starts at 2026-06-10T12:00:00Z, but 2026-05-21.* was asked for"):
        project.run("neso", history="20d")
    assert project.rows() == 0


@pytest.mark.parametrize(
    ("start", "value", "cause"),
    [("2026-06-10T10:00", 100, "without a time zone"), ("2026-06-10T10:00Z", -1, "cannot be -1")],
)
def test_a_time_without_a_zone_or_an_impossible_value_is_refused(project, start, value, cause):
    row = {"from": start, "to": "2026-06-10T10:30Z", "intensity": {"actual": value}}
    project.services.fault = lambda _: Response({"data": [row]})
    with pytest.raises(FeedError, match=cause):
        project.run("neso")


def test_entsoe_fills_repeated_points_to_the_end_of_a_period_and_reads_each_periods_own_step(project):
    project.services.fault = lambda _: entsoe_document(
        entsoe_series(TODAY, TODAY + HOUR, 15, {1: 4, 3: 8}),
        entsoe_series(TODAY, TODAY + 2 * HOUR, 60, {1: 100, 2: 12}),
        entsoe_series(TODAY + 2 * HOUR, TODAY + 3 * HOUR, 15, {2: 16}),
        entsoe_series(TODAY + 3 * HOUR, TODAY + 4 * HOUR, 15, {1: 20, 3: 24}, curve="A01"),
    )
    project.run("entsoe")
    quarters = [project.value(TODAY + n * HOUR / 4) for n in range(17)]
    assert quarters == [5, 5, 10, 10, 15, 15, 15, 15, None, 20, 20, 20, 25, None, 30, None, None]


@pytest.mark.parametrize(("options", "auction", "price"), [({}, "1", 50), ({"auction": 2}, "2", 100)])
def test_of_germanys_two_auctions_one_is_chosen_even_if_both_are_sent(project, options, auction, price):
    both = [entsoe_series(TODAY, TODAY + DAY, 15, {1: 40 * n}, auction=n) for n in (1, 2)]
    project.services.fault = lambda _: entsoe_document(*both)
    project.run("entsoe", **options)
    assert project.server.requests[0].query["classificationSequence_AttributeInstanceComponent.position"] == auction
    assert project.value(NOW) == price


@pytest.mark.parametrize(("shape", "cause"), [({"currency": "PLN"}, "PLN/MWH"), ({"curve": "A05"}, "curve A05")])
def test_an_entsoe_document_of_an_unknown_shape_is_refused(project, shape, cause):
    project.services.fault = lambda _: entsoe_document(entsoe_series(TODAY, TODAY + DAY, 15, {1: 4}, **shape))
    with pytest.raises(FeedError, match=cause):
        project.run("entsoe")


def test_energy_charts_may_change_from_hours_to_quarters_within_a_reply(project):
    times = steps(TODAY - DAY, TODAY, HOUR) + steps(TODAY, TODAY + DAY, HOUR / 4)
    project.services.fault = lambda _: Response({"unix_seconds": [at.timestamp() for at in times], "price": [8] * 120})
    project.run("energy_charts")
    starts, ends, _ = project.curve().intervals()
    assert (ends - starts).tolist() == [3600] * 24 + [900] * 96


def test_a_new_euro_rate_changes_no_price_that_is_stored(project):
    project.services.rate = lambda day: 1 + day.day / 100
    project.run("energy_charts")
    assert project.value(NOON) == pytest.approx(truth(NOON) * 1.08)
    assert project.value(NOON - 2 * DAY) == pytest.approx(truth(NOON - 2 * DAY) * 1.05), "Monday takes Friday's rate"
    before = len(project.curve().values) + len(project.curve(USD_PER_EUR, "ECB").intervals()[0])
    project.advance(DAY)
    assert project.ingest("energy_charts") == 96 + 1
    assert project.rows() == before + 97


def test_without_a_recent_euro_rate_the_configured_one_stands_in_or_the_error_asks_for_it(project):
    project.services.rate = lambda day: 1.25 if day < NOW.date() - 20 * DAY else None
    with pytest.raises(FeedError, match=r"Set options\.usd_per_eur"):
        project.run("entsoe")
    project.services.fault = lambda request: request.path.startswith("/ecb") and Response(status=503)
    project.run("entsoe", usd_per_eur=2, ecb_url="{url}/ecb")
    assert project.value(NOON) == 2 * truth(NOON)


def test_a_cloud_region_settles_the_zone_and_the_node(project):
    site = {key: value for key, value in SITE.items() if key != "zone"} | {"cloud_region": "us-east-1"}
    feed = project.feed("pjm", options={"zone": "US-MIDA-PJM", "node": None})
    project.write(feed, sites=[site])
    project.ingest("pjm")
    assert project.server.requests[0].query["pnode_id"] == "34964545"
    assert project.ledger.config.fleet.sites[0].zone == "US-MIDA-PJM"
    project.write(feed, sites=[site, site | {"name": "ohio", "cloud_region": "us-east-2"}])
    with pytest.raises(InputError, match=r"options\.node is required"):
        project.ingest("pjm")
    project.write(sites=[site | {"zone": "mine"}, site | {"name": "far", "zone": "other", "cloud_region": "mars-1"}])
    assert [site.zone for site in project.ledger.config.fleet.sites] == ["mine", "other"]
    project.write(feed, sites=[site | {"cloud_region": "us-eastt-1"}])
    with pytest.raises(InputError, match=r"sites\[0\].cloud_region: .*give the site a zone. Did you mean 'us-east-1'"):
        project.ingest("pjm")


@pytest.mark.parametrize(("day", "hours"), list(zip(US, (23, 25), strict=True)))
def test_a_tariff_follows_the_local_clock_through_its_changes(project, day, hours):
    start, end = (midnight(one, services.CHICAGO) for one in (day, day + DAY))
    project.services.now = start
    periods = [{"start": "00:00", "end": "06:00", "price_per_kwh": 0.02}]
    project.run("tariff", **TARIFF, periods=periods)
    assert [project.value(at) for at in steps(start, end, HOUR)] == [20] * (hours - 18) + [100] * 18


def test_a_tariffs_periods_go_by_day_month_and_holiday_and_may_pass_midnight(project):
    periods = [
        {"start": "16:30", "end": "21:00", "days": ["wed", "thu"], "months": [6], "price_per_kwh": 0.3},
        {"start": "22:00", "end": "06:00", "days": ["fri"], "price_per_kwh": 0.01},
        {"months": [7], "price_per_kwh": 9},
        {"days": ["holiday"], "price_per_kwh": 0.05},
    ]
    project.run("tariff", **TARIFF, periods=periods, holidays=["2026-06-11"], usd_rate=2)
    walls = {"10T16:29": 200, "10T16:30": 600, "10T21:00": 200, "11T17:00": 100}
    walls |= {"12T05:00": 200, "12T22:00": 20, "13T05:59": 20, "13T22:00": 200}
    assert {wall: project.value(datetime.fromisoformat(f"2026-06-{wall}-05:00")) for wall in walls} == walls


def test_an_edited_tariff_leaves_past_hours_as_they_were(project):
    project.run("tariff", **TARIFF)
    project.advance(3 * HOUR)
    project.run("tariff", **TARIFF | {"price_per_kwh": 0.2})
    assert [project.value(NOON + n * HOUR) for n in (-24, 2, 3, 48)] == [100, 100, 200, 200]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"timezone": "America/Chicgo"}, "Did you mean 'America/Chicago'"),
        ({"periods": [{"start": "25:00", "price_per_kwh": 1}]}, r"periods\[0\].start: '25:00' is not a time"),
        ({"periods": [{"start": "00:00", "end": "00:00", "price_per_kwh": 1}]}, "is the same as start"),
    ],
)
def test_a_mistake_in_a_tariff_is_pointed_at(project, options, cause):
    with pytest.raises(InputError, match=rf"fleet.yaml, line \d+: .*{cause}"):
        project.run("tariff", **TARIFF | options)
