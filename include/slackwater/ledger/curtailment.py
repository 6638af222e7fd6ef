"""Which running jobs give way to a power limit or an urgent job, and what is still over a limit once they have."""

import logging
import math
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from sqlalchemy.exc import DBAPIError

from slackwater.estimates import work_left
from slackwater.jobs import Entry, State
from slackwater.ledger import capacity, steps
from slackwater.ledger.book import Book
from slackwater.planning import power
from slackwater.planning.curtailment import must_stop
from slackwater.planning.model import Booking, Placement, Situation, Stop
from slackwater.planning.planner import preempt
from slackwater.planning.preemption import runners_of
from slackwater.planning.request import Pools
from slackwater.planning.spot.standby import hold_of, time_to_stop
from slackwater.store import jobs

log = logging.getLogger(__name__)

NEXT_LOOK = timedelta(minutes=2)
"""The sweep looks every minute, so a stop that will be needed within this long is asked for now."""


@dataclass(frozen=True)
class Shortfall:
    """A stretch in which a site stays over its limit, though all batch work that can give way has."""

    site: str
    start: datetime
    end: datetime
    limit_kw: float
    over_kw: float
    batch_kw: float
    """What the jobs that cannot be interrupted draw."""
    endpoints_kw: float


def notice(book: Book) -> timedelta:
    """How long before a limit begins the running jobs are told to stop."""
    return time_to_stop(Situation(book.now, book.config.fleet, book.config.policy, {})) + NEXT_LOOK


def is_due(book: Book) -> bool:
    """Whether a running job must now be told to stop."""
    if not book.power_limits:
        return False
    ahead = notice(book)
    room, running = _stoppable(book, book.room(), ahead)
    return bool(_legs_ending(book, ahead)) or must_stop(room, runners_of(Pools(room), running), ahead)


def may_stop_any(book: Book) -> bool:
    """A quick test: is there a power limit, or a job to stop and a waiting one that is at risk or outranks it?"""
    if book.power_limits:
        return True
    ranks = [one.remaining.priority for one in jobs.entries(book.connection, State.RUNNING) if _can_stop(one)]
    if not ranks or jobs.any_waiting_at_risk(book.connection):
        return bool(ranks)
    return any(one.job.priority > min(ranks) for one in jobs.WaitingJobs(book.connection).bookings())


def stops(book: Book, ahead: timedelta) -> list[Stop]:
    """The jobs that must stop within `ahead`."""
    waiting, planned = jobs.WaitingJobs(book.connection).bookings(), _legs_ending(book, ahead)
    try:
        return planned + preempt(*_stoppable(book, book.situation(), ahead), waiting, ahead)
    except DBAPIError:
        raise
    except Exception:
        log.exception("Planning on the signals failed. Choosing the jobs to stop without them.")
        return planned + preempt(*_stoppable(book, book.room(), ahead), waiting, ahead)


def ask_for_stops(book: Book) -> int:
    return steps.ask_to_stop(book, stops(book, notice(book)))


def shortfalls(book: Book) -> list[Shortfall]:
    """From now on, by site and time."""
    if not book.power_limits:
        return []
    room, found = _firm(book), list[Shortfall]()
    for limit in power.strictest(room.power_limits, [book.now, *(hold.end for hold in room.running)]):
        if limit.start >= book.now and (over := power.excess_watts(room, limit, limit.start)) > 0:
            batch, served = power.batch_watts(room, limit.site, limit.start), power.endpoint_watts(room, limit.site)
            one = Shortfall(limit.site, limit.start, limit.end, limit.kw, over / 1000, batch / 1000, served / 1000)
            if found and found[-1].end == one.start and replace(found[-1], start=one.start, end=one.end) == one:
                one = replace(one, start=found.pop().start)
            found.append(one)
    return found


def headroom_kw(book: Book, site: str, start: datetime, end: datetime) -> float:
    """What endpoints could add at a site for all of that time, with batch giving way. Negative in a shortfall."""
    start = max(start, book.now)
    limits = [one for one in book.power_limits if one.site == site and one.start < end and start < one.end]
    if not limits:
        return math.inf
    room = _firm(book)
    return -max(power.excess_watts(room, limit, max(limit.start, start)) for limit in limits) / 1000


def load_kw(book: Book, site: str, at: datetime) -> float:
    """What the site draws at that moment as things are planned: jobs, reservations, replicas and other load."""
    room = replace(book.room(), rated_watts=book.rated_watts)
    waiting = jobs.WaitingJobs(book.connection).bookings()
    booked = [hold_of(each.job, each.placement) for each in waiting if each.placement]
    return power.site_watts(replace(room, running=[*room.running, *booked]), site, max(at, book.now)) / 1000


def _can_stop(entry: Entry) -> bool:
    return entry.remaining.interruptible and entry.remaining.starts_pod


def _firm(book: Book) -> Situation:
    """With only the running jobs that cannot be stopped."""
    firm = [entry for entry in jobs.entries(book.connection, State.RUNNING) if not _can_stop(entry)]
    return replace(
        book.room(), running=list(capacity.running_holds(firm, book.config.fleet, book.now, book.risk).values())
    )


def _legs_ending(book: Book, ahead: timedelta) -> list[Stop]:
    return [
        Stop(entry.id, "Pause as planned, ahead of a power limit.")
        for entry in jobs.entries(book.connection, State.RUNNING)
        if not entry.stop_reason and _pauses_by(entry, book.now + ahead)
    ]


def _pauses_by(entry: Entry, when: datetime) -> bool:
    run = entry.open_run
    return run is not None and run.pause_by is not None and run.pause_by <= when


def _stoppable(book: Book, situation: Situation, ahead: timedelta) -> tuple[Situation, list[Booking]]:
    """The situation without the jobs that stop in any case, and the jobs that still could be, with their holds."""
    fleet = book.config.fleet
    entries = jobs.entries(book.connection, State.RUNNING)
    staying = [entry for entry in entries if not (entry.stop_reason or _pauses_by(entry, book.now + ahead))]
    holds = capacity.cut_short(capacity.running_holds(staying, fleet, book.now, book.risk), staying, book.now)
    running = [
        Booking(work_left(entry.remaining, run, fleet, book.now), Placement(hold.site, hold.pool, hold.start, hold.end))
        for entry in staying
        if _can_stop(entry) and (run := entry.open_run) and (hold := holds.get(entry.id))
    ]
    on_spot = [booking for booking in situation.on_spot if booking.job.id in holds]
    return replace(situation, running=list(holds.values()), on_spot=on_spot), running
