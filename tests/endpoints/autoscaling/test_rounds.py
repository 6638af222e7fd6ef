"""Rounds of scaling, on a cluster in memory. tests/cluster/serving has them on real ones."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from importlib import import_module

import pytest
from airflow.sdk.exceptions import AirflowException, AirflowFailException, AirflowSkipException

from slackwater.batch.ledger.curtailment import load_kw
from slackwater.common.times import format_instant
from slackwater.config.endpoints import Endpoint
from slackwater.endpoints.autoscaling import sizing, wake
from slackwater.endpoints.autoscaling import store as demand
from slackwater.endpoints.autoscaling.samples import SitePrometheus
from slackwater.endpoints.migration.records import Migration, MigrationState
from slackwater.endpoints.migration.store import save_migration
from slackwater.endpoints.placement.watch import watch
from slackwater.endpoints.store import replicas as endpoints
from slackwater.errors import InputError
from slackwater.feeds.manual import ManualEvents
from slackwater.kube.api import ClusterError
from slackwater.kube.objects import POD
from slackwater_airflow.execution import runtime
from slackwater_airflow.tasks import scaling
from slackwater_airflow.triggers.wake import WakeTrigger, WakeWatcher
from testkit.http import Response, serve
from testkit.projects import HOUR, MINUTE, T0, site
from testkit.tasks import Crash
from tests.cluster.serving import server
from tests.endpoints.autoscaling.worlds import DAY, Scaled
from tests.endpoints.booking import book_replicas, room_for

ENTRY = {"name": "chat", "kind": "Deployment", "home": "texas", "sites": ["virginia"], "slo": {"p95_ms": 1000}}
ENTRY |= {"gpus": 2, "replicas": {"min": 0, "max": 4}, "scaling": {"idle_after": "10m", "cold_start": "1m"}}
ENTRY["scaling"]["gateway"] = {"type": "traefik"}
ROUTER = {"type": "httproute", "site": "texas", "name": "chat", "backends": {"texas": "chat", "virginia": "away"}}
OTHER = Endpoint.model_validate(ENTRY | {"name": "other"})


class Cluster:
    """Has one Deployment, whose pods are ready 40 seconds after T0 - 1h as soon as they are asked for."""

    def __init__(self, replicas):
        self.spec = {"replicas": replicas, "selector": {"matchLabels": {"app": "chat"}}}
        self.address, self.down, self.after_patch = None, False, lambda: None

    @property
    def replicas(self):
        return self.spec["replicas"]

    def get(self, kind, name, namespace):
        if self.down:
            raise ClusterError("The cluster does not answer.")
        found = {"metadata": {}, "spec": dict(self.spec), "status": {"readyReplicas": self.replicas}}
        return found if name == "chat" else None

    def patch(self, kind, name, changes, namespace):
        self.spec |= changes["spec"]
        self.after_patch()

    def list(self, kind, namespace, labels="", **_):
        born = T0 - HOUR
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": format_instant(born + timedelta(seconds=40))}
        pod = {"spec": {"nodeName": "node"}, "status": {"conditions": [ready], "podIP": self.address}}
        names = [f"chat-{number}" for number in range(self.replicas if kind is POD and labels == "app=chat" else 0)]
        return [pod | {"metadata": {"name": name, "creationTimestamp": format_instant(born)}} for name in names]


def scaled(home, store_url=None):
    project = Scaled(home, {"texas": Cluster(3), "virginia": Cluster(0)}, dict(ENTRY), store_url)
    project.texas = project.clusters["texas"]
    return project


@pytest.fixture
def project(tmp_path):
    return scaled(tmp_path)


def migrate(project, state=MigrationState.MOVING):
    about = {"id": "1", "endpoint": "chat", "source": "texas", "target": "virginia", "move_class": "safe"}
    with project.ledger.locked() as tx:
        save_migration(tx, Migration(**about, reason="", steps=(100,), started_at=T0, state=state))


def test_it_sleeps_when_idle_frees_its_gpus_and_wakes_to_its_earlier_count(tmp_path, store_url):
    project = scaled(tmp_path, store_url)
    assert (project.after(20, requests=5).action, project.held().booked) == ("hold", 3)
    slept = project.after(10)
    assert (slept.action, slept.acted, project.texas.replicas, project.held().booked) == ("sleep", True, 0, 3)
    assert (project.after(1).action, project.held().booked) == ("hold", 0)

    project.texas.after_patch = lambda: booked.append(project.held().booked)
    booked = []
    assert (project.after(1, requests=1).action, project.texas.replicas, booked) == ("wake", 3, [3])
    made = project.stored(endpoints.decisions_on, "scale")
    assert [one.action for one in made] == ["wake", "hold", "sleep", "hold"]
    assert all(one.reason and one.runner_up for one in made)
    assert [start.seconds for start in project.stored(demand.cold_starts_of)] == [40] * 3
    assert made[0].figures["lead_seconds"] == 100


def test_in_observe_mode_or_without_scaling_it_is_booked_and_left_alone(project):
    project.write_policy()
    made = project.after(30)
    assert (made.action, made.acted, project.texas.replicas, project.held().booked) == ("sleep", False, 3, 3)
    project.write_policy(endpoints={"mode": "act"})
    project.configure(scaling=None)
    project.clusters["virginia"].spec["replicas"] = 1
    assert (project.after(1).action, project.texas.replicas, project.held("virginia").booked) == ("leave", 3, 1)


def test_a_wake_keeps_it_up_for_its_stay_and_no_further_than_the_ledger_allows(project):
    project.after(30)
    project.after(1)
    project.submit("training", gpus=4, duration=5 * HOUR)
    project.start("training")
    wake(project.ledger, "chat", 20 * MINUTE, replicas=4)
    assert "room for 2 of the 4" in project.decide().reason
    assert (project.after(19).action, project.texas.replicas) == ("no_room", 2)
    assert project.after(1).action == "sleep"


def test_room_to_wake_is_kept_from_batch_work_and_draws_no_power(project):
    project.configure(scaling={"calendar": [{"start": "08:00", "end": "18:00", "replicas": 2}, {"replicas": 0}]})
    assert [project.after(1).action, project.after(1).action, project.held().booked] == ["sleep", "hold", 0]
    with project.ledger.reading() as tx:
        assert load_kw(tx, "texas", tx.now) == 0
    assert room_for(project.ledger, OTHER, "texas") == 4
    limit = {"id": "limit", "site": "texas", "start": project.now, "end": project.now + HOUR, "limit_kw": 4}
    ManualEvents(project.store, project.ledger.config.fleet).enter(project.now, **limit)

    assert project.submit("big", gpus=6, duration=20 * HOUR).at_risk
    project.submit("small", gpus=4, duration=20 * HOUR, slack=30 * MINUTE)
    assert project.start("small").placement.start < T0 + HOUR
    assert (project.after(480).action, project.texas.replicas) == ("wake", 2)


def test_kept_room_makes_no_job_late_and_goes_with_the_setting_the_mode_and_the_site(project):
    project.configure(scaling=ENTRY["scaling"] | {"keep_room": 0})
    project.after(30)
    project.after(1)
    project.submit("due", gpus=4, not_before=T0 + HOUR)
    project.configure(scaling=ENTRY["scaling"] | {"keep_room": 9})
    project.after(1)
    assert project.held().kept == 2
    migrate(project, MigrationState.MOVED)
    project.after(1)
    assert (project.held().kept, project.held("virginia").kept) == (0, 4)
    project.write_policy()
    project.after(1)
    assert project.held("virginia").kept == 0


def test_with_no_room_to_wake_it_is_moved_or_else_the_round_says_so(project):
    project.configure(scaling=ENTRY["scaling"] | {"keep_room": 0})
    project.after(30)
    project.after(1)
    project.submit("big", duration=20 * HOUR)
    project.start("big")
    wake(project.ledger, "chat")
    (problem,) = project.round().problems
    assert "It is down, and texas has no room to wake it." in problem

    project.configure(router=ROUTER)
    assert [project.decide().action, project.decide().action] == ["no_room"] * 2
    assert [(order.target, order.urgent) for order in watch(project.ledger).orders] == [("virginia", True)]
    project.now += 6 * MINUTE
    assert "Its run never began" in project.round().problems[0]


def test_it_is_sized_where_its_router_sends_when_its_home_is_edited(project):
    project.configure(router=ROUTER)
    project.after(1, requests=1)
    project.configure(home="virginia", sites=["texas"])
    assert (project.after(1, requests=1).site, project.clusters["virginia"].replicas) == ("texas", 0)


@pytest.mark.parametrize(
    ("asked", "cause"),
    [({"name": "chta"}, "Did you mean 'chat'"), ({"replicas": 5}, "from 1 to 4"), ({"stay": 8 * DAY}, "to 7d")],
)
def test_a_bad_wake_is_refused(project, asked, cause):
    with pytest.raises(InputError, match=cause):
        wake(project.ledger, **{"name": "chat"} | asked)
    assert project.stored(demand.wake_of) is None


def test_it_backs_off_for_longer_each_time_someone_puts_the_count_back(project):
    assert project.after(30).action == "sleep"
    for pause in (30, 60):
        project.texas.spec["replicas"] = 2
        assert [project.after(minutes).action for minutes in (1, pause - 1)] == ["back_off"] * 2
        assert (project.texas.replicas, project.after(1).action) == (2, "sleep")
    project.texas.spec["replicas"] = 2
    project.after(1)
    wake(project.ledger, "chat", replicas=4)
    assert (project.decide().action, project.texas.replicas) == ("scale_up", 4)


def test_a_count_that_is_put_back_at_once_is_seen_on_reading_back(project):
    project.texas.after_patch = lambda: project.texas.spec.update(replicas=3)
    made = project.after(30)
    assert (made.action, made.acted) == ("back_off", False)
    assert "something else made it 3" in made.reason


def test_a_crash_after_setting_the_count_is_not_taken_for_someone_else(project):
    def crash():
        raise Crash

    project.texas.after_patch = crash
    with pytest.raises(Crash):
        project.after(30)
    project.texas.after_patch = lambda: None
    assert (project.after(1, requests=1).action, project.texas.replicas) == ("wake", 3)


def test_a_migration_keeps_its_replicas_and_bookings_and_then_its_target_is_sized(project):
    project.after(1, requests=1)
    migrate(project)
    book_replicas(project.ledger, project.ledger.config.fleet.endpoints[0], "virginia", 3)
    assert (project.after(30).action, project.texas.replicas, project.held("virginia").booked) == ("leave", 3, 3)

    migrate(project, MigrationState.MOVED)
    project.clusters["virginia"].spec["replicas"] = 3
    made = project.after(1)
    assert (made.action, made.site, project.texas.replicas) == ("sleep", "virginia", 3)


def test_a_migration_that_opens_during_the_round_wins(project, monkeypatch):
    project.texas.address = "127.0.0.1"
    monkeypatch.setattr(sizing, "in_flight", lambda *_: migrate(project) or 0)
    assert (project.after(30).action, project.texas.replicas) == ("leave", 3)


def test_the_ledger_is_not_locked_while_a_cluster_is_called(tmp_path, store_url):
    project, admitted = scaled(tmp_path, store_url), []

    def admit():
        with ThreadPoolExecutor(1) as other:
            admitted.append(other.submit(project.submit, "job", gpus=1).result())

    project.texas.after_patch = admit
    assert (project.after(30).action, len(admitted)) == ("sleep", 1)


def test_a_migration_that_opens_during_the_call_gets_its_replicas_back(project):
    project.texas.after_patch = lambda: migrate(project)
    assert (project.after(30).action, project.texas.replicas) == ("leave", 3)


@pytest.mark.parametrize(
    ("calendar", "replicas"), [([], 1), ([{"replicas": 0, "wake_on_requests": True}], 1), ([{"replicas": 0}], 0)]
)
def test_it_keeps_a_replica_if_requests_should_wake_it_and_nothing_would_hear_them(project, calendar, replicas):
    project.configure(scaling={"idle_after": "10m", "calendar": calendar})
    made = project.after(30)
    assert project.texas.replicas == replicas
    assert ("Nothing could wake it: slackwater-hold-chat is not deployed" in made.reason) == bool(replicas)


@pytest.mark.parametrize(("calendar", "in_the_end"), [([], "drain"), ([{"replicas": 0}], "sleep")])
def test_requests_in_flight_put_off_zero(project, calendar, in_the_end):
    with server.running(queued=1) as replica:
        project.texas.address = "127.0.0.1"
        project.configure(port=replica.server_port, scaling=ENTRY["scaling"] | {"calendar": calendar})
        assert [project.after(minutes).action for minutes in (30, 9, 1)] == ["drain", "drain", in_the_end]
        replica.settings["queued"] = 0
        project.after(1)
    assert project.texas.replicas == 0


def test_a_site_an_endpoint_or_a_prometheus_that_fails_holds_up_nothing_else(project):
    project.clusters["virginia"].down = True
    project.configure(ENTRY | {"name": "absent", "sites": []}, scaling={"calendar": [{"replicas": 4}]})
    with serve(lambda _: Response("<h1>Who are you?</h1>", 401)) as prometheus:
        project.metrics = SitePrometheus(prometheus.url, password="hunter2")
        done = project.round()
    assert {name: made.action for name, made in done.decisions.items()} == {"chat": "scale_up", "absent": "fail"}
    assert prometheus.requests[0].headers["Authorization"] == "Bearer hunter2"
    problems = "\n".join(done.problems)
    assert "chat at virginia: The cluster does not answer" in problems
    assert "Check its credentials" in problems
    assert "hunter2" not in problems


def test_an_endpoint_that_has_left_the_fleet_gives_its_gpus_back(project):
    project.after(5, requests=1)
    project.configure(name="other")
    project.round()
    assert (project.held().booked, project.held().kept) == (0, 0)


@pytest.fixture
def run_task(project, monkeypatch):
    def run_task(**conf):
        form = {name: param.value for name, param in import_module("dags.slackwater_scale_endpoints").FORM.items()}
        monkeypatch.setattr(scaling, "get_current_context", lambda: {"params": form | conf})
        return scaling.autoscale_endpoints()

    monkeypatch.setattr(runtime, "settings", lambda: project.settings)
    monkeypatch.setattr(runtime, "open_ledger", lambda: project.ledger)
    monkeypatch.setattr(runtime, "cluster_of", lambda site: project.clusters[site.name])
    return run_task


def test_the_task_wakes_by_its_form_and_fails_for_what_it_could_not_do(project, run_task):
    project.after(30)
    assert run_task(endpoint="chat", stay="2h") == {"chat": "wake"}
    assert project.stored(demand.wake_of).until == project.now + 2 * HOUR
    with pytest.raises(AirflowFailException, match="stay: 'long' is not a duration"):
        run_task(endpoint="chat", stay="long")
    project.texas.down = True
    with pytest.raises(AirflowException, match="chat at texas"):
        run_task()


@pytest.mark.parametrize("fleet", [{"endpoints": [ENTRY | {"sites": []}]}, {}], ids=["no cluster", "no endpoint"])
def test_with_nothing_to_scale_the_task_skips_and_the_watcher_rests(project, run_task, monkeypatch, fleet):
    project.write_fleet(site("texas", kubernetes_conn_id=None if fleet else "texas"), **fleet)
    monkeypatch.setattr(runtime, "open_ledger", None)
    with pytest.raises(AirflowSkipException):
        run_task()
    assert WakeWatcher().look() == ([], 60)


def test_the_watcher_fires_once_for_a_wake(project, run_task):
    project.after(30)
    watcher = WakeWatcher(clock=lambda: 0)
    assert watcher.look()[0] == []
    wake(project.ledger, "chat")
    assert asyncio.run(anext(WakeTrigger().run())).payload == {"endpoints": ["chat"]}
    assert [watcher.look()[0], watcher.look()[0]] == [["chat"], []]
    assert (run_task(), WakeWatcher().look()[0]) == ({"chat": "wake"}, [])


@pytest.mark.parametrize(
    ("connection", "url"),
    [
        ('{"conn_type": "prometheus", "host": "https://metrics.test/base"}', "https://metrics.test/base"),
        ('{"conn_type": "https", "host": "metrics.test/base", "port": 9009}', "https://metrics.test:9009/base"),
        ("http://metrics.test:9090", "http://metrics.test:9090"),
        ("https://metrics.test", "https://metrics.test"),
        ('{"conn_type": "prometheus"}', "http://inside.test"),
    ],
)
def test_prometheus_is_found_by_the_site_s_connection(project, monkeypatch, connection, url):
    monkeypatch.setenv("AIRFLOW_CONN_METRICS", connection)
    changes = {"prometheus_conn_id": "metrics", "prometheus_url": "http://inside.test"}
    assert scaling.metrics_of(project.ledger.config.fleet.site("texas").model_copy(update=changes)).url == url


def test_a_password_is_not_sent_in_the_clear():
    with pytest.raises(InputError, match="https://"):
        SitePrometheus("http://metrics.test", "user", "hunter2")
