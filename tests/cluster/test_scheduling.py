"""Publishing under Airflow's shipped rights, and the shipped second scheduler under its own."""

import itertools
import json
import os
import socket
from contextlib import ExitStack, closing

import pytest
import requests
import yaml
from airflow.sdk.exceptions import AirflowException

from slackwater.clusters.manifests import scheduler
from slackwater.clusters.manifests.energy_signal import energy_signal_crd
from slackwater.clusters.publish import PublishResult, publish
from slackwater.common.times import utcnow
from slackwater.config.endpoints import OwnPods
from slackwater.kube.energy_signals import read_signals
from slackwater.kube.objects import ENERGY_SIGNAL, NODE, POD
from slackwater.signals.events import GridEvent
from slackwater.signals.kinds import SPOT_AVAILABLE, SPOT_PRICE
from slackwater.signals.store.events import replace_events
from slackwater_airflow.execution import runtime
from slackwater_airflow.tasks import publishing
from testkit.projects import HOUR, MINUTE, site
from testkit.tools import STATE_VARIABLE, FixtureError, tool, wait_for
from tests.cluster.crds import CRD
from tests.cluster.harness.access import created, kubeconfig_of
from tests.cluster.harness.processes import Processes
from tests.clusters.extender.support import REGION, extender, pod

PRICE = "power.price.usd_per_mwh"
CRD_NAME = energy_signal_crd()["metadata"]["name"]


def add_crd(region):
    region.kubectl("apply", "--validate=strict", "-f", "-", stdin=json.dumps(energy_signal_crd()))
    wait_for(lambda: region.cluster().snapshot(ENERGY_SIGNAL)[1], "EnergySignals to be served")


def remove_crd(region):
    region.cluster().delete(CRD, CRD_NAME)
    wait_for(lambda: region.cluster().get(CRD, CRD_NAME) is None, "the CRD to go")


@pytest.fixture(autouse=True)
def _leave_no_signal(clusters):
    before = {name: region.cluster().get(NODE, region.node)["metadata"] for name, region in clusters.items()}
    yield
    for name, region in clusters.items():
        cluster = region.cluster()
        for signal in read_signals(cluster):
            cluster.delete(ENERGY_SIGNAL, signal)
        added = cluster.get(NODE, region.node)["metadata"]["labels"].keys() - before[name]["labels"].keys()
        cluster.patch(NODE, region.node, {"metadata": {"labels": dict.fromkeys(added), "annotations": {PRICE: None}}})


def stress(project, zone):
    now = project.clock()
    with project.store.write() as tx:
        event = GridEvent(id="e", zone=zone, start=now, end=now + HOUR, stress="high")
        replace_events(tx, "manual", [event], now)


def test_every_cluster_gets_every_signal_and_loses_what_is_stale(clusters, project, monkeypatch):
    texas, virginia = clusters.values()
    add_crd(texas)
    remove_crd(virginia)
    spot = {"purchase": "spot", "market": "M"}
    sites = [
        site("texas", pool=spot, kubernetes_conn_id="k8s_texas"),
        site("virginia", kubernetes_conn_id="k8s_virginia"),
    ]
    project.write_fleet(site("Lost_Site", kubernetes_conn_id="absent"), *sites)
    project.now = utcnow() - MINUTE
    project.prices("TEXAS", [-12.5])
    project.prices("VIRGINIA", [48.25])
    project.carbon("TEXAS", [310])
    project.signal("M", SPOT_AVAILABLE, [1])
    stress(project, "TEXAS")

    def metadata(region):
        return region.cluster().get(NODE, region.node)["metadata"]

    monkeypatch.setenv("SLACKWATER_HOME", str(project.settings.home))
    with pytest.raises(AirflowException, match=r"(?s)Lost_Site: Connecting.*virginia: EnergySignals: .* lacks the CRD"):
        publishing.publish_signals()
    wanted = {PRICE: "0", "power.stress": "high", "spot.available": "true", "gpu.power.watts": "800", REGION: "texas"}
    assert metadata(texas)["labels"].items() >= (wanted | {"slackwater.energy/zone": "TEXAS"}).items()
    assert (metadata(texas)["annotations"][PRICE], metadata(virginia)["labels"][PRICE]) == ("-12.5", "48.25")
    header, row = (line.split() for line in texas.kubectl("get", "energysignal", "texas").splitlines())
    assert header[:5] == ["NAME", "USD/MWH", "GCO2/KWH", "STRESS", "UPDATED"]
    assert row[:4] == ["texas", "-12.5", "310", "high"]

    add_crd(virginia)
    texas.cluster().create(ENERGY_SIGNAL, {"metadata": {"name": "by-hand"}, "spec": {"priceUsdPerMWh": 1}})
    project.write_fleet(*sites)
    project.now = utcnow()
    assert publish(project.ledger, runtime.cluster_of) == {
        "texas": PublishResult(0, 1, 0),
        "virginia": PublishResult(2, 0, 0),
    }
    assert [(name, one.local) for name, one in read_signals(virginia.cluster()).items()] == [
        ("texas", False),
        ("virginia", True),
    ]
    project.now += MINUTE
    assert publish(project.ledger, runtime.cluster_of) == {"texas": PublishResult(), "virginia": PublishResult()}
    project.now += 5 * MINUTE
    assert publish(project.ledger, runtime.cluster_of)["texas"] == PublishResult(signals_written=2)

    project.now += 8 * HOUR
    assert publish(project.ledger, runtime.cluster_of)["texas"] == PublishResult(2, 0, 1)
    assert not {PRICE, "power.stress", "spot.available"} & {*metadata(texas)["labels"], *metadata(texas)["annotations"]}
    left = read_signals(texas.cluster())
    assert list(left) == ["by-hand", "texas", "virginia"]
    assert not {"priceUsdPerMWh", "carbonGCO2PerKWh", "stressLevel"} & left["texas"].spec().keys()

    wrong = {"kind": "EnergySignal", "metadata": {"name": "x"}, "spec": {"stressLevel": "dire"}}
    with pytest.raises(FixtureError, match='supported values: "low", "medium", "high"'):
        texas.kubectl("create", "-f", "-", stdin=json.dumps(wrong | {"apiVersion": ENERGY_SIGNAL.api_version}))


@pytest.fixture
def second_scheduler(clusters, tmp_path):
    """The Deployment's two containers as processes, with its account and its ConfigMap. Gives the extender."""
    region, port = clusters["texas"], free_port()
    *objects, deployment = scheduler.scheduler_objects(OwnPods(namespace=region.namespace), port)
    region.kubectl("apply", "--dry-run=server", "--validate=strict", "-f", "-", stdin=json.dumps(deployment))
    add_crd(region)
    with ExitStack() as stack:
        stack.enter_context(created(region, objects))
        kubeconfig = kubeconfig_of(region, scheduler.NAME, region.namespace)
        config = yaml.safe_load(objects[-1]["data"]["scheduler.yaml"])
        (tmp_path / "config").write_text(json.dumps(config | {"clientConnection": {"kubeconfig": str(kubeconfig)}}))
        processes = stack.enter_context(closing(Processes()))
        processes.start(tmp_path / "scheduler.log", tool("kube-scheduler"), config="config", secure_port=0)
        yield stack.enter_context(extender(kubeconfig, tmp_path / "extender.log", port))
    region.kubectl("delete", "lease", scheduler.NAME, "--ignore-not-found")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def place(region, name, annotations=None):
    """The pretend node that the second scheduler gives a new pod."""
    cluster, manifest = region.cluster(), pod(annotations, name=name)
    manifest["spec"] |= {"schedulerName": scheduler.SCHEDULER_NAME, "nodeSelector": {"pretend": "yes"}}
    manifest["spec"]["containers"][0]["resources"]["requests"] = {"cpu": "4", "memory": "32Gi"}
    cluster.create(POD, manifest, region.namespace)
    return wait_for(lambda: cluster.get(POD, name, region.namespace)["spec"].get("nodeName"), f"{name} to be placed")


def test_pods_take_the_cheaper_pool_follow_a_flip_and_outlive_the_extender(clusters, project, second_scheduler):
    region, (process, url) = clusters["texas"], second_scheduler
    count = itertools.count()
    seats = {"steady": "west", "spot": "west", "east": "east"}
    for name, where in seats.items():
        region.add_node(name, gpus=16, labels={REGION: where, "pool": name, "pretend": "yes"})

    def pool(name, **more):
        return {"name": name, "gpu": "H100", "gpus": 16, "watts_per_gpu": 700, "node_selector": {"pool": name}, **more}

    def landing(expected=None, annotations=None):
        """Where three pods go, once the extender has seen enough to favour the expected node."""
        asking = {"Pod": pod(annotations), "NodeNames": list(seats)}
        if expected:
            best = {"Host": expected, "Score": 10}
            wait_for(lambda: [best] == top(requests.post(f"{url}/prioritize", json=asking, timeout=60)), expected)
        return {place(region, f"placed-{next(count)}", annotations) for _ in range(3)}

    def top(reply):
        return [one for one in reply.json() if one["Score"] == 10]

    def publish_prices(west, east, spot):
        project.now += MINUTE
        project.prices("WEST", [west])
        project.prices("EAST", [east])
        project.signal("M", SPOT_PRICE, [spot])
        assert not publish(project.ledger, runtime.cluster_of)["west, east"].problems

    rented = {"purchase": "on-demand", "usd_per_gpu_hour": 2}
    west = [pool("steady", **rented), pool("spot", purchase="spot", market="M")]
    project.write_fleet(
        site("west", pools=west, kubernetes_conn_id="k8s_texas"),
        site("east", pools=[pool("east", **rented)], kubernetes_conn_id="k8s_texas"),
    )
    project.now = utcnow() - 5 * MINUTE

    publish_prices(west=30, east=90, spot=0.8)
    assert landing("spot") == {"spot"}
    publish_prices(west=30, east=90, spot=2.5)
    assert landing("steady") == {"steady"}
    publish_prices(west=90, east=-10, spot=2.5)
    assert landing("east") == {"east"}

    stress(project, "EAST")
    publish_prices(west=5000, east=-10, spot=2.5)
    assert landing("steady", {"llm.migration.tolerant": "true"}) == {"steady"}
    assert landing("east") == {"east"}
    assert requests.get(f"{url}/healthz", timeout=60).json()["status"] == "ok"

    process.kill()
    process.wait()
    assert landing() <= seats.keys()


@pytest.mark.skipif(STATE_VARIABLE not in os.environ, reason="The node needs this machine's kube-scheduler.")
def test_the_shipped_deployment_places_a_pod_by_hand_written_signals(clusters):
    """As shipped, but for one replica, and with the scheduler's program mounted in the place of its image."""
    region = clusters["texas"]
    cluster, image = region.cluster(), region.slackwater_image()
    objects = scheduler.scheduler_objects(OwnPods(namespace=region.namespace, image=image, scheduler_image=image))
    objects[-1]["spec"]["replicas"], spec = 1, objects[-1]["spec"]["template"]["spec"]
    spec["nodeName"] = region.node
    spec["volumes"].append({"name": "program", "hostPath": {"path": str(tool("kube-scheduler"))}})
    spec["containers"][0]["volumeMounts"].append({"name": "program", "mountPath": "/bin/kube-scheduler"})
    add_crd(region)
    for name, price in {"cheap": 20, "dear": 90}.items():
        region.add_node(name, labels={REGION: name, "pretend": "yes"})
        cluster.create(ENERGY_SIGNAL, {"metadata": {"name": name}, "spec": {"priceUsdPerMWh": price}})

    def own_pods():
        return cluster.list(POD, region.namespace, labels=f"app.kubernetes.io/name={scheduler.NAME}")

    def is_ready(own):
        return any((one["type"], one["status"]) == ("Ready", "True") for one in own["status"].get("conditions", []))

    def log():
        ready = [one for one in own_pods() if is_ready(one)]
        return region.kubectl("logs", ready[0]["metadata"]["name"], "-c", "extender") if ready else ""

    try:
        with created(region, objects):
            wait_for(lambda: "Serving" in log(), "the scheduler's pod to be ready")
            assert place(region, "by-hand") == "cheap"
            assert "best is cheap" in log()
    finally:
        region.core.delete_collection_namespaced_pod(region.namespace, grace_period_seconds=0)
        wait_for(lambda: not own_pods(), "the scheduler's pod to go")
        region.kubectl("delete", "lease", scheduler.NAME, "--ignore-not-found")
