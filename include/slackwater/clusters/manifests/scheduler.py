"""A second kube-scheduler with the extender beside it, since a managed control plane takes no extender."""

import yaml

from slackwater.clusters.manifests.objects import configured_deployment, manifest, restricted_container
from slackwater.clusters.manifests.rights import account_objects, rule
from slackwater.config.endpoints import OwnPods
from slackwater.kube.objects import ENERGY_SIGNAL, NODE, Kind, Manifest

SCHEDULER_NAME = "slackwater"
"""The `schedulerName` of the pods that it places."""
NAME = "slackwater-scheduler"
"""The name of its Deployment, ConfigMap, service account and lease."""
EXTENDER_PORT = 8888

_RBAC = "rbac.authorization.k8s.io"
_BINDING = Kind(f"{_RBAC}/v1", "ClusterRoleBinding", "clusterrolebindings")
_LEASE = Kind("coordination.k8s.io/v1", "Lease", "leases")
_CONFIG_FOLDER, _CONFIG_FILE = "/etc/slackwater", "scheduler.yaml"
_SECURE_PORT = 10259
_BUILT_IN_ROLES = ("kube-scheduler", "volume-scheduler")
"""Kubernetes keeps these up to date with what its scheduler needs."""


def scheduler_objects(own: OwnPods, port: int = EXTENDER_PORT) -> list[Manifest]:
    """Everything but the namespace and the CRD."""
    config = yaml.safe_dump(_configuration(own, port), sort_keys=False)
    rules = {
        None: [rule("list watch", ENERGY_SIGNAL), rule("list watch", NODE)],
        own.namespace: [rule("create", _LEASE), rule("get update", _LEASE, names=[NAME])],
    }
    return [
        *account_objects(NAME, own.namespace, rules),
        *(_built_in_binding(own, role) for role in _BUILT_IN_ROLES),
        *configured_deployment(NAME, own.namespace, _CONFIG_FILE, config, [_scheduler(own), _extender(own, port)]),
    ]


def _configuration(own: OwnPods, port: int) -> Manifest:
    extender = {
        "urlPrefix": f"http://127.0.0.1:{port}",
        "filterVerb": "filter",
        "prioritizeVerb": "prioritize",
        "weight": 5,
        "nodeCacheCapable": True,
        "ignorable": True,
        "httpTimeout": "1s",
    }
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "leaderElection": {"leaderElect": True, "resourceName": NAME, "resourceNamespace": own.namespace},
        # By default a large cluster is only sampled, and the cheap pool could be left out of the sample.
        "percentageOfNodesToScore": 100,
        "profiles": [{"schedulerName": SCHEDULER_NAME}],
        "extenders": [extender],
    }


def _built_in_binding(own: OwnPods, role: str) -> Manifest:
    return manifest(
        _BINDING,
        f"{NAME}-as-{role}",
        roleRef={"apiGroup": _RBAC, "kind": "ClusterRole", "name": f"system:{role}"},
        subjects=[{"kind": "ServiceAccount", "name": NAME, "namespace": own.namespace}],
    )


def _scheduler(own: OwnPods) -> Manifest:
    def probe(path: str) -> Manifest:
        return {"httpGet": {"path": path, "port": _SECURE_PORT, "scheme": "HTTPS"}, "timeoutSeconds": 5}

    return restricted_container("kube-scheduler", own.scheduler_image, own.image_pull_policy) | {
        # Without the lookup it needs no rights in kube-system, and takes tokens only on its metrics port.
        "command": ["kube-scheduler", f"--config={_CONFIG_FOLDER}/{_CONFIG_FILE}", "--authentication-skip-lookup=true"],
        "livenessProbe": probe("/livez") | {"initialDelaySeconds": 15, "failureThreshold": 8},
        "readinessProbe": probe("/readyz"),
        "volumeMounts": [{"name": "config", "mountPath": _CONFIG_FOLDER, "readOnly": True}],
    }


def _extender(own: OwnPods, port: int) -> Manifest:
    """It has no probe: the kubelet cannot reach loopback, and the scheduler carries on without it."""
    command = ["slackwater", "extender", f"--port={port}"]
    return restricted_container("extender", own.image, own.image_pull_policy, command=command)
