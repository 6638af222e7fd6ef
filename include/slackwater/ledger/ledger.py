"""The life of a job: submit, claim, report, and the rounds that improve the waiting ones."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from datetime import datetime, timedelta

from sqlalchemy import update

from slackwater import tracing
from slackwater.cluster.state import PoolState
from slackwater.estimates import learned
from slackwater.jobs import Entry, Request, Run, State, check_request
from slackwater.ledger import billing, capacity, controls, curtailment, shadow, steps
from slackwater.ledger.book import Book
from slackwater.ledger.configuration import Configuration, load_configuration, remember
from slackwater.planning.arrivals import LOOKBACK
from slackwater.planning.model import Job
from slackwater.planning.planner import fits
from slackwater.planning.turns import replan_in_turns
from slackwater.receipts import Receipt
from slackwater.settings import Settings
from slackwater.store import Store, jobs, open_store, receipts
from slackwater.store.controls import Pause
from slackwater.store.schema import ledger
from slackwater.store.shadow import due_for_settling
from slackwater.times import utcnow

log = logging.getLogger(__name__)
_ARRIVALS_SINCE = timedelta(seconds=LOOKBACK)
_MOST_ARRIVALS = 20_000
_MOST_SUCCESSES = 100
_MOST_SHADOWS = 500
_MOST_BATCHES = 25


class Ledger:
    """Every method can be repeated after a crash, and raises `StoreUnavailableError` if it changed nothing."""

    def __init__(self, store: Store, config: Configuration, clock: Callable[[], datetime] = utcnow) -> None:
        self.store, self.config, self.clock = store, config, clock

    @classmethod
    def open(cls, settings: Settings, upgrade: bool = False) -> "Ledger":
        store = open_store(settings.store_url, upgrade)
        return cls(store, load_configuration(settings, store))

    @contextmanager
    def reading(self) -> Iterator[Book]:
        with self.store.read() as connection:
            yield Book(connection, self.config, self.clock())

    @contextmanager
    def locked(self) -> Iterator[Book]:
        """A transaction that no other change to the ledger overlaps."""
        with self.store.write() as connection:
            connection.execute(update(ledger).values(revision=ledger.c.revision + 1, config_id=self.config.id))
            remember(connection, self.config)
            yield Book(connection, self.config, self.clock())

    @contextmanager
    def rehearsing(self) -> Iterator[Book]:
        """A transaction whose changes are thrown away."""
        self.store.check_schema()
        with self.locked() as book:
            yield book
            book.connection.rollback()

    def entry(self, job_id: str) -> Entry | None:
        with self.reading() as book:
            return jobs.entry(book.connection, job_id)

    def receipt(self, job_id: str) -> Receipt | None:
        with self.reading() as book:
            return receipts.receipt_of(book.connection, job_id)

    def reason(self, job_id: str) -> str:
        """Why the job has its reservation."""
        with self.reading() as book:
            return steps.reason_for(book, job_id)

    def informed(self, request: Request) -> Job:
        """The job with what has been learned from its task's earlier jobs."""
        with self.reading() as book:
            owner = request.owner
            earlier = jobs.successes_of(book.connection, owner.dag_id, owner.task_id, _MOST_SUCCESSES)
            return learned(request, earlier, self.config.fleet, self.config.policy, book.risk)

    def submit(self, request: Request, remaining: Job | None = None) -> Entry:
        """Book a reservation. A job that is open or has succeeded is returned as it is; any other opens again."""
        with self.locked() as book:
            entry = jobs.entry(book.connection, request.job.id)
            if entry is None:
                check_request(request, self.config.fleet, self.config.policy)
                steps.admit(book, request, remaining or request.job)
            elif not (entry.state.is_open or entry.state is State.SUCCEEDED):
                steps.enqueue(book, request, steps.with_orders(remaining or request.job, entry), "admitted")
            is_new, entry = entry is None, steps.entry_of(book, request.job.id)
        if is_new and (entry.at_risk or entry.remaining.priority > 0) and self._try_to_make_room():
            return self.entry(entry.id) or entry
        return entry

    def _try_to_make_room(self) -> bool:
        """Whether running jobs have been asked to pause. Their room is then booked at once."""
        try:
            return bool(self._curtail() and self.replan())
        except Exception:  # The job is stored, and the next sweep tries again.
            log.exception("Making room for an urgent job failed.")
            return False

    def claim(self, job_id: str, first_number: int = 1, woken_at: datetime | None = None) -> Entry:
        """Start a waiting job if its time has come and its GPUs are really free. If they are not, plan it again.

        `woken_at` is when its trigger fired. Later jobs' margins follow the time since.
        """
        with self.locked() as book:
            entry = steps.entry_of(book, job_id)
            if (
                entry.state is State.WAITING
                and not steps.start(book, entry, first_number, woken_at)
                and steps.is_due(book, entry)
            ):
                book.place(entry.remaining, "moved")
                steps.start(book, steps.entry_of(book, job_id), first_number, woken_at)
            return steps.entry_of(book, job_id)

    def report(self, request: Request, run: Run, again: Job | None = None) -> Entry:
        """Record what a run has done, even one that began while the store was down.

        A run that has ended closes its job, unless `again` says what is still to be planned.
        """
        with self.locked() as book:
            steps.record(book, request, run, again)
            entry = steps.entry_of(book, request.job.id)
            room_may_help = run.outcome is not None and jobs.any_waiting_at_risk(book.connection)
        if room_may_help:
            self._try_to_replan()
        return entry

    def _try_to_replan(self) -> None:
        try:
            self.replan()
        except Exception:  # The change itself is stored, and the next round plans on it.
            log.exception("Planning the waiting jobs again failed.")

    def rule_out(self, job_id: str, avoid: frozenset[tuple[str, str]]) -> None:
        """Replace the pools that a waiting job must avoid."""
        with self.locked() as book:
            entry = jobs.entry(book.connection, job_id)
            if entry and entry.state is State.WAITING and entry.remaining.avoid != avoid:
                steps.enqueue(book, entry.request, replace(entry.remaining, avoid=avoid), "moved")

    def close(self, job_id: str, reason: str, state: State = State.CANCELLED) -> bool:
        """Close a job that is waiting. A running one ends only by `report`, once its work is known to be gone."""
        with self.locked() as book:
            entry = jobs.entry(book.connection, job_id)
            if entry is None or entry.state is not State.WAITING:
                return False
            book.note(job_id, "closed", reason)
            steps.close(book, entry, state, book.now)
            return True

    def run_now(self, job_id: str, by: str) -> Entry:
        """Give a waiting job the earliest room that makes no other late, and never again delay it for a saving.

        A running job is returned as it is. Raises `InputError` for one that is unknown or closed.
        """
        with self.locked() as book:
            return controls.run_now(book, job_id, by)

    def pause_shifting(self, by: str, reason: str = "") -> Pause:
        """Until it is resumed, every job takes the earliest room. Returns the pause in force, which may be older."""
        with self.locked() as book:
            pause = controls.pause(book, by, reason)
        self._try_to_replan()
        return pause

    def resume_shifting(self, by: str) -> bool:
        """Whether shifting was paused."""
        with self.locked() as book:
            was_paused = controls.resume(book, by)
        if was_paused:
            self._try_to_replan()
        return was_paused

    def observe(self, site: str, states: Mapping[str, PoolState]) -> None:
        with self.locked() as book:
            capacity.save_states(book.connection, site, states, book.now)

    def needs_repair(self) -> bool:
        """Whether a waiting job has lost its room or is at risk, or a running one must stop for a power limit."""
        with self.reading() as book:
            waiting = jobs.WaitingJobs(book.connection).bookings()
            at_risk = jobs.any_waiting_at_risk(book.connection)
            return at_risk or not fits(book.room(), waiting) or curtailment.is_due(book)

    @tracing.traced("plan")
    def replan(self) -> steps.Round:
        """Improve all waiting jobs together. Plans outside the lock, and again inside it if that no longer fits."""
        curtailed = self._curtail()
        with self.reading() as book:
            situation, before = book.situation(), jobs.WaitingJobs(book.connection).bookings()
            arrivals = jobs.arrivals(book.connection, book.now - _ARRIVALS_SINCE, _MOST_ARRIVALS)
            pace = book.pace
        plan, dealt = replan_in_turns(situation, before, arrivals, pace)
        with self.locked() as book:
            waiting = jobs.WaitingJobs(book.connection).bookings()
            untouched = {booking.job.id for booking in set(before) & set(waiting)}
            plan = replace(plan, decisions=[one for one in plan.decisions if one.job_id in untouched])
            if book.at_once() != situation.at_once or not fits(book.room(), steps.with_plan(waiting, plan)):
                plan, dealt = replan_in_turns(book.situation(), waiting, arrivals, pace)
                untouched = {booking.job.id for booking in waiting}
            stored = {booking.job for booking in waiting}
            jobs.save_remaining(book.connection, [job for job in dealt if job.id in untouched and job not in stored])
            done = steps.commit(book, waiting, plan)
        self._replan_shadow(arrivals)
        done = replace(done, pausing=done.pausing + curtailed)
        tracing.annotate(**asdict(done))
        return done

    def _replan_shadow(self, arrivals: Sequence[Job]) -> None:
        with self.reading() as book:
            moves = shadow.plan(book, arrivals)
        if moves:
            with self.locked() as book:
                shadow.commit(book, moves)

    def _settle_shadow(self) -> None:
        with self.reading() as book:
            due = due_for_settling(book.connection, book.now, _MOST_SHADOWS)
        for job_id in due:
            with self.locked() as book, shadow.harmless():
                shadow.settle(book, job_id)

    def _curtail(self) -> int:
        """Ahead of the round and apart from it, so that a round that fails does not keep a site over its limit."""
        with self.reading() as book:
            if not curtailment.may_stop_any(book):
                return 0
        with self.locked() as book:
            return curtailment.ask_for_stops(book)

    def settle(self) -> int:
        """Issue again each receipt for which something has changed, and count those that are then settled."""
        settled = 0
        for _ in range(_MOST_BATCHES):
            with self.reading() as book:
                due = billing.due(book)
            if not due:
                break
            with self.locked() as book:
                before = receipts.count_unsettled(book.connection)
                billing.issue(book, due)
                settled += before - receipts.count_unsettled(book.connection)
        self._settle_shadow()
        return settled
