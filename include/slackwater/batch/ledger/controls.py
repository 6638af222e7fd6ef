"""What an operator may order: run one job now, or pause all shifting. Each runs under the ledger's lock."""

from dataclasses import replace

from slackwater.batch.jobs import JobRecord, JobState
from slackwater.batch.ledger import steps
from slackwater.batch.ledger.store import billing, controls, groups, jobs
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.errors import InputError

MAX_NAME, MAX_REASON = 250, 300


def run_now(tx: LedgerTransaction, job_id: str, by: str) -> JobRecord:
    entry, by = jobs.entry(tx, job_id), _name(by)
    if entry is None:
        raise InputError(f"No job has the id {job_id!r}.")
    if not entry.state.is_open:
        raise InputError(f"Job {job_id} cannot be run now: it is no longer waiting, and its state is {entry.state}.")
    if jobs.is_booking(entry.request.owner):
        raise InputError(f"Job {job_id} is a booking: whoever booked it runs it, at the time they were given.")
    if entry.state is JobState.WAITING:
        groups.mark_by_hand(tx, job_id)
        order = f"It is not delayed for a saving, because {by} asked for it to run now."
        steps.enqueue(tx, entry.request, replace(entry.remaining, at_once=order), "moved")
    return steps.entry_of(tx, job_id)


def pause(tx: LedgerTransaction, by: str, reason: str) -> controls.Pause:
    wanted = controls.Pause(_name(by), tx.now, _line(reason, "The reason", MAX_REASON))
    if existing := controls.paused(tx):
        return existing
    controls.save_pause(tx, wanted)
    groups.mark_paused(tx, tx.now)
    return wanted


def resume(tx: LedgerTransaction, by: str) -> bool:
    if was_paused := controls.end_pause(tx, _name(by), tx.now):
        billing.mark_open_jobs_shifted(tx)
    return was_paused


def _name(by: str) -> str:
    if not (name := _line(by, "The name of who asks", MAX_NAME)):
        raise InputError("Say who asks: the name is empty.")
    return name


def _line(text: str, what: str, most: int) -> str:
    if len(text) > most:
        raise InputError(f"{what} may have at most {most} characters, and has {len(text):,}.")
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())
