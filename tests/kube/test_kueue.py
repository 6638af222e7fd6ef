"""A pool's quota, from Kueue's objects."""

from unittest.mock import Mock

import pytest

from slackwater.config import Pool
from slackwater.errors import InputError
from slackwater.kube.kueue import KueueState
from testkit.projects import site
from testkit.workloads import pods

GPU = "nvidia.com/gpu"
POOL = Pool(**site("texas")["pools"][0], node_selector={"gpu": "h100"}, kueue={"local_queue": "team"})
FLAVORS = [{"metadata": {"name": name}, "spec": {"nodeLabels": {"gpu": name}}} for name in ("h100", "l4")]


def cluster_queue(name, cohort=None, active=True, **flavors):
    listed = [{"name": flavor, "resources": [{"name": GPU, **quota}]} for flavor, quota in flavors.items()]
    status = {"conditions": [{"type": "Active", "status": str(active)}]}
    spec = {"cohortName": cohort, "resourceGroups": [{"flavors": listed}]}
    return {"metadata": {"name": name}, "spec": spec, "status": status}


def local_queue(namespace, behind):
    return {"metadata": {"name": "team", "namespace": namespace}, "spec": {"clusterQueue": behind}}


def workload(gpus, admitted=None, flavor="h100", owner="theirs", **spec):
    given = [{"flavors": {GPU: flavor}, "resourceUsage": {GPU: str(gpus)}}]
    template = {"spec": pods(1)["spec"] | {"nodeSelector": {"gpu": flavor}}}
    return {
        "metadata": {"namespace": "jobs", "ownerReferences": [{"name": owner}]},
        "spec": {"queueName": "team", "podSets": [{"count": gpus, "template": template}], **spec},
        "status": {"admission": {"clusterQueue": admitted, "podSetAssignments": given}} if admitted else {},
    }


def quota(queues, workloads=(), local=None, pool=POOL):
    found = {"ClusterQueue": queues, "Workload": workloads, "ResourceFlavor": FLAVORS}
    found["LocalQueue"] = local or [local_queue("jobs", "main")]
    kueue = KueueState(Mock(list=lambda kind: found[kind.kind], get=lambda *_: None))
    return tuple(kueue.quota(pool, names={("jobs", "ours")}).model_dump().values())


MAIN = cluster_queue("main", h100={"nominalQuota": 16}, l4={"nominalQuota": "100"})


@pytest.mark.parametrize(
    ("other", "available"),
    [
        (workload(4, "main"), 12),
        (workload(4), 12),
        (workload(4, "main", owner="ours"), 16),
        (workload(4, "main", "l4"), 16),
        (workload(4, flavor="l4"), 16),
        (workload(4, active=False), 16),
        (workload(17), 16),
        (workload(4, "main") | {"status": {"conditions": [{"type": "Finished", "status": "True"}]}}, 16),
    ],
)
def test_other_workloads_count_if_they_hold_or_could_get_the_pools_quota(other, available):
    assert quota([MAIN], [other]) == (16, available)


def test_what_the_cohort_can_lend_counts_within_both_limits():
    lender = cluster_queue("lender", "all", h100={"nominalQuota": 32, "lendingLimit": 24})
    assert quota([cluster_queue("main", "all", h100={"nominalQuota": 0}), lender], [workload(30, "lender")]) == (24, 2)
    assert quota([cluster_queue("main", "all", h100={"nominalQuota": 4, "borrowingLimit": 8}), lender]) == (12, 12)


def test_a_stopped_queue_has_only_what_it_has_admitted():
    stopped = cluster_queue("main", active=False, h100={"nominalQuota": 16})
    assert quota([stopped], [workload(4, "main", owner="ours")]) == (16, 4)


def test_a_name_that_leads_to_two_queues_needs_a_namespace():
    local = [local_queue("jobs", "main"), local_queue("other", "second")]
    with pytest.raises(InputError, match="lead to main, second"):
        quota([MAIN], local=local)
    chosen = Pool(**POOL.model_dump() | {"kueue": {"local_queue": "team", "namespace": "jobs"}})
    assert quota([MAIN], local=local, pool=chosen) == (16, 16)
