"""Cancel a submission, a booking or a task's job. Each step can be repeated, so a retry ends what a crash left."""

from collections.abc import Callable
from dataclasses import replace

from slackwater.batch.intake import bookings
from slackwater.batch.intake.keys import IdempotentWrite
from slackwater.batch.intake.store import submissions
from slackwater.batch.intake.store.submissions import SubmissionStage
from slackwater.batch.intake.submitting import ConflictError
from slackwater.batch.jobs import JobRecord, JobState, Owner
from slackwater.batch.ledger import Ledger, steps
from slackwater.batch.ledger.store import jobs
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.batch.pipelines.advance import is_advance
from slackwater.batch.spec import RUN_TASK, SUBMIT_DAG

_UNDER_WAY = "under way"


def cancel(
    ledger: Ledger,
    job_id: str,
    *,
    key: str,
    sender: str,
    stop_task: Callable[[Owner], None],
    describe: Callable[[LedgerTransaction], str],
) -> tuple[str, bool]:
    """Returns what `describe` said after the first cancelling with this key, and whether that was this one.

    A job that runs keeps its GPUs until its pod is seen to be gone.
    """
    once, reason = IdempotentWrite.of(f"api:{sender}", key, "cancel", job_id), f"Cancelled by {sender}."
    with ledger.locked() as tx:
        first = once.stored_response(tx)
        if first not in (None, _UNDER_WAY):
            return str(first), False
        if first is None:
            _check_can_cancel(tx, job_id)
            once.save_response(tx, _UNDER_WAY)
        task = _withdraw(tx, job_id, reason)
    if task:
        stop_task(task)  # While it lives, a task would book its job again.
    with ledger.locked() as tx:
        if (first := once.stored_response(tx)) not in (None, _UNDER_WAY):
            return str(first), False
        if (entry := jobs.entry(tx, job_id)) and entry.state.is_open:
            _close(tx, entry, reason)
        once.save_response(tx, answer := describe(tx))
    return answer, True


def _check_can_cancel(tx: LedgerTransaction, job_id: str) -> None:
    entry = jobs.entry(tx, job_id)
    if entry is None:
        if (stored := submissions.find(tx, job_id)) and stored.stage is SubmissionStage.FAILED:
            raise ConflictError(f"Job {job_id} has failed already. {stored.detail}")
    elif is_advance(entry):
        raise ConflictError(
            f"Job {job_id} is only an advance booking. Cancel its pipeline's open job, or fail the run."
        )
    elif not entry.state.is_open and entry.state is not JobState.CANCELLED:
        raise ConflictError(f"Job {job_id} has ended already, and its state is {entry.state}.")
    elif entry.state is JobState.RUNNING and not entry.request.job.starts_pod:
        raise ConflictError(
            f"The sensor {entry.request.owner} has let its tasks start, and Slackwater does not run them. "
            "Mark them, or their DAG run, as failed in Airflow."
        )


def _withdraw(tx: LedgerTransaction, job_id: str, reason: str) -> Owner | None:
    """Keep a submission from ever starting, and return the task that must be stopped."""
    if entry := jobs.entry(tx, job_id):
        owner = entry.request.owner
        return owner if entry.state.is_open and not jobs.is_booking(owner) else None
    stored = submissions.find(tx, job_id)
    if stored is None:
        return None
    if stored.stage.is_open:
        submissions.save(tx, replace(stored, stage=SubmissionStage.CANCELLED, detail=reason))
    return Owner(dag_id=SUBMIT_DAG, run_id=stored.run_id, task_id=RUN_TASK) if stored.run_id else None


def _close(tx: LedgerTransaction, entry: JobRecord, reason: str) -> None:
    if jobs.is_booking(entry.request.owner):
        bookings.release(tx, entry.id, reason)
    elif entry.state is JobState.WAITING:
        tx.note(entry.id, "closed", reason)
        steps.close(tx, entry, JobState.CANCELLED, tx.now)
    else:
        tx.note(entry.id, "cancelling", f"{reason} Its GPUs are free once its pod is gone.")
