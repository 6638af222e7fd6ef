"""What the runner, the trigger and the sweep can do with any workload."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from kubernetes.client import CoreV1Api

from slackwater.batch.jobs import RunOutcome, WorkloadRef
from slackwater.batch.workloads.status import WorkloadProgress, WorkloadStage
from slackwater.kube import JOB_LABEL, RUN_LABEL
from slackwater.kube.api import ClusterError
from slackwater.kube.kueue import admission_of
from slackwater.kube.objects import Cluster, Kind, Manifest

REMOVE_LABEL = "slackwater/remove"
"""On a workload that is not to be kept: `ended`, or `succeeded` if a failed one is."""


def selector_of(labels: Mapping[str, str]) -> str:
    """The label selector for one run of one job."""
    return ",".join(f"{key}={labels.get(key)}" for key in (JOB_LABEL, RUN_LABEL))


@dataclass(frozen=True)
class Observation:
    """A workload at one moment."""

    uid: str | None
    labels: Mapping[str, str]
    progress: WorkloadProgress
    is_deleted: bool
    """Its deletion has begun."""
    is_idle: bool
    """None of its containers runs, and none will."""
    pods: Sequence[Any]
    """Its V1Pods."""
    lead: Any
    """The V1Pod whose log is the task's, if that exists."""


class Workload(ABC):
    """One run's workload. Every method is idempotent, and raises `ClusterError`."""

    resource: Kind

    def __init__(self, core: CoreV1Api, ref: WorkloadRef) -> None:
        self.core, self.ref, self.cluster = core, ref, Cluster(core.api_client)

    @abstractmethod
    def observe(self) -> Observation | None:
        """None if nothing is left of it, or its name now belongs to another."""

    @abstractmethod
    def pause(self, seen: Observation, now: datetime) -> None:
        """Send its containers SIGTERM, and see that they do not start again."""

    def create(self, manifest: Manifest) -> Manifest:
        return self.cluster.create(self.resource, manifest, self.ref.namespace)

    def create_dependents(self, uid: str) -> None:  # noqa: B027
        """Create the objects that the workload owns."""

    def delete(self, uid: str | None) -> None:
        """Delete it, unless its name now belongs to an object with another `uid`."""
        options = {"preconditions": {"uid": uid} if uid else {}, "propagationPolicy": "Background"}
        try:
            self.cluster.delete(self.resource, self.ref.name, self.ref.namespace, body=options)
        except ClusterError as error:
            if error.status != 409:
                raise

    def stop(self) -> bool:
        """Delete it unless it has finished. True once it is known to run nothing."""
        if (seen := self.observe()) is None or seen.is_idle:
            return True
        self.delete(seen.uid)
        return (seen := self.observe()) is None or seen.is_idle

    def _explained(self, progress: WorkloadProgress, uid: str) -> WorkloadProgress:
        """Add Kueue's reason to the progress of a queued workload."""
        if progress.stage is not WorkloadStage.QUEUED:
            return progress
        admission = admission_of(self.cluster, self.ref.namespace, uid)
        if admission.is_deactivated:
            detail = f"Its Workload was deactivated. {admission.reason}"
            return WorkloadProgress(WorkloadStage.ENDED, outcome=RunOutcome.FAILED, detail=detail)
        return replace(progress, detail=admission.reason)
