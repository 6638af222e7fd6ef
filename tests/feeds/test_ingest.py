"""What holds for every feed: when it runs, how feeds share a series, fallbacks, staleness and other people's types."""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import pytest

from slackwater.batch.ledger.store import jobs
from slackwater.errors import InputError
from slackwater.feeds import FeedError, Harvest, Point, SeriesKey
from slackwater.feeds.ingest import ingest
from slackwater.feeds.registry import BUILT_IN, FleetFeeds, feed_type
from slackwater.feeds.saving import save_harvest
from slackwater.feeds.secrets import from_environment
from slackwater.planner.model import Fallback
from slackwater.retention.store import prune
from slackwater.signals.kinds import CARBON, PRICE
from slackwater.signals.store.merge import SeriesWriter
from testkit.http import Response
from tests.feeds.project import NOON, NOW, ZONE
from tests.feeds.services import DAY, HOUR, MINUTE, SECRET, truth

ROOT = Path(__file__).parents[2]
FLAT = {"zone": ZONE, "timezone": "UTC", "price_per_kwh": 2, "history": "1d"}
REAL_TIME = {"market": "real-time", "history": "3h"}


def down(name):
    return lambda request: request.path.startswith(f"/{name}") and Response(status=503)


def test_a_feed_skips_runs_until_it_is_due_and_then_asks_only_for_what_is_new(project):
    project.run("pjm")
    project.advance(5 * MINUTE)
    asked = len(project.server.requests)
    assert project.ingest("pjm") == 0
    assert len(project.server.requests) == asked
    project.advance(HOUR)
    assert project.ingest("pjm") == 1
    assert project.server.requests[-1].query["datetime_beginning_utc"].startswith("06/10/2026 09:00to")


def test_the_hole_that_an_outage_of_empty_replies_leaves_is_filled(project):
    project.run("neso")
    for project.services.empty in (True, False):
        project.advance(12 * HOUR)
        project.ingest("neso")
    assert project.value(NOON + HOUR, CARBON) == truth(NOON + HOUR)


def test_a_revised_value_is_known_from_when_it_came(project):
    project.run("neso")
    project.advance(5 * MINUTE)
    row = {"from": "2026-06-10T11:00Z", "to": "2026-06-10T11:30Z", "intensity": {"actual": 1}}
    project.services.fault = lambda request: "fw48h" not in request.path and Response({"data": [row]})
    assert project.ingest("neso") == 1
    assert [project.value(NOON - HOUR, CARBON, at) for at in (NOW, project.now)] == [truth(NOON - HOUR), 1]


@pytest.mark.parametrize("order", list(permutations(["tariff", "pjm", "caiso"])), ids=" ".join)
def test_real_time_wins_over_day_ahead_and_then_the_first_listed_in_whatever_order_they_run(project, order):
    project.write(project.feed("tariff", options=FLAT), project.feed("pjm"), project.feed("caiso", options=REAL_TIME))
    for name in order:
        project.ingest(name)
    project.advance(MINUTE)
    past = NOON - 10 * MINUTE
    assert [project.value(at) for at in (past, NOON + HOUR, NOON - 30 * HOUR)] == [
        truth(past),
        2000,
        truth(NOON - 30 * HOUR),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_any_sequence_of_writes_leaves_the_best_sources_latest_value_and_repeating_one_adds_nothing(project, seed):
    draw, given, store = random.Random(seed), [{}, {}, {}], project.store
    for _ in range(12):
        rank, first, length, value = draw.randrange(3), draw.randrange(20), draw.randint(1, 6), draw.randrange(3)
        given[rank] |= dict.fromkeys(range(first, first + length), value)
        harvest = Harvest({SeriesKey(ZONE, PRICE): [Point(NOON + first * HOUR, NOON + (first + length) * HOUR, value)]})
        writer = SeriesWriter(str(rank), [str(better) for better in range(rank)], NOW)
        with store.write() as tx:
            save_harvest(tx, harvest, writer, lambda _: NOW)
            assert save_harvest(tx, harvest, writer, lambda _: NOW) == 0
    starts, ends, values = project.curve(known_at=NOW + MINUTE).intervals()
    hours = [range(*(int(at - NOON.timestamp()) // 3600 for at in span)) for span in zip(starts, ends, strict=True)]
    assert {at: value for span, value in zip(hours, values, strict=True) for at in span} == given[2] | given[1] | given[
        0
    ]


def test_a_fallback_runs_only_while_its_feed_fails_and_then_gives_way_again(project):
    project.write(project.feed("tariff", options=FLAT), project.feed("caiso", options=REAL_TIME, fallback="tariff"))
    assert project.ingest("tariff") == 0
    project.ingest("caiso")
    assert project.value(NOON + HOUR) is None
    project.advance(HOUR)
    project.services.fault = down("caiso")
    assert project.ingest("caiso") > 0
    assert "503" in project.health("caiso").error
    assert [project.value(at) for at in (NOON - HOUR, NOON + HOUR / 2)] == [truth(NOON - HOUR), 2000]
    project.advance(5 * MINUTE)
    project.services.fault = None
    project.ingest("caiso")
    assert (project.value(NOON + HOUR / 2), project.health("caiso").error) == (truth(NOON + HOUR / 2), None)


def test_a_fallback_stands_in_for_a_feed_that_answers_but_lags_before_it_is_stale(project):
    primary = project.feed("caiso", options=REAL_TIME, fallback="tariff", stale_after="1h")
    project.write(primary, project.feed("tariff", options=FLAT))
    project.ingest("caiso")
    project.services.empty = True
    for wanted in (None, 2000):
        project.advance(20 * MINUTE)
        project.ingest("caiso")
        assert project.value(project.now) == wanted


def test_a_file_as_fallback_fills_in_only_where_its_feed_has_nothing(project):
    rows = [f"{at:%FT%TZ},{at + HOUR:%FT%TZ},{ZONE},{PRICE},1,{NOW:%FT%TZ}" for at in (NOON - HOUR, NOON + HOUR)]
    (project.settings.fleet_path.parent / "spare.csv").write_text(
        "\n".join(["start,end,zone,signal,value,known_at", *rows])
    )
    project.write(
        project.feed("caiso", options=REAL_TIME, fallback="file"), project.feed("file", options={"path": "spare.csv"})
    )
    project.ingest("caiso")
    project.advance(5 * MINUTE)
    project.services.fault = down("caiso")
    assert project.ingest("caiso") == 1
    assert [project.value(at) for at in (NOON - HOUR, NOON + HOUR)] == [truth(NOON - HOUR), 1]


def test_when_the_fallback_fails_too_the_error_gives_both_causes(project):
    project.write(project.feed("entsoe", fallback="energy_charts"), project.feed("energy_charts"))
    project.services.fault = down("en")
    with pytest.raises(FeedError, match=r"ENTSO-E answered 503.*failed too: Energy-Charts answered 503"):
        project.ingest("entsoe")


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        ({"type": "nesso"}, "Did you mean 'neso'"),
        ({"options": {"zone": ZONE, "regon": 1}}, "Did you mean 'region'"),
        ({"fallback": "god"}, "Did you mean 'good'"),
        ({"fallback": "bad"}, "has a fallback itself"),
    ],
)
def test_a_mistake_in_one_feed_is_pointed_at_and_stops_no_other(project, broken, cause):
    project.write(project.feed("neso", "bad") | broken, project.feed("neso", "good"))
    with pytest.raises((InputError, FeedError), match=rf"fleet.yaml, line \d+: feeds\[0\].*{cause}"):
        project.ingest("bad")
    assert project.ingest("good") > 0


@pytest.mark.parametrize(("limit", "late", "trusted"), [("1h", 0.9, True), ("1h", 1.1, False), ("12h", 8, True)])
def test_the_planner_trusts_a_series_for_its_feeds_limit_and_then_says_so_and_runs_on_time(
    project, limit, late, trusted
):
    project.write(project.feed("caiso", options=REAL_TIME, stale_after=limit))
    project.ingest("caiso")
    project.advance(late * HOUR)
    entry = project.submit()
    with project.ledger.reading() as tx:
        assert (SeriesKey(ZONE, PRICE) in tx.curves) == trusted
        decision = jobs.decisions_of(tx, "job")[0]
    said = "stale and not trusted: feed caiso has nothing after 2026-06-10T12:00:00Z, and its limit is 1h"
    assert (said in decision.reason) != trusted
    assert trusted or (decision.fallback, entry.placement.start <= project.now) == (Fallback.NO_SIGNAL, True)
    assert not entry.at_risk


def test_generated_signals_still_come_through(project):
    assert project.run("generated", history="2d") > 90
    assert project.ingest("generated") == 0


def test_credentials_come_from_airflows_variables_unless_a_lookup_is_given(project, monkeypatch):
    project.write(project.feed("pjm"), project.feed("ercot", conn_id="mine"))
    with pytest.raises(InputError, match="connection slackwater_pjm does not exist"):
        ingest(project.settings, "pjm", NOW)
    monkeypatch.setenv("AIRFLOW_CONN_SLACKWATER_PJM", json.dumps({"conn_type": "pjm", "password": f"{SECRET}\n"}))
    assert ingest(project.settings, "pjm", NOW, clock=project.clock) > 0
    monkeypatch.setenv("AIRFLOW_CONN_MINE", "ercot://me:p%40ssw0rd@")
    with pytest.raises(InputError, match="connection mine has no api_key"):
        ingest(project.settings, "ercot", NOW)
    assert from_environment("mine").password == "p@ssw0rd"
    assert "p@ss" not in repr(from_environment("mine"))


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(module, source):
        (info := tmp_path / "site" / "mine-1.0.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[slackwater.feeds]\nmine = {module}:UtilityFeed\nlost = lost_feed:X\n")
        (info.parent / f"{module}.py").write_text(source)
        monkeypatch.syspath_prepend(info.parent)

    return install


def example_feed():
    manual = (ROOT / "docs/reference/feeds.md").read_text()
    return re.search(r"```python\n(.*?)```", manual.partition("## Your own")[2], re.S)[1]


def test_the_feed_in_the_docs_works_through_its_entry_point(project, install):
    install("documented_feed", example_feed())
    project.services.fault = lambda _: Response({"prices": [{"from": NOON.isoformat(), "usd_per_mwh": 42}]})
    assert project.run("mine", zone=ZONE, url="{url}/mine") == 1
    assert project.value(NOW) == 42
    with pytest.raises(InputError, match="lost_feed:X cannot be loaded"):
        project.run("lost")


def test_a_secret_in_the_error_of_someone_elses_feed_is_not_shown(project, install):
    install("careless_feed", example_feed() + "\nUtilityFeed.fetch = lambda self, request: {}[request.credentials.key]")
    with pytest.raises(FeedError, match=r"KeyError: '\*\*\*'") as failure:
        project.run("mine", zone=ZONE, url="{url}/mine")
    assert failure.value.__context__ is None


def test_the_live_example_needs_no_key_and_the_docs_list_every_type():
    feeds = FleetFeeds(ROOT / "include/config/examples/fleet-live.yaml")
    assert [feeds.open(entry.name).needs for entry in feeds.fleet.feeds] == [()] * 4
    docs = (ROOT / "docs/reference/feeds.md").read_text()
    assert [name for name in BUILT_IN if f"| `{name}` |" not in docs] == []
    assert [
        key for name in BUILT_IN for key in feed_type(name).options_model.model_fields if f"`{key}`" not in docs
    ] == []


@pytest.mark.cluster
def test_on_postgresql_feeds_that_run_at_once_agree_and_retention_works(project, postgres_url):
    project.settings = replace(project.settings, store_url=postgres_url)
    feeds = [project.feed("tariff", options=FLAT), project.feed("caiso", options=REAL_TIME)]
    feeds += [project.feed(kind) for kind in ("pjm", "neso", "openadr")]
    project.write(*feeds)
    with ThreadPoolExecutor(len(feeds)) as pool:
        assert all(pool.map(project.ingest, [feed["name"] for feed in feeds]))
    project.advance(MINUTE)
    assert [project.value(at) for at in (NOON - HOUR / 2, NOON + HOUR)] == [truth(NOON - HOUR / 2), 2000]
    assert project.condition().stress == "low"
    project.complete()
    config = project.ledger.config
    prune(project.store, config.fleet, config.policy, NOW + 500 * DAY)
    assert [project.rows(table) for table in ("signals", "forecasts", "grid_events", "jobs")] == [0] * 4
