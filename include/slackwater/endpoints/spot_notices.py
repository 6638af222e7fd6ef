"""Notices that a spot node is being taken, and getting an endpoint's pods on it out of the way."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from slackwater.config import Site
from slackwater.endpoints.workload import TEMPLATE_LABEL, EndpointWorkload, Replica
from slackwater.kube import DO_NOT_DISRUPT, SPOT_LABELS
from slackwater.kube.api import ClusterError
from slackwater.kube.disruption import PROTECTED_FOR
from slackwater.kube.objects import EVENT, NODE, Cluster, Manifest, has_condition

EVICTED = "slackwater/evicted"
"""An annotation on a pod that its ReplicaSet no longer counts. The value is the notice."""
LAST_REQUESTS = timedelta(minutes=5)
"""How long a pod that takes no new requests is kept, should its node outlive the notice."""

_NOTICE_TAINTS = ("aws-node-termination-handler/spot-itn", "cloud.google.com/impending-node-termination")
_KARPENTER_TAINT = "karpenter.sh/disrupted"
_INTERRUPTIONS = ("SpotInterrupted", "TerminatingOnInterruption", "InstanceStopping", "InstanceTerminating")


@dataclass(frozen=True)
class InterruptedPod:
    """A replica whose spot node has had an interruption notice."""

    replica: Replica
    notice: str


@dataclass(frozen=True)
class SpotExposure:
    """An endpoint's interrupted and surviving pods at one site."""

    interrupted: list[InterruptedPod]
    survivors: int
    """The ready pods that have had no notice."""


def exposure(workload: EndpointWorkload, site: Site, nodes: dict[str, Manifest | None] | None = None) -> SpotExposure:
    """Find the endpoint's interrupted pods. `nodes` caches the nodes that were read, across endpoints."""
    nodes, interrupted, survivors = {} if nodes is None else nodes, [], 0
    for replica in workload.pods():
        if replica.node is None:
            continue
        if replica.node not in nodes:
            nodes[replica.node] = workload.cluster.get(NODE, replica.node)
        if notice := _notice(workload.cluster, site, replica, nodes[replica.node]):
            interrupted.append(InterruptedPod(replica, notice))
        else:
            survivors += replica.ready
    return SpotExposure(interrupted, survivors)


def replace_pod(workload: EndpointWorkload, interrupted: InterruptedPod) -> None:
    """Detach the pod from its ReplicaSet, which starts a replacement at once while the pod keeps serving."""
    metadata = {"labels": {TEMPLATE_LABEL: None}, "annotations": _marks(interrupted)}
    workload.patch_pod(interrupted.replica, {"metadata": metadata})


def withdraw_pod(workload: EndpointWorkload, interrupted: InterruptedPod, now: datetime) -> None:
    """Send the pod no more requests, and let it finish those that it has."""
    workload.withdraw(interrupted.replica, now, LAST_REQUESTS, {"annotations": _marks(interrupted)})


def _marks(interrupted: InterruptedPod) -> Manifest:
    """A detached pod is under no disruption budget, so without do-not-disrupt Karpenter would drain it at once."""
    return {EVICTED: interrupted.notice, DO_NOT_DISRUPT: "true", PROTECTED_FOR: None}


def _notice(cluster: Cluster, site: Site, replica: Replica, node: Manifest | None) -> str | None:
    pod = replica.manifest
    if earlier := pod["metadata"].get("annotations", {}).get(EVICTED):
        return str(earlier)
    if node is None:
        return f"Node {replica.node} has been deleted."
    taints = {taint["key"] for taint in node["spec"].get("taints", [])}
    if taint := next((key for key in _NOTICE_TAINTS if key in taints), None):
        return f"Node {replica.node} has the taint {taint}."
    if not _is_spot(site, node):
        return None
    closing = _KARPENTER_TAINT in taints or "deletionTimestamp" in node["metadata"] or node["spec"].get("unschedulable")
    if closing and (reason := _interruption(cluster, node)):
        return f"Node {replica.node} has the event {reason}."
    taken = has_condition(pod, "DisruptionTarget")
    if (replica.leaving and (taken or closing)) or (taken and not replica.ready):
        return f"It is being removed from spot node {replica.node}."
    return None


def _is_spot(site: Site, node: Manifest) -> bool:
    labels = node["metadata"].get("labels", {}).items()
    matching = [pool for pool in site.pools if pool.node_selector.items() <= labels]
    closest = max(matching, key=lambda pool: (len(pool.node_selector), pool.purchase != "spot"), default=None)
    return not labels.isdisjoint(SPOT_LABELS.items()) or (closest is not None and closest.purchase == "spot")


def _interruption(cluster: Cluster, node: Manifest) -> str | None:
    """The node's interruption event, if any. The taint is not enough, since consolidation sets the same one."""
    about = f"involvedObject.kind=Node,involvedObject.name={node['metadata']['name']}"
    try:
        events = cluster.list(EVENT, "default", fields=about)
    except ClusterError as error:
        if error.status != 403:
            raise
        return None
    return next((event["reason"] for event in events if event.get("reason") in _INTERRUPTIONS), None)
