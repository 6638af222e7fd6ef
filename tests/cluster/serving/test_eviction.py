"""Spot notices and discovery on real clusters. No cloud takes a node here: the tests set its taints and events."""

import asyncio
import queue
import threading
import time
from contextlib import contextmanager, suppress

import pytest

from slackwater.config import Site
from slackwater.endpoints import STAGES
from slackwater.endpoints.discovery import discover
from slackwater.endpoints.migration.driver import MigrationDriver
from slackwater.endpoints.migration.opening import MoveRequest, open_migration
from slackwater.endpoints.migration.steps import perform
from slackwater.endpoints.placement.eviction import respond
from slackwater.endpoints.spot_notices import EVICTED, exposure
from slackwater.endpoints.store import replicas
from slackwater.kube.objects import DEPLOYMENT, ENDPOINT_SLICE, EVENT, NODE, POD, Cluster
from slackwater_airflow.execution import runtime
from slackwater_airflow.triggers.eviction import EvictionTrigger
from testkit.tools import wait_for
from tests.cluster.moves import whole_at
from tests.cluster.pod_jobs import fleet_sites
from tests.cluster.serving.gateway import SERVICE_NAME

SPOT = {"name": "spot", "gpu": "H100", "gpus": 8, "watts_per_gpu": 700, "purchase": "spot", "market": "texas"}
SPOT["node_selector"] = {"karpenter.sh/capacity-type": "spot"}
NOTICE = {"key": "aws-node-termination-handler/spot-itn", "effect": "NoSchedule"}


@pytest.fixture
def as_airflow(clusters):
    apis = {name: Cluster.open(region.airflow_kubeconfig) for name, region in clusters.items()}
    return lambda site: apis[site.name]


def write(project, clusters, *entries, mode="act"):
    texas, virginia = fleet_sites(clusters)
    texas |= {"rtt_ms": {"virginia": 30}, "pools": [*texas["pools"], SPOT]}
    project.write_fleet(texas, virginia, endpoints=list(entries))
    project.write_policy(endpoints={"mode": mode})
    return project.ledger


@contextmanager
def watcher():
    """The trigger in an event loop of its own. Gives the queue of what it fires."""
    fired, loop = queue.Queue(), asyncio.new_event_loop()

    async def listen():
        with suppress(asyncio.CancelledError):
            async for event in EvictionTrigger().run():
                fired.put(event.payload)
        await asyncio.sleep(0)

    task = loop.create_task(listen())
    thread = threading.Thread(target=loop.run_until_complete, args=(task,))
    thread.start()
    try:
        yield fired
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join()
        loop.close()


@contextmanager
def tainted(api, node, taint):
    def set_taints(edit):
        api.change(NODE, node, lambda found: {"spec": {"taints": edit(found["spec"].get("taints", []))}})

    set_taints(lambda taints: [*taints, taint])
    try:
        yield
    finally:
        set_taints(lambda taints: [one for one in taints if one["key"] != taint["key"]])


def test_a_doomed_pod_serves_until_another_is_ready_and_no_request_fails(
    project, clusters, deploy, as_airflow, monkeypatch
):
    chat = deploy()
    api, (doomed,) = chat.api["texas"], chat.ready("texas")
    monkeypatch.setattr(runtime, "settings", lambda: project.settings)
    monkeypatch.setattr(runtime, "cluster_of", as_airflow)
    observing = write(project, clusters, chat.entry(), mode="observe")

    def in_service():
        slices = api.list(ENDPOINT_SLICE, chat.namespace, labels=f"{SERVICE_NAME}={chat.name}")
        return {one["targetRef"]["name"] for part in slices for one in part.get("endpoints") or []}

    with watcher() as fired, chat.load(rate=20) as load:
        load.next(20)
        assert fired.empty()
        with tainted(api, clusters["texas"].node, NOTICE):
            noticed_at = time.monotonic()
            assert [pod["pod"] for pod in fired.get(timeout=60)["pods"]] == [doomed.name]
            print(f"The watcher fired {time.monotonic() - noticed_at:.1f} s after the taint.")
            assert (respond(observing, as_airflow).orders, len(chat.workload("texas").pods())) == ([], 1)

            ledger = write(project, clusters, chat.entry())
            orders = respond(ledger, as_airflow).orders
            assert [(order.target, order.urgent) for order in orders] == [("virginia", True)]
            assert respond(ledger, as_airflow).orders == orders
            wait_for(lambda: len(chat.workload("texas").pods()) == 2, "a replacement")
            assert load.next(10).keys() == {"texas"}

        fired.get(timeout=120)
        began = time.monotonic()
        assert respond(ledger, as_airflow, ["texas"]).actions == {chat.name: "shift"}
        wait_for(lambda: doomed.name not in in_service(), "the pod to leave its Service")
        print(f"The pod left its Service {time.monotonic() - began:.1f} s after the answer began.")
        withdrawn = api.get(POD, doomed.name, chat.namespace)
        load.next(40)
        clusters["texas"].core.delete_namespaced_pod(doomed.name, chat.namespace, grace_period_seconds=0)
        load.next(40)

    assert load.failures == []
    assert NOTICE["key"] in withdrawn["metadata"]["annotations"][EVICTED]
    assert withdrawn["spec"]["activeDeadlineSeconds"] >= 300
    assert (len(chat.ready("texas")), chat.workload("texas").size().replicas) == (1, 1)


def test_with_no_pod_left_the_traffic_goes_to_another_site(project, clusters, deploy, as_airflow):
    chat = deploy()
    (doomed,) = chat.ready("texas")
    ledger = write(project, clusters, chat.entry())
    with chat.load(rate=20) as load, tainted(chat.api["texas"], clusters["texas"].node, NOTICE):
        began = time.monotonic()
        (order,) = respond(ledger, as_airflow).orders
        opening = open_migration(ledger, MoveRequest.from_form(order.conf()), "dag", order.run_id, as_airflow)
        driver = MigrationDriver(
            ledger,
            opening.migration.id,
            lambda attempt: perform(chat.api[attempt.step.site], attempt.order),
            lambda at: chat.api[at.name],
        )
        driver.advance(STAGES[-1])
        assert driver.settle("").state == "moved"
        print(f"The move was over {time.monotonic() - began:.1f} s after the answer began.")
        assert respond(ledger, as_airflow).actions == {chat.name: "shift"}
        clusters["texas"].core.delete_namespaced_pod(doomed.name, chat.namespace, grace_period_seconds=0)
        assert load.next(20).keys() == {"virginia"}

    assert (load.failures, whole_at(chat)) == ([], "virginia")


def test_consolidation_is_no_notice_but_an_interruption_a_drain_and_a_lost_node_are(clusters, deploy, as_airflow):
    texas, chat = clusters["texas"], deploy(routed=False, replicas={})
    api, site = chat.api["texas"], Site(name="texas", energy="included", pools=[SPOT])
    texas.add_node("spot-1", labels=SPOT["node_selector"])
    api.patch(DEPLOYMENT, chat.name, {"spec": {"template": {"spec": {"nodeName": "spot-1"}}}}, chat.namespace)
    chat.scale("texas", 1, wait=False)
    (pod,) = wait_for(chat.workload("texas").pods, "the pod")
    workload = chat.workload("texas")
    workload.cluster = as_airflow(site)

    def notices(nodes=None):
        return [one.notice for one in exposure(workload, site, nodes).interrupted if one.replica.name == pod.name]

    try:
        assert notices({"spot-1": None}) == ["Node spot-1 has been deleted."]
        with tainted(api, "spot-1", {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}):
            assert notices() == []
            about = {"involvedObject": {"kind": "Node", "name": "spot-1"}, "reason": "SpotInterrupted"}
            api.create(EVENT, {"metadata": {"name": chat.name}} | about, "default")
            assert notices() == ["Node spot-1 has the event SpotInterrupted."]
            api.delete(EVENT, chat.name, "default")
        api.delete(POD, pod.name, chat.namespace)
        assert notices() == []
        api.patch(NODE, "spot-1", {"spec": {"unschedulable": True}})
        assert notices() == ["It is being removed from spot node spot-1."]
    finally:
        chat.scale("texas", 0, wait=False)
        wait_for(lambda: all(one.leaving for one in workload.pods()), "the scale-down")
        texas.remove_node("spot-1")


def test_annotated_endpoints_are_found_kept_through_an_outage_and_forgotten(project, clusters, deploy, as_airflow):
    chat, broken = deploy(routed=False, replicas={}), deploy(routed=False, replicas={})
    ledger = write(project, clusters)

    def annotate(served, slo):
        notes = {"llm.slo.latency_p95_ms": slo, "slackwater/home": "texas"}
        for api in served.api.values():
            api.patch(DEPLOYMENT, served.name, {"metadata": {"annotations": notes}}, served.namespace)

    def known():
        with project.store.read() as tx:
            return replicas.known_endpoints(tx, ledger.config.fleet)

    annotate(chat, "800")
    annotate(broken, "fast")
    (problem,) = discover(ledger, as_airflow).problems
    assert (broken.name in problem, known()[chat.name].allowed_sites) == (True, ("texas", "virginia"))

    for served in (chat, broken):
        annotate(served, None)
    unreachable = discover(ledger, lambda site: as_airflow(site) if site.name == "texas" else Cluster.open("missing"))
    assert (len(unreachable.problems), list(known())) == (1, [chat.name])
    assert (discover(ledger, as_airflow).forgotten, known()) == ([chat.name], {})
