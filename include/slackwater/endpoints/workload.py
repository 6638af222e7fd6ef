"""An endpoint's object in one cluster: its replicas, its pods, and who else sets its size."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from slackwater.common.times import parse_instant
from slackwater.config.endpoints import Endpoint
from slackwater.errors import SlackwaterError
from slackwater.kube import ACTIVE_PODS, SERVICE_LABEL
from slackwater.kube.api import ClusterError
from slackwater.kube.objects import (
    AUTOSCALER,
    INFERENCE_SERVICE,
    POD,
    SCALED_OBJECT,
    SERVICE,
    WORKLOAD_KINDS,
    Cluster,
    Manifest,
    controller_of,
    has_condition,
)

TEMPLATE_LABEL = "pod-template-hash"
"""Without it, a pod is no longer its ReplicaSet's."""


class WorkloadError(SlackwaterError):
    """The object is missing, or its replicas are not ours to set. Trying again does not help."""


@dataclass(frozen=True, slots=True)
class ReplicaCounts:
    replicas: int
    """The desired count. 0 while an InferenceService is suspended."""
    ready: int
    owner: str | None = None
    """An autoscaler or a controller that sets its replicas, in words."""


@dataclass(frozen=True, slots=True)
class Replica:
    """One pod of an endpoint."""

    name: str
    node: str | None
    url: str | None
    """None until it has an address."""
    ready: bool
    leaving: bool
    manifest: Manifest


class EndpointWorkload:
    """An endpoint's Deployment or InferenceService. The latter's own Deployment is left to LLMKube."""

    def __init__(self, cluster: Cluster, endpoint: Endpoint) -> None:
        self.cluster, self.endpoint = cluster, endpoint
        self.kind = WORKLOAD_KINDS[endpoint.kind]

    def __str__(self) -> str:
        return f"{self.endpoint.kind} {self.endpoint.namespace}/{self.endpoint.name}"

    def read(self) -> Manifest:
        if found := self.cluster.get(self.kind, self.endpoint.name, self.endpoint.namespace):
            return found
        raise WorkloadError(f"{self} does not exist in this cluster. Apply it there, with 0 replicas if it is idle.")

    def size(self) -> ReplicaCounts:
        found = self.read()
        ready = found.get("status", {}).get("readyReplicas", 0)
        replicas = 0 if found["spec"].get("suspend") else found["spec"].get("replicas", 1)
        if found["spec"].get("autoscaling") and replicas:
            replicas = found.get("status", {}).get("desiredReplicas") or max(ready, replicas)
        return ReplicaCounts(replicas, ready, self._owner(found))

    def scale(self, replicas: int) -> ReplicaCounts:
        """Set the count and read it back. Refuses to fight whoever else sets it."""
        found = self.read()
        if owner := self._owner(found):
            raise WorkloadError(f"The replicas of {self} are set by {owner}, so they were left alone.")
        resumed = {"suspend": False} if replicas and found["spec"].get("suspend") else {}
        if resumed or found["spec"].get("replicas", 1) != replicas:
            changes = {"spec": {"replicas": replicas, **resumed}}
            self.cluster.patch(self.kind, self.endpoint.name, changes, self.endpoint.namespace)
        if (size := self.size()).replicas != replicas:
            raise WorkloadError(f"{self} was set to {replicas} replicas, and something else made it {size.replicas}.")
        return size

    def pods(self, labels: str | None = None, ended_too: bool = False) -> list[Replica]:
        """The pods that have not terminated: the endpoint's, or those with these labels."""
        labels, fields = labels or self.selector(), "" if ended_too else ACTIVE_PODS
        return list(map(self._replica, self.cluster.list(POD, self.endpoint.namespace, labels=labels, fields=fields)))

    def patch_pod(self, replica: Replica, changes: Manifest) -> None:
        """Does nothing if the pod is gone, or another has taken its name."""
        same = {"metadata": changes["metadata"] | {"uid": replica.manifest["metadata"]["uid"]}}
        try:
            self.cluster.patch(POD, replica.name, changes | same, self.endpoint.namespace)
        except ClusterError as error:
            if error.status not in (404, 409):
                raise

    def withdraw(self, replica: Replica, now: datetime, stay: timedelta, metadata: Manifest) -> None:
        """Detach the pod from its ReplicaSet and its Services. It gets no signal for `stay`, to end its requests."""
        pod = replica.manifest
        labels = dict.fromkeys({TEMPLATE_LABEL, *self._own_label_keys(), *self._service_label_keys(pod)})
        started = parse_instant(pod.get("status", {}).get("startTime") or now)
        seconds = max(int((now - started + stay).total_seconds()), 1)
        spec = {"activeDeadlineSeconds": min(seconds, pod["spec"].get("activeDeadlineSeconds", seconds))}
        self.patch_pod(replica, {"metadata": metadata | {"labels": labels | metadata.get("labels", {})}, "spec": spec})

    def selector(self) -> str:
        if self.kind is INFERENCE_SERVICE:
            return f"{SERVICE_LABEL}={self.endpoint.name}"
        selector = self.read()["spec"]["selector"]
        terms = [f"{key}={value}" for key, value in selector.get("matchLabels", {}).items()]
        forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
        for term in selector.get("matchExpressions", []):
            terms.append(forms[term["operator"]].format(term["key"], ",".join(term.get("values", []))))
        return ",".join(terms)

    def _own_label_keys(self) -> set[str]:
        if self.kind is INFERENCE_SERVICE:
            return {SERVICE_LABEL}
        selector = self.read()["spec"]["selector"]
        return {*selector.get("matchLabels", {}), *(term["key"] for term in selector.get("matchExpressions", []))}

    def _service_label_keys(self, pod: Manifest) -> set[str]:
        try:
            services = self.cluster.list(SERVICE, self.endpoint.namespace)
        except ClusterError as error:
            if error.status != 403:
                raise
            return set()
        selectors = (service["spec"].get("selector") or {} for service in services)
        labels = pod["metadata"].get("labels", {}).items()
        return {key for selector in selectors if selector.items() <= labels for key in selector}

    def _replica(self, pod: Manifest) -> Replica:
        status, leaving = pod.get("status", {}), "deletionTimestamp" in pod["metadata"]
        ready = has_condition(pod, "Ready")
        address = status.get("podIP")
        host = f"[{address}]" if address and ":" in address else address
        url = f"http://{host}:{self.endpoint.port}" if host else None
        return Replica(pod["metadata"]["name"], pod["spec"].get("nodeName"), url, ready and not leaving, leaving, pod)

    def _owner(self, found: Manifest) -> str | None:
        if found["spec"].get("autoscaling"):
            return "its own spec.autoscaling"
        if owner := controller_of(found):
            return f"{owner['kind']} {owner['name']}"
        for kind in (SCALED_OBJECT, AUTOSCALER):
            try:
                scalers = self.cluster.list(kind, self.endpoint.namespace)
            except ClusterError as error:
                if error.status != 403 or kind is AUTOSCALER:
                    raise
                continue  # Rights to a kind are checked before its existence, and KEDA works through an HPA anyway.
            for scaler in scalers:
                target = scaler["spec"].get("scaleTargetRef", {})
                if target.get("name") == self.endpoint.name and target.get("kind", "Deployment") in (
                    self.endpoint.kind,
                    "Deployment",
                ):
                    return f"{kind.kind} {scaler['metadata']['name']}"
        return None
