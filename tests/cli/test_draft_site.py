"""`slackwater draft-site`, against a server that lists nodes."""

import json

import pytest
from typer.testing import CliRunner

from slackwater.cli import app
from slackwater.config import load_fleet
from slackwater.config.catalogue import find_gpu
from testkit.http import Response, serve
from testkit.tools import CHECKOUT

GPU, TYPE, GKE = "nvidia.com/gpu", "node.kubernetes.io/instance-type", "cloud.google.com/gke-"


def node(labels, offers, name="a", cloud=None, taints=()):
    spec = {"taints": [{"key": key, "effect": effect} for key, effect in taints]}
    spec |= {"providerID": f"{cloud}:///{name}"} if cloud else {}
    allocatable = {"memory": "200Gi"} | (offers if isinstance(offers, dict) else {GPU: offers})
    status = {"allocatable": {key: str(amount) for key, amount in allocatable.items()}}
    return {"metadata": {"name": name, "labels": labels}, "spec": spec, "status": status}


def nvidia(product, **more):
    return {f"{GPU}.{key}": str(value) for key, value in {"product": product, **more}.items()}


@pytest.fixture(scope="module")
def cluster():
    nodes = []
    with serve(lambda _: Response({"items": nodes, "metadata": {}})) as server:
        yield server.url, nodes


@pytest.fixture
def run(cluster, tmp_path):
    url, served = cluster
    contexts = [{"name": name, "context": {"cluster": "a", "user": "a"}} for name in ("other", "Ohio")]
    kubeconfig = {"clusters": [{"name": "a", "cluster": {"server": url}}], "contexts": contexts}
    kubeconfig |= {"current-context": "other", "users": [{"name": "a", "user": {}}]}
    (tmp_path / "config").write_text(json.dumps(kubeconfig))

    def run(*nodes):
        served[:] = nodes
        return CliRunner().invoke(app, ["draft-site", "--kubeconfig", str(tmp_path / "config"), "--context", "Ohio"])

    return run


@pytest.fixture
def pools(run, tmp_path):
    """The pools of a draft that has no doubts, once it is pasted into the shipped fleet."""

    def pools(*nodes):
        result = run(*nodes)
        assert (result.exit_code, result.stderr) == (0, "")
        shipped = (CHECKOUT / "include/config/fleet.yaml").read_text()
        (tmp_path / "fleet.yaml").write_text(shipped.replace("\nsites:\n", f"\nsites:\n{result.stdout}"))
        return load_fleet(tmp_path / "fleet.yaml").site("ohio").pools

    return pools


def test_a_drafted_site_can_be_pasted_into_the_shipped_fleet(pools):
    (pool,) = pools(*[node(nvidia("NVIDIA-L4"), 4)] * 2)
    assert (pool.gpus, pool.gpus_per_node, pool.watts_per_gpu, pool.memory_gb_per_node) == (8, 4, 72, 200)
    assert (pool.node_selector, pool.purchase) == (nvidia("NVIDIA-L4"), "owned")


@pytest.mark.parametrize(
    ("product", "watts"),
    [
        ("NVIDIA-A10", 150),
        ("NVIDIA-A10G", 300),
        ("NVIDIA-A100-PCIE-40GB", 250),
        ("NVIDIA-A100-80GB-PCIe", 300),
        ("NVIDIA-H100-80GB-HBM3", 700),
        ("NVIDIA-H100-PCIe", 350),
        ("NVIDIA-GB200", 1200),
        ("NVIDIA-RTX-A4000", 140),
        ("RTX6000Ada", 300),
        ("NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition", 600),
        ("NVIDIA-T400-4GB", None),
        ("NVIDIA-RTX-A1000", None),
        ("NVIDIA-GeForce-RTX-4090-Laptop-GPU", None),
    ],
)
def test_only_whole_names_match(product, watts):
    assert getattr(find_gpu(product), "watts", None) == watts


MI300X = {"amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM"}
NODES = {
    "eks": ({TYPE: "g6e.12xlarge"}, 4, [("L40S", 350, 48)]),
    "aks": (
        {TYPE: "standard_nc48ads_a100_v4", "karpenter.azure.com/sku-gpu-name": "A100"},
        2,
        [("A100-PCIe", 300, 80)],
    ),
    "gke": ({f"{GKE}accelerator": "nvidia-tesla-a100"}, 2, [("A100", 400, 40)]),
    "own label": ({"example.com/gpu-model": "a40"}, 2, [("A40", 300, 48)]),
    "larger memory": (nvidia("NVIDIA-RTX-A2000-12GB", memory=12282), 1, [("RTX-A2000", 70, 12)]),
    "time-slices": (nvidia("Tesla-T4-SHARED", count=2, replicas=4), 8, [("T4-1of4", 17.5, 4)]),
    "renamed slices": (
        nvidia("NVIDIA-L4", count=2, replicas=3),
        {GPU: 1, f"{GPU}.shared": 3},
        [("L4", 72, 24), ("L4-1of3", 24, 8)],
    ),
    "unlabelled slices": ({TYPE: "g5.xlarge"}, 10, [("A10G-1of10", 30, 2.4)]),
    "gke slices": (
        {f"{GKE}accelerator": "nvidia-l4", f"{GKE}max-shared-clients-per-gpu": "2"},
        2,
        [("L4-1of2", 36, 12)],
    ),
    "single MIG": (nvidia("NVIDIA-H100-80GB-HBM3-MIG-1g.10gb", count=14), 14, [("H100-1g.10gb", 100, 10)]),
    "MIG of four slices": (nvidia("NVIDIA-A30-MIG-2g.12gb", count=4), 4, [("A30-2g.12gb", 82.5, 12)]),
    "shared MIG": (
        nvidia("NVIDIA-H200-MIG-3g.71gb-SHARED", count=2, replicas=2),
        4,
        [("H200-3g.71gb-1of2", 175, 35.5)],
    ),
    "mixed MIG": (
        nvidia("NVIDIA-H100-80GB-HBM3", count=3),
        {GPU: 1, "nvidia.com/mig-3g.40gb": 2, "nvidia.com/mig-4g.40gb": 2},
        [("H100", 700, 80), ("H100-3g.40gb", 300, 40), ("H100-4g.40gb", 400, 40)],
    ),
    "gke MIG": (
        {f"{GKE}accelerator": "nvidia-tesla-a100", f"{GKE}gpu-partition-size": "3g.20gb"},
        2,
        [("A100-3g.20gb", 200, 20)],
    ),
    "virtual": (nvidia("NVIDIA-L40S-12Q", count=1, memory=12288), 1, [("L40S-1of4", 87.5, 12)]),
    "fractional type": ({TYPE: "Standard_NV12ads_A10_v5"}, 1, [("A10-1of3", 50, 8)]),
    "named resource": ({}, {"nvidia.com/GA102GL_A40": 2}, [("A40", 300, 48)]),
    "amd": (MI300X, {"amd.com/gpu": 8}, [("MI300X", 750, 192)]),
    "amd resource": (MI300X, {"amd.com/cpx_nps4": 64}, [("MI300X-1of8", 93.75, 24)]),
    "amd label": (
        MI300X | {"amd.com/gpu.compute-memory-partition": "dpx_nps2"},
        {"amd.com/gpu": 16},
        [("MI300X-1of2", 375, 96)],
    ),
    "intel": (
        {"gpu.intel.com/product": "Max_1100", "gpu.intel.com/device.count": "2"},
        {"gpu.intel.com/i915": 6, "gpu.intel.com/monitoring": 1, "gpu.intel.com/millicores": 2000},
        [("Max-1100-1of3", 100, 16)],
    ),
}


@pytest.mark.parametrize(("labels", "offers", "expected"), NODES.values(), ids=NODES)
def test_each_unit_gets_its_part_of_the_watts_and_memory(pools, labels, offers, expected):
    assert [(one.gpu, one.watts_per_gpu, one.gpu_memory_gb) for one in pools(node(labels, offers))] == expected


@pytest.mark.parametrize(
    "offers", [8, 32, {GPU: 6, "nvidia.com/mig-1g.10gb": 7, "nvidia.com/mig-3g.40gb": 1, "nvidia.com/mig-4g.40gb": 1}]
)
def test_a_nodes_units_cost_what_the_instance_does(pools, offers):
    drafted = pools(node({TYPE: "p5.48xlarge"}, offers, cloud="aws"))
    assert sum(one.gpus * one.usd_per_gpu_hour for one in drafted) == pytest.approx(55.04, abs=0.01)


def test_only_lasting_taints_are_tolerated(pools):
    passing = ["karpenter.sh/disrupted", "node.cilium.io/agent-not-ready", "node.kubernetes.io/disk-pressure"]
    taints = [*((key, "NoSchedule") for key in [*passing, GPU]), ("soft", "PreferNoSchedule"), ("team", "NoExecute")]
    (pool,) = pools(node(nvidia("NVIDIA-A40"), 2, taints=taints))
    assert [(one.key, one.effect) for one in pool.tolerations] == [(GPU, "NoSchedule"), ("team", "NoExecute")]


def test_each_selector_matches_only_its_own_nodes(pools):
    azure, group = {TYPE: "Standard_NC4as_T4_v3"}, "kubernetes.azure.com/agentpool"
    nodes = [
        node(azure | {group: "a"}, 1, cloud="azure"),
        node(azure | {group: "b"}, 1, cloud="azure"),
        node(azure | {group: "c", "kubernetes.azure.com/scalesetpriority": "spot"}, 1, cloud="azure"),
        node({TYPE: "g2-standard-8", f"{GKE}nodepool": "x"}, 1, cloud="gce"),
        node({TYPE: "g2-standard-8", f"{GKE}nodepool": "y", f"{GKE}preemptible": "true"}, 1, cloud="gce"),
        node({TYPE: "p5.4xlarge", "karpenter.sh/capacity-type": "reserved"}, 1, cloud="aws"),
    ]
    drafted = pools(*nodes)
    matched = [
        [at for at, one in enumerate(nodes) if pool.node_selector.items() <= one["metadata"]["labels"].items()]
        for pool in drafted
    ]
    assert matched == [[0], [1], [2], [3], [4], [5]]
    assert [one.purchase for one in drafted] == ["on-demand", "on-demand", "spot", "on-demand", "spot", "reserved"]


@pytest.mark.parametrize(
    ("odd", "doubt"),
    [
        (node(nvidia("NVIDIA-Z900"), 2), "Pool nvidia-z900: the GPU type 'NVIDIA-Z900' is unknown"),
        (node({TYPE: "a2-novel-1g"}, 1, cloud="gce"), "Pool a2-novel-1g: the GPU type 'a2-novel-1g' is unknown"),
        (node({TYPE: "Standard_ND9_H200_v9"}, 1, cloud="azure"), "its price is not in the catalogue"),
        (node({}, 2), "Pool gpu: its node_selector also matches 'known'"),
        (node(nvidia("NVIDIA-L4"), 0, "broken"), "left out: 1, such as 'broken'"),
    ],
)
def test_what_is_unknown_is_flagged_in_the_draft_and_on_the_terminal(run, odd, doubt):
    result = run(node(nvidia("NVIDIA-L4"), 1, "known"), odd)
    comments = "".join(line for line in result.stdout.splitlines() if line.startswith("  # CHECK"))
    assert (result.exit_code, doubt in comments, doubt in result.stderr) == (0, True, True)
