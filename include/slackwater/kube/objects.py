"""Any Kubernetes object as plain JSON, which is many times quicker than the client's models."""

import os
import random
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import quote

from kubernetes import config
from kubernetes.client import ApiClient, Configuration, CustomObjectsApi
from kubernetes.dynamic import DynamicClient, Resource
from kubernetes.watch import Watch
from yaml import YAMLError

from slackwater.errors import InputError
from slackwater.kube.api import NOT_JSON, TIMEOUT, ClusterError, cluster_errors, json_reply, pages

Manifest = dict[str, Any]
_CONFLICT_TRIES = 8
_MERGE_PATCH = "application/merge-patch+json"


class Kind(NamedTuple):
    """A Kubernetes resource type."""

    api_version: str
    kind: str
    plural: str


POD = Kind("v1", "Pod", "pods")
RESOURCE_CLAIM = Kind("resource.k8s.io/v1", "ResourceClaim", "resourceclaims")
NODE = Kind("v1", "Node", "nodes")
SERVICE = Kind("v1", "Service", "services")
SERVICE_ACCOUNT = Kind("v1", "ServiceAccount", "serviceaccounts")
EVENT = Kind("v1", "Event", "events")
ENDPOINT_SLICE = Kind("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")
DISRUPTION_BUDGET = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments")
AUTOSCALER = Kind("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
SCALED_OBJECT = Kind("keda.sh/v1alpha1", "ScaledObject", "scaledobjects")
INFERENCE_SERVICE = Kind("inference.llmkube.dev/v1alpha1", "InferenceService", "inferenceservices")
MODEL = Kind("inference.llmkube.dev/v1alpha1", "Model", "models")
NODE_POOL = Kind("karpenter.sh/v1", "NodePool", "nodepools")
NODE_CLAIM = Kind("karpenter.sh/v1", "NodeClaim", "nodeclaims")
NODE_CLASS = Kind("karpenter.k8s.aws/v1", "EC2NodeClass", "ec2nodeclasses")
HTTP_ROUTE = Kind("gateway.networking.k8s.io/v1", "HTTPRoute", "httproutes")
VIRTUAL_SERVICE = Kind("networking.istio.io/v1", "VirtualService", "virtualservices")
ENERGY_SIGNAL = Kind("slackwater.energy/v1alpha1", "EnergySignal", "energysignals")
WORKLOAD_KINDS = {"Deployment": DEPLOYMENT, "InferenceService": INFERENCE_SERVICE}
"""The Kubernetes kind for each `kind` of endpoint."""
ROUTER_KINDS = {"httproute": HTTP_ROUTE, "virtualservice": VIRTUAL_SERVICE}
"""The Kubernetes kind for each `type` of router that is an object in a cluster."""


def controller_of(found: Manifest) -> Manifest | None:
    """The reference to the object that controls it."""
    return next((one for one in found["metadata"].get("ownerReferences", []) if one.get("controller")), None)


def annotation(found: Manifest, key: str) -> str | None:
    value: str | None = found["metadata"].get("annotations", {}).get(key)
    return value


def has_condition(found: Manifest, kind: str) -> bool:
    return any(one["type"] == kind and one["status"] == "True" for one in found.get("status", {}).get("conditions", []))


class Cluster:
    """A Kubernetes client. Every call has a timeout and raises `ClusterError`. `options` go to the dynamic client."""

    def __init__(self, client: ApiClient) -> None:
        self.client = client

    @classmethod
    def open(cls, kubeconfig: Path | str | None = None, context: str | None = None) -> Self:
        """Connect with that kubeconfig, or else as the pod's service account. $KUBECONFIG is never read."""
        settings = Configuration()
        if kubeconfig is None:
            if "KUBERNETES_SERVICE_HOST" not in os.environ:
                raise InputError("This is not running in a pod. Name a cluster with --kubeconfig.")
        elif not Path(kubeconfig).is_file():
            raise InputError(f"{kubeconfig}: no such file.")
        try:
            if kubeconfig is None:
                config.load_incluster_config(settings)
            else:
                config.load_kube_config(str(kubeconfig), context, settings, persist_config=False)
        except config.ConfigException as error:
            raise InputError(f"{kubeconfig or 'The service account'}: {error}") from None
        except (YAMLError, OSError, TypeError, ValueError, AttributeError):
            raise InputError(f"{kubeconfig}: cannot be read as a kubeconfig.") from None  # Its text may hold a key.
        return cls(ApiClient(settings))

    def get(self, kind: Kind, name: str, namespace: str | None = None) -> Manifest | None:
        """None if the object, or its whole kind, is absent."""
        try:
            return self._call("get", kind, name, namespace)
        except ClusterError as error:
            if error.status == 404:
                return None
            raise

    def list(self, kind: Kind, namespace: str | None = None, *, labels: str = "", fields: str = "") -> list[Manifest]:
        """Empty if the cluster does not have that kind."""
        return self.snapshot(kind, namespace, labels=labels, fields=fields)[0]

    def snapshot(
        self, kind: Kind, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> "tuple[_Manifests, str | None]":
        """The objects, and the version from which to watch them: None if the cluster does not have that kind."""
        selectors = {"label_selector": labels or None, "field_selector": fields or None}
        try:
            found = [*pages(self._resource(kind, namespace).get, namespace=namespace, serialize=False, **selectors)]
        except ClusterError as error:
            if error.status == 404:
                return [], None
            raise
        typed = {"apiVersion": kind.api_version, "kind": kind.kind}
        return [typed | item for page in found for item in page["items"]], found[-1]["metadata"].get(
            "resourceVersion", ""
        )

    def watch(
        self, kind: Kind, version: str, namespace: str | None = None, *, labels: str = "", seconds: int = 60
    ) -> Iterator[tuple[str, Manifest]]:
        """Watch from `version` for `seconds`, bookmarks included. Status 410 means that the version is too old."""
        with cluster_errors():
            for change in Watch().stream(
                self._resource(kind, namespace).get,
                namespace=namespace,
                label_selector=labels or None,
                resource_version=version,
                allow_watch_bookmarks=True,
                timeout_seconds=seconds,
                serialize=False,
                _request_timeout=(TIMEOUT[0], TIMEOUT[1] + seconds),
            ):
                if change is None:
                    raise ClusterError(NOT_JSON)
                yield change["type"], change["raw_object"]

    def serves(self, kind: Kind) -> bool:
        """Whether the cluster has the kind's API group and version. Every account may ask."""
        group, _, version = kind.api_version.rpartition("/")
        try:
            if group:
                json_reply(CustomObjectsApi(self.client).get_api_resources, group, version, _preload_content=False)
        except ClusterError as error:
            return error.status != 404
        return True

    def create(self, kind: Kind, body: Manifest, namespace: str | None = None, **options: Any) -> Manifest:
        typed = {"apiVersion": kind.api_version, "kind": kind.kind}
        return self._call("create", kind, None, namespace, body=typed | body, **options)

    def create_part(self, kind: Kind, name: str, part: str, body: Manifest, namespace: str | None = None) -> Manifest:
        """Post to a subresource, such as a pod's `eviction`."""
        return self._call("create", kind, name, namespace, part, body=body)

    def patch(
        self, kind: Kind, name: str, changes: Manifest, namespace: str | None = None, part: str | None = None
    ) -> Manifest:
        """A merge patch: None removes a key, and a list is replaced whole."""
        return self._call("patch", kind, name, namespace, part, body=changes, content_type=_MERGE_PATCH)

    def change(
        self, kind: Kind, name: str, edit: Callable[[Manifest], Manifest | None], namespace: str | None = None
    ) -> Manifest:
        """Read, then patch with what `edit` returns, under optimistic locking: a conflict starts it again."""
        for left in reversed(range(_CONFLICT_TRIES)):
            current = self._call("get", kind, name, namespace)
            version = {"resourceVersion": current["metadata"]["resourceVersion"]}
            if not (changes := edit(current)):
                break
            try:
                return self.patch(kind, name, changes | {"metadata": changes.get("metadata", {}) | version}, namespace)
            except ClusterError as error:
                if error.status != 409 or not left:
                    raise
            time.sleep(random.uniform(0, 0.2))
        return current

    def delete(self, kind: Kind, name: str, namespace: str | None = None, **options: Any) -> None:
        try:
            self._call("delete", kind, name, namespace, **options)
        except ClusterError as error:
            if error.status != 404:
                raise

    def _call(
        self, verb: str, kind: Kind, name: str | None, namespace: str | None, part: str | None = None, **options: Any
    ) -> Manifest:
        method = getattr(self._resource(kind, namespace, part), verb)
        return json_reply(method, name=name and quote(name, safe=""), namespace=namespace, serialize=False, **options)

    def _resource(self, kind: Kind, namespace: str | None = None, part: str | None = None) -> Any:
        """A dynamic resource built from `Kind`, which avoids API discovery with its requests and disk cache."""
        group, _, version = kind.api_version.rpartition("/")
        parts = {part: {"kind": kind.kind, "name": f"{kind.plural}/{part}", "namespaced": bool(namespace)}}
        resource = Resource(
            prefix="apis" if group else "api",
            group=group,
            api_version=version,
            kind=kind.kind,
            name=kind.plural,
            namespaced=bool(namespace),
            subresources=parts if part else None,
            client=DynamicClient(self.client, discoverer=lambda *_: None),
        )
        return resource.subresources[part] if part else resource


_Manifests = list[Manifest]
