"""The default kube-scheduler, which spreads pods, packs ours."""

import pytest
from kubernetes.client import V1ResourceRequirements

from slackwater_airflow.tasks.reconcile import sweep
from testkit.projects import site
from testkit.tools import wait_for
from tests.cluster.pod_jobs import job_pods

POOL = {"pool": "packed"}


@pytest.fixture
def nodes(project, clusters):
    pool = {"gpus_per_node": 8, "node_selector": POOL}
    project.write_fleet(site("texas", gpus=16, pool=pool, kubernetes_conn_id="k8s_texas"))
    return {clusters["texas"].add_node(name, gpus=8, labels=POOL) for name in ("packed-1", "packed-2")}


@pytest.fixture
def node_of(clusters, pod_task):
    """Starts a task, and returns its pod's node. It is by CPU and memory that the scheduler spreads."""

    def start(name, gpus):
        resources = V1ResourceRequirements(requests={"cpu": str(7 * gpus), "memory": f"{60 * gpus}Gi"})
        task = pod_task(task_id=name, gpus=gpus, duration="20m", container_resources=resources).start()
        ((_, pod),) = job_pods(clusters, task.job_id)
        read = clusters["texas"].core.read_namespaced_pod
        return wait_for(lambda: read(pod.metadata.name, pod.metadata.namespace).spec.node_name, f"{name}'s node", 20)

    return start


@pytest.mark.parametrize("swept", [True, False])
def test_small_pods_share_a_node_and_leave_the_other_whole(project, nodes, node_of, swept):
    if swept:
        assert sweep(project.ledger).problems == []

    small = {node_of(name, gpus) for name, gpus in (("a", 1), ("b", 2), ("c", 4))}

    assert len(small) == 1
    assert {node_of("large", 8)} == nodes - small


def test_a_pod_whose_node_has_gone_takes_another(project, clusters, nodes, node_of):
    sweep(project.ledger)
    clusters["texas"].remove_node("packed-1")

    assert node_of("a", 1) == "packed-2"
    assert project.find("a").open_run.node == "packed-1"
