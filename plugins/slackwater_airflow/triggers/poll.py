"""One read of all open jobs, shared by every trigger in the process."""

import asyncio
import time
from weakref import WeakKeyDictionary

from slackwater.store import jobs, open_store
from slackwater_airflow import runtime

Standings = dict[str, jobs.Standing]


class _Poll:
    began = 0.0
    read: "asyncio.Future[Standings | str] | None" = None


_POLLS: WeakKeyDictionary[asyncio.AbstractEventLoop, _Poll] = WeakKeyDictionary()


async def standings(since: float) -> Standings | str | None:
    """The open jobs, or why they cannot be read. None if no read that began after `since` ends within the interval.

    `since` is on the clock of `time.monotonic`.
    """
    poll, interval = _POLLS.setdefault(asyncio.get_running_loop(), _Poll()), runtime.poll_seconds()
    if poll.read is None or (poll.read.done() and time.monotonic() - poll.began >= interval):
        poll.began, poll.read = time.monotonic(), asyncio.ensure_future(asyncio.to_thread(_read))
    read, fresh = poll.read, poll.began >= since
    await asyncio.wait([read], timeout=interval)
    return read.result() if fresh and read.done() else None


def _read() -> Standings | str:
    try:
        with open_store(runtime.settings().store_url).read() as connection:
            return jobs.standings(connection)
    except Exception as error:  # Nothing may keep a job from starting at its last reservation.
        return str(error)
