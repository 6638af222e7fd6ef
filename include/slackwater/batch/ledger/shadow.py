"""Shadow mode: plan each job a second time, as if it were shifted, in a ledger that holds no real GPUs.

Shadow jobs compete for capacity as real ones would. Otherwise each would claim the one cheapest hour.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from slackwater.batch.jobs import JobRecord, JobState, Owner, Run, speed_at
from slackwater.batch.ledger import capacity, settlement
from slackwater.batch.ledger.store import jobs, shadow
from slackwater.batch.ledger.store.billing import save_usages
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.config import Fleet
from slackwater.planner.model import Booking, Decision, Hold, Job, Placement, PlanningSnapshot, hold_of
from slackwater.planner.planner import admit, fits, replan
from slackwater.store import DatabaseError

log = logging.getLogger(__name__)
TRY_AGAIN = timedelta(minutes=15)


@dataclass(frozen=True)
class _ShadowFleet:
    """The fleet as it would be with shifting. It is also the planner's `Queue`."""

    snapshot: PlanningSnapshot
    waiting: list[Booking]

    def holds(self) -> list[Hold]:
        return _holds(self.waiting)

    def bookings(self) -> list[Booking]:
        return self.waiting


def _holds(bookings: Sequence[Booking]) -> list[Hold]:
    return [hold_of(one.job, one.placement) for one in bookings if one.placement]


def _shadow_fleet(tx: LedgerTransaction, real: PlanningSnapshot) -> _ShadowFleet:
    """Other running jobs are where they really are, and a shadow job counts as running once its start has come."""
    booked = shadow.shadow_bookings(tx, tx.now)
    waiting = [one for one in booked if one.placement and one.placement.start > tx.now]
    begun = [one for one in booked if one.placement and one.placement.start <= tx.now]
    running = capacity.running_holds(jobs.entries(tx, JobState.RUNNING), tx.config.fleet, tx.now)
    shadowed = shadow.shadow_ids(tx, list(running))
    others = [hold for name, hold in running.items() if name not in shadowed]
    return _ShadowFleet(replace(real, running=[*others, *_holds(begun)], on_spot=(), at_once=None), waiting)


@contextmanager
def isolated() -> Iterator[None]:
    """Log and swallow all but database errors, so that a fault in shadow mode affects no real job."""
    try:
        yield
    except DatabaseError:
        raise
    except Exception:
        log.exception("Shadow mode's plan failed. The real jobs are not affected.")


def admit_job(tx: LedgerTransaction, job: Job, owner: Owner) -> None:
    shadow.add_shadow_job(tx, job, owner)
    with isolated():
        shadow_fleet = _shadow_fleet(tx, tx.snapshot())
        shadow.save_choices(tx, admit(shadow_fleet.snapshot, job, shadow_fleet))


def plan(tx: LedgerTransaction, arrivals: Sequence[Job]) -> list[Decision]:
    """A planning round, which needs no lock: the shadow jobs that should move."""
    if shadow.shadow_bookings(tx, tx.now):
        with isolated():
            shadow_fleet = _shadow_fleet(tx, tx.snapshot())
            before = {one.job.id: one.placement for one in shadow_fleet.waiting}
            made = replan(shadow_fleet.snapshot, shadow_fleet.waiting, arrivals).decisions if before else ()
            return [one for one in made if one.placement != before[one.job_id]]
    return []


def commit(tx: LedgerTransaction, moves: Sequence[Decision]) -> None:
    """Store the moves, unless they no longer fit. They are then left to the next round."""
    with isolated():
        shadow_fleet, to = _shadow_fleet(tx, tx.capacity()), {one.job_id: one.placement for one in moves}
        moved = [Booking(one.job, to.get(one.job.id, one.placement)) for one in shadow_fleet.waiting]
        if fits(shadow_fleet.snapshot, moved):
            waiting = {one.job.id for one in moved}
            shadow.save_choices(tx, [one for one in moves if one.job_id in waiting])


def settle(tx: LedgerTransaction, job_id: str) -> None:
    """Price a closed job where it would have run, once that time has passed and its signals are published."""
    shadow.settle_at(tx, job_id, tx.now + TRY_AGAIN)  # So that one that fails holds up no other.
    entry, chosen = jobs.entry(tx, job_id), shadow.shadow_of(tx, job_id)
    if entry is None or chosen is None or entry.state.is_open:
        shadow.settle_at(tx, job_id, None)
        return
    used = settlement.configs_of(tx, entry)
    ran = [(run, config) for run, config in zip(entry.runs, used, strict=True) if run.started_at and run.ended_at]
    if not ran:
        shadow.save_choices(tx, [Decision(job_id, None, True, "It never ran.")])
    if not ran or chosen.placement is None:
        shadow.save_settlement(tx, job_id, shadow.ShadowSettlement())
        return
    config, real = ran[0][1], [run for run, _ in ran]
    moved = _moved(entry, real, chosen.placement, config.fleet)
    end, would_end = _end(real), _end(moved)
    last = max(end, would_end)
    if tx.now < last:
        shadow.settle_at(tx, job_id, last)
        return
    was, would_be, generated = settlement.in_shadow(tx, entry, (real, moved), config, last)
    unpublished = any(line.estimated for line in was.lines + would_be.lines)
    if unpublished and tx.now - last <= settlement.SETTLE_WITHIN:
        shadow.settle_at(tx, job_id, tx.now + max(TRY_AGAIN, (tx.now - last) / 4))
        return
    usd, kg = (was.bill.cost_usd, would_be.bill.cost_usd), (was.bill.carbon_kg, would_be.bill.carbon_kg)
    save_usages(tx, job_id, "shadow", would_be.usages)
    result = shadow.ShadowSettlement(
        generated=generated,
        late=end > entry.request.job.deadline,
        would_be_late=would_end > entry.request.job.deadline,
        added_wait_hours=(moved[0].placement.start - real[0].placement.start) / timedelta(hours=1),
        cost_usd=usd[0],
        carbon_kg=kg[0],
        would_save_usd=None if usd[0] is None or usd[1] is None else usd[0] - usd[1],
        would_save_kg=None if kg[0] is None or kg[1] is None else kg[0] - kg[1],
    )
    shadow.save_settlement(tx, job_id, result)


def _moved(entry: JobRecord, runs: Sequence[Run], to: Placement, fleet: Fleet) -> list[Run]:
    """The same runs with the same gaps, begun at `to` and at its pool's speed."""
    job, delay, moved = entry.request.job, to.start - runs[0].placement.start, []
    for run in runs:
        assert run.started_at is not None
        slowdown = speed_at(job, fleet, run.placement.site, run.placement.pool) / speed_at(job, fleet, to.site, to.pool)
        start, took = run.started_at + delay, timedelta(seconds=round(run.elapsed.total_seconds() * slowdown))
        where = replace(to, start=run.placement.start + delay, end=start + took)
        moved.append(run.model_copy(update={"placement": where, "started_at": start, "ended_at": where.end}))
        delay += took - run.elapsed
    return moved


def _end(runs: Sequence[Run]) -> datetime:
    return max(run.ended_at for run in runs if run.ended_at)
