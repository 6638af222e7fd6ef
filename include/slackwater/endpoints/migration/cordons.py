"""Cordoning and draining the nodes that an endpoint has left, and opening them again."""

import time
from collections.abc import Container, Iterable
from datetime import datetime

from slackwater.common.times import utcnow
from slackwater.kube import ACTIVE_PODS, CORDONED_LABEL, JOB_LABEL, MIGRATION_LABEL
from slackwater.kube.api import ClusterError
from slackwater.kube.nodes import workload_of
from slackwater.kube.objects import NODE, POD, Cluster, Manifest, controller_of

_RETRY_SECONDS = 2


def cordon(cluster: Cluster, names: Iterable[str]) -> list[str]:
    """Cordon nodes, and return those that we now hold. Skips nodes that are gone or that someone else cordoned."""

    def close(node: Manifest) -> Manifest | None:
        if node["spec"].get("unschedulable"):
            return None
        return {"metadata": {"labels": {CORDONED_LABEL: "true"}}, "spec": {"unschedulable": True}}

    nodes = [cluster.change(NODE, name, close) for name in names if cluster.get(NODE, name)]
    return [node["metadata"]["name"] for node in nodes if CORDONED_LABEL in node["metadata"].get("labels", {})]


def uncordon(cluster: Cluster) -> list[str]:
    names = [node["metadata"]["name"] for node in cluster.list(NODE, labels=CORDONED_LABEL)]
    for name in names:
        cluster.patch(NODE, name, {"metadata": {"labels": {CORDONED_LABEL: None}}, "spec": {"unschedulable": None}})
    return names


def evict(
    cluster: Cluster, nodes: Iterable[str], spared: Container[tuple[str, str, str]], until: datetime
) -> list[str]:
    """Evict the pods that a controller will recreate. Returns each pod that stays, with the reason."""
    pods = [pod for node in nodes for pod in cluster.list(POD, fields=f"spec.nodeName={node},{ACTIVE_PODS}")]
    causes = [(pod, _why_it_stays(pod, spared)) for pod in pods if not _belongs_there(pod)]
    blocked = [pod for pod, cause in causes if cause is None]
    while (blocked := [pod for pod in blocked if not _evicted(cluster, pod)]) and utcnow() < until:
        time.sleep(_RETRY_SECONDS)
    staying = [*((pod, cause) for pod, cause in causes if cause), *((pod, "its disruption budget") for pod in blocked)]
    return [f"{pod['metadata']['namespace']}/{pod['metadata']['name']} ({cause})" for pod, cause in staying]


def _belongs_there(pod: Manifest) -> bool:
    """Whether it is a DaemonSet or static pod, a terminating pod, or a migration's own step pod."""
    meta = pod["metadata"]
    return (
        (controller_of(pod) or {}).get("kind") in ("DaemonSet", "Node")
        or "deletionTimestamp" in meta
        or MIGRATION_LABEL in meta.get("labels", {})
    )


def _why_it_stays(pod: Manifest, spared: Container[tuple[str, str, str]]) -> str | None:
    if JOB_LABEL in pod["metadata"].get("labels", {}):
        return "a batch job with a deadline"
    if workload_of(pod) in spared:
        return "an endpoint, which only a migration moves"
    return None if controller_of(pod) else "nothing would start it again"


def _evicted(cluster: Cluster, pod: Manifest) -> bool:
    meta = {key: pod["metadata"][key] for key in ("name", "namespace")}
    same_pod = {"preconditions": {"uid": pod["metadata"]["uid"]}}
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": meta, "deleteOptions": same_pod}
    try:
        cluster.create_part(POD, meta["name"], "eviction", eviction, meta["namespace"])
    except ClusterError as error:
        if error.status not in (404, 409, 429):
            raise
        return error.status != 429
    return True
