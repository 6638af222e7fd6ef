"""One pod of one run: how far it has come, and how to be sure that it is gone."""

import re
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from kubernetes.client import CoreV1Api, V1DeleteOptions, V1Pod, V1Preconditions

from slackwater.batch.jobs import PodRef, RunOutcome
from slackwater.common.times import parse_instant
from slackwater.kube.api import TIMEOUT, ClusterError, cluster_errors, list_all

REMOVE_LABEL = "slackwater/remove"
"""On a pod that is not to be kept: `ended`, or `succeeded` if a failed one is."""
_FINAL = ("Succeeded", "Failed")
_HOPELESS = re.compile("InvalidImageName|ErrImageNeverPull|ImagePullBackOff.*(not found|denied|unauthorized)", re.I)


class PodStage(StrEnum):
    UNSCHEDULED = "unscheduled"
    STARTING = "starting"
    RUNNING = "running"
    ENDED = "ended"
    GONE = "gone"


@dataclass(frozen=True)
class PodProgress:
    stage: PodStage
    since: datetime | None = None
    """When the stage began."""
    started_at: datetime | None = None
    outcome: RunOutcome | None = None
    detail: str = ""
    exit_code: int | None = None
    stuck: bool = False
    """Waiting longer cannot help it to start."""
    disruption: str = ""
    """Why the cluster is taking the pod's node, if it is."""


def read_pod(core: CoreV1Api, ref: PodRef) -> V1Pod | None:
    """None if the cluster says that there is no such pod, or that the name now belongs to another."""
    try:
        with cluster_errors():
            pod: Any = core.read_namespaced_pod(ref.name, ref.namespace, _request_timeout=TIMEOUT)
    except ClusterError as error:
        if error.status == 404:
            return None
        raise
    return pod if ref.uid in (None, pod.metadata.uid) else None


def stop_pod(core: CoreV1Api, ref: PodRef) -> bool:
    """Delete the pod unless it has finished. True once it is known to run nothing."""
    pod: Any = read_pod(core, ref)
    if pod is None or pod.status.phase in _FINAL:
        return True
    if pod.metadata.deletion_timestamp is None:
        delete_pod(core, ref.model_copy(update={"uid": pod.metadata.uid}))
    return read_pod(core, ref) is None


def delete_pod(core: CoreV1Api, ref: PodRef) -> None:
    body = V1DeleteOptions(preconditions=V1Preconditions(uid=ref.uid))
    try:
        with cluster_errors():
            core.delete_namespaced_pod(ref.name, ref.namespace, body=body, _request_timeout=TIMEOUT)
    except ClusterError as error:
        if error.status not in (404, 409):
            raise


def spent_pods(core: CoreV1Api) -> list[dict[str, Any]]:
    """The finished pods that their tasks would remove."""
    return [
        pod
        for pod in list_all(core.list_pod_for_all_namespaces, label_selector=REMOVE_LABEL)
        if pod["status"].get("phase") in (_FINAL if pod["metadata"]["labels"][REMOVE_LABEL] == "ended" else _FINAL[:1])
    ]


def halt_pod(core: CoreV1Api, ref: PodRef, pod: Any, now: datetime) -> None:
    """Send SIGTERM by ending the pod's active deadline. Unlike a deletion, that keeps its log and exit code."""
    seconds = max(int((now - pod.status.start_time).total_seconds()), 1)
    if seconds < (pod.spec.active_deadline_seconds or seconds + 1):
        with cluster_errors():
            patch = {"spec": {"activeDeadlineSeconds": seconds}}
            core.patch_namespaced_pod(ref.name, ref.namespace, patch, _request_timeout=TIMEOUT)


def log_tail(core: CoreV1Api, ref: PodRef) -> str:
    """The last lines of the main container's log, or nothing if they cannot be read."""
    limits: Any = {"tail_lines": 200, "limit_bytes": 1_000_000, "_request_timeout": TIMEOUT, "_preload_content": False}
    try:
        with cluster_errors():
            reply: Any = core.read_namespaced_pod_log(ref.name, ref.namespace, container=ref.container, **limits)
            return str(reply.data.decode(errors="replace")) if reply.status == 200 else ""
    except ClusterError:
        return ""


def progress(pod: Any, container: str) -> PodProgress:
    """Read a pod's status. Only an exit code of 0 that nobody asked for is a success."""
    if pod is None:
        return PodProgress(
            PodStage.GONE, outcome=RunOutcome.VANISHED, detail="The pod is gone, and nobody saw it finish."
        )
    state = next((one.state for one in pod.status.container_statuses or [] if one.name == container), None)
    taken = _disruption(pod)
    disruption = f"{taken.reason}: {taken.message}" if taken else ""
    if state and state.terminated:
        seen = _ended(pod, state.terminated)
    elif pod.status.phase in _FINAL:
        seen = _ended_unseen(pod, state)
    elif state and state.running:
        started = parse_instant(state.running.started_at)
        seen = PodProgress(PodStage.RUNNING, started, started)
    else:
        seen = _pending(pod, state)
    # The kubelet notes its own part only afterwards. Any other disruption counts if it came before the end.
    in_time = taken and (taken.reason == "TerminationByKubelet" or _not_before(seen.since, taken.last_transition_time))
    if seen.outcome and in_time:
        seen = replace(seen, outcome=RunOutcome.PREEMPTED, detail=f"The pod was preempted. {disruption}")
    return replace(seen, disruption=disruption)


def _condition(pod: Any, kind: str) -> Any:
    return next((one for one in pod.status.conditions or [] if one.type == kind), None)


def _disruption(pod: Any) -> Any:
    """A kubelet that evicts a pod for its memory or disk does not count: that may well be the job's own doing."""
    found = _condition(pod, "DisruptionTarget")
    return found if found and found.status == "True" and pod.status.reason != "Evicted" else None


def _not_before(end: datetime | None, cause: datetime) -> bool:
    """Both are given to the second, and by different clocks."""
    return end is None or end >= cause - timedelta(seconds=1)


def _pending(pod: Any, state: Any) -> PodProgress:
    scheduled = _condition(pod, "PodScheduled")
    if scheduled and scheduled.status == "True":
        waiting = state and state.waiting
        detail = f"{waiting.reason}: {waiting.message or ''}".rstrip(": ") if waiting else ""
        stuck = bool(_HOPELESS.match(detail))
        return PodProgress(PodStage.STARTING, parse_instant(scheduled.last_transition_time), detail=detail, stuck=stuck)
    why = (scheduled and scheduled.message) or "No scheduler has looked at it."
    return PodProgress(PodStage.UNSCHEDULED, parse_instant(pod.metadata.creation_timestamp), detail=why)


def _ended_unseen(pod: Any, state: Any) -> PodProgress:
    """The pod is over, though its main container has no exit code."""
    status = pod.status
    if state and state.running:
        started = parse_instant(state.running.started_at)
        return PodProgress(PodStage.ENDED, None, started, RunOutcome.VANISHED, "The pod's node was lost while it ran.")
    began = any(one.state.terminated for one in status.init_container_statuses or [])
    detail = f"The pod failed before its main container started: {status.message or status.reason or 'init failed'}"
    return PodProgress(PodStage.ENDED, outcome=RunOutcome.FAILED if began else RunOutcome.NOT_STARTED, detail=detail)


def _ended(pod: Any, end: Any) -> PodProgress:
    started, finished = (
        parse_instant(at) if at and at.year > 1970 else None for at in (end.started_at, end.finished_at)
    )
    meta, status, limit = pod.metadata, pod.status, pod.spec.active_deadline_seconds
    asked = meta.deletion_timestamp and meta.deletion_timestamp - timedelta(0, meta.deletion_grace_period_seconds or 0)
    if asked and _not_before(finished, asked):
        outcome, detail = RunOutcome.VANISHED, "The pod was deleted while it ran."
    elif limit and finished and finished >= status.start_time + timedelta(seconds=limit):
        outcome, detail = RunOutcome.FAILED, "DeadlineExceeded: the pod was stopped at its max_runtime."
    elif status.reason:
        outcome, detail = RunOutcome.FAILED, f"{status.reason}: {status.message}"
    elif end.exit_code:
        outcome, detail = RunOutcome.FAILED, f"The container exited with code {end.exit_code} ({end.reason})."
    elif status.phase not in _FINAL and len(pod.spec.containers) == 1 and not asked:
        return PodProgress(
            PodStage.RUNNING, started, started
        )  # Whether the kubelet stopped it comes with the final phase.
    else:
        outcome, detail = RunOutcome.SUCCEEDED, ""
    return PodProgress(PodStage.ENDED, finished, started, outcome, detail, end.exit_code)
