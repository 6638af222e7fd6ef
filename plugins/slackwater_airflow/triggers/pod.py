"""Watch a job's workload until its task has something to do."""

import asyncio
import math
import re
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent
from kubernetes.client import CoreV1Api
from pydantic import Field, TypeAdapter

from slackwater.batch.contract import last_progress
from slackwater.batch.jobs import Owner, Record, RunOutcome, WorkloadRef
from slackwater.batch.workloads.finding import open_workload
from slackwater.batch.workloads.logs import log_tail, new_lines
from slackwater.batch.workloads.status import GONE, LogCursor, WorkloadProgress, WorkloadStage, is_leaving
from slackwater.batch.workloads.workload import Observation
from slackwater.common.times import utcnow
from slackwater_airflow.execution.runtime import ClusterAccess, wait_for_worker_exit
from slackwater_airflow.triggers import poll
from slackwater_airflow.triggers.log_buffer import LogBuffer

PROGRESS = TypeAdapter(WorkloadProgress)
_PROGRESS_SECONDS = 30
_FULL_LOG_SECONDS = 60
"""However much a pod logs, its task is not woken for that more often."""
_THREADS_PER_CLUSTER = 8


@cache
def _threads_for(cluster: ClusterAccess) -> ThreadPoolExecutor:
    """A thread pool for each cluster. One that hangs would exhaust asyncio's default pool, and stall all triggers."""
    return ThreadPoolExecutor(_THREADS_PER_CLUSTER, "slackwater-cluster")


class WatchedWorkload(Record):
    """What a `PodTrigger` waits for. Airflow stores it for waiting tasks, so keep its fields' names."""

    job_id: str
    owner: Owner
    pod: WorkloadRef
    poll_seconds: float
    patience: dict[WorkloadStage, timedelta] = Field(default_factory=dict)
    """How long the workload may stay in a stage before the task is woken. An end always wakes it."""
    wake_at: datetime | None = None
    until_reachable: bool = False
    """Wake as soon as the cluster answers."""
    may_appear: bool = False
    """The pod's absence is not yet an end."""
    read_progress: bool = False
    """Keep reading the container's progress line, since a preempted pod takes its log with it."""
    until_stop: bool = False
    """Wake when the ledger asks the job to pause."""
    admitted_at: datetime | None = None
    """Time in Kueue's queue, before this, uses up no patience."""
    queued: str = ""
    """Why it waits in Kueue's queue. Wake when there is another reason."""
    log: LogCursor | None = None
    """For a workload whose controller may delete its pods: from where to go on reading its log."""
    log_seconds: float | None = None
    """How long new lines of that log may wait before the task is woken to write them. None if it wants none."""

    def is_overdue(self, seen: WorkloadProgress, now: datetime) -> bool:
        if (patience := self.patience.get(seen.stage)) is None:
            return False
        since = max(filter(None, (seen.since, self.admitted_at)), default=now)
        return seen.stuck or not patience or now - since >= patience

    def has_new_reason(self, seen: WorkloadProgress) -> bool:
        """The figures in Kueue's reason change with every other workload, and are no news."""
        return bool(self.queued) and re.sub(r"\d+", "", seen.detail) != re.sub(r"\d+", "", self.queued)


class PodTrigger(BaseTrigger):
    """Fires when the workload ends or needs its task. It waits out an unreachable cluster, where it may be running."""

    def __init__(self, watch: dict[str, Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.watch = WatchedWorkload.model_validate(watch)
        self._core: CoreV1Api | None = None
        self._saved: float | None = None
        self._ever_there = False
        self._lines, self._tail_read_at, self._has_lead = LogBuffer(), -math.inf, False
        self._tail = ""

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.{type(self).__name__}", {"watch": self.watch.model_dump(mode="json")}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        watch, said, began = self.watch, "", time.monotonic()
        seen: WorkloadProgress | None = None
        threads, was_unreachable = _threads_for(ClusterAccess.to(watch.pod)), watch.until_reachable
        worker_gone = asyncio.ensure_future(wait_for_worker_exit())
        while True:
            reached = False
            try:
                seen = await asyncio.get_running_loop().run_in_executor(
                    threads, copy_context().run, self._read_progress, seen
                )
                reached = True
                news = f"{watch.pod.kind} {watch.pod.name}: {seen.stage}. {seen.detail or seen.disruption}"
            except Exception as error:
                news, self._core, was_unreachable = (
                    f"{watch.pod.kind} {watch.pod.name} cannot be seen. {error}",
                    None,
                    True,
                )
            if news != said:
                self.log.info("%s", (said := news))
            ended = reached and seen and seen.outcome and not (watch.may_appear and seen.stage is WorkloadStage.GONE)
            if ended or (worker_gone.done() and await self._needs_task(seen if reached else None, began)):
                break
            await asyncio.sleep(watch.poll_seconds)
        await worker_gone
        absent = was_unreachable and reached and not self._ever_there
        found = seen and PROGRESS.dump_python(seen, mode="json")
        yield TriggerEvent({"progress": found, "saved": self._saved, "absent_after_cut": absent} | self._log_news(seen))

    def _log_news(self, seen: WorkloadProgress | None) -> dict[str, Any]:
        """The lines that were read, unless the task can read more of them from the pod itself."""
        if self._has_lead and (self._lines.dropped or not self.watch.log):
            return {}
        if seen and seen.outcome in (RunOutcome.PREEMPTED, RunOutcome.VANISHED):
            self._lines.extend(self._tail.splitlines())
        return {"lines": self._lines.packed(), "log": self.watch.log and self.watch.log.model_dump(mode="json")}

    def _read_progress(self, before: WorkloadProgress | None) -> WorkloadProgress:
        """The workload now. A pod that is gone takes the cause of its end with it, so that is remembered."""
        self._core = self._core or ClusterAccess.to(self.watch.pod).connect()
        found = open_workload(self._core, self.watch.pod).observe()
        seen, self._ever_there = found.progress if found else GONE, self._ever_there or found is not None
        self._has_lead = bool(found and found.lead is not None and not is_leaving(found.lead))
        if found and found.lead is not None:
            self._read_log(self._core, found)
        is_whole = seen.stage is WorkloadStage.RUNNING and not (found and any(map(is_leaving, found.pods)))
        if before and not is_whole:
            started_at, disruption = seen.started_at or before.started_at, seen.disruption or before.disruption
            seen = replace(seen, started_at=started_at, disruption=disruption)
        return seen

    def _read_log(self, core: CoreV1Api, found: Observation) -> None:
        watch, seen, container = self.watch, found.progress, self.watch.pod.container
        leaving, text = is_leaving(found.lead), ""
        if watch.log and (watch.log_seconds or watch.read_progress):
            for line in new_lines(core, found.lead, container, watch.log, follow=leaving):
                self._lines.extend([line] if watch.log_seconds else [])
                text = line if last_progress(line) is not None else text
        elif watch.read_progress and seen.started_at:
            is_due = time.monotonic() - self._tail_read_at >= _PROGRESS_SECONDS
            if is_due or leaving or seen.outcome or seen.disruption:
                text, self._tail_read_at = log_tail(core, found.lead, container), time.monotonic()
                self._tail = text or self._tail
        if (saved := last_progress(text)) is not None:
            self._saved = saved

    async def _needs_task(self, seen: WorkloadProgress | None, began: float) -> bool:
        watch, now = self.watch, utcnow()
        if watch.wake_at and now >= watch.wake_at:
            return True
        if seen and (watch.until_reachable or watch.is_overdue(seen, now) or watch.has_new_reason(seen)):
            return True
        patience = min(watch.log_seconds or math.inf, _FULL_LOG_SECONDS if self._lines.is_half_full else math.inf)
        if self._lines.lines and time.monotonic() - began >= patience:
            return True
        found = await poll.open_jobs(began) if seen and watch.until_stop else None
        status = found.statuses.get(self.watch.job_id) if isinstance(found, poll.OpenJobs) else None
        return bool(status and status.stop_reason)

    async def on_kill(self) -> None:
        from slackwater_airflow.execution.orphans import abandon

        await asyncio.to_thread(abandon, self.watch.job_id, self.watch.owner)
