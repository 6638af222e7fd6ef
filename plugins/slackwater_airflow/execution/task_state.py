"""What a task keeps in Airflow's task state, so that it can go on after any crash, with or without the store."""

from datetime import datetime, timedelta
from typing import Any, Literal

from airflow.sdk import Context
from airflow.sdk.execution_time.context import NEVER_EXPIRE
from airflow.sdk.execution_time.xcom import XCom
from pydantic import BaseModel

from slackwater.batch.jobs import JobRequest, Record, Run
from slackwater.batch.pipelines.outline import Outline
from slackwater.batch.workloads.status import LogCursor
from slackwater.planner.model import Job, Placement

KEY = "slackwater"
REPORTS_XCOM = "slackwater_reports"
"""Holds a sensor's run for its teardown task, and for the sweep whatever the store has missed."""


class PendingReport(Record):
    """The arguments of one `Ledger.report`."""

    request: JobRequest
    run: Run
    again: Job | None = None

    @classmethod
    def left_by(cls, dag_id: str, run_id: str, task_id: str, map_index: int) -> list["PendingReport"]:
        pushed = XCom.get_one(key=REPORTS_XCOM, dag_id=dag_id, run_id=run_id, task_id=task_id, map_index=map_index)
        return [cls.model_validate(one) for one in pushed or []]


class TaskState(BaseModel):
    """The progress of one task instance's job. Waiting tasks have it stored, so keep its fields' names."""

    request: JobRequest
    max_tries: int
    """Airflow raises this on a clear and not on a retry, so it tells a new job from the same one."""
    remaining: Job
    whole: timedelta
    """The duration of all the work, as it was first planned."""
    placement: Placement | None = None
    """The last reservation seen."""
    stagger_seconds: int = 0
    """How long after its reservation begins the task wakes, so that due tasks do not all resume at once."""
    booked: bool = False
    """False while the store has not been reached."""
    retry_at: datetime | None = None
    """When to look for room again, while the store is down and the job has no reservation that it can use."""
    told_at_risk: bool = False
    run: Run | None = None
    """Written before anything is started. Once it has an outcome, only clean-up is left."""
    next_run: int = 1
    run_try: int = 0
    """The try that last worked on `run`."""
    failure: Literal["fail", "skip", "timeout"] = "fail"
    """How the task ends if `run` did not succeed."""
    result: Any = None
    """The XCom of a run that succeeded."""
    asked_at: datetime | None = None
    """When the cluster was asked to create the pod of `run`."""
    stopping: str | None = None
    """Why `run` has been told to pause."""
    saved: float | None = None
    """The share of the work that the container of `run` last reported as saved."""
    preemptions: int = 0
    logged_until: datetime | None = None
    """How far the log of a single pod has been copied."""
    log_cursor: LogCursor = LogCursor()
    """The same, for any other workload."""
    admitted_at: datetime | None = None
    """When the workload of `run` was seen to have left Kueue's queue."""
    false_starts: int = 0
    """How many runs in a row could not start."""
    outline: Outline | None = None
    """The later stages of the job's pipeline, if it is in one."""
    unsent: list[PendingReport] = []
    """Reports that the store has not received yet."""

    @classmethod
    def load(cls, context: Context) -> "TaskState | None":
        stored = context["task_state_store"].get(KEY)
        return None if stored is None else cls.model_validate(stored)

    def save(self, context: Context) -> None:
        context["task_state_store"].set(KEY, self.model_dump(mode="json"), retention=NEVER_EXPIRE)
