"""How far a workload has come, and how to read that from a pod's status. Pure."""

import re
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from pydantic import BaseModel

from slackwater.batch.jobs import RunOutcome
from slackwater.common.times import parse_instant

FINAL_PHASES = ("Succeeded", "Failed")
_KUEUE_GATE = "kueue.x-k8s.io/admission"
_HOPELESS = re.compile("InvalidImageName|ErrImageNeverPull|ImagePullBackOff.*(not found|denied|unauthorized)", re.I)


class WorkloadStage(StrEnum):
    QUEUED = "queued"
    """Kueue has not admitted it, or has taken its quota back."""
    CREATING = "creating"
    """Its controller has yet to create its pods."""
    UNSCHEDULED = "unscheduled"
    STARTING = "starting"
    RUNNING = "running"
    ENDED = "ended"
    GONE = "gone"


@dataclass(frozen=True)
class WorkloadProgress:
    stage: WorkloadStage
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


class LogCursor(BaseModel):
    """How far a log has been copied. A controller may delete a pod at any time, so its log is copied as it grows."""

    pod: str = ""
    stamp: str = ""
    """The last line's time as the kubelet writes it, which sorts as text."""
    read_at: datetime | None = None
    """When the log was last read to its end, by Airflow's clock."""


GONE = WorkloadProgress(WorkloadStage.GONE, outcome=RunOutcome.VANISHED)


def progress(pod: Any, container: str) -> WorkloadProgress:
    """Read a pod's status. Only an exit code of 0 that nobody asked for is a success."""
    state = next((one.state for one in pod.status.container_statuses or [] if one.name == container), None)
    taken = _disruption(pod)
    disruption = f"{taken.reason}: {taken.message}" if taken else ""
    if state and state.terminated:
        seen = _ended(pod, state.terminated)
    elif pod.status.phase in FINAL_PHASES:
        seen = _ended_unseen(pod, state)
    elif state and state.running:
        started = parse_instant(state.running.started_at)
        seen = WorkloadProgress(WorkloadStage.RUNNING, started, started)
    else:
        seen = _pending(pod, state)
    # The kubelet notes its own part only afterwards. Any other disruption counts if it came before the end.
    in_time = taken and (taken.reason == "TerminationByKubelet" or _not_before(seen.since, taken.last_transition_time))
    if seen.outcome and in_time:
        seen = replace(seen, outcome=RunOutcome.PREEMPTED, detail=f"The pod was preempted. {disruption}")
    return replace(seen, disruption=disruption)


def is_leaving(pod: Any) -> bool:
    return pod.metadata.deletion_timestamp is not None


def _condition(pod: Any, kind: str) -> Any:
    return next((one for one in pod.status.conditions or [] if one.type == kind), None)


def _disruption(pod: Any) -> Any:
    """A kubelet that evicts a pod for its memory or disk does not count: that may well be the job's own doing.

    Nor does a deactivation in Kueue, which is meant to be final.
    """
    found = _condition(pod, "DisruptionTarget") or _condition(pod, "TerminationTarget")  # The second is Kueue's.
    is_own = pod.status.reason == "Evicted" or (found and "Deactivated" in (found.reason or ""))
    return found if found and found.status == "True" and not is_own else None


def _not_before(end: datetime | None, cause: datetime) -> bool:
    """Both are given to the second, and by different clocks."""
    return end is None or end >= cause - timedelta(seconds=1)


def _pending(pod: Any, state: Any) -> WorkloadProgress:
    if any(gate.name == _KUEUE_GATE for gate in pod.spec.scheduling_gates or []):
        return WorkloadProgress(WorkloadStage.QUEUED, parse_instant(pod.metadata.creation_timestamp))
    scheduled = _condition(pod, "PodScheduled")
    if scheduled and scheduled.status == "True":
        waiting = state and state.waiting
        detail = f"{waiting.reason}: {waiting.message or ''}".rstrip(": ") if waiting else ""
        stuck = bool(_HOPELESS.match(detail))
        return WorkloadProgress(
            WorkloadStage.STARTING, parse_instant(scheduled.last_transition_time), detail=detail, stuck=stuck
        )
    why = (scheduled and scheduled.message) or "No scheduler has looked at it."
    return WorkloadProgress(WorkloadStage.UNSCHEDULED, parse_instant(pod.metadata.creation_timestamp), detail=why)


def _ended_unseen(pod: Any, state: Any) -> WorkloadProgress:
    """The pod is over, though its main container has no exit code."""
    status = pod.status
    if state and state.running:
        started = parse_instant(state.running.started_at)
        return WorkloadProgress(
            WorkloadStage.ENDED, None, started, RunOutcome.VANISHED, "The pod's node was lost while it ran."
        )
    began = any(one.state.terminated for one in status.init_container_statuses or [])
    detail = f"The pod failed before its main container started: {status.message or status.reason or 'init failed'}"
    return WorkloadProgress(
        WorkloadStage.ENDED, outcome=RunOutcome.FAILED if began else RunOutcome.NOT_STARTED, detail=detail
    )


def _ended(pod: Any, end: Any) -> WorkloadProgress:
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
    elif status.phase not in FINAL_PHASES and len(pod.spec.containers) == 1 and not asked:
        # Whether the kubelet stopped it comes with the final phase.
        return WorkloadProgress(WorkloadStage.RUNNING, started, started)
    else:
        outcome, detail = RunOutcome.SUCCEEDED, ""
    return WorkloadProgress(WorkloadStage.ENDED, finished, started, outcome, detail, end.exit_code)
