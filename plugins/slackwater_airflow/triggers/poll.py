"""One read of all open jobs, shared by every trigger in the process."""

import asyncio
import heapq
import time
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from weakref import WeakKeyDictionary

from slackwater.batch.jobs import JobState
from slackwater.batch.ledger.store import jobs
from slackwater.common.times import utcnow
from slackwater.store import Database
from slackwater_airflow.execution import runtime

WAKE_AHEAD = 24
"""How many due jobs wake before their staggered times: enough to keep Airflow busy, too few to delay an urgent one."""


@dataclass(frozen=True)
class OpenJobs:
    statuses: dict[str, jobs.JobStatus]
    next_up: frozenset[str]
    """The first `WAKE_AHEAD` of the jobs whose reservations have begun. Every triggerer finds the same ones."""

    @classmethod
    def of(cls, statuses: dict[str, jobs.JobStatus], now: datetime) -> "OpenJobs":
        due = (
            (at.start.timestamp() + one.stagger_seconds, job)
            for job, one in statuses.items()
            if one.state is JobState.WAITING and (at := one.placement) and at.start <= now
        )
        return cls(statuses, frozenset(job for _, job in heapq.nsmallest(WAKE_AHEAD, due)))


class _Poll:
    began = interval = 0.0
    read: "asyncio.Future[OpenJobs | str] | None" = None


_POLLS: WeakKeyDictionary[asyncio.AbstractEventLoop, _Poll] = WeakKeyDictionary()
_store = lru_cache(maxsize=1)(Database)  # A store that is opened anew checks its schema, with a dozen queries.


async def open_jobs(since: float) -> OpenJobs | str | None:
    """The open jobs, or why they cannot be read. None if no read that began after `since` ends within its interval.

    `since` is on the clock of `time.monotonic`.
    """
    poll = _POLLS.setdefault(asyncio.get_running_loop(), _Poll())
    if poll.read is None or (poll.read.done() and time.monotonic() - poll.began >= poll.interval):
        poll.began, poll.interval = time.monotonic(), runtime.poll_seconds()
        poll.read = asyncio.ensure_future(asyncio.to_thread(_read))
    read, fresh = poll.read, poll.began >= since
    if not read.done() and (timeout := poll.began + poll.interval - time.monotonic()) > 0:
        await asyncio.wait([read], timeout=timeout)
    return read.result() if fresh and read.done() else None


def until_next() -> float:
    """The seconds until `open_jobs` may have news."""
    poll = _POLLS[asyncio.get_running_loop()]
    return poll.interval - (time.monotonic() - poll.began) % poll.interval


def _read() -> OpenJobs | str:
    try:
        with _store(runtime.settings().store_url).read() as tx:
            return OpenJobs.of(jobs.statuses(tx), utcnow())
    except Exception as error:  # Nothing may keep a job from starting at its last reservation.
        return str(error)
