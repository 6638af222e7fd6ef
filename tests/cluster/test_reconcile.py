"""The ledger, and a drafted fleet, against what real clusters have."""

import pytest

from slackwater.cli import app
from slackwater.config import load_fleet
from slackwater.kube import JOB_LABEL, RUN_LABEL
from slackwater_airflow.tasks.reconcile import sweep
from testkit.projects import HOUR, T0
from testkit.tasks import Airflow
from tests.cluster.pod_jobs import fleet_sites


@pytest.fixture
def project(project, clusters, monkeypatch):
    project.now = T0
    project.write_fleet(*fleet_sites(clusters, gpus=16, gpus_per_node=8))
    Airflow(monkeypatch, project)
    return project


def make_pod(region, name, node, gpus, labels=None):
    limits = {"limits": {"nvidia.com/gpu": str(gpus)}}
    container = {"name": "main", "image": region.shell_image, "command": ["sleep", "300"], "resources": limits}
    pod = {"metadata": {"name": name, "labels": labels}, "spec": {"nodeName": node, "containers": [container]}}
    region.core.create_namespaced_pod(region.namespace, pod)


def test_other_peoples_pods_and_cordoned_nodes_take_capacity(project, clusters):
    texas = clusters["texas"]
    second = texas.add_node("second")
    make_pod(texas, "theirs-1", texas.node, 4)
    make_pod(texas, "theirs-2", second, 4)
    assert sweep(project.ledger).problems == []

    assert project.submit("eight", gpus=8).placement is None
    assert [project.submit(name, gpus=4).placement.start - project.now for name in "abc"] == [0 * HOUR, 0 * HOUR, HOUR]

    texas.kubectl("cordon", second)
    sweep(project.ledger)
    assert [project.submit(name, gpus=4).placement.start - project.now for name in "de"] == [0 * HOUR, HOUR]


def test_the_sweep_deletes_a_pod_of_an_ended_run_and_no_other(project, clusters):
    texas = clusters["texas"]
    project.submit("ended", gpus=1)
    project.start("ended")
    project.finish("ended")
    make_pod(texas, "stray", texas.node, 1, {JOB_LABEL: "ended", RUN_LABEL: "1"})
    make_pod(texas, "gated", texas.node, 1, {JOB_LABEL: "ended"})
    make_pod(texas, "of-another-ledger", texas.node, 1, {JOB_LABEL: "unknown", RUN_LABEL: "1"})
    project.now += HOUR

    assert sweep(project.ledger).pods_deleted == [f"texas: {texas.namespace}/stray"]


def test_init_drafts_a_fleet_from_a_clusters_nodes(tmp_path, clusters):
    texas, taint = clusters["texas"], {"key": "nvidia.com/gpu", "effect": "NoSchedule"}
    for name in ("l4-1", "l4-2"):
        texas.add_node(name, gpus=4, labels={"nvidia.com/gpu.product": "NVIDIA-L4"}, taints=[taint] * (name == "l4-2"))
    app(["init", str(tmp_path), "--from-kubeconfig", str(texas.kubeconfig)], standalone_mode=False)

    (site,) = load_fleet(tmp_path / "include/config/fleet.yaml").sites
    l4 = next(pool for pool in site.pools if pool.name == "nvidia-l4")
    assert (len(site.pools), l4.gpus, l4.gpus_per_node, l4.watts_per_gpu) == (2, 8, 4, 72)
    assert (l4.node_selector, l4.tolerations[0].key) == ({"nvidia.com/gpu.product": "NVIDIA-L4"}, "nvidia.com/gpu")
