"""The objects that a pod cannot start without."""

from collections.abc import Iterable, Iterator
from typing import Any

from kubernetes.client import CoreV1Api

from slackwater.kube.api import TIMEOUT, ClusterError, cluster_errors

_READERS = {
    "Secret": "read_namespaced_secret",
    "ConfigMap": "read_namespaced_config_map",
    "PersistentVolumeClaim": "read_namespaced_persistent_volume_claim",
    "ServiceAccount": "read_namespaced_service_account",
}
# The key of a reference in a pod's spec: the kind it points at, and the field that holds the name.
_REFERENCES = {
    "secret": ("Secret", ("secretName", "name")),
    "secretRef": ("Secret", ("name",)),
    "secretKeyRef": ("Secret", ("name",)),
    "configMap": ("ConfigMap", ("name",)),
    "configMapRef": ("ConfigMap", ("name",)),
    "configMapKeyRef": ("ConfigMap", ("name",)),
    "persistentVolumeClaim": ("PersistentVolumeClaim", ("claimName",)),
}


def missing_objects(core: CoreV1Api, namespace: str, specs: Iterable[dict[str, Any]]) -> list[str]:
    """What these pod specs refer to and the namespace lacks. What we may not read is taken to be there."""
    needed = {one for spec in specs for one in _needs(spec)}
    missing = []
    for kind, name in sorted(needed):
        try:
            with cluster_errors():
                getattr(core, _READERS[kind])(name, namespace, _request_timeout=TIMEOUT)
        except ClusterError as error:
            if error.status == 404:
                missing.append(f"{kind} {namespace}/{name}")
            elif error.status != 403:
                raise
    return missing


def _needs(spec: dict[str, Any]) -> set[tuple[str, str]]:
    needed = {*_references(spec), ("ServiceAccount", spec.get("serviceAccountName") or "default")}
    if any("secrets-store" in one.get("csi", {}).get("driver", "") for one in spec.get("volumes", [])):
        return {(kind, name) for kind, name in needed if kind != "Secret"}  # That driver makes them on first mount.
    return needed


def _references(node: Any) -> Iterator[tuple[str, str]]:
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, child in children:
        if key in _REFERENCES and isinstance(child, dict):
            kind, fields = _REFERENCES[key]
            yield from ((kind, child[field]) for field in fields if field in child and not child.get("optional"))
        else:
            yield from _references(child)
