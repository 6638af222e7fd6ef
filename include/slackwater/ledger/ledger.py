"""The life of a job: submit, claim, report, and the rounds that improve the waiting ones."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from sqlalchemy import select, update

from slackwater.cluster.state import PoolState
from slackwater.jobs import Entry, Outcome, Request, Run, State, check_request
from slackwater.ledger import billing, capacity
from slackwater.ledger.book import Book
from slackwater.ledger.configuration import Configuration, load_configuration, remember
from slackwater.planning.model import Booking, Fallback, Job, Placement, Plan
from slackwater.planning.planner import fits, hold_time, replan
from slackwater.receipts import Receipt
from slackwater.settings import Settings
from slackwater.store import Store, jobs, open_store, receipts
from slackwater.store.schema import ledger
from slackwater.times import format_instant, utcnow

PLAN_OVERDUE = timedelta(minutes=30)
"""With no round for this long, the planner counts as down."""
_ARRIVALS_SINCE = timedelta(days=7)
_MOST_ARRIVALS = 20_000


@dataclass(frozen=True)
class Round:
    waiting: int
    moved: int
    at_risk: int


class Ledger:
    """Every method can be repeated after a crash, and raises `StoreUnavailableError` if it changed nothing."""

    def __init__(self, store: Store, config: Configuration, clock: Callable[[], datetime] = utcnow) -> None:
        self.store, self.config, self.clock = store, config, clock

    @classmethod
    def open(cls, settings: Settings) -> "Ledger":
        store = open_store(settings.store_url)
        return cls(store, load_configuration(settings, store))

    @contextmanager
    def reading(self) -> Iterator[Book]:
        with self.store.read() as connection:
            yield Book(connection, self.config, self.clock())

    @contextmanager
    def _locked(self) -> Iterator[Book]:
        with self.store.write() as connection:
            connection.execute(update(ledger).values(revision=ledger.c.revision + 1, config_id=self.config.id))
            remember(connection, self.config)
            yield Book(connection, self.config, self.clock())

    def entry(self, job_id: str) -> Entry | None:
        with self.reading() as book:
            return jobs.entry(book.connection, job_id)

    def receipt(self, job_id: str) -> Receipt | None:
        with self.reading() as book:
            return receipts.receipt_of(book.connection, job_id)

    def reason(self, job_id: str) -> str:
        """Why the job has its reservation."""
        with self.reading() as book:
            return _reason(book, job_id)

    def submit(self, request: Request, remaining: Job | None = None) -> Entry:
        """Book a reservation. A job that is open or has succeeded is returned as it is; any other opens again."""
        with self._locked() as book:
            entry = jobs.entry(book.connection, request.job.id)
            if entry is None:
                check_request(request, self.config.fleet, self.config.policy)
            if entry is None or not (entry.state.is_open or entry.state is State.SUCCEEDED):
                _queue(book, request, remaining or request.job, "admitted")
            return _entry(book, request.job.id)

    def claim(self, job_id: str, first_number: int = 1) -> Entry:
        """Start a waiting job if its time has come and its GPUs are really free. If they are not, plan it again."""
        with self._locked() as book:
            entry = _entry(book, job_id)
            if entry.state is State.WAITING and not _start(book, entry, first_number) and _is_due(book, entry):
                book.place(entry.remaining, "moved")
                _start(book, _entry(book, job_id), first_number)
            return _entry(book, job_id)

    def report(self, request: Request, run: Run, again: Job | None = None) -> Entry:
        """Record what a run has done, even one that began while the store was down.

        A run that has ended closes its job, unless `again` says what is still to be planned.
        """
        with self._locked() as book:
            _record(book, request, run, again)
            entry = _entry(book, request.job.id)
            room_may_help = run.outcome is not None and jobs.any_waiting_at_risk(book.connection)
        if room_may_help:
            self.replan()
        return entry

    def rule_out(self, job_id: str, avoid: frozenset[tuple[str, str]]) -> None:
        """Replace the pools that a waiting job must avoid."""
        with self._locked() as book:
            entry = _entry(book, job_id)
            if entry.state is State.WAITING and entry.remaining.avoid != avoid:
                _queue(book, entry.request, replace(entry.remaining, avoid=avoid), "moved")

    def close(self, job_id: str, reason: str, state: State = State.CANCELLED) -> bool:
        """Close a job that is waiting. A running one ends only by `report`, once its work is known to be gone."""
        with self._locked() as book:
            entry = jobs.entry(book.connection, job_id)
            if entry is None or entry.state is not State.WAITING:
                return False
            book.note(job_id, "closed", reason)
            _close(book, entry, state, book.now)
            return True

    def observe(self, site: str, states: Mapping[str, PoolState]) -> None:
        with self._locked() as book:
            capacity.save_states(book.connection, site, states, book.now)

    def needs_repair(self) -> bool:
        """Whether a waiting job has lost its room, or is at risk and might now be helped."""
        with self.reading() as book:
            waiting = jobs.WaitingJobs(book.connection).bookings()
            return jobs.any_waiting_at_risk(book.connection) or not fits(book.room(), waiting)

    def replan(self) -> Round:
        """Improve all waiting jobs together. Plans outside the lock, and again inside it if that no longer fits."""
        with self.reading() as book:
            situation, before = book.situation(), jobs.WaitingJobs(book.connection).bookings()
            arrivals = jobs.arrivals(book.connection, book.now - _ARRIVALS_SINCE, _MOST_ARRIVALS)
        plan = replan(situation, before, arrivals)
        with self._locked() as book:
            waiting = jobs.WaitingJobs(book.connection).bookings()
            untouched = {booking.job.id for booking in set(before) & set(waiting)}
            plan = replace(plan, decisions=[one for one in plan.decisions if one.job_id in untouched])
            if not fits(book.room(), _after(waiting, plan)):
                plan = replan(book.situation(), waiting, arrivals)
            return _commit(book, waiting, plan)

    def settle(self) -> int:
        """Issue again each receipt that still waits for signals, and count those that no longer do."""
        with self.reading() as book:
            pending = receipts.unsettled_jobs(book.connection)
        for job_id in pending:
            with self._locked() as book:
                if receipt := receipts.receipt_of(book.connection, job_id):
                    billing.issue(book, _entry(book, job_id), receipt.closed_at)
        with self.reading() as book:
            return len(set(pending) - set(receipts.unsettled_jobs(book.connection)))


def _entry(book: Book, job_id: str) -> Entry:
    entry = jobs.entry(book.connection, job_id)
    if entry is None:
        raise LookupError(f"job {job_id} is not in the ledger")
    return entry


def _reason(book: Book, job_id: str) -> str:
    made = jobs.decisions_of(book.connection, job_id)
    return next((one.reason for one in reversed(made) if one.kind in ("admitted", "moved")), "")


def _queue(book: Book, request: Request, remaining: Job, kind: str) -> None:
    jobs.save_job(book.connection, request, remaining, State.WAITING)
    receipts.drop_receipt(book.connection, remaining.id)
    book.place(remaining, kind)


def _is_due(book: Book, entry: Entry) -> bool:
    return entry.placement is None or entry.placement.start <= book.now


def _start(book: Book, entry: Entry, first_number: int) -> bool:
    job, planned, room = entry.remaining, entry.placement, book.room()
    if planned is None or not _is_due(book, entry) or not book.config.fleet.find(planned.site, planned.pool):
        return False
    # The reservation allows for the task's wake-up. Only a later one pushes the end out.
    needed = hold_time(room, job, planned.site, planned.pool) - book.config.policy.batch.margins.resume
    placement = replace(planned, end=max(planned.end, book.now + needed))
    if not fits(room, [Booking(job, placement)]):
        return False
    run = Run(
        number=max([first_number, *(run.number + 1 for run in entry.runs)]),
        placement=placement,
        ready_at=job.earliest,
        reason=_reason(book, job.id),
        fallback=Fallback.LAST_RESERVATION if _planner_is_down(book, job) else None,
    )
    _begin(book, entry.request, job, run)
    return True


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


def _record(book: Book, request: Request, run: Run, again: Job | None) -> None:
    job_id = request.job.id
    entry = jobs.entry(book.connection, job_id)
    runs = {stored.number: stored for stored in entry.runs} if entry else {}
    if run.number in runs and runs[run.number].outcome is not None:
        return
    if run.number not in runs:
        if entry and (unused := entry.open_run):  # Claimed, but the answer never reached the task.
            jobs.save_run(book.connection, job_id, unused.ended(Outcome.NOT_STARTED, book.now), book.config.id)
        _begin(book, request, entry.remaining if entry else request.job, run)
    jobs.save_run(book.connection, job_id, run, book.config.id)
    if run.outcome is None or run.ended_at is None:
        return
    book.note(job_id, "ended", f"Run {run.number}: {run.outcome.replace('_', ' ')}. {run.detail}".strip())
    if again is None:
        _close(book, _entry(book, job_id), run.outcome.final_state, run.ended_at)
    else:
        _queue(book, request, again, "admitted")


def _close(book: Book, entry: Entry, state: State, at: datetime) -> None:
    jobs.save_job(book.connection, entry.request, entry.remaining, state)
    jobs.save_reservations(book.connection, [Booking(entry.remaining, None)])
    billing.issue(book, replace(entry, state=state), at)


def _after(waiting: list[Booking], plan: Plan) -> list[Booking]:
    placed = {one.job_id: one.placement for one in plan.decisions}
    return [Booking(booking.job, placed.get(booking.job.id, booking.placement)) for booking in waiting]


def _commit(book: Book, waiting: list[Booking], plan: Plan) -> Round:
    before = {booking.job.id: booking.placement for booking in waiting}
    moved = [one for one in plan.decisions if one.placement != before[one.job_id]]
    book.apply("moved", moved, {booking.job.id: booking.job for booking in waiting})
    book.record("kept", [one for one in plan.decisions if one.placement == before[one.job_id]])
    book.connection.execute(update(ledger).values(planned_at=book.now, memory=plan.memory))
    return Round(len(waiting), len(moved), sum(not one.on_time for one in plan.decisions))
