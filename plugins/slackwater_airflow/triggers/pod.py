"""Watch a job's pod until its task has something to do."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent
from kubernetes.client import CoreV1Api
from pydantic import Field, TypeAdapter

from slackwater.cluster.pods import Progress, Stage, progress, read_pod
from slackwater.jobs import Owner, PodRef, Record
from slackwater.times import utcnow
from slackwater_airflow.runtime import Access

PROGRESS = TypeAdapter(Progress)


class Watch(Record):
    job_id: str
    owner: Owner
    pod: PodRef
    poll_seconds: float
    patience: dict[Stage, timedelta] = Field(default_factory=dict)
    """How long the pod may stay in a stage before the task is woken. An end always wakes it."""
    wake_at: datetime | None = None
    until_reachable: bool = False
    """Wake as soon as the cluster answers."""

    def is_overdue(self, seen: Progress, now: datetime) -> bool:
        if seen.stage not in self.patience:
            return False
        return seen.stuck or (seen.since is not None and now - seen.since >= self.patience[seen.stage])


class PodTrigger(BaseTrigger):
    """A cluster that does not answer is waited for, because its pod may well be running."""

    def __init__(self, watch: dict[str, Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.watch = Watch.model_validate(watch)
        self._core: CoreV1Api | None = None

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.{type(self).__name__}", {"watch": self.watch.model_dump(mode="json")}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        watch, said, started_at = self.watch, "", None
        while True:
            seen: Progress | None = None
            try:
                seen = await asyncio.to_thread(self._look)
                news, started_at = f"Pod {watch.pod.name}: {seen.stage}. {seen.detail}", seen.started_at or started_at
            except Exception as error:
                news, self._core = f"Pod {watch.pod.name} cannot be seen. {error}", None
            if news != said:
                self.log.info("%s", (said := news))
            now = utcnow()
            if watch.wake_at and now >= watch.wake_at:
                break
            if seen and (watch.until_reachable or seen.outcome or watch.is_overdue(seen, now)):
                break
            await asyncio.sleep(watch.poll_seconds)
        if seen and seen.started_at is None:
            seen = replace(seen, started_at=started_at)
        yield TriggerEvent({"progress": seen and PROGRESS.dump_python(seen, mode="json")})

    def _look(self) -> Progress:
        self._core = self._core or Access.to(self.watch.pod).connect()
        return progress(read_pod(self._core, self.watch.pod), self.watch.pod.container)

    async def on_kill(self) -> None:
        from slackwater_airflow.sweep import abandon

        await asyncio.to_thread(abandon, self.watch.job_id, self.watch.owner)
