"""The kinds of workload whose pods a controller makes. To support another, add it to `KINDS`. Pure."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from slackwater.errors import InputError, suggest
from slackwater.kube.objects import Kind, Manifest


class PodSet(NamedTuple):
    """A pod template, as a part of its manifest, and the most pods that run from it at once."""

    template: Manifest
    replicas: int


class Ending(NamedTuple):
    succeeded: bool
    message: str


@dataclass(frozen=True)
class WorkloadKind:
    resource: Kind
    pod_sets: Callable[[Manifest], list[PodSet]]
    """Takes the object's `spec`. The first set has the pod whose log is the task's."""
    ending: Callable[[Manifest], Ending | None]
    """Takes the object's `status`."""
    policy_key: str | None = None
    """The key of `spec` that holds `suspend` and `ttlSecondsAfterFinished`, unless `spec` holds them itself."""
    expires: bool = True
    """Whether `ttlSecondsAfterFinished` deletes the object, and its outcome with it."""
    log_selector: str = ""
    """Finds the pod whose log is the task's, if that is in no pod set. `{}` stands for the object's name."""

    def policy(self, manifest: Manifest) -> Manifest:
        spec: Manifest = manifest["spec"]
        return spec.setdefault(self.policy_key, {}) if self.policy_key else spec


def _conditions(success: str) -> Callable[[Manifest], Ending | None]:
    def ending(status: Manifest) -> Ending | None:
        for one in status.get("conditions") or []:
            if one["status"] == "True" and one["type"] in (success, "Failed"):
                return Ending(one["type"] == success, ": ".join(filter(None, (one.get("reason"), one.get("message")))))
        return None

    return ending


def _job(spec: Manifest) -> list[PodSet]:
    parallelism = spec.get("parallelism", 1)
    return [PodSet(spec["template"], min(parallelism, spec.get("completions") or parallelism))]


def _job_set(spec: Manifest) -> list[PodSet]:
    jobs = [(one.get("replicas", 1), _job(one["template"]["spec"])[0]) for one in spec["replicatedJobs"]]
    return [PodSet(pods.template, replicas * pods.replicas) for replicas, pods in jobs]


def _pytorch_job(spec: Manifest) -> list[PodSet]:
    roles = sorted(spec["pytorchReplicaSpecs"].items())  # Master, then Worker.
    return [PodSet(one["template"], one.get("replicas", 1)) for _, one in roles]


def _ray_job(spec: Manifest) -> list[PodSet]:
    cluster = spec["rayClusterSpec"]
    size = "maxReplicas" if cluster.get("enableInTreeAutoscaling") else "replicas"
    workers = [
        PodSet(one["template"], max(one.get(size, 0), one.get("minReplicas", 0)) * one.get("numOfHosts", 1))
        for one in cluster.get("workerGroupSpecs") or []
    ]
    if size == "maxReplicas" and any(size not in one for one in cluster.get("workerGroupSpecs") or []):
        raise KeyError(size)
    return [PodSet(cluster["headGroupSpec"]["template"], 1), *workers]


def _ray_ending(status: Manifest) -> Ending | None:
    if (deployment := status.get("jobDeploymentStatus")) not in ("Complete", "Failed", "ValidationFailed"):
        return None
    succeeded = (deployment, status.get("jobStatus")) == ("Complete", "SUCCEEDED")
    return Ending(succeeded, f"{status.get('jobStatus') or deployment}: {status.get('message', '')}".rstrip(": "))


JOB = WorkloadKind(Kind("batch/v1", "Job", "jobs"), _job, _conditions("Complete"))
KINDS = {
    one.resource.kind: one
    for one in (
        JOB,
        WorkloadKind(Kind("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets"), _job_set, _conditions("Completed")),
        WorkloadKind(
            Kind("kubeflow.org/v1", "PyTorchJob", "pytorchjobs"), _pytorch_job, _conditions("Succeeded"), "runPolicy"
        ),
        WorkloadKind(
            Kind("ray.io/v1", "RayJob", "rayjobs"), _ray_job, _ray_ending, expires=False, log_selector="job-name={}"
        ),
    )
}


def kind_of(manifest: Manifest) -> WorkloadKind:
    name = str(manifest.get("kind"))
    if name not in KINDS:
        raise InputError(f"the kind {name!r} is not supported. {suggest(name, KINDS)}")
    if manifest.get("apiVersion") != (version := KINDS[name].resource.api_version):
        raise InputError(f"a {name} needs apiVersion {version}, not {manifest.get('apiVersion')!r}.")
    return KINDS[name]


def pod_sets(manifest: Manifest) -> list[PodSet]:
    """A pod is its own template. Raises `InputError` for a manifest whose pods cannot be told."""
    if manifest.get("kind") == "Pod":
        return [PodSet(manifest, 1)]
    kind = kind_of(manifest)
    try:
        found = kind.pod_sets(manifest["spec"])
        if found and all(one.template["spec"]["containers"][0]["name"] and one.replicas >= 0 for one in found):
            return found
        cause = "it has none"
    except KeyError as error:
        cause = f"the key {error} is missing"
    except (TypeError, AttributeError, IndexError):
        cause = "a count is not a number, or a pod template is malformed"
    raise InputError(f"the pods of this {kind.resource.kind} cannot be counted, because {cause}.")
