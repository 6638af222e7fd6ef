"""Nodes with no kubelet. Pods are scheduled to them and take their capacity, but stay Pending."""

import contextlib
import threading
from datetime import UTC, datetime

import urllib3
from kubernetes import client

from testkit.tools import wait_for

LEASES = "kube-node-lease"
HEARTBEAT_SECONDS = 5


def is_ready(node):
    """Whether the node is Ready, and the control plane has lifted the taints that it puts on one that is not."""
    ready = any(c.type == "Ready" and c.status == "True" for c in node.status.conditions or [])
    return ready and not any(taint.key.startswith("node.kubernetes.io/") for taint in node.spec.taints or [])


class PretendNode:
    def __init__(self, core, name, capacity, labels, taints):
        self._core = core
        self._leases = client.CoordinationV1Api(core.api_client)
        self._name = name
        self._removed = threading.Event()
        self._heartbeat = threading.Thread(target=self._keep_alive, daemon=True)
        now = _now()
        ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": now, "lastTransitionTime": now}
        self._manifest = {
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **labels}},
            "spec": {"taints": list(taints)},
            "status": {"capacity": capacity, "allocatable": capacity, "conditions": [ready]},
        }

    def create(self):
        uid = self._core.create_node(self._manifest).metadata.uid
        owner = {"apiVersion": "v1", "kind": "Node", "name": self._name, "uid": uid}
        lease = {"metadata": {"name": self._name, "ownerReferences": [owner]}, "spec": {"renewTime": _now()}}
        self._leases.create_namespaced_lease(LEASES, lease)
        self._heartbeat.start()

    def wait_until_ready(self):
        wait_for(lambda: is_ready(self._core.read_node(self._name)), f"node {self._name} to be ready")

    def remove(self):
        self._removed.set()
        self._heartbeat.join()
        with _unless_gone():
            self._leases.delete_namespaced_lease(self._name, LEASES)
        delete_node(self._core, self._name)

    def _keep_alive(self):
        while not self._removed.wait(HEARTBEAT_SECONDS):
            # A test may cut the cluster off for a while. Like a kubelet, try again at the next beat.
            with contextlib.suppress(client.ApiException, urllib3.exceptions.HTTPError):
                renewal = {"spec": {"renewTime": _now()}}
                self._leases.patch_namespaced_lease(self._name, LEASES, renewal, _request_timeout=HEARTBEAT_SECONDS)


def delete_node(core, name):
    """Deletes its pods too, since no kubelet will confirm that they have ended."""
    with _unless_gone():
        core.delete_node(name)
    for pod in core.list_pod_for_all_namespaces(field_selector=f"spec.nodeName={name}").items:
        with _unless_gone():
            core.delete_namespaced_pod(pod.metadata.name, pod.metadata.namespace, grace_period_seconds=0)


def _now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


@contextlib.contextmanager
def _unless_gone():
    try:
        yield
    except client.ApiException as error:
        if error.status != 404:
            raise
