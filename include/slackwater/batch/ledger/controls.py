"""What an operator may order: run a job now, change its priority, or pause all shifting. Each needs the lock."""

from dataclasses import replace

from slackwater.batch.jobs import JobRecord, JobState
from slackwater.batch.ledger import steps
from slackwater.batch.ledger.store import billing, controls, groups, jobs
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.batch.spec import TaskSpec
from slackwater.errors import ConflictError, InputError

MAX_NAME, MAX_REASON = 250, 300


def run_now(tx: LedgerTransaction, job_id: str, by: str) -> JobRecord:
    entry, by = _open_job(tx, job_id), checked_name(by)
    if entry.state is JobState.WAITING:
        groups.mark_by_hand(tx, job_id)
        order = f"It is not delayed for a saving, because {by} asked for it to run now."
        steps.enqueue(tx, entry.request, replace(entry.remaining, at_once=order), "moved")
    return steps.entry_of(tx, job_id)


def set_priority(tx: LedgerTransaction, job_id: str, priority: int, by: str) -> JobRecord:
    entry, by = _open_job(tx, job_id), checked_name(by)
    job = replace(entry.remaining, priority=TaskSpec.read_some({"priority": priority}).priority)
    if job != entry.remaining:
        jobs.save_remaining(tx, [job])
        tx.note(job_id, "priority", f"{by} changed its priority from {entry.remaining.priority} to {priority}.")
        if entry.state is JobState.WAITING and entry.at_risk:
            steps.enqueue(tx, entry.request, job, "moved")
    return steps.entry_of(tx, job_id)


def _open_job(tx: LedgerTransaction, job_id: str) -> JobRecord:
    entry = jobs.entry(tx, job_id)
    if entry is None:
        raise ConflictError(f"Job {job_id} is not in the plan. A submission gets there once its DAG run has begun.")
    if not entry.state.is_open:
        raise ConflictError(f"Job {job_id} is no longer waiting or running: its state is {entry.state}.")
    if jobs.is_booking(entry.request.owner):
        raise ConflictError(f"Job {job_id} is a booking: whoever booked it runs it, at the time they were given.")
    return entry


def pause(tx: LedgerTransaction, by: str, reason: str) -> controls.Pause:
    wanted = controls.Pause(checked_name(by), tx.now, _line(reason, "The reason", MAX_REASON))
    if existing := controls.paused(tx):
        return existing
    controls.save_pause(tx, wanted)
    groups.mark_paused(tx, tx.now)
    return wanted


def resume(tx: LedgerTransaction, by: str) -> bool:
    if was_paused := controls.end_pause(tx, checked_name(by), tx.now):
        billing.mark_open_jobs_shifted(tx)
    return was_paused


def checked_name(by: str) -> str:
    if not (name := _line(by, "The name of who asks", MAX_NAME)):
        raise InputError("Say who asks: the name is empty.")
    return name


def _line(text: str, what: str, most: int) -> str:
    if len(text) > most:
        raise InputError(f"{what} may have at most {most} characters, and has {len(text):,}.")
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())
