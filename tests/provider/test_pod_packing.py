"""The affinity that packs a pod."""

import pytest

from slackwater.kube.state import NodeState, PoolState
from testkit.projects import site

PREFERRED, REQUIRED = (f"{kind}DuringSchedulingIgnoredDuringExecution" for kind in ("preferred", "required"))
ZONE = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}
OWN = {
    "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [ZONE]}, PREFERRED: [{"weight": 5, "preference": ZONE}]},
    "podAntiAffinity": {REQUIRED: [{"labelSelector": ZONE, "topologyKey": "zone"}]},
}


@pytest.fixture
def affinity(project, cluster, pod_task):
    def of(autoscaled, **arguments):
        pool = {"gpus_per_node": 8, "autoscaled": autoscaled, "node_selector": {"pool": "h100"}}
        project.write_fleet(site("texas", gpus=16, kubernetes_conn_id="k8s", pool=pool))
        nodes = [NodeState(name=f"n{n}", gpus=8, usable=True, foreign=n, jobs={}) for n in range(2)]
        project.ledger.observe("texas", {"h100": PoolState(nodes=nodes)})
        cluster.exit_code = None
        pod_task(**arguments).start()
        (pod,) = cluster.pods.values()
        return pod["spec"].get("affinity") or {}

    return of


def test_the_chosen_node_is_preferred_beside_the_tasks_own_affinity(affinity):
    chosen = {
        "weight": 100,
        "preference": {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]},
    }
    own = OWN["nodeAffinity"]

    assert affinity(False, affinity=OWN) == OWN | {"nodeAffinity": own | {PREFERRED: [*own[PREFERRED], chosen]}}


def test_in_an_autoscaled_pool_a_pod_prefers_the_nodes_that_have_our_pods(affinity):
    ours = {"matchExpressions": [{"key": "slackwater/job", "operator": "Exists"}]}
    term = {"labelSelector": ours, "topologyKey": "kubernetes.io/hostname"}

    assert affinity(True) == {"podAffinity": {PREFERRED: [{"weight": 100, "podAffinityTerm": term}]}}


@pytest.mark.parametrize(("autoscaled", "gpus"), [(True, 8), (False, 0)])
def test_a_pod_that_shares_no_gpu_node_gets_no_affinity(affinity, autoscaled, gpus):
    assert affinity(autoscaled, gpus=gpus) == {}
