"""Shadow mode: plan each job a second time, as if it were shifted, in a ledger that holds no real GPUs.

The shadow jobs take room from each other as real ones would. Else each would claim the one cheapest hour.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from sqlalchemy.exc import DBAPIError

from slackwater.batch.jobs import JobRecord, JobState, Owner, Run, speed_at
from slackwater.batch.ledger import capacity
from slackwater.batch.ledger import settlement as billing
from slackwater.batch.ledger.store import jobs, shadow
from slackwater.batch.ledger.store.billing import save_usages
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.config import Fleet
from slackwater.planner.model import Booking, Decision, Hold, Job, Placement, PlanningSnapshot
from slackwater.planner.planner import admit, fits, replan
from slackwater.planner.spot.fallback import hold_of

log = logging.getLogger(__name__)
TRY_AGAIN = timedelta(minutes=15)


@dataclass(frozen=True)
class _World:
    """The fleet as it would be. It is also the planner's `Queue`."""

    snapshot: PlanningSnapshot
    waiting: list[Booking]

    def holds(self) -> list[Hold]:
        return _holds(self.waiting)

    def bookings(self) -> list[Booking]:
        return self.waiting


def _holds(bookings: Sequence[Booking]) -> list[Hold]:
    return [hold_of(one.job, one.placement) for one in bookings if one.placement]


def _world(tx: LedgerTransaction, real: PlanningSnapshot) -> _World:
    """Other running jobs are where they really are. A shadow job begins when its time comes."""
    booked = shadow.shadow_bookings(tx, tx.now)
    waiting = [one for one in booked if one.placement and one.placement.start > tx.now]
    begun = [one for one in booked if one.placement and one.placement.start <= tx.now]
    running = capacity.running_holds(jobs.entries(tx, JobState.RUNNING), tx.config.fleet, tx.now)
    shadowed = shadow.shadow_ids(tx, list(running))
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


def admit_job(tx: LedgerTransaction, job: Job, owner: Owner) -> None:
    shadow.add_shadow_job(tx, job, owner)
    with harmless():
        world = _world(tx, tx.snapshot())
        shadow.save_choices(tx, admit(world.snapshot, job, world))


def plan(tx: LedgerTransaction, arrivals: Sequence[Job]) -> list[Decision]:
    """A planning round, which needs no lock: the shadow jobs that should move."""
    if shadow.shadow_bookings(tx, tx.now):
        with harmless():
            world = _world(tx, tx.snapshot())
            before = {one.job.id: one.placement for one in world.waiting}
            made = replan(world.snapshot, world.waiting, arrivals).decisions if before else ()
            return [one for one in made if one.placement != before[one.job_id]]
    return []


def commit(tx: LedgerTransaction, moves: Sequence[Decision]) -> None:
    """Moves that no longer fit are left to the next round."""
    with harmless():
        world, to = _world(tx, tx.room()), {one.job_id: one.placement for one in moves}
        moved = [Booking(one.job, to.get(one.job.id, one.placement)) for one in world.waiting]
        if fits(world.snapshot, moved):
            waiting = {one.job.id for one in moved}
            shadow.save_choices(tx, [one for one in moves if one.job_id in waiting])


def settle(tx: LedgerTransaction, job_id: str) -> None:
    """Price a closed job where it would have run, once that time has passed and its signals are published."""
    shadow.settle_at(tx, job_id, tx.now + TRY_AGAIN)  # So that one that fails holds up no other.
    entry, chosen = jobs.entry(tx, job_id), shadow.shadow_of(tx, job_id)
    if entry is None or chosen is None or entry.state.is_open:
        shadow.settle_at(tx, job_id, None)
        return
    used = billing.configs_of(tx, entry)
    ran = [(run, config) for run, config in zip(entry.runs, used, strict=True) if run.started_at and run.ended_at]
    if not ran:
        shadow.save_choices(tx, [Decision(job_id, None, True, "It never ran.")])
    if not ran or chosen.placement is None:
        shadow.save_settlement(tx, job_id, shadow.Settlement())
        return
    config, real = ran[0][1], [run for run, _ in ran]
    moved = _moved(entry, real, chosen.placement, config.fleet)
    end, would_end = _end(real), _end(moved)
    last = max(end, would_end)
    if tx.now < last:
        shadow.settle_at(tx, job_id, last)
        return
    was, would_be, generated = billing.in_shadow(tx, entry, (real, moved), config, last)
    unpublished = any(line.estimated for line in was.lines + would_be.lines)
    if unpublished and tx.now - last <= billing.SETTLE_WITHIN:
        shadow.settle_at(tx, job_id, tx.now + max(TRY_AGAIN, (tx.now - last) / 4))
        return
    usd, kg = (was.bill.cost_usd, would_be.bill.cost_usd), (was.bill.carbon_kg, would_be.bill.carbon_kg)
    save_usages(tx, job_id, "shadow", would_be.usages)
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
    shadow.save_settlement(tx, job_id, settlement)


def _moved(entry: JobRecord, runs: Sequence[Run], to: Placement, fleet: Fleet) -> list[Run]:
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
