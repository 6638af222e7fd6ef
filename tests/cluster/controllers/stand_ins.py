"""A kubelet for nodes that have none, and a stand-in for Karpenter that does what the real one was seen to do."""

import itertools
from contextlib import suppress

from slackwater.common.times import format_instant, utcnow
from slackwater.kube import DO_NOT_DISRUPT
from slackwater.kube.api import ClusterError
from slackwater.kube.labels import POOL_LABEL
from slackwater.kube.objects import NODE, NODE_POOL, POD, annotation, has_condition
from tests.cluster.control_loop import control_loop

TERMINATION = "karpenter.sh/termination"


def kubelets(api, namespace, has_loaded):
    """Keeps the NodePools' nodes Ready. Their pods run nothing, and are ready while `has_loaded(pod)`."""

    def step():
        nodes, now = {one["metadata"]["name"]: one for one in api.list(NODE, labels=POOL_LABEL)}, utcnow()
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": format_instant(now)}
        beat = ready | {"lastHeartbeatTime": format_instant(now.replace(second=now.second // 10 * 10))}
        for name, node in nodes.items():
            if [one.get("lastHeartbeatTime") for one in node["status"].get("conditions", [])] != [
                beat["lastHeartbeatTime"]
            ]:
                api.patch(NODE, name, {"status": {"conditions": [beat]}}, part="status")
        for pod in (one for one in api.list(POD, namespace) if one["spec"].get("nodeName") in nodes):
            if "deletionTimestamp" in pod["metadata"]:
                api.delete(POD, pod["metadata"]["name"], namespace, grace_period_seconds=0)
            elif not has_condition(pod, "Ready") and has_loaded(pod):
                status = {"phase": "Running", "startTime": format_instant(now), "conditions": [ready]}
                api.patch(POD, pod["metadata"]["name"], {"status": status}, namespace, "status")

    return control_loop(step)


def karpenter(api, namespace):
    """Starts a node of one GPU for each pod that has none, drains a deleted node, and removes empty ones."""
    numbers = itertools.count()

    def step():
        nodes, pods = api.list(NODE, labels=POOL_LABEL), api.list(POD, namespace)
        waiting = [pod for pod in pods if not pod["spec"].get("nodeName")]
        for node in nodes:
            name, is_deleted = node["metadata"]["name"], "deletionTimestamp" in node["metadata"]
            own = [pod for pod in pods if pod["spec"].get("nodeName") == name]
            if is_deleted:
                _drain(api, node, own)
            elif not own and waiting:
                waiting.pop()
            elif not own:
                api.delete(NODE, name)
        for pod, pool in itertools.product(waiting, api.list(NODE_POOL)):
            if pod["spec"].get("nodeSelector", {}).items() <= pool["spec"]["template"]["metadata"]["labels"].items():
                api.create(NODE, _node(pool, next(numbers)))

    return control_loop(step)


def _node(pool, number):
    name, template = pool["metadata"]["name"], pool["spec"]["template"]
    room = {"cpu": "4", "memory": "32Gi", "ephemeral-storage": "200Gi", "pods": "10", "nvidia.com/gpu": "1"}
    labels = template["metadata"]["labels"] | {POOL_LABEL: name}
    return {
        "metadata": {"name": f"{name}-{number}", "labels": labels, "finalizers": [TERMINATION]},
        "spec": {"taints": template["spec"]["taints"]},
        "status": {"capacity": room, "allocatable": room},
    }


def _drain(api, node, pods):
    """It taints and evicts in one pass, so only do-not-disrupt or a disruption budget holds it back."""
    taint = {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}
    changes = {"spec": {"taints": [taint]}} if pods else {"metadata": {"finalizers": None}}
    api.patch(NODE, node["metadata"]["name"], changes)
    for pod in (one for one in pods if not annotation(one, DO_NOT_DISRUPT)):
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        with suppress(ClusterError):
            api.create_part(POD, name, "eviction", eviction, namespace)
