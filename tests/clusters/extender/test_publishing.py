"""What is published. Writing it to real clusters is in tests/cluster/test_scheduling.py."""

import threading
from datetime import timedelta

import pytest
from airflow.sdk.exceptions import AirflowSkipException

from slackwater.batch.forecasting import refresh_forecasts
from slackwater.clusters.energy_signals import signals_now
from slackwater.clusters.publish import PublishResult, node_patches, publish
from slackwater.kube.energy_signals import EnergySignal, PoolSignal, object_name
from slackwater.kube.objects import Cluster
from slackwater.signals.events import GridEvent
from slackwater.signals.kinds import SPOT_AVAILABLE, SPOT_PRICE
from slackwater.signals.store.events import replace_events
from slackwater_airflow.tasks import publishing
from testkit.http import Response, serve
from testkit.projects import HOUR, T0, Project, site
from tests.cluster.harness.control_plane import write_kubeconfig
from tests.clusters.extender.support import REGION, node

PRICE, ZONE, OWN_REGION = "power.price.usd_per_mwh", "topology.kubernetes.io/zone", "slackwater.energy/region"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def now(project):
    with project.ledger.reading() as tx:
        return signals_now(tx)


def test_a_value_is_published_while_it_is_trusted_and_a_missing_one_never(project):
    project.write_fleet(site("texas"), site("virginia", energy="included", rtt_ms={"texas": 31}))
    project.prices("TEXAS", [-12.5, 30])
    project.prices("VIRGINIA", [44], source="generated")
    project.carbon("TEXAS", [0])
    with project.store.write() as tx:
        event = GridEvent(id="e", zone="VIRGINIA", start=T0, end=T0 + HOUR, stress="high", surcharge_usd_per_mwh=100)
        replace_events(tx, "manual", [event], T0)

    texas, virginia = (one.spec() for one in now(project).values())
    assert (texas["priceUsdPerMWh"], texas["carbonGCO2PerKWh"], texas["generated"]) == (-12.5, 0, False)
    assert (texas["timestamp"], texas["expiresAt"]) == ("2030-01-07T00:00:00Z", "2030-01-07T00:15:00Z")
    assert (virginia["priceUsdPerMWh"], virginia["stressLevel"], virginia["generated"]) == (144, "high", True)
    assert (virginia["energy"], texas["rttMs"]["virginia"]) == ("included", 31)
    assert "stressLevel" not in texas
    assert "carbonGCO2PerKWh" not in virginia

    project.now += 7.5 * HOUR
    texas, virginia = now(project).values()
    assert (texas.price_usd_per_mwh, texas.carbon_g_per_kwh) == (30, None)
    assert (virginia.price_usd_per_mwh, virginia.stress_level) == (None, None)


def test_a_spot_pool_has_its_markets_price_availability_and_rate_of_loss(project):
    project.write_fleet(site("texas", pool={"purchase": "spot", "market": "M", "usd_per_gpu_hour": 0.1}))
    (silent,) = now(project)["texas"].pools
    assert (silent.usd_per_gpu_hour, silent.spot_available, silent.preemptions_per_hour) == (None, None, None)

    project.signal("M", SPOT_PRICE, [1.5])
    project.signal("M", SPOT_AVAILABLE, [1, 1, 0, 1, 1, 1, 1, 1, 0, 0], start=T0 - 9 * HOUR)
    refresh_forecasts(project.store, project.ledger.config, T0)
    (pool,) = now(project)["texas"].pools
    assert (pool.usd_per_gpu_hour, pool.spot_available, pool.preemptions_per_hour) == (1.6, False, 2 / (7 + 1))


def test_pools_carry_each_endpoints_profile_and_the_policy(project):
    figures = {"tokens_per_second": 900, "p95_ms": 400, "warmup": "1m", "gpus": 2}
    chat = {"name": "chat", "home": "texas", "slo": {"p95_ms": 800}}
    chat["profile"] = {"version": 1, "gpu_memory_gb": 40, "gpu_types": {"h100": figures}}
    project.write_fleet(site("texas"), site("virginia", rtt_ms={"texas": 30}), endpoints=[chat])
    project.write_policy(extender={"gpu_speeds": {"h100": 2}, "valid_for": "1h"}, endpoints={"weights": {"carbon": 1}})
    virginia = now(project)["virginia"]
    (pool,) = virginia.pools
    assert (pool.speed, pool.endpoints["default/chat"].speed, pool.endpoints["default/chat"].latency_ms) == (
        2,
        450,
        430,
    )
    assert (virginia.scoring.cost_weight, virginia.expires_at - T0) == (0, timedelta(hours=1))


def test_any_site_name_gives_a_legal_and_distinct_object_name():
    names = [object_name(name) for name in ("us-east.1", "US_East", "us_east", "東京", "大阪", "-", "x_" * 31)]
    assert names[0] == "us-east.1"
    assert len(set(names)) == len(names)
    assert all(len(name) <= 63 and object_name(name) == name for name in names)


def labels(nodes, topology=True, **signals):
    return {name: patch["metadata"]["labels"] for name, patch in node_patches(nodes, signals, topology).items()}


def own(**more):
    return EnergySignal(local=True, region="texas", zone="ERCOT North", **more)


@pytest.mark.parametrize(
    ("price", "label", "whole"),
    [(-12.5, "0", "0"), (-0.0, "0", "0"), (42.5, "42.5", "42"), (1e6, "1000000", "1000000")],
)
def test_a_price_is_always_a_legal_label_and_exact_in_the_annotation(price, label, whole):
    patch = node_patches([node("n")], {"texas": own(price_usd_per_mwh=price)})["n"]["metadata"]
    assert (patch["labels"][PRICE], patch["labels"]["power.price.whole_usd_per_mwh"]) == (label, whole)
    assert float(patch["annotations"][PRICE]) == price


def test_topology_labels_are_given_only_where_nobody_else_sets_them():
    assert labels([node("bare")], texas=own())["bare"].items() >= {REGION: "texas", ZONE: "ERCOT-North"}.items()
    cloud = [node("old", "us-east-1", labels={ZONE: "us-east-1a"}), node("new")]
    joining = [node("first", taints=[{"key": "node.cloudprovider.kubernetes.io/uninitialized"}])]
    for patches in (labels(cloud, texas=own()), labels(joining, texas=own()), labels([node("n")], False, texas=own())):
        assert {key for one in patches.values() for key in one} == {OWN_REGION, "slackwater.energy/zone"}


def test_sites_that_share_a_cluster_are_told_apart_and_a_node_of_neither_is_cleared():
    def pool(hall, **more):
        return PoolSignal(name="gpus", node_selector={"hall": hall}, **more)

    nodes = [
        node("by-region", "ohio"),
        node("by-pool", labels={"hall": "a"}),
        node("no-gpu", "texas", gpus=0, labels={"hall": "a"}),
        node("left", labels={OWN_REGION: "gone", PRICE: "9"}),
        node("by-hand", labels={PRICE: "9"}),
    ]
    texas = own(pools=[pool("a", watts_per_gpu=612.6, spot_available=True)])
    found = labels(nodes, False, texas=texas, ohio=EnergySignal(local=True, pools=[pool("b")]))
    assert found["by-region"] == {OWN_REGION: "ohio"}
    assert found["by-pool"].items() >= {OWN_REGION: "texas", "gpu.power.watts": "613", "spot.available": "true"}.items()
    assert "gpu.power.watts" not in found["no-gpu"]
    assert found["left"] == {OWN_REGION: None, PRICE: None}
    assert "by-hand" not in found


def test_a_cluster_that_hangs_holds_up_no_other(project, tmp_path):
    project.write_fleet(site("texas", kubernetes_conn_id="slow"), site("virginia", kubernetes_conn_id="quick"))
    written = threading.Event()

    def hangs_until_the_other_is_written(request):
        assert written.wait(60)
        return Response({"message": "etcd is down"}, 500)

    def works(request):
        if request.method == "POST":
            written.set()
        return Response({"metadata": {"resourceVersion": "1"}, "items": []})

    with serve(hangs_until_the_other_is_written) as slow, serve(works) as quick:
        for name, server in {"slow": slow, "quick": quick}.items():
            write_kubeconfig(tmp_path / name, {"server": server.url}, "token")
        done = publish(project.ledger, lambda site: Cluster.open(tmp_path / site.kubernetes_conn_id))
    assert done["virginia"] == PublishResult(signals_written=2)
    assert "500: etcd is down" in done["texas"].problems[0]


def test_the_task_skips_where_no_site_has_a_cluster(project, monkeypatch):
    monkeypatch.setenv("SLACKWATER_HOME", str(project.settings.home))
    with pytest.raises(AirflowSkipException):
        publishing.publish_signals()
