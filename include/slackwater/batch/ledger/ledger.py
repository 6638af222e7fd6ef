"""The life of a job: submit, claim, report, and the rounds that improve the waiting ones."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from datetime import datetime, timedelta

from slackwater.batch.estimates import learned
from slackwater.batch.jobs import JobRecord, JobRequest, JobState, Run, check_request
from slackwater.batch.ledger import capacity, controls, curtailment, queueing, settlement, shadow, steps
from slackwater.batch.ledger.configuration import Configuration, load_configuration
from slackwater.batch.ledger.store import jobs
from slackwater.batch.ledger.store.controls import Pause
from slackwater.batch.ledger.store.shadow import due_for_settling
from slackwater.batch.ledger.store.state import lock, save_config
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.batch.pipelines import store as pipelines
from slackwater.batch.pipelines.outline import Outline
from slackwater.batch.receipts import store as receipts
from slackwater.batch.receipts.records import Receipt
from slackwater.common import tracing
from slackwater.common.settings import Settings
from slackwater.common.times import utcnow
from slackwater.kube.state import PoolState
from slackwater.planner.arrivals import LOOKBACK
from slackwater.planner.model import Job
from slackwater.planner.planner import fits
from slackwater.planner.wakeups import replan_with_wakeups
from slackwater.store import Database

log = logging.getLogger(__name__)
_ARRIVALS_SINCE = timedelta(seconds=LOOKBACK)
_MAX_ARRIVALS = 20_000
_MAX_SUCCESSES = 100
_MAX_SHADOWS = 500
_MAX_BATCHES = 25


class Ledger:
    """The API for batch jobs. Every method is idempotent, and raises `StoreUnavailableError` if it changed nothing."""

    def __init__(self, store: Database, config: Configuration, clock: Callable[[], datetime] = utcnow) -> None:
        self.store, self.config, self.clock = store, config, clock

    @classmethod
    def open(cls, settings: Settings, upgrade: bool = False) -> "Ledger":
        store = Database(settings.store_url, upgrade)
        return cls(store, load_configuration(settings, store))

    @contextmanager
    def reading(self) -> Iterator[LedgerTransaction]:
        with self.store.read() as tx:
            yield LedgerTransaction(tx, self.config, self.clock())

    @contextmanager
    def locked(self) -> Iterator[LedgerTransaction]:
        """A transaction that no other change to the ledger overlaps."""
        with self.store.write() as tx:
            lock(tx, self.config.id)
            save_config(tx, self.config.id, self.config.policy_hash, self.config.fleet, self.config.policy)
            yield LedgerTransaction(tx, self.config, self.clock())

    @contextmanager
    def dry_run(self) -> Iterator[LedgerTransaction]:
        """A locked transaction that is always rolled back."""
        self.store.check_schema()
        with self.locked() as tx:
            yield tx
            tx.rollback()

    def entry(self, job_id: str) -> JobRecord | None:
        with self.reading() as tx:
            return jobs.entry(tx, job_id)

    def receipt(self, job_id: str) -> Receipt | None:
        with self.reading() as tx:
            return receipts.receipt_of(tx, job_id)

    def reason(self, job_id: str) -> str:
        """Why the job has its reservation."""
        with self.reading() as tx:
            return steps.reason_for(tx, job_id)

    def informed(self, request: JobRequest) -> Job:
        """The job with its duration and risk estimated from its task's earlier jobs."""
        with self.reading() as tx:
            owner = request.owner
            earlier = jobs.successes_of(tx, owner.dag_id, owner.task_id, _MAX_SUCCESSES)
            return learned(request, earlier, self.config.fleet, self.config.policy, tx.risk)

    def submit(self, request: JobRequest, remaining: Job | None = None, outline: Outline | None = None) -> JobRecord:
        """Book a reservation. A job that is open, done or cancelled by hand is returned as it is; others open again.

        The later stages in the `outline` of its pipeline are booked in advance.
        """
        with self.locked() as tx:
            entry = jobs.entry(tx, request.job.id)
            if entry is None:
                check_request(request, self.config.fleet, self.config.policy)
                steps.admit(tx, request, remaining or request.job, outline)
            elif not (entry.state.is_open or entry.state is JobState.SUCCEEDED or entry.cancel_reason):
                steps.enqueue(tx, request, steps.with_orders(remaining or request.job, entry), "admitted")
            is_new, entry = entry is None, steps.entry_of(tx, request.job.id)
        if is_new and (entry.at_risk or entry.remaining.priority > 0) and self._try_to_preempt():
            return self.entry(entry.id) or entry
        return entry

    def _try_to_preempt(self) -> bool:
        """Preempt for an urgent job and book the freed capacity at once. Returns whether any job was asked to pause."""
        try:
            return bool(self._curtail() and self.replan())
        except Exception:  # The job is stored, and the next sweep tries again.
            log.exception("Making room for an urgent job failed.")
            return False

    def claim(self, job_id: str, first_number: int = 1, woken_at: datetime | None = None) -> JobRecord:
        """Start a waiting job if its time has come and its GPUs are really free. If they are not, plan it again.

        `woken_at` is when its trigger fired. Later jobs' margins follow the time since.
        """
        with self.locked() as tx:
            entry = steps.entry_of(tx, job_id)
            if (
                entry.state is JobState.WAITING
                and not steps.start(tx, entry, first_number, woken_at)
                and steps.is_due(tx, entry)
            ):
                tx.place(entry.remaining, "moved")
                steps.start(tx, steps.entry_of(tx, job_id), first_number, woken_at, may_queue=True)
            return steps.entry_of(tx, job_id)

    def report(self, request: JobRequest, run: Run, again: Job | None = None) -> JobRecord:
        """Record what a run has done, even one that began while the store was down.

        A run that has ended closes its job, unless `again` says what is still to be planned.
        """
        with self.locked() as tx:
            steps.record(tx, request, run, again)
            entry = steps.entry_of(tx, request.job.id)
            replan_may_help = run.outcome is not None and jobs.any_waiting_at_risk(tx)
        if replan_may_help:
            self.try_to_replan()
        return entry

    def try_to_replan(self) -> None:
        """Run a planning round after a change. A failure is only logged."""
        try:
            self.replan()
        except Exception:  # The change itself is stored, and the next round plans on it.
            log.exception("Planning the waiting jobs again failed.")

    def time_in_queue(self, job_id: str) -> timedelta | None:
        """How much longer the job's workload should keep its place in Kueue's queue. None if it has nowhere else."""
        with self.reading() as tx:
            entry = steps.entry_of(tx, job_id)
            others = [one for one in jobs.entries(tx, JobState.RUNNING) if one.id != job_id]
            snapshot = replace(tx.capacity(), running=list(tx.holds(others).values()))
            return queueing.time_in_queue(snapshot, entry, jobs.WaitingJobs(tx))

    def rule_out(self, job_id: str, avoid: frozenset[tuple[str, str]]) -> None:
        """Replace the pools that a waiting job must avoid."""
        with self.locked() as tx:
            entry = jobs.entry(tx, job_id)
            if entry and entry.state is JobState.WAITING and entry.remaining.avoid != avoid:
                steps.enqueue(tx, entry.request, replace(entry.remaining, avoid=avoid), "moved")

    def close(self, job_id: str, reason: str, state: JobState = JobState.CANCELLED) -> bool:
        """Close a job that is waiting. A running one ends only by `report`, once its work is known to be gone."""
        with self.locked() as tx:
            entry = jobs.entry(tx, job_id)
            if entry is None or entry.state is not JobState.WAITING:
                return False
            tx.note(job_id, "closed", reason)
            steps.close(tx, entry, state, tx.now)
            return True

    def free_advance(self, ids: Sequence[str]) -> None:
        """Delete advance bookings."""
        with self.locked() as tx:
            pipelines.delete_jobs(tx, ids)

    def run_now(self, job_id: str, by: str) -> JobRecord:
        """Give a waiting job the earliest start that makes no other late, and never again delay it for a saving.

        A running job is returned as it is. Raises `InputError` for one that is unknown or closed.
        """
        with self.locked() as tx:
            return controls.run_now(tx, job_id, by)

    def set_priority(self, job_id: str, priority: int, by: str) -> JobRecord:
        """Change an open job's priority, for its retries too, and plan on it at once."""
        with self.locked() as tx:
            entry = controls.set_priority(tx, job_id, priority, by)
        if not self._try_to_preempt():
            self.try_to_replan()
        return self.entry(job_id) or entry

    def pause_shifting(self, by: str, reason: str = "") -> Pause:
        """Start every job as early as possible, until resumed. Returns the pause in force, which may be older."""
        with self.locked() as tx:
            pause = controls.pause(tx, by, reason)
        self.try_to_replan()
        return pause

    def resume_shifting(self, by: str) -> bool:
        """End the pause, and return whether there was one."""
        with self.locked() as tx:
            was_paused = controls.resume(tx, by)
        if was_paused:
            self.try_to_replan()
        return was_paused

    def observe(self, site: str, states: Mapping[str, PoolState]) -> None:
        with self.locked() as tx:
            capacity.save_states(tx, site, states, tx.now)

    def needs_repair(self) -> bool:
        """Whether a waiting job no longer fits or is at risk, or a running one must stop for a power limit."""
        with self.reading() as tx:
            waiting = jobs.WaitingJobs(tx).bookings()
            at_risk = jobs.any_waiting_at_risk(tx)
            return at_risk or not fits(tx.capacity(), waiting) or curtailment.is_due(tx)

    @tracing.traced("plan")
    def replan(self) -> steps.RoundSummary:
        """Run a planning round, with optimistic locking: plan outside the lock, and again inside it on a conflict."""
        curtailed = self._curtail()
        with self.reading() as tx:
            snapshot, before = tx.snapshot(), jobs.WaitingJobs(tx).bookings()
            arrivals = jobs.arrivals(tx, tx.now - _ARRIVALS_SINCE, _MAX_ARRIVALS)
            wakeup_rate = tx.wakeup_rate
        plan, staggered = replan_with_wakeups(snapshot, before, arrivals, wakeup_rate)
        with self.locked() as tx:
            waiting = jobs.WaitingJobs(tx).bookings()
            untouched = {booking.job.id for booking in set(before) & set(waiting)}
            plan = replace(plan, decisions=[one for one in plan.decisions if one.job_id in untouched])
            if tx.at_once() != snapshot.at_once or not fits(tx.capacity(), steps.with_plan(waiting, plan)):
                plan, staggered = replan_with_wakeups(tx.snapshot(), waiting, arrivals, wakeup_rate)
                untouched = {booking.job.id for booking in waiting}
            stored = {booking.job for booking in waiting}
            jobs.save_remaining(tx, [job for job in staggered if job.id in untouched and job not in stored])
            done = steps.commit(tx, waiting, plan)
        self._replan_shadow(arrivals)
        done = replace(done, pausing=done.pausing + curtailed)
        tracing.annotate(**asdict(done))
        return done

    def _replan_shadow(self, arrivals: Sequence[Job]) -> None:
        with self.reading() as tx:
            moves = shadow.plan(tx, arrivals)
        if moves:
            with self.locked() as tx:
                shadow.commit(tx, moves)

    def _settle_shadow(self) -> None:
        with self.reading() as tx:
            due = due_for_settling(tx, tx.now, _MAX_SHADOWS)
        for job_id in due:
            with self.locked() as tx, shadow.isolated():
                shadow.settle(tx, job_id)

    def _curtail(self) -> int:
        """Ask for stops in a transaction of their own, so that a failed round does not keep a site over its limit."""
        with self.reading() as tx:
            if not curtailment.may_stop_any(tx):
                return 0
        with self.locked() as tx:
            return curtailment.ask_for_stops(tx)

    def settle(self) -> int:
        """Issue again each receipt for which something has changed, and count those that are then settled."""
        settled = 0
        for _ in range(_MAX_BATCHES):
            with self.reading() as tx:
                due = settlement.due(tx)
            if not due:
                break
            with self.locked() as tx:
                before = receipts.count_unsettled(tx)
                settlement.issue(tx, due)
                settled += before - receipts.count_unsettled(tx)
        self._settle_shadow()
        return settled
