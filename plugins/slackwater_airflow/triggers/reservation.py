"""Wait for a job's reservation, and follow it when the plan changes."""

import asyncio
import time
from collections.abc import AsyncIterator
from datetime import timedelta
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent

from slackwater.jobs import Owner, Record, State
from slackwater.planning.model import Placement
from slackwater.times import format_instant
from slackwater_airflow import runtime
from slackwater_airflow.triggers import poll

ASK_AGAIN = timedelta(minutes=5)
"""A job with no room anywhere wakes this often to ask, in case planning rounds are down too."""
_MISSING_FOR = timedelta(minutes=1)


class Waiting(Record):
    job_id: str
    owner: Owner
    placement: Placement | None
    booked: bool
    told_at_risk: bool


class ReservationTrigger(BaseTrigger):
    """Fires when the reservation is due, or when the task has something to act on. It claims nothing itself."""

    def __init__(self, waiting: dict[str, Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.waiting = Waiting.model_validate(waiting)
        self._outage: str | None = None

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.{type(self).__name__}", {"waiting": self.waiting.model_dump(mode="json")}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        began, ask_again_at = time.monotonic(), time.time() + ASK_AGAIN.total_seconds()
        await runtime.outlast_worker()
        while True:
            found = await poll.standings(began)
            if found is not None and self._needs_task(found, time.monotonic() - began):
                break
            placement = self.waiting.placement
            left = (placement.start.timestamp() if placement else ask_again_at) - time.time()
            if left <= 0:
                break
            await asyncio.sleep(min(left, runtime.poll_seconds()))
        yield TriggerEvent({"waiting": self.waiting.model_dump(mode="json")})

    def _needs_task(self, standings: poll.Standings | str, waited: float) -> bool:
        waiting = self.waiting
        if isinstance(standings, str):
            if not self._outage:
                self.log.warning("%s Keeping to the last reservation seen.", standings)
            self._outage = standings
            return False
        self._outage, standing = None, standings.get(waiting.job_id)
        if not waiting.booked:
            return True
        if standing is None or standing.state is not State.WAITING:
            return waited >= _MISSING_FOR.total_seconds()
        if (new := standing.placement) != waiting.placement:
            where = f"{new.site}/{new.pool} at {format_instant(new.start)}" if new else "no room for now"
            self.log.info("The plan changed: %s.", where)
            self.waiting = waiting.model_copy(update={"placement": new})
        return standing.at_risk and not waiting.told_at_risk

    async def on_kill(self) -> None:
        from slackwater_airflow.sweep import abandon

        await asyncio.to_thread(abandon, self.waiting.job_id, self.waiting.owner)
