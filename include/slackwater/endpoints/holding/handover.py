"""The autoscaler's side of holding: it passes an endpoint's traffic to the proxy before the last replica goes."""

import time
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import NamedTuple

from slackwater.common.times import format_instant, parse_instant
from slackwater.config.endpoints import Endpoint
from slackwater.config.scaling import Scaling
from slackwater.endpoints.holding import (
    CALLED,
    HOLDS,
    ON_REQUEST,
    RETIRING,
    UNREADY_UNTIL,
    UNREADY_UNTIL_FIELD,
    OnRequest,
    proxy_name,
)
from slackwater.endpoints.probe import in_flight
from slackwater.endpoints.workload import EndpointWorkload, Replica
from slackwater.errors import SlackwaterError
from slackwater.kube import ACTIVE_PODS
from slackwater.kube.objects import ENDPOINT_SLICE, POD, Cluster, Manifest, annotation, has_condition

WITHDRAWN = "slackwater/withdrawn"
"""A label on a replica that only finishes its requests: the endpoint's name. The annotation says since when."""
_STEP_SECONDS = 30
"""How long the proxy may take to join the Service, and a replica to leave it."""
_UNKNOWN_DRAIN = timedelta(seconds=45)
"""How long a withdrawn replica is kept at least, if it cannot say whether it has requests."""
_PROBE_SECONDS = 2


class ProxyState(NamedTuple):
    exists: bool = False
    """Whether it has any pod."""
    is_ready: bool = False
    """Whether a pod is ready, and has found the endpoint's Service."""
    in_path: bool = False
    called: str | None = None
    """A value that changes when requests reach it."""


def proxy_state(cluster: Cluster, endpoint: Endpoint) -> ProxyState:
    pods = cluster.list(POD, endpoint.namespace, labels=f"{HOLDS}={endpoint.name}", fields=ACTIVE_PODS)
    if not pods or (found := _slice(cluster, endpoint)) is None:
        return ProxyState(exists=bool(pods))
    is_ready = any(has_condition(pod, "Ready") and "deletionTimestamp" not in pod["metadata"] for pod in pods)
    return ProxyState(True, is_ready, bool(found.get("endpoints")), annotation(found, CALLED))


def last_call(cluster: Cluster, endpoint: Endpoint) -> str | None:
    """`ProxyState.called`, in one request."""
    return annotation(found, CALLED) if (found := _slice(cluster, endpoint)) else None


def _slice(cluster: Cluster, endpoint: Endpoint) -> Manifest | None:
    return cluster.get(ENDPOINT_SLICE, proxy_name(endpoint.name), endpoint.namespace)


def set_on_request(workload: EndpointWorkload, wanted: OnRequest | None) -> None:
    """Tell the proxy what to do with a request at zero. None refuses it."""
    if annotation(workload.read(), ON_REQUEST) != wanted:
        changes = {"metadata": {"annotations": {ON_REQUEST: wanted}}}
        workload.cluster.patch(workload.kind, workload.endpoint.name, changes, workload.endpoint.namespace)


def withdrawn_pods(workload: EndpointWorkload) -> list[Replica]:
    return workload.pods(f"{WITHDRAWN}={workload.endpoint.name}")


def can_drain(replica: Replica) -> bool:
    """Whether it can leave its Service before it is stopped, without harm to other pods."""
    return _has_switch(replica) or not _preempts(replica)


def _has_switch(replica: Replica) -> bool:
    """Whether its readiness probe obeys `UNREADY_UNTIL`."""
    volumes = replica.manifest["spec"].get("volumes", [])
    files = [file for volume in volumes for file in volume.get("downwardAPI", {}).get("items", [])]
    return any(file.get("fieldRef", {}).get("fieldPath") == UNREADY_UNTIL_FIELD for file in files)


def _preempts(replica: Replica) -> bool:
    spec = replica.manifest["spec"]
    return bool(spec.get("priority", 0) > 0 and spec.get("preemptionPolicy") != "Never")


class Handover:
    """The steps to zero are `invite`, `withdraw`, setting the count, and `finish`. `tidy` mends a broken sequence."""

    def __init__(self, workload: EndpointWorkload, scaling: Scaling) -> None:
        self._workload, self._cluster, self._endpoint = workload, workload.cluster, workload.endpoint
        self._scaling, self._propagation = scaling, scaling.hold.propagation.total_seconds()

    def invite(self) -> None:
        """Have the proxy join the Service beside the replicas, and wait until gateways know of it."""
        set_on_request(self._workload, "wait")
        self._annotate(self._workload.pods(), {RETIRING: "true"})
        if not _within(_STEP_SECONDS, lambda: proxy_state(self._cluster, self._endpoint).in_path):
            name = proxy_name(self._endpoint.name)
            raise SlackwaterError(f"{name} did not join its Service, so it was not put to sleep. See that log.")
        time.sleep(self._propagation)

    def withdraw(self, now: datetime) -> bool:
        """Take the ready replicas out of the Service, since scaling down sends SIGTERM while requests still arrive.

        Returns False if requests have come meanwhile, and the replicas have been put back.
        """
        ready = [one for one in self._workload.pods() if one.ready]
        if ready and all(map(_has_switch, ready)):
            return self._make_unready(ready)
        # Until the count is 0, the ReplicaSet replaces a pod that loses its labels. That must not preempt a job.
        for replica in (one for one in ready if not _preempts(one)):
            marks = {"labels": {WITHDRAWN: self._endpoint.name}, "annotations": {WITHDRAWN: format_instant(now)}}
            self._workload.withdraw(replica, now, self._scaling.drain_timeout + timedelta(minutes=2), marks)
        return True

    def finish(self, now: datetime) -> None:
        if withdrawn_pods(self._workload):
            time.sleep(self._propagation)
            self._delete_drained(now)

    def tidy(self, state: ProxyState, replicas: list[Replica], now: datetime) -> None:
        """Undo an invitation that led nowhere, delete drained replicas, and take a dead proxy out of the Service."""
        self._put_back([one for one in replicas if annotation(one.manifest, RETIRING) and not one.leaving])
        self._delete_drained(now)
        if state.in_path and not state.is_ready:
            self._cluster.delete(ENDPOINT_SLICE, proxy_name(self._endpoint.name), self._endpoint.namespace)

    def _make_unready(self, replicas: list[Replica]) -> bool:
        """The annotation expires, so the replicas come back by themselves if this process dies."""
        called, is_drained = last_call(self._cluster, self._endpoint), False

        def is_called() -> bool:
            return last_call(self._cluster, self._endpoint) != called

        longest = 2 * _STEP_SECONDS + self._propagation + _UNKNOWN_DRAIN.total_seconds()
        try:
            self._annotate(replicas, {UNREADY_UNTIL: str(int(time.time() + longest))})
            if not _within(_STEP_SECONDS, lambda: not any(one.ready for one in self._workload.pods())):
                raise SlackwaterError("Its replicas stayed ready when told not to, so it was not put to sleep.")
            time.sleep(self._propagation)
            running = [self._in_flight(one) for one in replicas]
            patience = _UNKNOWN_DRAIN.total_seconds() if None in running else 0
            is_drained = not (any(running) or _within(patience, is_called))
        finally:
            if not is_drained:
                self._put_back(replicas)
        return is_drained

    def _delete_drained(self, now: datetime) -> None:
        for replica in self._workload.pods(f"{WITHDRAWN}={self._endpoint.name}", ended_too=True):
            age = now - parse_instant(annotation(replica.manifest, WITHDRAWN) or now)
            running = self._in_flight(replica)
            limit = _UNKNOWN_DRAIN if running is None else self._scaling.drain_timeout
            if not replica.leaving and (running == 0 or age >= limit):
                self._cluster.delete(POD, replica.name, self._endpoint.namespace)

    def _in_flight(self, replica: Replica) -> int | None:
        return in_flight(replica.url, self._endpoint.probe, _PROBE_SECONDS) if replica.url else 0

    def _put_back(self, replicas: list[Replica]) -> None:
        self._annotate(replicas, {RETIRING: None, UNREADY_UNTIL: None})

    def _annotate(self, replicas: list[Replica], annotations: dict[str, str | None]) -> None:
        for replica in replicas:
            self._workload.patch_pod(replica, {"metadata": {"annotations": annotations}})


def _within(seconds: float, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not (is_met := condition()) and time.monotonic() < deadline:
        time.sleep(0.3)
    return is_met
