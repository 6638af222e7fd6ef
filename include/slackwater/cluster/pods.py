"""One pod of one run: how far it has come, and how to be sure that it is gone."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from kubernetes.client import CoreV1Api, V1DeleteOptions, V1Pod, V1Preconditions

from slackwater.cluster.api import TIMEOUT, ClusterError, cluster_errors
from slackwater.jobs import Outcome, PodRef
from slackwater.times import parse_instant

_FINAL = ("Succeeded", "Failed")
_HOPELESS = re.compile("InvalidImageName|ErrImageNeverPull|ImagePullBackOff.*(not found|denied|unauthorized)", re.I)


class Stage(StrEnum):
    UNSCHEDULED = "unscheduled"
    STARTING = "starting"
    RUNNING = "running"
    ENDED = "ended"
    GONE = "gone"


@dataclass(frozen=True)
class Progress:
    stage: Stage
    since: datetime | None = None
    """When the stage began."""
    started_at: datetime | None = None
    outcome: Outcome | None = None
    detail: str = ""
    exit_code: int | None = None
    stuck: bool = False
    """Waiting longer cannot help it to start."""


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


def progress(pod: Any, container: str) -> Progress:
    """Read a pod's status. Only an exit code of 0 that nobody asked for is a success."""
    if pod is None:
        return Progress(Stage.GONE, outcome=Outcome.VANISHED, detail="The pod is gone, and nobody saw it finish.")
    status = pod.status
    states = {one.name: one.state for one in status.container_statuses or []}
    state = states.get(container)
    if state and state.terminated:
        return _ended(pod, state.terminated)
    if status.phase in _FINAL:
        began = any(one.state.terminated for one in status.init_container_statuses or [])
        outcome = Outcome.FAILED if began else Outcome.NOT_STARTED
        detail = f"The pod failed before its main container started: {status.message or status.reason or 'init failed'}"
        return Progress(Stage.ENDED, outcome=outcome, detail=detail)
    if state and state.running:
        started = parse_instant(state.running.started_at)
        return Progress(Stage.RUNNING, started, started)
    scheduled = next((one for one in status.conditions or [] if one.type == "PodScheduled"), None)
    if scheduled and scheduled.status == "True":
        waiting = state and state.waiting
        detail = f"{waiting.reason}: {waiting.message or ''}".rstrip(": ") if waiting else ""
        stuck = bool(_HOPELESS.match(detail))
        return Progress(Stage.STARTING, parse_instant(scheduled.last_transition_time), detail=detail, stuck=stuck)
    why = (scheduled and scheduled.message) or "No scheduler has looked at it."
    return Progress(Stage.UNSCHEDULED, parse_instant(pod.metadata.creation_timestamp), detail=why)


def _ended(pod: Any, end: Any) -> Progress:
    started, finished = (at and at.year > 1970 and parse_instant(at) for at in (end.started_at, end.finished_at))
    meta = pod.metadata
    asked = meta.deletion_timestamp and meta.deletion_timestamp - timedelta(0, meta.deletion_grace_period_seconds or 0)
    if asked and (not finished or finished >= asked - timedelta(seconds=1)):
        outcome, detail = Outcome.VANISHED, "The pod was deleted while it ran."
    elif pod.status.reason:
        outcome, detail = Outcome.FAILED, f"{pod.status.reason}: {pod.status.message}"
    elif end.exit_code:
        outcome, detail = Outcome.FAILED, f"The container exited with code {end.exit_code} ({end.reason})."
    else:
        outcome, detail = Outcome.SUCCEEDED, ""
    return Progress(Stage.ENDED, finished or None, started or None, outcome, detail, end.exit_code)
