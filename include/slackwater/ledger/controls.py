"""What an operator may order: run one job now, or pause all shifting. Each runs under the ledger's lock."""

from dataclasses import replace

from slackwater.errors import InputError
from slackwater.jobs import Entry, State
from slackwater.ledger import steps
from slackwater.ledger.book import Book
from slackwater.store import billing, controls, groups, jobs

MAX_NAME, MAX_REASON = 250, 300


def run_now(book: Book, job_id: str, by: str) -> Entry:
    entry, by = jobs.entry(book.connection, job_id), _name(by)
    if entry is None:
        raise InputError(f"No job has the id {job_id!r}.")
    if not entry.state.is_open:
        raise InputError(f"Job {job_id} cannot be run now: it is no longer waiting, and its state is {entry.state}.")
    if jobs.is_booking(entry.request.owner):
        raise InputError(f"Job {job_id} is a booking: whoever booked it runs it, at the time they were given.")
    if entry.state is State.WAITING:
        groups.mark_by_hand(book.connection, job_id)
        order = f"It is not delayed for a saving, because {by} asked for it to run now."
        steps.enqueue(book, entry.request, replace(entry.remaining, at_once=order), "moved")
    return steps.entry_of(book, job_id)


def pause(book: Book, by: str, reason: str) -> controls.Pause:
    wanted = controls.Pause(_name(by), book.now, _line(reason, "The reason", MAX_REASON))
    if standing := controls.paused(book.connection):
        return standing
    controls.save_pause(book.connection, wanted)
    groups.mark_paused(book.connection, book.now)
    return wanted


def resume(book: Book, by: str) -> bool:
    if was_paused := controls.end_pause(book.connection, _name(by), book.now):
        billing.mark_open_jobs_shifted(book.connection)
    return was_paused


def _name(by: str) -> str:
    if not (name := _line(by, "The name of who asks", MAX_NAME)):
        raise InputError("Say who asks: the name is empty.")
    return name


def _line(text: str, what: str, most: int) -> str:
    if len(text) > most:
        raise InputError(f"{what} may have at most {most} characters, and has {len(text):,}.")
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())
