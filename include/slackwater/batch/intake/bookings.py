"""Reservations that no task owns. Whoever books one runs the work, so it is never moved, and it ends by the clock."""

from datetime import timedelta

from slackwater.batch.intake.advice import JobAdvice
from slackwater.batch.intake.allow_list import check_allowed, team_for
from slackwater.batch.intake.keys import IdempotentWrite
from slackwater.batch.intake.needs import as_request
from slackwater.batch.intake.submitting import check_backlog, check_configuration
from slackwater.batch.jobs import JobLabels, JobRecord, JobState, Run, RunOutcome, speed_at
from slackwater.batch.ledger import Ledger, steps
from slackwater.batch.ledger.store import jobs
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.batch.spec import BOOKING_TASK, JobSpec
from slackwater.errors import ConflictError
from slackwater.planner.model import Booking


def reserve(ledger: Ledger, spec: JobSpec, *, key: str, sender: str) -> tuple[JobAdvice, bool]:
    """Book once for each `key` of a `sender`. Returns the first answer, and whether it is new."""
    once = IdempotentWrite.of(f"api:{sender}", key, "book", spec.model_dump(mode="json", exclude_defaults=True))
    with ledger.locked() as tx:
        if first := once.stored_response(tx):
            return JobAdvice.model_validate_json(first), False
        check_configuration(tx)
        check_allowed(spec, tx.config.fleet, tx.config.policy)
        spec = spec.model_copy(update={"team": team_for(spec.team, sender, tx.config.policy)})
        request = as_request(tx, spec, BOOKING_TASK).model_copy(update={"labels": JobLabels(submitter=sender)})
        check_backlog(tx)
        job = request.job
        jobs.save_job(tx, request, job, JobState.WAITING)
        made = tx.place(job, "admitted", has_task=False)
        if made.placement is None or not made.on_time:
            raise ConflictError(f"Nothing was booked, since the job cannot be on time. {made.reason}")
        jobs.save_reservations(tx, [Booking(job, made.placement)], claimed=True)
        tx.note(job.id, "booked", f"Booked by {sender}, who runs the work. The reservation will not be moved.")
        advice = JobAdvice.of(made, job, tx.config.fleet, booked=True)
        once.save_response(tx, advice.model_dump_json())
    return advice, True


def _is_due(entry: JobRecord, ledger: Ledger) -> bool:
    where = entry.placement
    return where is None or ledger.clock() >= (where.start if entry.state is JobState.WAITING else where.end)


def sweep_booking(ledger: Ledger, entry: JobRecord) -> bool:
    """Record that a booking has begun or ended, and say whether it has ended. Its GPUs are free at its end anyway."""
    if not _is_due(entry, ledger):
        return False
    with ledger.locked() as tx:
        return not _follow_clock(tx, entry.id).state.is_open


def release(tx: LedgerTransaction, job_id: str, reason: str) -> None:
    """End a booking now."""
    entry = _follow_clock(tx, job_id)
    if run := entry.open_run:
        steps.record(tx, entry.request, run.ended(RunOutcome.CANCELLED, tx.now, reason, verified=False), None)
    elif entry.state.is_open:
        tx.note(job_id, "closed", reason)
        steps.close(tx, entry, JobState.CANCELLED, tx.now)


def _follow_clock(tx: LedgerTransaction, job_id: str) -> JobRecord:
    entry = steps.entry_of(tx, job_id)
    job, where = entry.request.job, entry.placement
    if where is None or tx.now < where.start:
        return entry
    run = entry.open_run or Run(
        number=1, placement=where, ready_at=job.earliest, started_at=where.start, reason=steps.reason_for(tx, job_id)
    )
    if tx.now >= where.end:
        seconds = round(job.duration.total_seconds() / speed_at(job, tx.config.fleet, where.site, where.pool))
        end = min(where.start + timedelta(seconds=seconds), where.end)
        run = run.ended(RunOutcome.SUCCEEDED, end, "The booking is over. No task reports the real end.", verified=False)
    steps.record(tx, entry.request, run, None)
    return steps.entry_of(tx, job_id)
