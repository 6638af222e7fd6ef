"""The drills of what starts by itself: a spot notice, the product's own drills, and a request at zero."""

import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import urllib3
import yaml

from slackwater.common.times import utcnow
from slackwater.endpoints.autoscaling.store import state_of
from slackwater.endpoints.store.replicas import decisions_on
from slackwater.kube.objects import HTTP_ROUTE
from testkit.projects import MINUTE
from tests.cluster.live.rig import WATCH, no_failures
from tests.cluster.moves import whole_at
from tests.cluster.serving.test_eviction import NOTICE, SPOT, tainted
from tests.endpoints.autoscaling.worlds import has_had
from tests.signals.power.test_prometheus import serving as prometheus

EVICTION, DRILL, SCALE = (f"slackwater_{name}" for name in ("spot_eviction", "drill", "scale_endpoints"))


@contextmanager
def unpaused(rig, *dag_ids):
    try:
        for dag_id in dag_ids:
            (rig.live.start_watcher if dag_id in (EVICTION, SCALE) else rig.live.airflow.unpause)(dag_id)
        yield
    finally:
        for dag_id in dag_ids:
            rig.live.pause(dag_id)


def change_site(rig, name, changes):
    path = rig.live.project.settings.fleet_path
    fleet = yaml.safe_load(path.read_text())
    fleet["sites"] = [site | changes(site) if site["name"] == name else site for site in fleet["sites"]]
    path.write_text(yaml.safe_dump(fleet))


@contextmanager
def gateway_metrics(rig, conn_id):
    """A Prometheus that scrapes Traefik, as that of the home site."""
    with (
        tempfile.TemporaryDirectory() as folder,
        prometheus(Path(folder), rig.gateway.admin_url.removeprefix("http://")) as url,
    ):
        rig.live.airflow.api("POST", "connections", {"connection_id": conn_id, "conn_type": "prometheus", "host": url})
        change_site(rig, "texas", lambda _: {"prometheus_conn_id": conn_id})
        yield


def send_all_to(served, site):
    def weighted(route):
        (rule,) = route["spec"]["rules"]
        backends = [one | {"weight": 100 * (one["name"] == served.backends[site])} for one in rule["backendRefs"]]
        return {"spec": {"rules": [rule | {"backendRefs": backends}]}}

    served.api["texas"].change(HTTP_ROUTE, served.name, weighted, served.namespace)


def ask(rig, served):
    return urllib3.request("GET", f"{rig.gateway.url}/health", headers={"Host": f"{served.name}.test"}, timeout=30)


def seconds(start, end):
    return round((end - start).total_seconds())


def spot_eviction(rig):
    """It serves from Virginia, whose one node gets a notice. The node is taken once the traffic has left."""
    virginia = rig.clusters["virginia"]
    with rig.endpoint({"home": "virginia"}, replicas={"virginia": 1}) as chat, unpaused(rig, EVICTION):
        change_site(rig, "virginia", lambda site: {"pools": [*site["pools"], SPOT]})
        send_all_to(chat, "virginia")
        rig.wait_for(lambda: ask(rig, chat).status == 200, "the route to Virginia")
        (doomed,) = chat.ready("virginia")
        with chat.load(rate=20) as load:
            load.next(500)  # Long enough for the triggerer to have started its watcher.
            with tainted(chat.api["virginia"], virginia.node, NOTICE):
                noticed_at = utcnow()
                rig.reached(chat, 0, "drain")
                left = load.next(20).keys() == {"texas"}
                virginia.core.delete_namespaced_pod(doomed.name, chat.namespace, grace_period_seconds=0)
            ended = rig.ended(chat, 0)
        at = whole_at(chat)
        with rig.live.project.store.read() as tx:
            answered = decisions_on(tx, chat.name, "eviction")[-1]
    shifted = next(line for line in ended.journal if line.step == "shift-100")
    figures = {"requests": load.requests, "failed": len(load.failures), "state": ended.state}
    times = {"answer": answered.made_at, "migration": ended.started_at, "shifted": shifted.ended_at}
    figures |= {f"notice_to_{name}": seconds(noticed_at, when) for name, when in times.items()}
    met = {"the traffic left before the node": left, "the move was urgent": ended.settings.urgent}
    return met | {"it is whole in Texas": (ended.state, at) == ("moved", "texas")} | no_failures(load), figures


def drill_command(rig):
    airflow = rig.live.airflow
    with rig.endpoint() as chat, chat.load(rate=15) as load, unpaused(rig, WATCH):
        command = ["slackwater", "drill", "bad-canary", "--follow", "10m"]
        done = subprocess.run(command, env=airflow.environment, capture_output=True, text=True, check=False)
        if done.returncode:
            return {"the command succeeded": False}, {"said": repr(done.stdout + done.stderr)}
        ended, at = rig.ended(chat, 0), whole_at(chat)
    figures = {"requests": load.requests, "failed": len(load.failures), "at": ended.outcome.split(":")[0]}
    return {"it rolled back whole": (ended.state, at) == ("rolled_back", "texas")} | no_failures(load), figures


def drill_dag(rig):
    """The endpoint leaves for the drill's event, and comes home when the drill has ended that."""
    with rig.endpoint() as chat, chat.load(rate=15) as load, unpaused(rig, WATCH, DRILL):
        run_id = rig.live.airflow.trigger(DRILL, {"drill": "grid-stress", "site": "texas", "follow": "10m"})
        there = rig.ended(chat, 0)
        state, report = rig.live.finish(DRILL, run_id), rig.live.xcom(DRILL, run_id, "report", "report")
        if state != "success":
            return {"the run succeeded": False}, {"said": repr(report)}
        back, at = rig.ended(chat, 1), whole_at(chat)
    figures = {"requests": load.requests, "failed": len(load.failures), "served_away": load.served_by()["virginia"]}
    return {
        "it moved and came back": (there.state, back.state, at) == ("moved", "moved", "texas"),
        "both moves name the drill": there.drill == back.drill is not None,
        "the report says that it passed": "The drill passed" in report,
    } | no_failures(load), figures


def wake(rig):
    """With no holding proxy. A client retries twice a second, and Prometheus scrapes Traefik every second."""
    project, airflow = rig.live.project, rig.live.airflow
    entry = {"replicas": {"min": 0, "max": 2}, "scaling": {"gateway": {"type": "traefik"}}}

    def stored(read, *more):
        with project.store.read() as tx:
            return read(tx, chat.name, *more)

    def watcher_runs():
        return airflow.api("GET", f"dags/{SCALE}/dagRuns?run_type=asset_triggered")["dag_runs"]

    with rig.endpoint(entry, replicas={}) as chat, gateway_metrics(rig, chat.name):
        has_had(project, chat.name, [0] * 130, until=project.clock() + 10 * MINUTE)
        with unpaused(rig, SCALE):
            rig.wait_for(lambda: stored(state_of).listening, "a round to find it at zero")
            time.sleep(10)  # For the triggerer to take the watcher up.
            began, asked_at, first = time.monotonic(), utcnow(), ask(rig, chat).status
            rig.wait_for(lambda: ask(rig, chat).status == 200, "an answer")
            figures = {"first_status": first, "request_to_answer": round(time.monotonic() - began)}
            woken = next(one for one in stored(decisions_on, "scale") if one.action == "wake")
            rig.wait_for(watcher_runs, "the watcher's run, which queues behind any scheduled one")
            runs = watcher_runs()
            figures |= {"request_to_wake": seconds(asked_at, woken.made_at), "runs_by_the_watcher": len(runs)}
            by_form = rig.live.finish(SCALE, airflow.trigger(SCALE, {"endpoint": chat.name, "replicas": 2}))
            replicas = chat.workload("texas").size().replicas
    return {
        "the first request found no replica": first == 503,
        "the form set two replicas": (by_form, replicas) == ("success", 2),
    }, figures


DRILLS = {
    "spot-eviction": spot_eviction,
    "drill-command": drill_command,
    "drill-dag": drill_dag,
    "wake": wake,
}
