"""The Deployment of `slackwater health`, which tells a global load balancer whether to avoid this site."""

from typing import Any

import yaml

from slackwater.clusters.manifests.objects import configured_deployment, manifest, pod_labels, restricted_container
from slackwater.clusters.manifests.rights import HEALTH_ACCOUNT
from slackwater.config import Fleet, Policy, Site
from slackwater.kube.objects import SERVICE, Manifest

NAME = HEALTH_ACCOUNT
PORT = 8081

_FOLDER, _FILE = "/etc/slackwater", "fleet.yaml"
_POOL = {"name", "gpu", "gpus", "watts_per_gpu", "purchase", "market"}
_SITE = dict.fromkeys(("name", "zone", "energy", "health_url"), True) | {"pools": {"__all__": _POOL}}
_ENDPOINT = {"name", "kind", "namespace", "home", "sites", "slo", "moving"}
_NEEDED: Any = {"version": True, "sites": {"__all__": _SITE}, "endpoints": {"__all__": _ENDPOINT}}
"""The fleet's fields that it reads or that are required. Feeds and model sources stay out of the cluster."""


def health_objects(fleet: Fleet, policy: Policy, site: Site) -> list[Manifest]:
    own = fleet.own_pods
    text = yaml.safe_dump(fleet.model_dump(mode="json", include=_NEEDED, exclude_defaults=True), sort_keys=False)
    options = [f"--site={site.name}", f"--fleet={_FOLDER}/{_FILE}", "--host=$(POD_IP)", f"--port={PORT}"]
    alive = {"httpGet": {"path": "/healthz", "port": "http"}, "timeoutSeconds": 5}
    container = restricted_container(
        "health",
        own.image,
        own.image_pull_policy,
        command=["slackwater", "health", *options, *([] if policy.endpoints.acts else ["--observe"])],
        env=[{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
        ports=[{"name": "http", "containerPort": PORT}],
        readinessProbe=alive,
        livenessProbe=alive | {"initialDelaySeconds": 30, "failureThreshold": 6},
        volumeMounts=[{"name": "config", "mountPath": _FOLDER, "readOnly": True}],
    )
    service = {"selector": pod_labels(NAME), "ports": [{"name": "http", "port": PORT, "targetPort": "http"}]}
    return [
        *configured_deployment(NAME, own.namespace, _FILE, text, [container]),
        manifest(SERVICE, NAME, own.namespace, spec=service),
    ]
