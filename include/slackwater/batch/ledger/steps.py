"""A job's state transitions, each inside a transaction that holds the ledger's lock."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from slackwater.batch.estimates import experience_of, work_left
from slackwater.batch.jobs import JobRecord, JobRequest, JobState, Run, RunOutcome
from slackwater.batch.ledger import queueing, rollout, settlement
from slackwater.batch.ledger.packing import NodePacker
from slackwater.batch.ledger.store import jobs, shadow
from slackwater.batch.ledger.store.state import last_planned_at, save_round
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.batch.pipelines import advance
from slackwater.batch.pipelines.outline import Outline
from slackwater.batch.receipts import store as receipts
from slackwater.common.times import format_instant
from slackwater.planner.model import Booking, Fallback, Job, Placement, Plan, PlanningSnapshot, Stop
from slackwater.planner.planner import fits, hold_time, review
from slackwater.planner.spot.fallback import time_to_stop
from slackwater.planner.wakeups import without_stagger

PLAN_OVERDUE = timedelta(minutes=30)
"""With no round for this long, the planner counts as down."""


@dataclass(frozen=True)
class RoundSummary:
    waiting: int
    moved: int
    at_risk: int
    pausing: int


def entry_of(tx: LedgerTransaction, job_id: str) -> JobRecord:
    entry = jobs.entry(tx, job_id)
    if entry is None:
        raise LookupError(f"job {job_id} is not in the ledger")
    return entry


def reason_for(tx: LedgerTransaction, job_id: str) -> str:
    made = jobs.latest_decisions(tx, [job_id], jobs.PLACING)
    return made[job_id].reason if made else ""


def admit(tx: LedgerTransaction, request: JobRequest, job: Job, outline: Outline | None = None) -> None:
    """Enqueue a job that the ledger has not seen before, and put it in its rollout group and its pipeline."""
    planned, keep_window = rollout.in_group(tx.config.policy, request.owner, job), False
    if planned.stage:
        planned, keep_window = advance.join(tx, request, planned, outline or Outline())
    enqueue(tx, request, planned, "admitted", keep_window)
    rollout.enrol(tx, request, job)


def enqueue(tx: LedgerTransaction, request: JobRequest, remaining: Job, kind: str, keep_window: bool = False) -> None:
    jobs.save_job(tx, request, remaining, JobState.WAITING)
    receipts.drop_receipt(tx, remaining.id)
    tx.place(remaining, kind, keep_window=keep_window)


def is_due(tx: LedgerTransaction, entry: JobRecord) -> bool:
    return entry.placement is None or entry.placement.start <= tx.now


def start(
    tx: LedgerTransaction,
    entry: JobRecord,
    first_number: int,
    woken_at: datetime | None = None,
    may_queue: bool = False,
) -> bool:
    """Start the job, or let it give way to a larger one. False if its reservation is not due or no longer holds.

    With `may_queue`, it starts even where it must wait in Kueue's queue for other people's workloads.
    """
    job, planned, snapshot = without_stagger(entry.remaining), entry.placement, tx.capacity()
    snapshot = queueing.without_others(tx, snapshot) if may_queue and job.starts_pod else snapshot
    if planned is None or not is_due(tx, entry) or not tx.config.fleet.find(planned.site, planned.pool):
        return False
    # The reservation allows for the task's wake-up. Only a later one pushes the end out.
    needed = hold_time(snapshot, job, planned.site, planned.pool) - tx.config.policy.batch.margins.resume
    allowed = timedelta(seconds=entry.remaining.queue_seconds)
    placement = replace(planned, end=max(planned.end - allowed, tx.now + needed))
    whole = fits(snapshot, [Booking(job, placement)])
    if not (whole or _is_first_segment(snapshot, job, planned)):
        return False
    packing = NodePacker(tx, snapshot, job, placement if whole else planned)
    if packing.give_way():
        return True
    run = Run(
        number=max([first_number, *(run.number + 1 for run in entry.runs)]),
        placement=placement if whole else planned,
        pause_by=None if whole else planned.end,
        ready_at=_ready_at(tx, job),
        reason=reason_for(tx, job.id),
        fallback=Fallback.LAST_RESERVATION if _planner_is_down(tx, job) else None,
        woken_at=woken_at,
        claimed_at=tx.now,
        node=packing.node(),
        input_site=(job.data_at or job.home) if job.stage else None,
    )
    _begin(tx, entry.request, job, run)
    return True


def _is_first_segment(snapshot: PlanningSnapshot, job: Job, planned: Placement) -> bool:
    """Whether this is the segment of a job that runs before a power limit, and it still has the time and capacity."""
    short = planned.end - planned.start < hold_time(snapshot, job, planned.site, planned.pool)
    if not (
        snapshot.power_limits
        and job.interruptible
        and short
        and snapshot.now + 2 * time_to_stop(snapshot) < planned.end
    ):
        return False
    return fits(snapshot, [Booking(job, replace(planned, start=snapshot.now))])


def _ready_at(tx: LedgerTransaction, job: Job) -> datetime:
    """When the job became ready. The time between its task's start and its admission is not a wait for a saving."""
    admitted = (one.made_at for one in jobs.decisions_of(tx, job.id) if one.kind == "admitted")
    return max([job.earliest, *admitted])


def _planner_is_down(tx: LedgerTransaction, job: Job) -> bool:
    return tx.now - max(last_planned_at(tx) or job.submitted, job.submitted) > PLAN_OVERDUE


def _begin(tx: LedgerTransaction, request: JobRequest, remaining: Job, run: Run) -> None:
    where: Placement = run.placement
    jobs.save_job(tx, request, remaining, JobState.RUNNING, at_risk=where.end > remaining.latest_end)
    receipts.drop_receipt(tx, remaining.id)
    jobs.save_reservations(tx, [Booking(remaining, where)], claimed=True)
    jobs.save_run(tx, remaining.id, run, tx.config.id)
    reason = f"Took {remaining.gpus} GPUs at {where.site}/{where.pool}, reserved from {format_instant(where.start)}."
    tx.note(remaining.id, "started", reason, run.fallback)


def record(tx: LedgerTransaction, request: JobRequest, run: Run, again: Job | None) -> None:
    job_id = request.job.id
    entry = jobs.entry(tx, job_id)
    runs = {stored.number: stored for stored in entry.runs} if entry else {}
    if run.number in runs and runs[run.number].outcome is not None:
        return
    if entry and entry.cancel_reason and run.outcome not in (None, RunOutcome.SUCCEEDED):
        run, again = run.model_copy(update={"outcome": RunOutcome.CANCELLED, "detail": entry.cancel_reason}), None
    if run.number not in runs:
        if entry and (unused := entry.open_run):  # Claimed, but the answer never reached the task.
            jobs.save_run(tx, job_id, unused.ended(RunOutcome.NOT_STARTED, tx.now), tx.config.id)
        job = (
            without_stagger(entry.remaining)
            if entry
            else rollout.in_group(tx.config.policy, request.owner, request.job)
        )
        _begin(tx, request, job, run)
        if entry is None:
            rollout.enrol(tx, request, job, seen_late=True)
            advance.take_over(tx, request)
    jobs.save_run(tx, job_id, run, tx.config.id)
    if run.queued and run.queued != getattr(runs.get(run.number), "queued", None):
        tx.note(job_id, "queued", run.queued)
    tx.join_baseline(entry.remaining if entry else request.job)
    if run.outcome is not None:
        conclude(tx, request, run, again)


def conclude(tx: LedgerTransaction, request: JobRequest, run: Run, again: Job | None) -> None:
    """After a run has ended: plan what is left, or close the job."""
    job_id = request.job.id
    assert run.outcome is not None
    tx.note(job_id, "ended", f"Run {run.number}: {run.outcome.replace('_', ' ')}. {run.detail}".strip())
    if again is None:
        close(tx, entry_of(tx, job_id), run.outcome.final_state, run.ended_at or tx.now)
    else:
        enqueue(tx, request, with_orders(again, entry_of(tx, job_id)), "admitted")


def with_orders(job: Job, entry: JobRecord | None) -> Job:
    """Add to the task's own copy of its job what only the ledger knows: operators' orders, and where its input is."""
    if entry is None:
        return job
    stored = entry.remaining
    data_at = job.data_at or (stored.data_at if job.stage else None)
    return replace(job, at_once=stored.at_once or job.at_once, priority=stored.priority, data_at=data_at)


def close(tx: LedgerTransaction, entry: JobRecord, state: JobState, at: datetime) -> None:
    jobs.save_job(tx, entry.request, entry.remaining, state)
    jobs.save_reservations(tx, [Booking(entry.remaining, None)])
    if went := experience_of(entry, tx.config.fleet):
        jobs.save_experience(tx, entry.id, at, went)
    if entry.remaining.stage and state is not JobState.SUCCEEDED:
        advance.free_after(tx, entry.remaining)
    settlement.close(tx, entry, at)
    shadow.settle_at(tx, entry.id, tx.now)


def with_plan(waiting: list[Booking], plan: Plan) -> list[Booking]:
    placed = {one.job_id: one.placement for one in plan.decisions}
    return [Booking(booking.job, placed.get(booking.job.id, booking.placement)) for booking in waiting]


def commit(tx: LedgerTransaction, waiting: list[Booking], plan: Plan) -> RoundSummary:
    before = {booking.job.id: booking.placement for booking in waiting}
    plan = replace(plan, decisions=tx.or_queued(plan.decisions, [booking.job for booking in waiting]))
    moved = [one for one in plan.decisions if one.placement != before[one.job_id]]
    tx.apply("moved", moved, {booking.job.id: booking.job for booking in waiting})
    tx.record("kept", [one for one in plan.decisions if one.placement == before[one.job_id]])
    save_round(tx, tx.now, plan.warm_start)
    pausing = ask_to_stop(tx, _gainful_stops(tx))
    return RoundSummary(len(waiting), len(moved), sum(not one.on_time for one in plan.decisions), pausing)


def _gainful_stops(tx: LedgerTransaction) -> list[Stop]:
    """The interruptible jobs that would gain by pausing."""
    running = [
        Booking(work_left(entry.remaining, entry.open_run, tx.config.fleet, tx.now), entry.placement)
        for entry in jobs.entries(tx, JobState.RUNNING)
        if entry.remaining.interruptible
        and entry.open_run
        and entry.open_run.started_at
        and not entry.stop_reason
        and tx.now < entry.open_run.placement.end  # How much an overrunning job has left is only a guess.
    ]
    return review(tx.snapshot(), running, jobs.WaitingJobs(tx)) if running else []


def ask_to_stop(tx: LedgerTransaction, stops: Sequence[Stop]) -> int:
    """Mark these jobs, and count them. Each one's task sees the mark, and stops the pod."""
    for stop in stops:
        jobs.ask_to_stop(tx, stop.job_id, stop.reason)
        tx.note(stop.job_id, "pausing", stop.reason)
    return len(stops)
