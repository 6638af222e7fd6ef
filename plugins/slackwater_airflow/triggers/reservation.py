"""Wait for a job's reservation, and follow it when the plan changes."""

import asyncio
import time
from collections.abc import AsyncIterator
from datetime import datetime, timedelta
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent

from slackwater.batch.jobs import JobState, Owner, Record
from slackwater.common.times import format_instant, utcnow
from slackwater.planner.model import Placement
from slackwater_airflow.execution import runtime
from slackwater_airflow.triggers import poll

ASK_AGAIN = timedelta(minutes=5)
"""A job with no room anywhere wakes this often to ask, in case planning rounds are down too."""
_MISSING_FOR = timedelta(minutes=1)


class AwaitedReservation(Record):
    """What a `ReservationTrigger` waits for. Airflow stores it for waiting tasks, so keep its fields' names."""

    job_id: str
    owner: Owner
    placement: Placement | None
    booked: bool
    told_at_risk: bool
    stagger_seconds: int = 0
    woken_at: datetime | None = None
    retry_at: datetime | None = None
    """Set while the store is down. The task then wakes at this time, whatever its reservation."""

    @property
    def due_at(self) -> datetime | None:
        if self.retry_at:
            return self.retry_at
        return self.placement.start + timedelta(seconds=self.stagger_seconds) if self.placement else None


class ReservationTrigger(BaseTrigger):
    """Fires when the job's reservation is due, or when the task has something to act on. It claims nothing itself."""

    def __init__(self, waiting: dict[str, Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.waiting = AwaitedReservation.model_validate(waiting)
        self._outage: str | None = None
        self._due_known_at = utcnow()

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.{type(self).__name__}", {"waiting": self.waiting.model_dump(mode="json")}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        began, ask_again_at = time.monotonic(), time.time() + ASK_AGAIN.total_seconds()
        await runtime.wait_for_worker_exit()
        while True:
            found = await poll.open_jobs(began)
            if found is not None and self._needs_task(found, time.monotonic() - began):
                break
            due_at = self.waiting.due_at
            left = (due_at.timestamp() if due_at else ask_again_at) - time.time()
            if left <= 0:
                break
            await asyncio.sleep(min(left, poll.until_next()))
        woken_at = min(utcnow(), max(self.waiting.due_at or utcnow(), self._due_known_at))
        yield TriggerEvent({"waiting": self.waiting.model_copy(update={"woken_at": woken_at}).model_dump(mode="json")})

    def _needs_task(self, plan: poll.OpenJobs | str, waited: float) -> bool:
        waiting = self.waiting
        if isinstance(plan, str):
            if not self._outage:
                self.log.warning("%s Keeping to the last reservation seen.", plan)
            self._outage = plan
            return False
        self._outage, status = None, plan.statuses.get(waiting.job_id)
        if waiting.retry_at or not waiting.booked:
            return True
        if status is None or status.state is not JobState.WAITING:
            return waited >= _MISSING_FOR.total_seconds()
        if (new := status.placement) != waiting.placement:
            where = f"{new.site}/{new.pool} at {format_instant(new.start)}" if new else "no room for now"
            self.log.info("The plan changed: %s.", where)
        if (new, status.stagger_seconds) != (waiting.placement, waiting.stagger_seconds):
            self.waiting = waiting.model_copy(update={"placement": new, "stagger_seconds": status.stagger_seconds})
            self._due_known_at = utcnow()
        if new and new.start <= utcnow():  # Even one at risk keeps its place, or it would make those before it late.
            return waiting.job_id in plan.next_up
        return status.at_risk and not waiting.told_at_risk

    async def on_kill(self) -> None:
        from slackwater_airflow.execution.orphans import abandon

        await asyncio.to_thread(abandon, self.waiting.job_id, self.waiting.owner)
