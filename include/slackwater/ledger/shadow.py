"""Shadow mode: plan each job a second time, as if it were shifted, in a ledger that holds no real GPUs.

The shadow jobs take room from each other as real ones would. Else each would claim the one cheapest hour.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from sqlalchemy.exc import DBAPIError

from slackwater.config import Fleet
from slackwater.jobs import Entry, Owner, Run, State, speed_at
from slackwater.ledger import billing, capacity
from slackwater.ledger.book import Book
from slackwater.planning.model import Booking, Decision, Hold, Job, Placement, Situation
from slackwater.planning.planner import admit, fits, replan
from slackwater.planning.spot.standby import hold_of
from slackwater.store import jobs, shadow
from slackwater.store.billing import save_usages

log = logging.getLogger(__name__)
TRY_AGAIN = timedelta(minutes=15)


@dataclass(frozen=True)
class _World:
    """The fleet as it would be. It is also the planner's `Queue`."""

    situation: Situation
    waiting: list[Booking]

    def holds(self) -> list[Hold]:
        return _holds(self.waiting)

    def bookings(self) -> list[Booking]:
        return self.waiting


def _holds(bookings: Sequence[Booking]) -> list[Hold]:
    return [hold_of(one.job, one.placement) for one in bookings if one.placement]


def _world(book: Book, real: Situation) -> _World:
    """Other running jobs are where they really are. A shadow job begins when its time comes."""
    booked = shadow.shadow_bookings(book.connection, book.now)
    waiting = [one for one in booked if one.placement and one.placement.start > book.now]
    begun = [one for one in booked if one.placement and one.placement.start <= book.now]
    running = capacity.running_holds(jobs.entries(book.connection, State.RUNNING), book.config.fleet, book.now)
    shadowed = shadow.shadow_ids(book.connection, list(running))
    others = [hold for name, hold in running.items() if name not in shadowed]
    return _World(replace(real, running=[*others, *_holds(begun)], on_spot=(), at_once=None), waiting)


@contextmanager
def harmless() -> Iterator[None]:
    """No real job may suffer for a fault in what is only a record."""
    try:
        yield
    except DBAPIError:
        raise
    except Exception:
        log.exception("Shadow mode's plan failed. The real jobs are not affected.")


def admit_job(book: Book, job: Job, owner: Owner) -> None:
    shadow.add_shadow_job(book.connection, job, owner)
    with harmless():
        world = _world(book, book.situation())
        shadow.save_choices(book.connection, admit(world.situation, job, world))


def plan(book: Book, arrivals: Sequence[Job]) -> list[Decision]:
    """A planning round, which needs no lock: the shadow jobs that should move."""
    if shadow.shadow_bookings(book.connection, book.now):
        with harmless():
            world = _world(book, book.situation())
            before = {one.job.id: one.placement for one in world.waiting}
            made = replan(world.situation, world.waiting, arrivals).decisions if before else ()
            return [one for one in made if one.placement != before[one.job_id]]
    return []


def commit(book: Book, moves: Sequence[Decision]) -> None:
    """Moves that no longer fit are left to the next round."""
    with harmless():
        world, to = _world(book, book.room()), {one.job_id: one.placement for one in moves}
        moved = [Booking(one.job, to.get(one.job.id, one.placement)) for one in world.waiting]
        if fits(world.situation, moved):
            waiting = {one.job.id for one in moved}
            shadow.save_choices(book.connection, [one for one in moves if one.job_id in waiting])


def settle(book: Book, job_id: str) -> None:
    """Price a closed job where it would have run, once that time has passed and its signals are published."""
    shadow.settle_at(book.connection, job_id, book.now + TRY_AGAIN)  # So that one that fails holds up no other.
    entry, chosen = jobs.entry(book.connection, job_id), shadow.shadow_of(book.connection, job_id)
    if entry is None or chosen is None or entry.state.is_open:
        shadow.settle_at(book.connection, job_id, None)
        return
    used = billing.configs_of(book, entry)
    ran = [(run, config) for run, config in zip(entry.runs, used, strict=True) if run.started_at and run.ended_at]
    if not ran:
        shadow.save_choices(book.connection, [Decision(job_id, None, True, "It never ran.")])
    if not ran or chosen.placement is None:
        shadow.save_settlement(book.connection, job_id, shadow.Settlement())
        return
    config, real = ran[0][1], [run for run, _ in ran]
    moved = _moved(entry, real, chosen.placement, config.fleet)
    end, would_end = _end(real), _end(moved)
    last = max(end, would_end)
    if book.now < last:
        shadow.settle_at(book.connection, job_id, last)
        return
    was, would_be, generated = billing.in_shadow(book, entry, (real, moved), config, last)
    unpublished = any(line.estimated for line in was.lines + would_be.lines)
    if unpublished and book.now - last <= billing.SETTLE_WITHIN:
        shadow.settle_at(book.connection, job_id, book.now + max(TRY_AGAIN, (book.now - last) / 4))
        return
    usd, kg = (was.bill.cost_usd, would_be.bill.cost_usd), (was.bill.carbon_kg, would_be.bill.carbon_kg)
    save_usages(book.connection, job_id, "shadow", would_be.usages)
    settlement = shadow.Settlement(
        generated=generated,
        late=end > entry.request.job.deadline,
        would_be_late=would_end > entry.request.job.deadline,
        added_wait_hours=(moved[0].placement.start - real[0].placement.start) / timedelta(hours=1),
        cost_usd=usd[0],
        carbon_kg=kg[0],
        would_save_usd=None if usd[0] is None or usd[1] is None else usd[0] - usd[1],
        would_save_kg=None if kg[0] is None or kg[1] is None else kg[0] - kg[1],
    )
    shadow.save_settlement(book.connection, job_id, settlement)


def _moved(entry: Entry, runs: Sequence[Run], to: Placement, fleet: Fleet) -> list[Run]:
    """The same runs with the same gaps, begun at `to` and at its pool's speed."""
    job, delay, moved = entry.request.job, to.start - runs[0].placement.start, []
    for run in runs:
        assert run.started_at is not None
        pace = speed_at(job, fleet, run.placement.site, run.placement.pool) / speed_at(job, fleet, to.site, to.pool)
        start, took = run.started_at + delay, timedelta(seconds=round(run.elapsed.total_seconds() * pace))
        where = replace(to, start=run.placement.start + delay, end=start + took)
        moved.append(run.model_copy(update={"placement": where, "started_at": start, "ended_at": where.end}))
        delay += took - run.elapsed
    return moved


def _end(runs: Sequence[Run]) -> datetime:
    return max(run.ended_at for run in runs if run.ended_at)
