"""What all rendered objects share."""

import hashlib
from typing import Any

from slackwater.kube.objects import DEPLOYMENT, DISRUPTION_BUDGET, Kind, Manifest

PART_OF = {"app.kubernetes.io/part-of": "slackwater"}
"""A label on every rendered object, so that objects which have left the fleet can be found."""

NAMESPACE = Kind("v1", "Namespace", "namespaces")
CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps")


def manifest(kind: Kind, name: str, namespace: str | None = None, **body: Any) -> Manifest:
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), "labels": dict(PART_OF)}
    return {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata, **body}


def stated(**values: Any) -> Manifest:
    """The arguments as a dict, without those that are None or empty. 0 and False stay."""
    return {key: value for key, value in values.items() if value not in (None, [], {}, ())}


def restricted_pod(account: str, **spec: Any) -> Manifest:
    """With `restricted_container`, it meets the "restricted" Pod Security Standard."""
    user = {"runAsNonRoot": True, "runAsUser": 50000, "runAsGroup": 0, "seccompProfile": {"type": "RuntimeDefault"}}
    return {"serviceAccountName": account, "enableServiceLinks": False, "securityContext": user, **spec}


def restricted_container(name: str, image: str, pull_policy: str, **more: Any) -> Manifest:
    return {
        "name": name,
        "image": image,
        "imagePullPolicy": pull_policy,
        "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        **more,
    }


def pod_labels(name: str) -> dict[str, str]:
    """The labels on the pods of one of Slackwater's own Deployments."""
    return {"app.kubernetes.io/name": name}


def disruption_budget(name: str, namespace: str, labels: dict[str, str], **limit: int) -> Manifest:
    """A PodDisruptionBudget under which a pod that is not ready never blocks a drain."""
    spec = {"selector": {"matchLabels": labels}, **limit, "unhealthyPodEvictionPolicy": "AlwaysAllow"}
    return manifest(DISRUPTION_BUDGET, name, namespace, spec=spec)


def paired_deployment(
    name: str, namespace: str, labels: dict[str, str], annotations: dict[str, str], **pod: Any
) -> Manifest:
    """Two pods, on two nodes if possible, that run as the account `name`."""
    spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway"}
    selector = {"matchLabels": labels}
    template = {
        "metadata": {"labels": labels | PART_OF, "annotations": annotations},
        "spec": restricted_pod(name, topologySpreadConstraints=[spread | {"labelSelector": selector}], **pod),
    }
    return manifest(DEPLOYMENT, name, namespace, spec={"replicas": 2, "selector": selector, "template": template})


def configured_deployment(
    name: str, namespace: str, file: str, text: str, containers: list[Manifest]
) -> list[Manifest]:
    """A ConfigMap with one file, and two pods that have it as the volume `config`."""
    # The file is read only once, so a change to it has to replace the pods.
    digest = {"slackwater/config": hashlib.sha256(text.encode()).hexdigest()[:12]}
    volumes = [{"name": "config", "configMap": {"name": name}}]
    return [
        manifest(CONFIG_MAP, name, namespace, data={file: text}),
        paired_deployment(name, namespace, pod_labels(name), digest, containers=containers, volumes=volumes),
    ]
