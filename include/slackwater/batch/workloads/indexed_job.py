"""A pod on several nodes: an Indexed Job, the headless Service where its ranks meet, and torchrun's settings."""

from slackwater.kube import QUEUE_LABEL
from slackwater.kube.objects import Manifest

MASTER_PORT = 29500
RANK_ANNOTATION = "batch.kubernetes.io/job-completion-index"


def indexed_job(pod: Manifest, nodes: int) -> Manifest:
    """The Job that runs the pod `nodes` times at once. When one rank fails, Kubernetes itself stops the others."""
    meta = pod["metadata"]
    labels = {key: value for key, value in meta.get("labels", {}).items() if key != QUEUE_LABEL}
    template = {
        "metadata": {"labels": labels, "annotations": dict(meta.get("annotations", {}))},
        "spec": {key: value for key, value in pod["spec"].items() if key != "hostname"} | {"restartPolicy": "Never"},
    }
    spec = {"completionMode": "Indexed", "completions": nodes, "parallelism": nodes, "backoffLimit": 0}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": meta, "spec": spec | {"template": template}}


def rendezvous(job: Manifest, gpus_per_pod: int) -> list[Manifest]:
    """Put the Job's pods behind its Service, and return the environment that tells torchrun of them."""
    name = job["metadata"]["name"]
    job["spec"]["template"]["spec"]["subdomain"] = name
    values = {
        "PET_NNODES": job["spec"]["completions"],
        "PET_NPROC_PER_NODE": gpus_per_pod,
        "PET_MASTER_ADDR": f"{name}-0.{name}",
        "PET_MASTER_PORT": MASTER_PORT,
    }
    rank = {"fieldRef": {"fieldPath": f"metadata.annotations['{RANK_ANNOTATION}']"}}
    plain = [{"name": key, "value": str(value)} for key, value in values.items()]
    return [*plain, {"name": "PET_NODE_RANK", "valueFrom": rank}]


def headless_service(name: str, uid: str) -> Manifest:
    """The Job of that name and uid owns it, so they are deleted together."""
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid}
    spec = {"clusterIP": "None", "selector": {"job-name": name}, "publishNotReadyAddresses": True}
    return {"metadata": {"name": name, "ownerReferences": [owner]}, "spec": spec}
