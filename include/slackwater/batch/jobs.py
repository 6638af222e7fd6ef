"""A live job: what a task asked for, and what has happened to it. These models are stored as JSON."""

import math
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from pydantic import BaseModel, ConfigDict

from slackwater.batch.spec import SUBMIT_DAG
from slackwater.common.times import format_duration
from slackwater.config import Fleet, Policy
from slackwater.errors import InputError, suggest
from slackwater.planner.hardware import why_nowhere
from slackwater.planner.model import MAX_HORIZON, Fallback, Job, Placement


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class JobState(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    VANISHED = "vanished"
    CANCELLED = "cancelled"

    @property
    def is_open(self) -> bool:
        return self in (JobState.WAITING, JobState.RUNNING)


class RunOutcome(StrEnum):
    """How one run ended."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    VANISHED = "vanished"
    """The pod was deleted or lost before it was seen to finish."""
    NOT_STARTED = "not_started"
    PAUSED = "paused"
    """Slackwater stopped it, to resume later or elsewhere."""
    PREEMPTED = "preempted"
    """The cluster or the cloud took its node."""
    CANCELLED = "cancelled"

    @property
    def final_state(self) -> JobState:
        return next((state for state in JobState if state.value == self.value), JobState.FAILED)


class Owner(Record):
    """The task instance that a job is."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int = -1
    release_task_id: str | None = None
    """For a sensor: the teardown task that will report the real end."""

    def __str__(self) -> str:
        return f"{self.dag_id}.{self.task_id}" + (f"[{self.map_index}]" if self.map_index >= 0 else "")


class JobLabels(Record):
    """What tells apart the jobs from the form, the API and queues, which all have the same task."""

    name: str | None = None
    image: str | None = None
    submitter: str | None = None
    """The user or queue."""


class JobRequest(Record):
    """Fixed at the first submission. Retries never change it."""

    job: Job
    owner: Owner
    max_runtime: timedelta | None = None
    labels: JobLabels | None = None

    @property
    def name(self) -> str | None:
        """A submission's name."""
        return self.labels.name if self.labels else None

    @property
    def is_watched(self) -> bool:
        """Whether anything will report the real end."""
        return self.job.starts_pod or self.owner.release_task_id is not None


class WorkloadRef(Record):
    """Enough to find a run's workload again, even after its site has left the fleet."""

    conn_id: str | None
    cluster_context: str | None = None
    config_file: str | None = None
    in_cluster: bool | None = None
    namespace: str
    name: str
    uid: str | None = None
    """None until the cluster has confirmed that it made the workload."""
    container: str = "base"
    keep_on_kill: bool = False
    kind: str = "Pod"
    selector: str = ""
    """The labels that the workload and all its pods carry."""
    ranks: int = 0
    """For the Indexed Job of a task with several `nodes`, their number."""
    queue: str | None = None
    """The Kueue LocalQueue that it is in."""

    @property
    def is_pod(self) -> bool:
        return self.kind == "Pod"

    @property
    def noun(self) -> str:
        return "pod" if self.is_pod else self.kind


class Run(Record):
    """One hold on GPUs, from the claim to the end."""

    number: int
    placement: Placement
    ready_at: datetime
    """The earliest that this run could have been planned. From here to `placement.start`, Slackwater made it wait."""
    reason: str = ""
    fallback: Fallback | None = None
    pod: WorkloadRef | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    outcome: RunOutcome | None = None
    verified: bool = True
    """False where the end was assumed and not seen."""
    detail: str = ""
    lost: timedelta = timedelta(0)
    """The part of an interrupted run that left no saved work."""
    pause_by: datetime | None = None
    """Set where a power limit left room for only a first part of the job."""
    woken_at: datetime | None = None
    """When its trigger fired, or should have if that was earlier. None if its task did not wait."""
    claimed_at: datetime | None = None
    node: str | None = None
    """The node that its pod is asked to prefer. None where the nodes are not known, or the pod is not ours."""
    input_site: str | None = None
    """For a stage of a pipeline, the site where its input lies."""
    queued: str | None = None
    """Why its workload waits in Kueue's queue, while it does."""

    @property
    def elapsed(self) -> timedelta:
        return self.ended_at - self.started_at if self.started_at and self.ended_at else timedelta(0)

    @property
    def was_interrupted(self) -> bool:
        return self.outcome in (RunOutcome.PAUSED, RunOutcome.PREEMPTED)

    def ended(self, outcome: RunOutcome, at: datetime, detail: str = "", verified: bool = True) -> "Run":
        changes = {"outcome": outcome, "ended_at": max(at, self.started_at or at), "detail": detail}
        return self.model_copy(update=changes | {"verified": verified})


@dataclass(frozen=True)
class JobRecord:
    """A job as the ledger has it."""

    request: JobRequest
    remaining: Job
    """The job as the planner now sees it: a failed run may have delayed it or ruled out a pool."""
    state: JobState
    at_risk: bool
    placement: Placement | None
    runs: tuple[Run, ...] = ()
    stop_reason: str | None = None
    """Set when a planning round wants the running job to pause."""
    cancel_reason: str | None = None
    """Set once someone has cancelled it. The sweep stops what still runs, and it never runs again."""

    @property
    def id(self) -> str:
        return self.request.job.id

    @property
    def open_run(self) -> Run | None:
        return next((run for run in reversed(self.runs) if run.outcome is None), None)


def speed_at(job: Job, fleet: Fleet, site: str, pool: str) -> float:
    """How fast the job runs in a pool; 1 where that is not known."""
    found = fleet.find(site, pool)
    return (job.speed_on(found[1].gpu) if found else None) or 1.0


def check_request(request: JobRequest, fleet: Fleet, policy: Policy) -> None:
    """Refuse a new job that could never run, or that would count against no quota where there are quotas.

    Work from outside is given its team when it is accepted, so what was accepted before there were quotas goes on.
    """
    check_feasible(request, fleet, policy)
    if policy.teams and request.job.team is None and request.job.gpus and request.owner.dag_id != SUBMIT_DAG:
        hint = f"Give it a team, or set default_team there. {suggest('', policy.teams)}"
        raise InputError(f"The job names no team, and policy.yaml has team quotas. {hint}")


def check_feasible(request: JobRequest, fleet: Fleet, policy: Policy) -> None:
    """Refuse a job that could never run, whatever the load."""
    job = request.job
    if job.duration <= timedelta(0):
        raise InputError("duration must be more than 0.")
    if job.gpus < 0 or job.data_gb < 0 or not math.isfinite(job.data_gb):
        raise InputError("gpus and data_gb must be numbers that are 0 or more.")
    if job.nodes > 1 and (job.gpus % job.nodes or not job.gpus):
        raise InputError(f"gpus is the total, and {job.gpus} cannot be shared equally by {job.nodes} nodes.")
    figures = [figure for _, figure in (*job.speeds, *job.watts)]
    if not all(0 <= need < math.inf for need in (job.gpu_memory_gb, job.memory_gb, *figures)) or 0 in figures:
        raise InputError("gpu_memory_gb and memory_gb must be 0 or more, and speeds and watts more than 0.")
    if max(job.deadline, job.earliest) - job.submitted > MAX_HORIZON or job.duration > MAX_HORIZON:
        raise InputError(f"deadline, not_before and duration may reach at most {format_duration(MAX_HORIZON)} ahead.")
    if request.max_runtime is not None and request.max_runtime < job.duration:
        raise InputError("max_runtime is shorter than duration, so the job would be stopped before it ends.")
    fleet.site(job.home)
    if causes := why_nowhere(job, [fleet.site(name) for name in job.sites]):
        raise InputError(f"No pool at {', '.join(job.sites)} can hold the job. {causes}")
    if job.team is not None and policy.teams:
        if job.team not in policy.teams:
            raise InputError(f"{job.team!r} is not a team in the policy. {suggest(job.team, policy.teams)}")
        if job.gpus > (quota := policy.teams[job.team].max_gpus):
            raise InputError(f"The job asks for {job.gpus} GPUs, and team {job.team!r} may hold at most {quota}.")
