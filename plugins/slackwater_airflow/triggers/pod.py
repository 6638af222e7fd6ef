"""Watch a job's pod until its task has something to do."""

import asyncio
import math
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
from slackwater.batch.jobs import Owner, PodRef, Record, RunOutcome
from slackwater.batch.workloads.pods import PodProgress, PodStage, log_tail, progress, read_pod
from slackwater.common.times import utcnow
from slackwater_airflow.execution.runtime import ClusterAccess, wait_for_worker_exit
from slackwater_airflow.triggers import poll

PROGRESS = TypeAdapter(PodProgress)
_PROGRESS_SECONDS = 30
_THREADS_PER_CLUSTER = 8


@cache
def _threads_for(cluster: ClusterAccess) -> ThreadPoolExecutor:
    """A thread pool for each cluster. One that hangs would exhaust asyncio's default pool, and stall all triggers."""
    return ThreadPoolExecutor(_THREADS_PER_CLUSTER, "slackwater-cluster")


class WatchedPod(Record):
    """What a `PodTrigger` waits for. Airflow stores it for waiting tasks, so keep its fields' names."""

    job_id: str
    owner: Owner
    pod: PodRef
    poll_seconds: float
    patience: dict[PodStage, timedelta] = Field(default_factory=dict)
    """How long the pod may stay in a stage before the task is woken. An end always wakes it."""
    wake_at: datetime | None = None
    until_reachable: bool = False
    """Wake as soon as the cluster answers."""
    may_appear: bool = False
    """The pod's absence is not yet an end."""
    read_progress: bool = False
    """Keep reading the container's progress line, since a preempted pod takes its log with it."""
    until_stop: bool = False
    """Wake when the ledger asks the job to pause."""

    def is_overdue(self, seen: PodProgress, now: datetime) -> bool:
        if seen.stage not in self.patience:
            return False
        return seen.stuck or (seen.since is not None and now - seen.since >= self.patience[seen.stage])


class PodTrigger(BaseTrigger):
    """Fires when the pod ends or needs its task. It waits out an unreachable cluster, since the pod may be running."""

    def __init__(self, watch: dict[str, Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.watch = WatchedPod.model_validate(watch)
        self._core: CoreV1Api | None = None
        self._saved: float | None = None
        self._ever_there = False
        self._tail, self._tail_read_at = "", -math.inf

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.{type(self).__name__}", {"watch": self.watch.model_dump(mode="json")}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        watch, said, began = self.watch, "", time.monotonic()
        seen: PodProgress | None = None
        threads, was_unreachable = _threads_for(ClusterAccess.to(watch.pod)), watch.until_reachable
        worker_gone = asyncio.ensure_future(wait_for_worker_exit())
        while True:
            reached = False
            try:
                seen = await asyncio.get_running_loop().run_in_executor(
                    threads, copy_context().run, self._read_progress, seen
                )
                reached = True
                news = f"Pod {watch.pod.name}: {seen.stage}. {seen.detail or seen.disruption}"
            except Exception as error:
                news, self._core, was_unreachable = f"Pod {watch.pod.name} cannot be seen. {error}", None, True
            if news != said:
                self.log.info("%s", (said := news))
            ended = reached and seen and seen.outcome and not (watch.may_appear and seen.stage is PodStage.GONE)
            if ended or (worker_gone.done() and await self._needs_task(seen if reached else None, began)):
                break
            await asyncio.sleep(watch.poll_seconds)
        await worker_gone
        if seen and seen.outcome in (RunOutcome.PREEMPTED, RunOutcome.VANISHED) and self._tail:
            self.log.info("The end of the pod's log:\n%s", self._tail)
        absent = was_unreachable and reached and not self._ever_there
        found = seen and PROGRESS.dump_python(seen, mode="json")
        yield TriggerEvent({"progress": found, "saved": self._saved, "absent_after_cut": absent})

    def _read_progress(self, before: PodProgress | None) -> PodProgress:
        """The pod now. If it is gone, what was seen of it before still counts."""
        ref, self._core = self.watch.pod, self._core or ClusterAccess.to(self.watch.pod).connect()
        pod: Any = read_pod(self._core, ref)
        seen, self._ever_there = progress(pod, ref.container), self._ever_there or pod is not None
        leaving = pod and (seen.outcome or seen.disruption or pod.metadata.deletion_timestamp)
        due = leaving or time.monotonic() - self._tail_read_at >= _PROGRESS_SECONDS
        if self.watch.read_progress and seen.started_at and due:
            self._tail, self._tail_read_at = log_tail(self._core, ref) or self._tail, time.monotonic()
            self._saved = found if (found := last_progress(self._tail)) is not None else self._saved
        if pod is None and before:
            seen = replace(seen, started_at=before.started_at, disruption=before.disruption)
        return seen

    async def _needs_task(self, seen: PodProgress | None, began: float) -> bool:
        watch, now = self.watch, utcnow()
        if watch.wake_at and now >= watch.wake_at:
            return True
        if seen and (watch.until_reachable or watch.is_overdue(seen, now)):
            return True
        found = await poll.open_jobs(began) if seen and watch.until_stop else None
        status = found.statuses.get(self.watch.job_id) if isinstance(found, poll.OpenJobs) else None
        return bool(status and status.stop_reason)

    async def on_kill(self) -> None:
        from slackwater_airflow.execution.orphans import abandon

        await asyncio.to_thread(abandon, self.watch.job_id, self.watch.owner)
