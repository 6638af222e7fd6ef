"""What the readers store. How they fail is in tests/feeds/test_failures.py, with every other source."""

from datetime import UTC, datetime

import pytest

from slackwater.cli.doctor.checks import examine
from slackwater.cli.doctor.context import CheckContext
from slackwater.errors import InputError
from slackwater.feeds import FeedError, Fetch
from slackwater.feeds.http import FeedHttpClient
from slackwater.feeds.prometheus import SERVICE, PrometheusClient, PrometheusOptions
from slackwater.feeds.registry import POWER_TYPES
from slackwater.feeds.secrets import Credentials
from slackwater.feeds.telemetry import ingest_power
from slackwater.retention.store import prune
from testkit.http import Response
from tests.feeds.project import NOW, POOL, SITE
from tests.feeds.services import DAY, HOUR, MINUTE, SECRET
from tests.signals.power.services import Card, held_by

every_reader = pytest.mark.parametrize("kind", POWER_TYPES)


def planned_watts(project):
    with project.ledger.reading() as tx:
        return [pool.watts_per_gpu for pool in tx.snapshot().fleet.sites[0].pools]


def doctor(project):
    return list(examine(CheckContext(project.settings, project.now, project.credentials, project.clock)))


@every_reader
def test_plans_take_the_mean_of_the_cards_under_load_and_skip_what_is_no_reading(project, kind):
    project.services.page = 15
    project.services.cards += [Card("blank", 2**47), Card("gap", None), Card("zero", 0), Card("unsure", 50, load=None)]
    assert project.run(kind) == (80 if kind in ("dcgm", "agent") else 40)
    assert planned_watts(project) == [400]


@pytest.mark.parametrize("kind", ["dcgm", "cloudwatch", "azure_monitor"])
@pytest.mark.parametrize("now", [datetime(2026, 3, 8, 8, 20, tzinfo=UTC), datetime(2026, 10, 25, 1, 20, tzinfo=UTC)])
def test_no_minute_is_lost_or_doubled_when_the_clocks_change(project, kind, now):
    project.services.now = now
    assert project.run(kind) == (80 if kind == "dcgm" else 40)


def test_azure_is_asked_for_more_than_its_ten_series(project):
    project.services.cards = [Card(str(n), 100 if n < 10 else 700) for n in range(12)]
    project.run("azure_monitor")
    assert planned_watts(project) == [200]


def test_the_stated_watts_hold_until_there_is_enough_and_once_it_is_stale_or_of_another_gpu(project):
    project.services.cards = [Card("a", lambda at: 300 if at > NOW - 20 * MINUTE else None), Card("nan", "NaN")]
    project.run("dcgm")
    assert planned_watts(project) == [1000]
    project.advance(10 * MINUTE)
    project.services.read_until = project.now
    project.ingest("dcgm")
    assert planned_watts(project) == [300]
    project.write(project.feed("dcgm"), sites=[SITE | {"pools": [POOL | {"gpu": "L4"}]}])
    assert planned_watts(project) == [1000]
    project.write(project.feed("dcgm"))
    project.advance(6 * HOUR)
    assert planned_watts(project) == [1000]


def test_a_job_goes_to_the_pool_that_is_measured_to_draw_less(project):
    site = SITE | {"pools": [POOL | {"watts_per_gpu": 700}, POOL | {"name": "other"}]}
    tariff = project.feed("tariff", options={"zone": "Z", "timezone": "UTC", "price_per_kwh": 0.1})
    project.write(tariff, project.feed("dcgm", options={"pool": "other"}), sites=[site])
    project.ingest("tariff")
    assert project.submit("before").placement.pool == "main"
    project.ledger.close("before", "Done with it.")
    project.ingest("dcgm")
    assert project.submit("after").placement.pool == "other"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"site": "hom"}, "options.site: .* Did you mean 'home'"),
        ({"pool": "mian"}, "options.pool: .* Did you mean 'main'"),
        ({"labels": {"a}": "b"}}, "fleet.yaml.*labels"),
        ({"history": "2d"}, "fleet.yaml.*from 10m to 6h"),
    ],
)
def test_bad_options_are_refused_before_any_request(project, options, cause):
    with pytest.raises(InputError, match=cause):
        project.run("dcgm", **options)
    assert project.server.requests == []


def test_readings_of_two_gpu_types_are_not_averaged(project):
    project.services.cards = [Card(name, 100, labels={"modelName": name}) for name in ("H100", "L4")]
    with pytest.raises(InputError, match="several GPU types: H100, L4"):
        project.run("dcgm")


@pytest.mark.parametrize(
    ("reply", "cause"),
    [({"warnings": ["a store is down"]}, "may be partial"), ({}, "1970-01-01.* was asked for")],
)
def test_a_partial_reply_or_one_about_another_time_is_refused(project, reply, cause):
    data = {"resultType": "matrix", "result": [{"metric": {"UUID": "a"}, "values": [[600, "300"]]}]}
    project.services.fault = lambda _: Response({"status": "success", "data": data} | reply)
    with pytest.raises(FeedError, match=cause):
        project.run("dcgm")


def test_a_password_without_a_login_is_a_bearer_token(project):
    project.write(project.feed("dcgm"))
    ingest_power(project.settings, project.now, lambda _: Credentials("", SECRET), project.clock)
    assert {request.headers["Authorization"] for request in project.server.requests} == {f"Bearer {SECRET}"}


def test_a_password_is_not_sent_over_plain_http_to_another_machine():
    options = PrometheusOptions(site="home", base_url="http://prometheus.invalid:9090")
    request = Fetch(NOW, None, None, None, Credentials("", SECRET), _http=FeedHttpClient(SERVICE, 0, None))
    with pytest.raises(InputError, match="must start with https://"):
        PrometheusClient(request, options)


def test_one_reader_that_fails_stops_no_other_and_a_fallback_waits_its_turn(project):
    broken = project.feed("dcgm", "broken", {"site": "nowhere"})
    project.write(broken, project.feed("dcgm", fallback="agent"), project.feed("agent"), project.feed("neso"))
    with pytest.raises(FeedError, match=r"^broken: options.site"):
        ingest_power(project.settings, project.now, project.credentials, project.clock)
    assert planned_watts(project) == [400]
    assert {request.path.split("/")[1] for request in project.server.requests} == {"dcgm"}


def test_doctor_takes_no_gpu_as_normal_and_says_which_watts_are_planned_on(project):
    project.write(project.feed("dcgm"), batch={"weights": {"latency": 1}})
    project.services.empty = True
    results = doctor(project)
    assert {result.level for result in results} == {"ok", "note"}
    assert any("No GPU has a reading" in result.text for result in results)
    project.services.empty = False
    project.ingest("dcgm")
    assert doctor(project)[-1].text == "400 W under load, measured by dcgm, replaces watts_per_gpu (1000)."


def test_readings_are_kept_for_a_day(project):
    project.services.cards = [Card("a", 300, labels=held_by("somebody"))]
    project.run("dcgm")
    config = project.ledger.config
    assert prune(project.store, config.fleet, config.policy, NOW + HOUR) == {}
    assert prune(project.store, config.fleet, config.policy, NOW + DAY) == {"pod_power": 80, "pool_power": 80}
