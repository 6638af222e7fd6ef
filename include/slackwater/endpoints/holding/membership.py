"""The proxy's side of the cluster: it follows the replicas, joins and leaves their Service, and starts a wake."""

import logging
import math
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from slackwater.common.times import format_instant, utcnow
from slackwater.endpoints.holding import CALLED, HOLDS, ON_REQUEST, RETIRING, proxy_name
from slackwater.endpoints.workload import EndpointWorkload, Replica, WorkloadError
from slackwater.errors import SlackwaterError
from slackwater.kube.objects import ENDPOINT_SLICE, POD, SERVICE, Manifest, annotation, has_condition

log = logging.getLogger(__name__)
_STAMP_SECONDS = 5
_WATCH_RETRY_SECONDS = 2


class Upstream(NamedTuple):
    """Where requests can go."""

    urls: tuple[str, ...] = ()
    """The ready replicas."""
    is_coming: bool = True
    """Whether a replica is starting, or will be started for a request."""


class ServiceMembership:
    """Each of the proxy's pods runs one. They write the same EndpointSlice, from what they read in the cluster."""

    def __init__(self, workload: EndpointWorkload, service: str, propagation_seconds: float) -> None:
        self._workload, self._cluster, self._namespace = workload, workload.cluster, workload.endpoint.namespace
        self._name, self._service, self._propagation = proxy_name(workload.endpoint.name), service, propagation_seconds
        self._peers = f"{HOLDS}={workload.endpoint.name}"
        self._warm_since, self._stamped_at, self._has_news = math.inf, -math.inf, False
        self.is_settled = False
        """False while `reconcile` has work left, even if nothing in the cluster changes."""

    def reconcile(self, is_called: bool, found: Callable[[Upstream], None]) -> None:
        """Read the replicas and pass them to `found`. Then update the slice, and start a wake if `is_called`."""
        self.is_settled, self._has_news = False, self._has_news or is_called
        # Read first, so that its version stops a write if another pod has written from later facts.
        present = self._cluster.get(ENDPOINT_SLICE, self._name, self._namespace)
        owner, ready = self._workload.read(), [one for one in self._workload.pods() if one.ready]
        on_request, count = annotation(owner, ON_REQUEST), owner["spec"].get("replicas", 1)
        is_coming = bool(count or on_request) and not owner["spec"].get("suspend")
        found(Upstream(tuple(one.url for one in ready if one.url), is_coming))
        is_warm = self._is_warm(ready)
        lingers = bool(present and present.get("endpoints")) and time.monotonic() < self._warm_since + self._propagation
        must_wake = self._has_news and is_coming and not count and on_request == "start"
        self._write_slice(present, lingers or not is_warm, must_wake)
        if must_wake:
            self._wake(owner)
        self.is_settled = not (self._has_news or (is_warm and lingers))

    def on_change(self, notify: Callable[[], None]) -> None:
        """From now on, call `notify` from another thread whenever a replica or a pod of the proxy changes."""
        for selector in (self._workload.selector, lambda: self._peers):
            threading.Thread(target=self._watch, args=(selector, notify), daemon=True).start()

    def _watch(self, selector: Callable[[], str], notify: Callable[[], None]) -> None:
        while True:
            try:
                labels = selector()
                _, version = self._cluster.snapshot(POD, self._namespace, labels=labels)
                notify()
                for _ in self._cluster.watch(POD, version or "", self._namespace, labels=labels):
                    notify()
            except SlackwaterError as error:  # `reconcile` meets the same error, and reports it.
                log.debug("The pods cannot be watched: %s", error)
                time.sleep(_WATCH_RETRY_SECONDS)

    def _is_warm(self, ready: list[Replica]) -> bool:
        is_warm = any(not annotation(one.manifest, RETIRING) for one in ready)
        self._warm_since = min(self._warm_since, time.monotonic()) if is_warm else math.inf
        return is_warm

    def _write_slice(self, present: Manifest | None, in_path: bool, stamp_now: bool) -> None:
        pods = self._cluster.list(POD, self._namespace, labels=self._peers)
        peers = [pod for pod in pods if has_condition(pod, "Ready") and "deletionTimestamp" not in pod["metadata"]]
        if not (present or peers):
            return
        service = self._read_service()
        labels = {
            "kubernetes.io/service-name": self._service,
            "endpointslice.kubernetes.io/managed-by": "slackwater.energy",
        }
        # With the pods as its owners, the slice is deleted when the last of them is.
        owners = [{"apiVersion": "v1", **_reference(pod)} for pod in pods]
        metadata: Manifest = {"name": self._name, "labels": labels, "ownerReferences": owners}
        body = {"ports": self._ports(service), "endpoints": [_endpoint(pod) for pod in peers if in_path] or None}
        stamps = self._has_news and (stamp_now or time.monotonic() >= self._stamped_at + _STAMP_SECONDS)
        if stamps:
            metadata["annotations"] = {CALLED: format_instant(utcnow())}
        if present is None:
            family = "IPv6" if ":" in peers[0]["status"]["podIP"] else "IPv4"
            self._cluster.create(ENDPOINT_SLICE, {"metadata": metadata, "addressType": family, **body}, self._namespace)
        elif _differs(present, body) or _differs(present["metadata"], metadata):
            metadata["resourceVersion"] = present["metadata"]["resourceVersion"]
            self._cluster.patch(ENDPOINT_SLICE, self._name, {"metadata": metadata, **body}, self._namespace)
        if stamps:
            self._stamped_at, self._has_news = time.monotonic(), False
        if bool(present and present.get("endpoints")) != bool(body["endpoints"]):
            log.info("%s Service %s.", "Joined" if body["endpoints"] else "Left", self._service)

    def _read_service(self) -> Manifest:
        if found := self._cluster.get(SERVICE, self._service, self._namespace):
            return found
        raise WorkloadError(f"Service {self._namespace}/{self._service} does not exist. Set scaling.hold.service.")

    def _ports(self, service: Manifest) -> list[Manifest]:
        """The Service's ports that lead to the model server. If they go by name, that is taken to be the first."""
        port, listed = self._workload.endpoint.port, service["spec"].get("ports", [])
        chosen = [one for one in listed if one.get("targetPort") == port] or listed[:1]
        return [{"name": one.get("name", ""), "port": port, "protocol": "TCP"} for one in chosen]

    def _wake(self, owner: Manifest) -> None:
        """The version makes this fail if the autoscaler has meanwhile set a count or taken back its consent."""
        changes = {"metadata": {"resourceVersion": owner["metadata"]["resourceVersion"]}, "spec": {"replicas": 1}}
        self._has_news = True  # Until the wake has succeeded.
        self._cluster.patch(self._workload.kind, self._workload.endpoint.name, changes, self._namespace, "scale")
        self._has_news = False
        log.info("Started a replica of %s.", self._workload)


def _differs(present: Manifest, wanted: Manifest) -> bool:
    return any((present.get(key) or None) != (value or None) for key, value in wanted.items())


def _reference(pod: Manifest) -> Manifest:
    return {"kind": "Pod", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}


def _endpoint(pod: Manifest) -> Manifest:
    return {
        "addresses": [pod["status"]["podIP"]],
        "conditions": {"ready": True, "serving": True, "terminating": False},
        "nodeName": pod["spec"]["nodeName"],
        "targetRef": _reference(pod) | {"namespace": pod["metadata"]["namespace"]},
    }
