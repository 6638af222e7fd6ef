"""Preempt running jobs for a power limit or an urgent job, and report what is still over a limit afterwards."""

import logging
import math
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from slackwater.batch.estimates import work_left
from slackwater.batch.jobs import JobRecord, JobState
from slackwater.batch.ledger import capacity, steps
from slackwater.batch.ledger.store import jobs
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.planner import power
from slackwater.planner.curtailment import must_stop
from slackwater.planner.model import Booking, Placement, PlanningSnapshot, Stop, hold_of
from slackwater.planner.planned_job import PoolIndex
from slackwater.planner.planner import preempt
from slackwater.planner.preemption import preemptible_jobs
from slackwater.planner.spot.fallback import time_to_stop
from slackwater.store import DatabaseError

log = logging.getLogger(__name__)

NEXT_LOOK = timedelta(minutes=2)
"""The sweep looks every minute, so a stop that will be needed within this long is asked for now."""


@dataclass(frozen=True)
class Shortfall:
    """A period in which a site stays over its limit, though every interruptible job has been stopped."""

    site: str
    start: datetime
    end: datetime
    limit_kw: float
    over_kw: float
    batch_kw: float
    """What the jobs that cannot be interrupted draw."""
    endpoints_kw: float


def notice(tx: LedgerTransaction) -> timedelta:
    """How long before a limit begins the running jobs are told to stop."""
    return time_to_stop(PlanningSnapshot(tx.now, tx.config.fleet, tx.config.policy, {})) + NEXT_LOOK


def is_due(tx: LedgerTransaction) -> bool:
    """Whether a running job must now be told to stop."""
    if not tx.power_limits:
        return False
    ahead = notice(tx)
    snapshot, running = _stoppable(tx, tx.capacity(), ahead)
    return bool(_segments_ending(tx, ahead)) or must_stop(
        snapshot, preemptible_jobs(PoolIndex(snapshot), running), ahead
    )


def may_stop_any(tx: LedgerTransaction) -> bool:
    """A quick test: is there a power limit, or a job to stop and a waiting one that is at risk or outranks it?"""
    if tx.power_limits:
        return True
    ranks = [one.remaining.priority for one in jobs.entries(tx, JobState.RUNNING) if _can_stop(one)]
    if not ranks or jobs.any_waiting_at_risk(tx):
        return bool(ranks)
    return any(one.job.priority > min(ranks) for one in jobs.WaitingJobs(tx).bookings())


def stops(tx: LedgerTransaction, ahead: timedelta) -> list[Stop]:
    """The jobs that must stop within `ahead`."""
    waiting, planned = jobs.WaitingJobs(tx).bookings(), _segments_ending(tx, ahead)
    try:
        return planned + preempt(*_stoppable(tx, tx.snapshot(), ahead), waiting, ahead)
    except DatabaseError:
        raise
    except Exception:
        log.exception("Planning on the signals failed. Choosing the jobs to stop without them.")
        return planned + preempt(*_stoppable(tx, tx.capacity(), ahead), waiting, ahead)


def ask_for_stops(tx: LedgerTransaction) -> int:
    return steps.ask_to_stop(tx, stops(tx, notice(tx)))


def shortfalls(tx: LedgerTransaction) -> list[Shortfall]:
    """The shortfalls from now on, sorted by site and time."""
    if not tx.power_limits:
        return []
    snapshot, found = _without_interruptible(tx), list[Shortfall]()
    for limit in power.strictest(snapshot.power_limits, [tx.now, *(hold.end for hold in snapshot.running)]):
        if limit.start >= tx.now and (over := power.excess_watts(snapshot, limit, limit.start)) > 0:
            batch, served = (
                power.batch_watts(snapshot, limit.site, limit.start),
                power.endpoint_watts(snapshot, limit.site),
            )
            one = Shortfall(limit.site, limit.start, limit.end, limit.kw, over / 1000, batch / 1000, served / 1000)
            if found and found[-1].end == one.start and replace(found[-1], start=one.start, end=one.end) == one:
                one = replace(one, start=found.pop().start)
            found.append(one)
    return found


def headroom_kw(tx: LedgerTransaction, site: str, start: datetime, end: datetime) -> float:
    """The kW that endpoints could add at a site throughout that time, by preempting batch. Negative in a shortfall."""
    start = max(start, tx.now)
    limits = [one for one in tx.power_limits if one.site == site and one.start < end and start < one.end]
    if not limits:
        return math.inf
    snapshot = _without_interruptible(tx)
    return -max(power.excess_watts(snapshot, limit, max(limit.start, start)) for limit in limits) / 1000


def load_kw(tx: LedgerTransaction, site: str, at: datetime) -> float:
    """What the site draws at that moment as things are planned: jobs, reservations, replicas and other load."""
    snapshot = replace(tx.capacity(), rated_watts=tx.rated_watts)
    waiting = jobs.WaitingJobs(tx).bookings()
    booked = [hold_of(each.job, each.placement) for each in waiting if each.placement]
    return power.site_watts(replace(snapshot, running=[*snapshot.running, *booked]), site, max(at, tx.now)) / 1000


def _can_stop(entry: JobRecord) -> bool:
    """A workload that waits in Kueue's queue has no work to lose."""
    return (entry.remaining.interruptible and entry.remaining.starts_pod) or _is_queued(entry)


def _is_queued(entry: JobRecord) -> bool:
    return bool(entry.open_run and entry.open_run.queued)


def _without_interruptible(tx: LedgerTransaction) -> PlanningSnapshot:
    """The capacity snapshot with only the running jobs that cannot be stopped."""
    uninterruptible = [entry for entry in jobs.entries(tx, JobState.RUNNING) if not _can_stop(entry)]
    return replace(
        tx.capacity(), running=list(capacity.running_holds(uninterruptible, tx.config.fleet, tx.now, tx.risk).values())
    )


def _segments_ending(tx: LedgerTransaction, ahead: timedelta) -> list[Stop]:
    return [
        Stop(entry.id, "Pause as planned, ahead of a power limit.")
        for entry in jobs.entries(tx, JobState.RUNNING)
        if not entry.stop_reason and _pauses_by(entry, tx.now + ahead)
    ]


def _pauses_by(entry: JobRecord, when: datetime) -> bool:
    run = entry.open_run
    return run is not None and run.pause_by is not None and run.pause_by <= when


def _stoppable(
    tx: LedgerTransaction, snapshot: PlanningSnapshot, ahead: timedelta
) -> tuple[PlanningSnapshot, list[Booking]]:
    """The snapshot without the jobs that stop in any case, and those that could still be stopped, with their holds."""
    fleet = tx.config.fleet
    entries = jobs.entries(tx, JobState.RUNNING)
    staying = [entry for entry in entries if not (entry.stop_reason or _pauses_by(entry, tx.now + ahead))]
    holds = capacity.cut_short(capacity.running_holds(staying, fleet, tx.now, tx.risk), staying, tx.now)
    running = [
        Booking(
            replace(work_left(entry.remaining, run, fleet, tx.now), interruptible=True),
            Placement(hold.site, hold.pool, hold.start, hold.end),
        )
        for entry in staying
        if _can_stop(entry) and (run := entry.open_run) and (hold := holds.get(entry.id))
    ]
    on_spot = [booking for booking in snapshot.on_spot if booking.job.id in holds]
    return replace(snapshot, running=list(holds.values()), on_spot=on_spot), running
