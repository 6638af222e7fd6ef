"""Cancel a submission, a booking or a task's job.

Only the store is changed. A waiting task sees that and fails, and the sweep stops a running job's pods.
"""

from dataclasses import replace

from slackwater.batch.intake import bookings
from slackwater.batch.intake.store import submissions
from slackwater.batch.intake.store.submissions import SubmissionStage
from slackwater.batch.jobs import JobRecord, JobState, Owner
from slackwater.batch.ledger import steps
from slackwater.batch.ledger.controls import checked_name
from slackwater.batch.ledger.store import jobs
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.batch.pipelines.advance import is_advance
from slackwater.batch.spec import RUN_TASK, SUBMIT_DAG
from slackwater.errors import ConflictError


def cancel(tx: LedgerTransaction, job_id: str, by: str) -> Owner | None:
    """Returns the job's task, if it may still be alive. A job that runs keeps its GPUs until its pods are gone."""
    reason = f"Cancelled by {checked_name(by)}."
    entry = jobs.entry(tx, job_id)
    if entry is None:
        return _withdraw(tx, job_id, reason)
    if cause := why_not(entry):
        raise ConflictError(cause)
    if not entry.state.is_open:
        return None
    _close(tx, entry, reason)
    return None if jobs.is_booking(entry.request.owner) else entry.request.owner


def why_not(entry: JobRecord) -> str | None:
    """Why the job cannot be cancelled, if so."""
    if is_advance(entry):
        return f"Job {entry.id} is only an advance booking. Cancel its pipeline's open job, or fail the run."
    if not entry.state.is_open and entry.state is not JobState.CANCELLED:
        return f"Job {entry.id} has ended already, and its state is {entry.state}."
    if entry.state is JobState.RUNNING and not entry.request.job.starts_pod:
        return (
            f"The sensor {entry.request.owner} has let its tasks start, and Slackwater does not run them. "
            "Mark them, or their DAG run, as failed in Airflow."
        )
    return None


def cancel_withdrawn(tx: LedgerTransaction) -> None:
    """Cancel each job that its task booked just after its submission was cancelled."""
    for stored in submissions.cancelled_with_open_job(tx):
        _close(tx, steps.entry_of(tx, stored.id), stored.detail)


def _withdraw(tx: LedgerTransaction, submission_id: str, reason: str) -> Owner | None:
    """Keep a submission that has no job from ever starting."""
    stored = submissions.find(tx, submission_id)
    if stored is None:
        return None
    if stored.stage is SubmissionStage.FAILED:
        raise ConflictError(f"Job {submission_id} has failed already. {stored.detail}")
    if stored.stage.is_open:
        submissions.save(tx, replace(stored, stage=SubmissionStage.CANCELLED, detail=reason))
    return Owner(dag_id=SUBMIT_DAG, run_id=stored.run_id, task_id=RUN_TASK) if stored.run_id else None


def _close(tx: LedgerTransaction, entry: JobRecord, reason: str) -> None:
    if entry.cancel_reason:
        return
    jobs.mark_cancelled(tx, entry.id, reason)
    if jobs.is_booking(entry.request.owner):
        bookings.release(tx, entry.id, reason)
    elif entry.state is JobState.WAITING:
        tx.note(entry.id, "closed", reason)
        steps.close(tx, entry, JobState.CANCELLED, tx.now)
    else:
        tx.note(entry.id, "cancelling", f"{reason} Its GPUs are free once its pods are gone.")
