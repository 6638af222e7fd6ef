"""Notices that a spot node is being taken, and getting an endpoint's pods on it out of the way."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from slackwater.common.times import parse_instant
from slackwater.config import Site
from slackwater.endpoints.workload import EndpointWorkload, Replica
from slackwater.kube import DO_NOT_DISRUPT, SERVICE_LABEL, SPOT_LABELS
from slackwater.kube.api import ClusterError
from slackwater.kube.disruption import PROTECTED_FOR
from slackwater.kube.objects import EVENT, INFERENCE_SERVICE, NODE, POD, SERVICE, Cluster, Manifest, has_condition

EVICTED = "slackwater/evicted"
"""An annotation on a pod that its ReplicaSet no longer counts. The value is the notice."""
LAST_REQUESTS = timedelta(minutes=5)
"""How long a pod that takes no new requests is kept, should its node outlive the notice."""

_TEMPLATE_LABEL = "pod-template-hash"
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
    _patch(workload, interrupted, {_TEMPLATE_LABEL}, {})


def withdraw_pod(workload: EndpointWorkload, interrupted: InterruptedPod, now: datetime) -> None:
    """Detach the pod from its ReplicaSet and its Services. It gets no signal, so it finishes its requests."""
    pod = interrupted.replica.manifest
    keys = {_TEMPLATE_LABEL, *_workload_keys(workload), *_service_keys(workload, pod)}
    started = parse_instant(pod.get("status", {}).get("startTime") or now)
    seconds = max(int((now - started + LAST_REQUESTS).total_seconds()), 1)
    deadline = min(seconds, pod["spec"].get("activeDeadlineSeconds", seconds))
    _patch(workload, interrupted, keys, {"activeDeadlineSeconds": deadline})


def _patch(workload: EndpointWorkload, interrupted: InterruptedPod, labels: set[str], spec: Manifest) -> None:
    """Remove the labels and set do-not-disrupt. With no disruption budget left, Karpenter would drain it at once."""
    meta = interrupted.replica.manifest["metadata"]
    notes = {EVICTED: interrupted.notice, DO_NOT_DISRUPT: "true", PROTECTED_FOR: None}
    changes = {"metadata": {"uid": meta["uid"], "labels": dict.fromkeys(labels), "annotations": notes}, "spec": spec}
    try:
        workload.cluster.patch(POD, meta["name"], changes, meta["namespace"])
    except ClusterError as error:
        if error.status not in (404, 409):
            raise


def _workload_keys(workload: EndpointWorkload) -> set[str]:
    if workload.kind is INFERENCE_SERVICE:
        return {SERVICE_LABEL}
    selector = workload.read()["spec"]["selector"]
    return {*selector.get("matchLabels", {}), *(term["key"] for term in selector.get("matchExpressions", []))}


def _service_keys(workload: EndpointWorkload, pod: Manifest) -> set[str]:
    try:
        services = workload.cluster.list(SERVICE, workload.endpoint.namespace)
    except ClusterError as error:
        if error.status != 403:
            raise
        return set()
    selectors = (service["spec"].get("selector") or {} for service in services)
    labels = pod["metadata"].get("labels", {}).items()
    return {key for selector in selectors if selector.items() <= labels for key in selector}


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
