"""Wait for a job's reservation, and follow it when the plan changes."""

import asyncio
import time
from collections.abc import AsyncIterator
from datetime import timedelta
from typing import Any
from weakref import WeakKeyDictionary

from airflow.triggers.base import BaseTrigger, TriggerEvent

from slackwater.jobs import Owner, Record, State
from slackwater.planning.model import Placement
from slackwater.store import jobs, open_store
from slackwater.times import format_instant
from slackwater_airflow import runtime

ASK_AGAIN = timedelta(minutes=5)
"""A job with no room anywhere wakes this often to ask, in case planning rounds are down too."""
_MISSING_FOR = timedelta(minutes=1)


class Waiting(Record):
    job_id: str
    owner: Owner
    placement: Placement | None
    booked: bool
    told_at_risk: bool


class _Poll:
    """One read of all open jobs, shared by every trigger in the process."""

    def __init__(self) -> None:
        self.began = 0.0
        self._read: asyncio.Future[dict[str, jobs.Standing] | str] | None = None

    def latest(self, interval: float) -> "asyncio.Future[dict[str, jobs.Standing] | str]":
        """The standings, or why they cannot be read."""
        if self._read is None or (self._read.done() and time.monotonic() - self.began >= interval):
            self.began, self._read = time.monotonic(), asyncio.ensure_future(asyncio.to_thread(_standings))
        return self._read


_POLLS: WeakKeyDictionary[asyncio.AbstractEventLoop, _Poll] = WeakKeyDictionary()


def _standings() -> dict[str, jobs.Standing] | str:
    try:
        with open_store(runtime.settings().store_url).read() as connection:
            return jobs.standings(connection)
    except Exception as error:  # Nothing may keep a job from starting at its last reservation.
        return str(error)


class ReservationTrigger(BaseTrigger):
    """Fires when the reservation is due, or when the task has something to act on. It claims nothing itself."""

    def __init__(self, waiting: dict[str, Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.waiting = Waiting.model_validate(waiting)
        self._outage: str | None = None

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.{type(self).__name__}", {"waiting": self.waiting.model_dump(mode="json")}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        poll, interval = _POLLS.setdefault(asyncio.get_running_loop(), _Poll()), runtime.poll_seconds()
        began, ask_again_at = time.monotonic(), time.time() + ASK_AGAIN.total_seconds()
        while True:
            read, fresh = poll.latest(interval), poll.began >= began
            await asyncio.wait([read], timeout=interval)
            if fresh and read.done() and self._needs_task(read.result(), time.monotonic() - began):
                break
            placement = self.waiting.placement
            left = (placement.start.timestamp() if placement else ask_again_at) - time.time()
            if left <= 0:
                break
            await asyncio.sleep(min(left, interval))
        yield TriggerEvent({"waiting": self.waiting.model_dump(mode="json")})

    def _needs_task(self, standings: dict[str, jobs.Standing] | str, waited: float) -> bool:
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
