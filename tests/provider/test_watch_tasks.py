import asyncio
import json
from collections import defaultdict
from copy import copy
from types import SimpleNamespace

import pytest
from airflow.dag_processing.dagbag import DagBag
from airflow.sdk.exceptions import AirflowException, AirflowFailException, AirflowSkipException

from slackwater_airflow.assets import UNSHED_LOAD
from slackwater_airflow.execution import runtime
from slackwater_airflow.tasks import drills, watch
from slackwater_airflow.triggers import eviction
from testkit.http import Response, serve
from testkit.tools import CHECKOUT
from tests.endpoints.watching import Watching, endpoint, three_sites


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Watching(tmp_path)
    monkeypatch.setattr(runtime, "settings", lambda: project.settings)
    monkeypatch.setattr(runtime, "open_ledger", lambda: project.ledger)
    return project


@pytest.fixture
def context(monkeypatch):
    pushed = {}
    ti = SimpleNamespace(xcom_push=pushed.__setitem__, xcom_pull=lambda task_ids, key="return_value": pushed.get(key))
    context = {"ti": ti, "pushed": pushed, "outlet_events": defaultdict(SimpleNamespace)}
    for module in (watch, drills):
        monkeypatch.setattr(module, "get_current_context", lambda: context)
    return context


def test_with_no_endpoint_and_no_cluster_nothing_opens_the_store(project, monkeypatch):
    monkeypatch.setattr(runtime, "open_ledger", None)
    for task in (watch.discover_endpoints, watch.decide_moves):
        with pytest.raises(AirflowSkipException):
            task()
    assert eviction._read_deployments() == {}


def test_an_order_is_a_valid_run_of_the_migration_dag_and_is_never_a_template(project, context):
    from dags.slackwater_migrate_endpoint import FORM

    project.set_up(endpoint()).event(stress="high", reason="{{ conn.secret.password }} {% if %}")
    (run,) = watch.decide_moves()
    assert {name: copy(FORM[name]).resolve(value) for name, value in run["conf"].items()}["target"] == "virginia"
    assert "{" not in run["conf"]["reason"]
    assert watch.decide_moves() == [run]


def test_the_hook_is_called_until_it_answers_and_the_asset_is_updated_once(project, context, monkeypatch):
    project.set_up(endpoint(moving={"local_data": True}), hook_conn_id="generators").event(stress="high")
    statuses = iter([503, 204])
    with serve(lambda request: Response(status=next(statuses))) as server:
        connection = {"conn_type": "http", "host": f"{server.url}/secret-path", "password": "secret-token"}
        monkeypatch.setenv("AIRFLOW_CONN_GENERATORS", json.dumps(connection | {"extra": {"X-Team": "power"}}))
        assert watch.decide_moves() == []
        watch.announce_unshed_load()
        with pytest.raises(AirflowException, match="it answered 503") as failed:
            watch.post_unshed_load()

        watch.decide_moves()
        watch.post_unshed_load()
        for task in (watch.announce_unshed_load, watch.decide_moves, watch.post_unshed_load):
            with pytest.raises(AirflowSkipException):
                task()

    first, second = server.requests
    assert "secret" not in str(failed.value)
    assert (second.headers["Authorization"], second.headers["X-Team"]) == ("Bearer secret-token", "power")
    assert (second.path, first.headers["Idempotency-Key"]) == ("/secret-path", second.headers["Idempotency-Key"])
    assert context["outlet_events"][UNSHED_LOAD].extra == {"loads": [json.loads(second.body)]}
    assert json.loads(second.body)["kw"] == 2


def test_the_drill_dag_rehearses_in_observe_mode_and_follows_its_event_in_act_mode(project, context, monkeypatch):
    from dags.slackwater_drill import FORM

    context["params"] = {name: param.value for name, param in FORM.items()}
    project.set_up(endpoint(), mode="observe")
    assert drills.begin_drill() is None
    with pytest.raises(AirflowSkipException):
        drills.announce_drill()
    published = {}
    with monkeypatch.context() as patch:
        patch.setattr(context["ti"], "xcom_push", published.__setitem__)
        drills.report_drill()
    assert "chat would move to virginia" in published["report"]
    context["pushed"]["passed"] = False
    with pytest.raises(AirflowFailException):
        drills.report_drill()

    project.set_up(endpoint())
    context["pushed"]["return_value"] = drills.begin_drill()
    assert not drills.is_drill_over()
    with pytest.raises(AirflowFailException):
        drills.report_drill()
    assert project.choice().action == "stay"


def test_a_cluster_that_fails_delays_no_notice_from_another_and_a_notice_fires_once(project, monkeypatch):
    spot = {"kubernetes_conn_id": "k8s", "pool": {"purchase": "spot", "market": "m"}}
    project.set_up(endpoint(), sites=three_sites(texas=spot, virginia=spot))
    looks = []

    def look(cluster, posts):
        if cluster == "virginia":
            raise OSError("down")
        looks.append(posts)
        return {f"pod {len(looks) > 5}": {"looks": len(looks)}}, []

    async def first_two():
        events = eviction.EvictionTrigger().run()
        fired = [(await anext(events)).payload for _ in range(2)]
        await events.aclose()
        return fired

    monkeypatch.setattr(runtime, "cluster_of", lambda site: site.name)
    monkeypatch.setattr(eviction, "_read_notices", look)
    monkeypatch.setattr(eviction, "POLL_SECONDS", 0.001)
    assert asyncio.run(first_two()) == [{"site": "texas", "pods": [{"looks": count}]} for count in (1, 6)]


def test_no_task_of_the_watch_waits_for_a_cluster():
    bag = DagBag(CHECKOUT / "dags" / "slackwater_watch_grid.py")
    bag.process_file(str(CHECKOUT / "dags" / "slackwater_discover_endpoints.py"))
    assert [name for name, dag in bag.dags.items() if "discover" in dag.task_ids] == ["slackwater_discover_endpoints"]
