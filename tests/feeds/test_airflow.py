import json
from importlib import import_module
from types import SimpleNamespace

import pytest
from airflow.providers_manager import ProvidersManager
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from slackwater.feeds.registry import BUILT_IN, feed_type
from slackwater_airflow.execution import runtime
from slackwater_airflow.provider import get_provider_info
from slackwater_airflow.tasks import feeds, grid_events
from tests.feeds.project import NOW
from tests.feeds.services import DAY, HOUR, LOGIN, MINUTE, SECRET


@pytest.fixture(autouse=True)
def _in_the_project(project, monkeypatch):
    monkeypatch.setattr(runtime, "settings", lambda: project.settings)
    for module in (feeds, grid_events):
        monkeypatch.setattr(module, "utcnow", lambda: project.now)


@pytest.fixture
def trigger(monkeypatch):
    def trigger(**conf):
        defaults = {name: param.value for name, param in import_module("dags.slackwater_grid_event").FORM.items()}
        context = {"params": defaults | conf, "run_id": "manual__1", "dag_run": SimpleNamespace(run_after=NOW)}
        monkeypatch.setattr(grid_events, "get_current_context", lambda: context)
        return grid_events.record_grid_event()

    return trigger


def test_each_source_that_needs_a_key_has_a_form_with_just_its_fields():
    manager, shown = ProvidersManager(), {}
    for form in get_provider_info()["connection-types"]:
        module, _, name = form["hook-class-name"].rpartition(".")
        hook = getattr(import_module(module), name)
        assert (hook.conn_type, hook.hook_name) == (form["connection-type"], form["hook-name"])
        shown[hook.default_conn_name] = {*manager.field_behaviours[hook.conn_type]["relabeling"], *form["conn-fields"]}
    assert shown.pop("slackwater_prometheus") == {"host", "login", "password"}
    assert shown.pop("slackwater_rabbitmq") >= {"host", "schema", "login", "queue", "tls"}
    needed = {f"slackwater_{name}": set(needs) for name in BUILT_IN if (needs := feed_type(name).needs)}
    needed["slackwater_open_meteo"].add("password")  # Its free tier takes none.
    assert shown == needed
    assert manager.connection_form_widgets["extra__ercot__api_key"].is_sensitive


def test_the_fetch_task_logs_in_with_an_airflow_connection(project, monkeypatch):
    project.write(project.feed("openadr"))
    with pytest.raises(AirflowFailException, match="connection slackwater_openadr does not exist"):
        feeds.fetch_feed("openadr")
    connection = {"conn_type": "openadr", "login": LOGIN, "password": SECRET}
    monkeypatch.setenv("AIRFLOW_CONN_SLACKWATER_OPENADR", json.dumps(connection))
    assert feeds.fetch_feed("openadr") == 1


def test_power_feeds_are_read_by_their_own_task_and_not_by_the_ingest_dag(project):
    project.write(project.feed("neso"))
    with pytest.raises(AirflowSkipException, match="no telemetry feed"):
        feeds.read_power()
    project.write(project.feed("neso"), project.feed("dcgm", conn_id=None))
    assert (feeds.list_feeds(), feeds.read_power()) == (["neso"], {"dcgm": 80})


def test_the_form_enters_an_event_once_and_ends_it_and_retention_then_deletes_it(project, trigger):
    project.write()
    for _ in range(2):
        trigger(site="home", limit_kw=0, duration="3h")
        project.advance(MINUTE)
    assert (project.rows("grid_events"), project.condition(NOW + 2 * HOUR)[:2]) == (1, ("high", 0))
    trigger(name="manual__1", end_now=True)
    assert project.condition().stress is None
    project.advance(401 * DAY)
    assert feeds.prune_store() == {"grid_events": 1}


def test_a_start_without_a_time_zone_fails_the_run_for_good(project, trigger):
    project.write()
    with pytest.raises(AirflowFailException, match=r"start: .* has no time zone"):
        trigger(site="home", start="2026-06-11T10:00")
