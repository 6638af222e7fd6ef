import json
import re
from importlib import import_module

import pytest

from slackwater.batch.intake.bookings import reserve
from slackwater.batch.spec import JobSpec
from slackwater.cli.project import project_files
from slackwater.endpoints.migration.records import MigrationState
from slackwater.reporting.metrics import batch, endpoints
from slackwater.reporting.metrics.costs import COMPONENTS
from slackwater.reporting.metrics.gauges import Gauge, as_text
from slackwater.reporting.metrics.scrape import scrape
from slackwater.reporting.scope import DagScope
from slackwater.signals.kinds import SPOT_PRICE
from testkit.projects import HOUR, MINUTE, Project, store_down
from testkit.tools import CHECKOUT
from testkit.web import serve
from tests.endpoints.watching import Watching, endpoint, three_sites
from tests.reporting.metrics.scene import ALLOW, SHOWN, Scraped, begin_move, busy, serve_minutes

TOKEN = "t" * 32
PARTS = ("scrape", "signals", "sites", "batch", "intake", "endpoints", "costs")
GAUGES = {
    one.name
    for part in PARTS
    for one in vars(import_module(f"slackwater.reporting.metrics.{part}")).values()
    if isinstance(one, Gauge)
}


def scraped(project, scope=None):
    return Scraped(scrape(project.ledger, scope or DagScope()).decode())


def costs(project, window="1h"):
    found = scraped(project)
    return [found("endpoint_cost_usd", component=one, window=window) for one in COMPONENTS]


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return busy(Watching(tmp_path_factory.mktemp("scene")))


def test_every_metric_says_what_happened(tmp_path, store_url):
    found = scraped(busy(Watching(tmp_path, store_url)))

    assert {f"slackwater_{name}" for name in found} == GAUGES
    assert found("metrics_part_up") == len(PARTS) - 1
    assert (found("price_usd_per_mwh", zone="TEXAS"), found("carbon_grams_per_kwh", zone="TEXAS")) == (10, 100)
    assert found("forecast_error", signal="price_usd_per_mwh", lead="24h") == 4
    assert found("forecast_coverage_ratio", signal="carbon_g_per_kwh") == 0
    assert (found("spot_available"), found("preemptions", site="california", window="1h")) == (1, 1)
    assert (found("feed_state", state="failing"), found("feed_success_age_seconds")) == (1, 3600)
    assert [found("jobs", state=state) for state in ("waiting", "running")] == [1, 1]
    assert (found("jobs_at_risk"), found("start_overdue_seconds"), found("plan_age_seconds")) == (1, 1800, 1800)
    assert found("jobs_late", site="texas", window="1h") == 1
    assert found("saving_usd", site="texas", window="24h") == pytest.approx(2 * (2 + 1 / 3) * 0.08)
    assert (found("intake_backlog"), found("queue_messages"), found("queue_dead_letters")) == (1, 7, 2)
    # The running job, one replica of search and two of pinned draw 1 kW each.
    assert (found("site_load_watts", site="texas"), found("power_limit_watts")) == (4000, 1000)
    assert [found("power_shortfall_watts", when=when) for when in ("now", "ahead")] == [3000, 2000]
    figures = ("requests_per_second", "error_ratio", "p95_seconds", "p99_seconds", "cold_start_seconds")
    assert [found(f"endpoint_{name}", endpoint="chat") for name in figures] == [2, 0.05, 0.8, 1.5, 90]
    assert found("endpoint_serving", endpoint="chat", site="virginia") == 1
    assert found("migrations_ended", endpoint="search", outcome="rolled_back", window="1h") == 1
    assert found("migration_open_seconds", endpoint="search", state="moving") == 600


def test_what_is_unknown_is_absent_and_never_0(tmp_path):
    project = Watching(tmp_path).set_up(endpoint())
    project.prices("TEXAS", [40])
    serve_minutes(project, "chat", 3, requests=0, errors=0)
    found = scraped(project)
    assert (found("price_usd_per_mwh"), found("endpoint_requests_per_second"), found("jobs")) == (40, 0, 0)
    unknown = {"carbon_grams_per_kwh", "endpoint_error_ratio", "endpoint_p95_seconds", "cost_per_inference_usd"}
    assert not found.keys() & (unknown | {"plan_age_seconds", "grid_stress", "power_shortfall_watts", "queue_up"})

    project.now += 8 * HOUR
    found = scraped(project)
    assert not found.keys() & {"price_usd_per_mwh", "endpoint_requests_per_second"}
    assert (found("signal_age_seconds"), found("signal_usable")) == (7 * 3600, 0)


def test_a_booking_holds_gpus_only_from_its_start_and_is_never_overdue(tmp_path):
    project = Project(tmp_path)
    project.write_policy(allow=ALLOW)
    reserve(
        project.ledger, JobSpec.read({"duration": "2h", "deadline": "9h", "not_before": "1h"}), key="1", sender="me"
    )
    assert scraped(project)("pool_gpus_held") == 0

    project.now += 2 * HOUR
    found = scraped(project)
    assert (found("pool_gpus_held"), found("start_overdue_seconds")) == (1, 0)


def test_the_cost_of_an_inference_is_split_and_adds_up(tmp_path):
    sites = three_sites(texas={"pool": {"usd_per_gpu_hour": 3}}, virginia={"pool": {"usd_per_gpu_hour": 6}})
    project = Watching(tmp_path).set_up(endpoint(moving={"data_gb": 50}), sites=sites)
    project.day_ahead(texas=[600], virginia=[60])
    project.now += 20 * MINUTE
    project.end(begin_move(project), took=10 * MINUTE)
    project.now += 30 * MINUTE
    serve_minutes(project, "chat", 60, requests=100)

    # Two replicas of 1 kW: 30 minutes at each site, and 10 more at the second while they moved.
    expected = [3 + 6, 0.6 + 0.06, 50 * 0.02, 2 * 6.06 / 6]
    assert costs(project) == pytest.approx(expected)
    assert scraped(project)("cost_per_inference_usd", window="24h") == pytest.approx(sum(expected) / 6000)

    project.end(begin_move(project, "chat", "virginia", "texas"), MigrationState.ROLLED_BACK, took=HOUR)
    serve_minutes(project, "chat", 30)
    assert costs(project) == pytest.approx([6, 0.06, 0, 3.6]), "only the measured minutes count"


def test_the_energy_of_an_endpoint_includes_the_fees_of_its_site(tmp_path):
    sites = three_sites(texas={"energy_charges": [{"usd_per_kwh": 0.04}]})
    project = Watching(tmp_path).set_up(endpoint(), sites=sites)
    project.day_ahead(texas=[60])
    project.now += HOUR
    serve_minutes(project, "chat", 60)
    assert costs(project) == pytest.approx([0, 0.2, 0, 0])


def test_a_renter_pays_for_no_energy_and_a_cost_without_its_price_is_absent(tmp_path):
    spot = {"energy": "included", "pool": {"purchase": "spot", "market": "south"}}
    project = Watching(tmp_path).set_up(endpoint(), sites=three_sites(texas=spot))
    project.now += HOUR
    serve_minutes(project, "chat", 60)
    assert costs(project) == [None, 0, 0, 0]

    project.signal("south", SPOT_PRICE, [2], start=project.now - HOUR, step=15 * MINUTE)
    assert costs(project) == pytest.approx([4, 0, 0, 0]), "the last price stands in until the next is published"


def test_hostile_names_stay_text_and_their_number_is_bounded(scene, monkeypatch):
    found = scraped(scene)
    assert [one.labels for one in found["task_jobs_at_risk"]] == [{"dag_id": SHOWN, "task_id": SHOWN}]
    assert len(found["store_up"]) == 1
    assert b'{name="\\\\x00\\\\ud800"}' in as_text([Gauge("odd", "Odd.", "name")(1, "\0\ud800")])

    monkeypatch.setattr(batch, "MAX_TASKS", 0)
    assert (scraped(scene)("task_jobs_at_risk"), scraped(scene)("jobs_at_risk")) == (None, 1)


def test_jobs_of_a_dag_that_the_reader_may_not_see_are_not_counted(scene):
    found = scraped(scene, DagScope(frozenset({"another"})))
    assert [found(name) for name in ("jobs", "jobs_ended", "fallback_jobs", "task_jobs_at_risk")] == [0, 0, 0, None]


def test_a_part_that_fails_takes_no_other_with_it(scene, monkeypatch):
    monkeypatch.setattr(endpoints, "_replicas", lambda *_: 1 / 0)
    found = scraped(scene)
    assert (found("metrics_part_up", part="endpoints"), found("endpoint_serving")) == (0, None)
    assert found("jobs") == 2


def test_a_store_that_is_down_or_a_broken_file_shows_as_such(tmp_path):
    project = Project(tmp_path)
    project.submit("job")
    with store_down(project):
        assert {name: [one.value for one in samples] for name, samples in scraped(project).items()} == {"store_up": [0]}
    project.settings.policy_path.write_text("version: [")
    assert (scraped(project)("config_ok"), scraped(project)("jobs")) == (0, 1)


def test_the_scrape_token_opens_this_route_alone(scene, monkeypatch):
    client = serve(scene, monkeypatch)

    def status(token, path="/metrics"):
        return client(None).get(path, headers={"Authorization": f"Bearer {token}"}).status_code

    assert (client(None).get("/metrics").status_code, status(TOKEN)) == (401, 403)
    assert Scraped(client("viewer").get("/metrics").text)("store_up") == 1
    connection = {"conn_type": "generic", "password": f"short {TOKEN} {'n' * 40}\n"}
    monkeypatch.setenv("AIRFLOW_CONN_SLACKWATER_METRICS", json.dumps(connection))
    assert [status(token) for token in (TOKEN, "n" * 40, "short", TOKEN + "t")] == [200, 200, 403, 403]
    assert (status(TOKEN, "/data/sites"), client(None).get("/metrics").status_code) == (403, 401)


def test_a_new_project_has_the_dashboard_and_rules_and_the_manual_lists_every_metric():
    files, manual = project_files(), (CHECKOUT / "docs/reference/metrics.md").read_text()
    shipped = files["include/deploy/monitoring/dashboard.json"] + files["include/deploy/monitoring/alerts.yml"]
    assert len(set(re.findall(r"slackwater_\w+", shipped)) & GAUGES) > 40
    assert [name for name in GAUGES if f"`{name.removeprefix('slackwater_')}`" not in manual] == []
