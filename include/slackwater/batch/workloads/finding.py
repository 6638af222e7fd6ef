"""Find workloads in a cluster: that of one run, and all that may have been left behind."""

from collections.abc import Iterator, Mapping

from kubernetes.client import CoreV1Api

from slackwater.batch.jobs import WorkloadRef
from slackwater.batch.workloads.kinds import KINDS
from slackwater.batch.workloads.pod_group import PodGroup
from slackwater.batch.workloads.single_pod import SinglePod
from slackwater.batch.workloads.status import FINAL_PHASES
from slackwater.batch.workloads.workload import REMOVE_LABEL, Workload, selector_of
from slackwater.kube import RUN_LABEL
from slackwater.kube.api import ClusterError
from slackwater.kube.objects import POD, Cluster, Manifest, controller_of


def open_workload(core: CoreV1Api, ref: WorkloadRef) -> Workload:
    return SinglePod(core, ref) if ref.is_pod else PodGroup(core, ref)


def removable(cluster: Cluster) -> Iterator[tuple[WorkloadRef, Manifest]]:
    """The workloads that Slackwater made and that must not outlive their runs: all but finished ones that are kept."""
    for resource in (POD, *(kind.resource for kind in KINDS.values())):
        try:
            found = cluster.list(resource, labels=RUN_LABEL)
        except ClusterError as error:
            if error.status != 403 or resource is POD:  # An account needs no rights on a kind that it never creates.
                raise
            continue
        for one in found:
            meta = one["metadata"]
            if not (controller_of(one) or meta.get("deletionTimestamp") or is_kept(meta["labels"], _succeeded(one))):
                names = {"namespace": meta["namespace"], "name": meta["name"], "uid": meta["uid"]}
                yield WorkloadRef(conn_id=None, kind=resource.kind, selector=selector_of(meta["labels"]), **names), one


def is_kept(labels: Mapping[str, str], succeeded: bool | None) -> bool:
    """Whether its task's `on_finish_action` keeps a workload. `succeeded` is None while it has not finished."""
    removed = ("ended", "succeeded") if succeeded else ("ended",)
    return succeeded is not None and labels.get(REMOVE_LABEL) not in removed


def _succeeded(found: Manifest) -> bool | None:
    status = found.get("status", {})
    if found["kind"] == POD.kind:
        return status["phase"] == "Succeeded" if status.get("phase") in FINAL_PHASES else None
    ending = KINDS[found["kind"]].ending(status)
    return ending.succeeded if ending else None
