"""The changes that a job goes through, each inside a transaction that holds the lock."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from sqlalchemy import select, update

from slackwater.estimates import experience_of, work_left
from slackwater.jobs import Entry, Outcome, Request, Run, State
from slackwater.ledger import billing, rollout
from slackwater.ledger.book import Book
from slackwater.ledger.packing import Packing
from slackwater.planning.model import Booking, Fallback, Job, Placement, Plan, Situation, Stop
from slackwater.planning.planner import fits, hold_time, review
from slackwater.planning.spot.standby import time_to_stop
from slackwater.planning.turns import unqueued
from slackwater.store import jobs, receipts, shadow
from slackwater.store.schema import ledger
from slackwater.times import format_instant

PLAN_OVERDUE = timedelta(minutes=30)
"""With no round for this long, the planner counts as down."""


@dataclass(frozen=True)
class Round:
    waiting: int
    moved: int
    at_risk: int
    pausing: int


def entry_of(book: Book, job_id: str) -> Entry:
    entry = jobs.entry(book.connection, job_id)
    if entry is None:
        raise LookupError(f"job {job_id} is not in the ledger")
    return entry


def reason_for(book: Book, job_id: str) -> str:
    made = jobs.decisions_of(book.connection, job_id)
    return next((one.reason for one in reversed(made) if one.kind in ("admitted", "moved")), "")


def admit(book: Book, request: Request, job: Job) -> None:
    """A job that the ledger has not seen before."""
    enqueue(book, request, rollout.in_group(book.config.policy, request.owner, job), "admitted")
    rollout.enrol(book, request, job)


def enqueue(book: Book, request: Request, remaining: Job, kind: str) -> None:
    jobs.save_job(book.connection, request, remaining, State.WAITING)
    receipts.drop_receipt(book.connection, remaining.id)
    book.place(remaining, kind)


def is_due(book: Book, entry: Entry) -> bool:
    return entry.placement is None or entry.placement.start <= book.now


def start(book: Book, entry: Entry, first_number: int, woken_at: datetime | None = None) -> bool:
    """Start the job, or let it give way to a larger one. False if its reservation is not due or no longer holds."""
    job, planned, room = unqueued(entry.remaining), entry.placement, book.room()
    if planned is None or not is_due(book, entry) or not book.config.fleet.find(planned.site, planned.pool):
        return False
    # The reservation allows for the task's wake-up. Only a later one pushes the end out.
    needed = hold_time(room, job, planned.site, planned.pool) - book.config.policy.batch.margins.resume
    allowed = timedelta(seconds=entry.remaining.queue_seconds)
    placement = replace(planned, end=max(planned.end - allowed, book.now + needed))
    whole = fits(room, [Booking(job, placement)])
    if not (whole or _is_first_leg(room, job, planned)):
        return False
    packing = Packing(book, room, job, placement if whole else planned)
    if packing.give_way():
        return True
    run = Run(
        number=max([first_number, *(run.number + 1 for run in entry.runs)]),
        placement=placement if whole else planned,
        pause_by=None if whole else planned.end,
        ready_at=_ready_at(book, job),
        reason=reason_for(book, job.id),
        fallback=Fallback.LAST_RESERVATION if _planner_is_down(book, job) else None,
        woken_at=woken_at,
        claimed_at=book.now,
        node=packing.node(),
    )
    _begin(book, entry.request, job, run)
    return True


def _is_first_leg(room: Situation, job: Job, planned: Placement) -> bool:
    """Whether this is the part of a job that runs before a power limit, and it still has the time and the room."""
    short = planned.end - planned.start < hold_time(room, job, planned.site, planned.pool)
    if not (room.power_limits and job.interruptible and short and room.now + 2 * time_to_stop(room) < planned.end):
        return False
    return fits(room, [Booking(job, replace(planned, start=room.now))])


def _ready_at(book: Book, job: Job) -> datetime:
    """The seconds between a task's start and its admission are not a wait that the planner chose."""
    admitted = (one.made_at for one in jobs.decisions_of(book.connection, job.id) if one.kind == "admitted")
    return max([job.earliest, *admitted])


def _planner_is_down(book: Book, job: Job) -> bool:
    planned_at: datetime | None = book.connection.scalar(select(ledger.c.planned_at))
    return book.now - max(planned_at or job.submitted, job.submitted) > PLAN_OVERDUE


def _begin(book: Book, request: Request, remaining: Job, run: Run) -> None:
    where: Placement = run.placement
    jobs.save_job(book.connection, request, remaining, State.RUNNING, at_risk=where.end > remaining.deadline)
    receipts.drop_receipt(book.connection, remaining.id)
    jobs.save_reservations(book.connection, [Booking(remaining, where)], claimed=True)
    jobs.save_run(book.connection, remaining.id, run, book.config.id)
    reason = f"Took {remaining.gpus} GPUs at {where.site}/{where.pool}, reserved from {format_instant(where.start)}."
    book.note(remaining.id, "started", reason, run.fallback)


def record(book: Book, request: Request, run: Run, again: Job | None) -> None:
    job_id = request.job.id
    entry = jobs.entry(book.connection, job_id)
    runs = {stored.number: stored for stored in entry.runs} if entry else {}
    if run.number in runs and runs[run.number].outcome is not None:
        return
    if run.number not in runs:
        if entry and (unused := entry.open_run):  # Claimed, but the answer never reached the task.
            jobs.save_run(book.connection, job_id, unused.ended(Outcome.NOT_STARTED, book.now), book.config.id)
        job = unqueued(entry.remaining) if entry else rollout.in_group(book.config.policy, request.owner, request.job)
        _begin(book, request, job, run)
        if entry is None:
            rollout.enrol(book, request, job, seen_late=True)
    jobs.save_run(book.connection, job_id, run, book.config.id)
    book.join_baseline(entry.remaining if entry else request.job)
    if run.outcome is not None:
        conclude(book, request, run, again)


def conclude(book: Book, request: Request, run: Run, again: Job | None) -> None:
    """After a run has ended: plan what is left, or close the job."""
    job_id = request.job.id
    assert run.outcome is not None
    book.note(job_id, "ended", f"Run {run.number}: {run.outcome.replace('_', ' ')}. {run.detail}".strip())
    if again is None:
        close(book, entry_of(book, job_id), run.outcome.final_state, run.ended_at or book.now)
    else:
        enqueue(book, request, with_orders(again, entry_of(book, job_id)), "admitted")


def with_orders(job: Job, entry: Entry | None) -> Job:
    """A task's own copy of its job does not know that it is to run now, by order or by its rollout group."""
    return replace(job, at_once=entry.remaining.at_once) if entry and entry.remaining.at_once else job


def close(book: Book, entry: Entry, state: State, at: datetime) -> None:
    jobs.save_job(book.connection, entry.request, entry.remaining, state)
    jobs.save_reservations(book.connection, [Booking(entry.remaining, None)])
    if went := experience_of(entry, book.config.fleet):
        jobs.save_experience(book.connection, entry.id, at, went)
    billing.close(book, entry, at)
    shadow.settle_at(book.connection, entry.id, book.now)


def with_plan(waiting: list[Booking], plan: Plan) -> list[Booking]:
    placed = {one.job_id: one.placement for one in plan.decisions}
    return [Booking(booking.job, placed.get(booking.job.id, booking.placement)) for booking in waiting]


def commit(book: Book, waiting: list[Booking], plan: Plan) -> Round:
    before = {booking.job.id: booking.placement for booking in waiting}
    moved = [one for one in plan.decisions if one.placement != before[one.job_id]]
    book.apply("moved", moved, {booking.job.id: booking.job for booking in waiting})
    book.record("kept", [one for one in plan.decisions if one.placement == before[one.job_id]])
    book.connection.execute(update(ledger).values(planned_at=book.now, memory=plan.memory))
    pausing = ask_to_stop(book, _gainful_stops(book))
    return Round(len(waiting), len(moved), sum(not one.on_time for one in plan.decisions), pausing)


def _gainful_stops(book: Book) -> list[Stop]:
    """The interruptible jobs that would gain by pausing."""
    running = [
        Booking(work_left(entry.remaining, entry.open_run, book.config.fleet, book.now), entry.placement)
        for entry in jobs.entries(book.connection, State.RUNNING)
        if entry.remaining.interruptible
        and entry.open_run
        and entry.open_run.started_at
        and not entry.stop_reason
        and book.now < entry.open_run.placement.end  # How much an overrunning job has left is only a guess.
    ]
    return review(book.situation(), running, jobs.WaitingJobs(book.connection)) if running else []


def ask_to_stop(book: Book, stops: Sequence[Stop]) -> int:
    """Mark these jobs, and count them. Each one's task sees the mark, and stops the pod."""
    for stop in stops:
        jobs.ask_to_stop(book.connection, stop.job_id, stop.reason)
        book.note(stop.job_id, "pausing", stop.reason)
    return len(stops)
