"""A stand-in for LLMKube's operator, which does what the real one was seen to do."""

import hashlib
import json
from contextlib import contextmanager, suppress

from slackwater.endpoints.workload import SERVICE_LABEL
from slackwater.kube.api import ClusterError
from slackwater.kube.objects import DEPLOYMENT, INFERENCE_SERVICE, MODEL, SERVICE
from tests.cluster.control_loop import control_loop
from tests.cluster.crds import install_crds

_MADE_FROM = "stand-in/template"


@contextmanager
def llmkube(region, container=None, namespace=None):
    """While in the block, each InferenceService has a Deployment, whose pods run `container` (default: a sleep).

    Outside changes to the Deployment's replicas are undone, and a change to the pods' settings recreates them all.
    Without `modelCache`, a downloaded model needs the namespace's one claim. It downloads nothing and makes no HPA.
    The namespace's InferenceServices are deleted at the end.
    """
    install_crds(region)
    cluster, namespace = region.cluster(), namespace or region.namespace
    container = {"name": "server", "image": region.shell_image, "command": ["sleep", "3600"]} | (container or {})

    def reconcile_all():
        for service in cluster.list(INFERENCE_SERVICE, namespace):
            with suppress(ClusterError):  # Deleted meanwhile.
                _reconcile(cluster, service, container)

    try:
        with control_loop(reconcile_all):
            yield
    finally:
        for service in cluster.list(INFERENCE_SERVICE, namespace):
            for kind in (INFERENCE_SERVICE, DEPLOYMENT, SERVICE):
                cluster.delete(kind, service["metadata"]["name"], namespace)


def _reconcile(cluster, service, container):
    spec, name, namespace = service["spec"], service["metadata"]["name"], service["metadata"]["namespace"]
    wanted = _deployment(service, container)
    source = (cluster.get(MODEL, spec["modelRef"], namespace) or {}).get("spec", {}).get("source", "")
    if source.startswith(("http", "s3")) and (cache := spec.get("modelCache", {})).get("persistence") != "Ephemeral":
        claim = {"claimName": cache.get("claimName", "llmkube-model-cache")}
        wanted["spec"]["template"]["spec"]["volumes"] += [{"name": "model-cache", "persistentVolumeClaim": claim}]
    if not cluster.get(SERVICE, name, namespace):
        ports = [{"name": "http", "port": spec.get("endpoint", {}).get("port", 8080)}]
        front = {"selector": wanted["spec"]["selector"]["matchLabels"], "ports": ports}
        cluster.create(SERVICE, {"metadata": wanted["metadata"], "spec": front}, namespace)
    found = cluster.get(DEPLOYMENT, name, namespace) or cluster.create(DEPLOYMENT, wanted, namespace)
    if spec.get("autoscaling") and not spec.get("suspend"):
        wanted["spec"]["replicas"] = found["spec"]["replicas"]
    replicas, ready = wanted["spec"]["replicas"], found.get("status", {}).get("readyReplicas")
    if found["metadata"]["annotations"][_MADE_FROM] != wanted["metadata"]["annotations"][_MADE_FROM]:
        cluster.patch(DEPLOYMENT, name, wanted, namespace)
    elif found["spec"]["replicas"] != replicas:
        cluster.patch(DEPLOYMENT, name, {"spec": {"replicas": replicas}}, namespace)
    idle = "Suspended" if spec.get("suspend") else "Stopped"
    phase = idle if not replicas else "Ready" if ready == replicas else "Progressing"
    status = {"phase": phase, "readyReplicas": ready, "replicas": replicas or None, "desiredReplicas": replicas or None}
    if any(service.get("status", {}).get(key) != value for key, value in status.items()):
        cluster.patch(INFERENCE_SERVICE, name, {"status": status}, namespace, "status")


def _deployment(service, container):
    spec, name = service["spec"], service["metadata"]["name"]
    selector = {"app": name, SERVICE_LABEL: name}
    disruption, gpus = spec.get("disruption", {}), spec.get("resources", {}).get("gpu")
    # LLMKube keeps the template's keys when it updates it, so the protection of a start is never lifted.
    protected = disruption.get("protectStartup", True) or disruption.get("protectAlways")
    annotations = ({"karpenter.sh/do-not-disrupt": "true"} if protected else {}) | spec.get("podAnnotations", {})
    labels = spec.get("podLabels", {}) | selector | {"inference.llmkube.dev/model": spec["modelRef"]}
    own = {"volumeMounts": spec.get("extraVolumeMounts", [])}
    own |= {"readinessProbe": probe} if (probe := spec.get("probeOverrides", {}).get("readiness")) else {}
    template = {
        "metadata": {"labels": labels | {"inference.llmkube.dev/runtime": spec["runtime"]}, "annotations": annotations},
        "spec": {
            "terminationGracePeriodSeconds": 1,
            "volumes": list(spec.get("extraVolumes", [])),
            "nodeSelector": spec.get("nodeSelector", {}),
            "tolerations": spec.get("tolerations", []),
            "containers": [({"resources": {"limits": {"nvidia.com/gpu": gpus}}} if gpus else {}) | own | container],
        },
    }
    owner = {key: service[key] for key in ("apiVersion", "kind")} | {"name": name, "uid": service["metadata"]["uid"]}
    return {
        "metadata": {
            "name": name,
            "labels": selector,
            "annotations": {_MADE_FROM: hashlib.sha256(json.dumps(template, sort_keys=True).encode()).hexdigest()},
            "ownerReferences": [owner | {"controller": True}],
        },
        "spec": {
            "replicas": 0 if spec.get("suspend") else spec["replicas"],
            "selector": {"matchLabels": selector},
            "strategy": {"type": "Recreate"},
            "template": template,
        },
    }
