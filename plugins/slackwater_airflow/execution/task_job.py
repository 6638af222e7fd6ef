"""A task's dealings with the ledger, and what it does when the ledger cannot be reached."""

import secrets
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NoReturn, TypeVar, cast

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowFailException

from slackwater.batch.jobs import JobRecord, JobRequest, JobState, Owner, Run, RunOutcome, check_request
from slackwater.batch.receipts.wording import describe_receipt
from slackwater.common.times import format_duration, format_instant, parse_duration, utcnow
from slackwater.errors import InputError, StoreUnavailableError
from slackwater.planner.hardware import misfit, why_nowhere
from slackwater.planner.model import Fallback, Job, PlanningSnapshot
from slackwater.planner.planner import hold_time
from slackwater_airflow.execution import outage, runtime
from slackwater_airflow.execution.task_state import REPORTS_XCOM, PendingReport, TaskState
from slackwater_airflow.operators.base import JobOperator
from slackwater_airflow.triggers.reservation import ReservationTrigger, Waiting

_Found = TypeVar("_Found")
STORE_GRACE = timedelta(minutes=5)
"""How long a job with no reservation waits for the store to return, if half its slack allows."""
RETRY_SOONEST = timedelta(minutes=1)
"""While the store is down, a job that has no room looks again within `STORE_GRACE`, and this soon if it is urgent."""
_SHORTEST_GRACE = timedelta(seconds=1)


class TaskJob:
    """Built afresh each time the task runs or resumes."""

    ticket: TaskState

    def __init__(self, operator: JobOperator, context: Context) -> None:
        self.operator, self.context, self.log = operator, context, operator.log
        self.ti: Any = context["ti"]
        self.ledger = runtime.open_ledger()
        self.fleet, self.policy = self.ledger.config.fleet, self.ledger.config.policy
        if problem := self.ledger.config.problem:
            self.log.warning("Using the last good configuration (fallback: last_good_config). %s", problem)

    @property
    def will_retry(self) -> bool:
        return bool(self.ti.try_number <= self.ti.max_tries)

    def load(self) -> bool:
        """Whether this task instance has a ticket, be it from before a clear."""
        if found := TaskState.load(self.context):
            self.ticket = found
        return found is not None

    @property
    def is_new(self) -> bool:
        return not hasattr(self, "ticket")

    @property
    def was_cleared(self) -> bool:
        return bool(self.ticket.max_tries != self.ti.max_tries)

    def save(self) -> None:
        self.ticket.save(self.context)

    def begin(self, describe: Callable[[str, datetime], Job], release_task_id: str | None = None) -> None:
        """Fix the request, the deadline included. A job from before a clear must have ended its run by now."""
        ti, earlier = self.ti, None if self.is_new else self.ticket
        names = {"dag_id": ti.dag_id, "run_id": ti.run_id, "task_id": ti.task_id}
        owner = Owner(**names, map_index=-1 if ti.map_index is None else ti.map_index, release_task_id=release_task_id)
        if earlier:
            self._attempt(lambda: self._cancel(earlier.request))
        try:
            job = describe(secrets.token_hex(8), utcnow())
            job = replace(job, retry_delay=parse_duration(self.operator.retry_delay)) if self.will_retry else job
            job = replace(job, team=job.team or self.policy.default_team)
            request = JobRequest(job=job, owner=owner, max_runtime=self.operator.job_spec.max_runtime or None)
            check_request(request, self.fleet, self.policy)
        except InputError as error:
            raise AirflowFailException(str(error)) from None
        unsent = earlier.unsent if earlier else []
        informed = self._attempt(lambda: self.ledger.informed(request)) if self.operator.learn else None
        planned = informed or job
        self.ticket = TaskState(
            request=request, max_tries=ti.max_tries, remaining=planned, whole=planned.duration, unsent=unsent
        )
        self.save()
        self.log.info(
            "Job %s: %s GPUs for %s, to finish by %s.",
            *(job.id, job.gpus, format_duration(job.duration), format_instant(job.deadline)),
        )
        if replace(planned, risk=None) != job:
            learned = format_duration(planned.duration), format_duration(planned.startup)
            self.log.info("Going by its earlier jobs, it is planned for %s, and %s more to start.", *learned)

    def _cancel(self, request: JobRequest) -> None:
        """A run that the ticket never heard of was claimed, and nothing more."""
        entry, reason = self.ledger.entry(request.job.id), "The task was cleared."
        if entry and entry.open_run and not self.ticket.unsent:
            self.ledger.report(request, entry.open_run.ended(RunOutcome.CANCELLED, utcnow(), reason))
        self.ledger.close(request.job.id, reason)

    def take_turn(self, event: dict[str, Any] | None) -> Run:
        """The job's claim on its GPUs. Defers the task, to `resume`, until that is due."""
        ticket, woken_at = self.ticket, None
        if event and "waiting" in event:
            seen = Waiting.model_validate(event["waiting"])
            ticket.placement, ticket.stagger_seconds, woken_at = seen.placement, seen.stagger_seconds, seen.woken_at
        try:
            run = self._claim_or_ask_again(woken_at)
        except StoreUnavailableError as error:
            self.log.warning("%s Going on without it (fallback: store_down).", error)
            run = self._claim_without_store()
        else:
            ticket.retry_at = None
            outage.publish(self.ledger)
        if run is None:
            self._wait()
        ticket.retry_at = None
        ticket.next_run, ticket.run_try = run.number + 1, self.ti.try_number
        self.log.info("Starting at %s/%s. %s", run.placement.site, run.placement.pool, run.reason)
        if run.fallback:
            self.log.warning("This start used the fallback %s.", run.fallback)
        return run

    def _claim_or_ask_again(self, woken_at: datetime | None) -> Run | None:
        try:
            return self._claim(woken_at)
        except StoreUnavailableError:
            self.save()  # This waits for Airflow's database. A store on the same server is then back too.
            return self._claim(woken_at)

    def _claim(self, woken_at: datetime | None) -> Run | None:
        ticket, job_id = self.ticket, self.ticket.request.job.id
        self._send()
        entry = self.ledger.submit(ticket.request, ticket.remaining)
        ticket.booked, ticket.placement = True, entry.placement
        if entry.state is JobState.WAITING:
            self._check_risk(entry)
        if entry.state is JobState.WAITING and (entry.placement is None or entry.placement.start <= utcnow()):
            outage.catch_up(self.ledger)
            entry = self.ledger.claim(job_id, ticket.next_run, woken_at)
            ticket.placement = entry.placement
            self._check_risk(entry)
        if entry.state is JobState.WAITING:
            ticket.stagger_seconds = entry.remaining.stagger_seconds
            self.log.info("%s", self.ledger.reason(job_id))
        return entry.open_run

    def _check_risk(self, entry: JobRecord) -> None:
        job = entry.request.job
        if not entry.at_risk:
            return
        reason = f"Job {job.id} may miss its deadline, {format_instant(job.deadline)}. {self.ledger.reason(job.id)}"
        self.tell_at_risk(reason)
        nowhere = self._why_nowhere(job)
        if (nowhere or self.operator.on_infeasible == "fail") and self.ledger.close(job.id, reason, JobState.FAILED):
            raise AirflowFailException(f"{reason} {nowhere or ''}".strip())
        if self._why_nowhere(entry.remaining):  # Only pools where it once failed to start are left: try them again.
            self.rule_out(job.avoid)

    def _why_nowhere(self, job: Job) -> str | None:
        pools = [(site, pool) for site in self.fleet.sites if site.name in job.sites for pool in site.pools]
        if any((site.name, pool.name) not in job.avoid and not misfit(job, site, pool) for site, pool in pools):
            return None
        return why_nowhere(job, self.fleet.sites) or "Every pool that could hold it has been ruled out."

    def tell_at_risk(self, reason: str) -> None:
        if self.ticket.told_at_risk:
            return
        self.log.warning("%s", reason)
        if self.operator.on_at_risk_callback:
            try:
                self.operator.on_at_risk_callback(cast(Context, {**self.context, "reason": reason}))
            except Exception:
                self.log.exception("on_at_risk_callback failed.")
        self.ticket.told_at_risk = True
        self.save()

    def tell_late(self) -> None:
        job = self.ticket.request.job
        self.tell_at_risk(f"Job {job.id} will not have finished by its deadline, {format_instant(job.deadline)}.")

    def _claim_without_store(self) -> Run | None:
        """Start where the job fits by what was last known, or else set the time to look again."""
        ticket, job, now = self.ticket, self.ticket.remaining, utcnow()
        reserved, is_first_look = ticket.placement, ticket.retry_at is None
        if ticket.booked and (reserved is None or reserved.start > now):
            return None  # If the ledger said that there is no room, that outranks the deadline.
        grace = min(STORE_GRACE, max(self._spare(now) // 2, timedelta(0)))
        if is_first_look and reserved is None and (grace >= _SHORTEST_GRACE or job.earliest > now):
            ticket.retry_at = max(job.earliest, now + grace)
            return None
        ticket.retry_at = now + max(grace, RETRY_SOONEST)
        try:
            offline = outage.OfflineLedger(self.fleet, self.policy, ticket.request, job)
            where, claimed = offline.claim(ticket.next_run, reserved)
        except Exception:
            self.log.exception("The last known capacity cannot be read, so the job waits.")
            return None
        if where is None or not claimed:
            self.log.warning("By the last known capacity and power limits there is no room now, so the job waits.")
            ticket.retry_at = min(ticket.retry_at, where.start) if where else ticket.retry_at
            if where is None or where.end > job.deadline:
                self.tell_at_risk(f"Job {job.id} may miss its deadline: the store is down, and it has no room in time.")
            return None
        as_booked = ticket.booked and reserved is not None and replace(where, end=reserved.end) == reserved
        how = "on the last reservation it saw" if as_booked else "in the first room that was last known to be free"
        return Run(
            number=ticket.next_run,
            placement=where,
            ready_at=job.earliest,
            reason=f"The store is down, so the job starts {how}.",
            fallback=Fallback.STORE_DOWN,
        )

    def _spare(self, now: datetime) -> timedelta:
        """The job's slack in the slowest pool that it may use."""
        job, snapshot = self.ticket.remaining, PlanningSnapshot(now, self.fleet, self.policy, {})
        holds = [
            hold_time(snapshot, job, site.name, pool.name)
            for site in self.fleet.sites
            for pool in site.pools
            if site.name in job.sites and not misfit(job, site, pool) and (site.name, pool.name) not in job.avoid
        ]
        return job.deadline - max(now, job.earliest) - max(holds, default=job.duration)

    def _wait(self) -> NoReturn:
        ticket = self.ticket
        self.save()
        waiting = Waiting(
            job_id=ticket.request.job.id,
            owner=ticket.request.owner,
            placement=ticket.placement,
            booked=ticket.booked,
            told_at_risk=ticket.told_at_risk,
            stagger_seconds=ticket.stagger_seconds,
            retry_at=ticket.retry_at,
        )
        self.operator.defer(trigger=ReservationTrigger(waiting.model_dump(mode="json")), method_name="resume")

    def report(self, run: Run, again: Job | None = None) -> None:
        """Save the ticket, then tell the ledger. What cannot be told now is told first at the next contact."""
        ticket = self.ticket
        ticket.unsent.append(PendingReport(request=ticket.request, run=run, again=again))
        if again is not None:
            ticket.run, ticket.remaining, ticket.placement, ticket.booked = None, again, None, False
        self.save()
        latest = ticket.unsent[-1:]
        self._attempt(self._send)
        if ticket.unsent:
            outage.note(ticket.unsent[-1])
        elif run.outcome or run.fallback is Fallback.STORE_DOWN:
            outage.publish(self.ledger)
        if ticket.unsent or not ticket.request.job.starts_pod:
            self.ti.xcom_push(REPORTS_XCOM, [one.model_dump(mode="json") for one in ticket.unsent or latest])

    def placement_xcom(self, run: Run) -> dict[str, str]:
        where = run.placement
        times = {"start": format_instant(where.start), "end": format_instant(where.end)}
        return {"site": where.site, "pool": where.pool, **times, "reason": run.reason, "job": self.ticket.remaining.id}

    def rule_out(self, avoid: frozenset[tuple[str, str]]) -> None:
        """Replace the pools that the waiting job must avoid."""
        ticket = self.ticket
        if avoid != ticket.remaining.avoid:
            ticket.remaining = replace(ticket.remaining, avoid=avoid)
            self._attempt(self._send)
            self._attempt(lambda: self.ledger.rule_out(ticket.request.job.id, avoid))

    def stop_reason(self) -> str | None:
        """Why the running job should pause, if a planning round has asked it to."""
        entry = self._attempt(lambda: self.ledger.entry(self.ticket.request.job.id))
        return entry.stop_reason if entry else None

    def log_receipt(self) -> None:
        def show() -> None:
            if receipt := self.ledger.receipt(self.ticket.request.job.id):
                self.log.info("%s", describe_receipt(receipt, self.fleet.currency))

        self._attempt(show)

    def _send(self) -> None:
        while self.ticket.unsent:
            report = self.ticket.unsent[0]
            self.ledger.report(report.request, report.run, report.again)
            del self.ticket.unsent[0]

    def _attempt(self, step: Callable[[], _Found]) -> _Found | None:
        try:
            return step()
        except StoreUnavailableError as error:
            self.log.warning("%s The ledger will be brought up to date later.", error)
            return None
