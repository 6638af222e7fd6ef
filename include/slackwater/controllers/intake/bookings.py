"""Reservations that no task owns. Whoever books one runs the work, so it is never moved, and it ends by the clock."""

from datetime import timedelta

from slackwater.controllers.intake.advice import Advice
from slackwater.controllers.intake.keys import Key
from slackwater.controllers.intake.needs import as_request
from slackwater.controllers.intake.submitting import ConflictError, check_backlog, check_configuration
from slackwater.intake import BOOKING_TASK, Needs, check_allowed, team_for
from slackwater.jobs import Entry, Outcome, Run, State, speed_at
from slackwater.ledger import Ledger, steps
from slackwater.ledger.book import Book
from slackwater.planning.model import Booking
from slackwater.store import jobs


def reserve(ledger: Ledger, needs: Needs, *, key: str, sender: str) -> tuple[Advice, bool]:
    """Book once for each `key` of a `sender`. Returns the first answer, and whether it is new."""
    once = Key.of(f"api:{sender}", key, "book", needs.model_dump(mode="json", exclude_defaults=True))
    with ledger.locked() as book:
        if first := once.answer(book):
            return Advice.model_validate_json(first), False
        check_configuration(book)
        check_allowed(needs, book.config.fleet, book.config.policy)
        needs = needs.model_copy(update={"team": team_for(needs.team, sender, book.config.policy)})
        request = as_request(book, needs, BOOKING_TASK)
        check_backlog(book)
        job = request.job
        jobs.save_job(book.connection, request, job, State.WAITING)
        made = book.place(job, "admitted", has_task=False)
        if made.placement is None or not made.on_time:
            raise ConflictError(f"Nothing was booked, since the job cannot be on time. {made.reason}")
        jobs.save_reservations(book.connection, [Booking(job, made.placement)], claimed=True)
        book.note(job.id, "booked", f"Booked by {sender}, who runs the work. The reservation will not be moved.")
        advice = Advice.of(made, job, book.config.fleet, booked=True)
        once.keep(book, advice.model_dump_json())
    return advice, True


def _is_due(entry: Entry, ledger: Ledger) -> bool:
    where = entry.placement
    return where is None or ledger.clock() >= (where.start if entry.state is State.WAITING else where.end)


def sweep_booking(ledger: Ledger, entry: Entry) -> bool:
    """Record that a booking has begun or ended, and say whether it has ended. Its GPUs are free at its end anyway."""
    if not _is_due(entry, ledger):
        return False
    with ledger.locked() as book:
        return not _follow_clock(book, entry.id).state.is_open


def release(book: Book, job_id: str, reason: str) -> None:
    """End a booking now."""
    entry = _follow_clock(book, job_id)
    if run := entry.open_run:
        steps.record(book, entry.request, run.ended(Outcome.CANCELLED, book.now, reason, verified=False), None)
    elif entry.state.is_open:
        book.note(job_id, "closed", reason)
        steps.close(book, entry, State.CANCELLED, book.now)


def _follow_clock(book: Book, job_id: str) -> Entry:
    entry = steps.entry_of(book, job_id)
    job, where = entry.request.job, entry.placement
    if where is None or book.now < where.start:
        return entry
    run = entry.open_run or Run(
        number=1, placement=where, ready_at=job.earliest, started_at=where.start, reason=steps.reason_for(book, job_id)
    )
    if book.now >= where.end:
        seconds = round(job.duration.total_seconds() / speed_at(job, book.config.fleet, where.site, where.pool))
        end = min(where.start + timedelta(seconds=seconds), where.end)
        run = run.ended(Outcome.SUCCEEDED, end, "The booking is over. No task reports the real end.", verified=False)
    steps.record(book, entry.request, run, None)
    return steps.entry_of(book, job_id)
