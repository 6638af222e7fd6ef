"""What each of a site's pools really has, from the cluster's nodes and pods."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from typing import TYPE_CHECKING

from slackwater.config import Site
from slackwater.config.endpoints import Endpoint
from slackwater.kube import ACTIVE_PODS, CORDONED_LABEL, JOB_LABEL, SERVICE_LABEL
from slackwater.kube.api import list_all
from slackwater.kube.claims import ClaimedGpus
from slackwater.kube.node_signals import NodeLabels, pools_of
from slackwater.kube.objects import Manifest, has_condition
from slackwater.kube.resources import pod_requests, quantity
from slackwater.kube.state import NodeState, PoolState
from slackwater.kube.taints import is_transient

if TYPE_CHECKING:  # Importing it would double the time that each step pod takes to start.
    from kubernetes.client import CoreV1Api

_CORDON = "node.kubernetes.io/unschedulable"


def active_pods(core: "CoreV1Api") -> list[Manifest]:
    """Every pod that holds, or waits for, a node's resources."""
    return list(list_all(core.list_pod_for_all_namespaces, field_selector=ACTIVE_PODS))


def pool_states(
    site: Site,
    nodes: Iterable[Manifest],
    pods: Iterable[Manifest],
    running: Container[str],
    endpoints: Iterable[Endpoint] = (),
    claims: Iterable[Manifest] = (),
) -> dict[str, PoolState]:
    """`running` holds the ids of the jobs whose GPUs the ledger already counts. `claims` are ResourceClaims."""
    on_node, claimed = defaultdict(list), ClaimedGpus(claims)
    served_by: dict[tuple[str, str, str], str] = {(one.kind, one.namespace, one.name): one.name for one in endpoints}
    for pod in pods:
        on_node[pod["spec"].get("nodeName")].append(pod)
    states = {pool.name: PoolState(nodes=[]) for pool in site.pools}
    for node in nodes:
        name = node["metadata"]["name"]
        for pool in pools_of(NodeLabels.of(node), site.pools):
            taken: Counter[str] = Counter()
            served: Counter[str] = Counter()
            for pod in on_node[name]:
                asked = int(pod_requests(pod["spec"]).get(pool.resource, 0))
                asked += claimed.take(pod, pool.resource, asked)
                if endpoint := served_by.get(workload_of(pod)):
                    served[endpoint] += asked
                    continue
                job = pod["metadata"].get("labels", {}).get(JOB_LABEL, "")
                taken[job if job in running else ""] += asked
            foreign, gpus = taken.pop("", 0), allocatable(node, pool.resource)
            state = NodeState(
                name=name,
                gpus=gpus,
                usable=is_usable(node),
                foreign=foreign,
                jobs=dict(+taken),
                endpoints=dict(+served),
            )
            states[pool.name].nodes.append(state)
    return states


def workload_of(pod: Manifest) -> tuple[str, str, str]:
    """The kind, namespace and name of the InferenceService or Deployment that a pod would belong to."""
    meta = pod["metadata"]
    labels, namespace = meta.get("labels", {}), meta.get("namespace", "")
    if SERVICE_LABEL in labels:
        return "InferenceService", namespace, labels[SERVICE_LABEL]
    owner = next((one["name"] for one in meta.get("ownerReferences", []) if one["kind"] == "ReplicaSet"), "")
    return "Deployment", namespace, owner.removesuffix(f"-{labels.get('pod-template-hash')}")


def allocatable(node: Manifest, resource: str) -> int:
    return int(quantity(node.get("status", {}).get("allocatable", {}).get(resource, 0)))


def is_usable(node: Manifest) -> bool:
    spec, ready = node.get("spec", {}), has_condition(node, "Ready")
    keys = {taint["key"] for taint in spec.get("taints", []) if taint["effect"] != "PreferNoSchedule"}
    keys |= {_CORDON} if spec.get("unschedulable") else set()
    keys -= {_CORDON} if CORDONED_LABEL in node.get("metadata", {}).get("labels", {}) else set()
    return ready and not any(map(is_transient, keys))
