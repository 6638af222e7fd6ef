"""The pods in which a migration's steps run, and the fence that keeps two of them from acting at once."""

import time

from slackwater.config.endpoints import OwnPods
from slackwater.kube import MIGRATION_LABEL, STEP_ACCOUNT
from slackwater.kube.objects import POD, Cluster, Manifest

CONTAINER = "base"
ANSWER_PATH = "/dev/termination-log"
_GATE = "slackwater/step-is-wanted"
_FENCE_SECONDS = 30
"""The longest wait for old pods to stop. A pod on a lost node is never reported as stopped."""


def step_pod(own: OwnPods, migration_id: str, step: str, seconds: int, variables: list[Manifest]) -> Manifest:
    """A step's pod. It has a scheduling gate, so it does nothing until `open_gate`."""
    container = {
        "name": CONTAINER,
        "image": own.image,
        "imagePullPolicy": own.image_pull_policy,
        "command": ["slackwater", "step", step, "--answer", ANSWER_PATH],
        "env": variables,
        "terminationMessagePath": ANSWER_PATH,
        "resources": {"requests": {"cpu": "100m", "memory": "192Mi"}, "limits": {"memory": "512Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": f"slackwater-{step}",
            "namespace": own.namespace,
            "labels": {MIGRATION_LABEL: migration_id},
        },
        "spec": {
            "containers": [container],
            "serviceAccountName": STEP_ACCOUNT,
            "activeDeadlineSeconds": seconds,
            "terminationGracePeriodSeconds": 2,
            "schedulingGates": [{"name": _GATE}],
            # A rollback must find a node, even where all have GPUs or have been cordoned.
            "tolerations": [
                {"key": key, "operator": "Exists", "effect": "NoSchedule"}
                for key in ("nvidia.com/gpu", "node.kubernetes.io/unschedulable")
            ],
            "securityContext": {"runAsNonRoot": True, "runAsUser": 65534, "seccompProfile": {"type": "RuntimeDefault"}},
        },
    }


def open_gate(cluster: Cluster, namespace: str, name: str) -> None:
    """Remove the scheduling gate. Call this only after checking, once the pod exists, that its step is wanted.

    Whoever takes the migration over after that check then finds the pod, and `fence` ends it.
    """

    def opened(pod: Manifest) -> Manifest:
        return {
            "spec": {"schedulingGates": [one for one in pod["spec"].get("schedulingGates", []) if one["name"] != _GATE]}
        }

    cluster.change(POD, name, opened, namespace)


def fence(cluster: Cluster, namespace: str, migration_id: str) -> None:
    """Delete the migration's pods in this cluster, and wait for those that might still act."""
    give_up = time.monotonic() + _FENCE_SECONDS
    while True:
        pods = cluster.list(POD, namespace, labels=f"{MIGRATION_LABEL}={migration_id}")
        for pod in pods:
            if "deletionTimestamp" not in pod["metadata"]:
                cluster.delete(POD, pod["metadata"]["name"], namespace)
        if all(map(_has_ended, pods)) or time.monotonic() > give_up:
            return
        time.sleep(0.3)


def ending(pod: Manifest | None) -> Manifest | None:
    """The `terminated` state of the step's container, or None if it has not ended."""
    statuses = (pod or {}).get("status", {}).get("containerStatuses", [])
    return next((one["state"].get("terminated") for one in statuses if one["name"] == CONTAINER), None)


def _has_ended(pod: Manifest) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed") or ending(pod) is not None
