"""Submits, claims and reports a task's job in the ledger, with a fallback for when the store is down."""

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
from slackwater_airflow.execution.pipeline import as_stage
from slackwater_airflow.execution.task_state import REPORTS_XCOM, PendingReport, TaskState
from slackwater_airflow.operators.base import JobOperator
from slackwater_airflow.triggers.reservation import AwaitedReservation, ReservationTrigger

_Found = TypeVar("_Found")
STORE_GRACE = timedelta(minutes=5)
"""How long a job with no reservation waits for the store to return, if half its slack allows."""
RETRY_SOONEST = timedelta(minutes=1)
"""While the store is down, a job that has no room looks again within `STORE_GRACE`, and this soon if it is urgent."""
UNKNOWN_PIPELINE = "It is not delayed for a saving, because the time that later tasks need is unknown."
_SHORTEST_GRACE = timedelta(seconds=1)


class TaskJob:
    """One task instance's job. It is rebuilt from the task state each time the task runs or resumes."""

    state: TaskState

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
        """Whether this task instance has saved state, even if that is from before a clear."""
        if found := TaskState.load(self.context):
            self.state = found
        return found is not None

    @property
    def is_new(self) -> bool:
        return not hasattr(self, "state")

    @property
    def was_cleared(self) -> bool:
        return bool(self.state.max_tries != self.ti.max_tries)

    def save(self) -> None:
        self.state.save(self.context)

    def begin(self, describe: Callable[[str, datetime], Job], release_task_id: str | None = None) -> None:
        """Create and save the job's request, which fixes its deadline. Any run from before a clear must have ended."""
        ti, earlier = self.ti, None if self.is_new else self.state
        names = {"dag_id": ti.dag_id, "run_id": ti.run_id, "task_id": ti.task_id}
        owner = Owner(**names, map_index=-1 if ti.map_index is None else ti.map_index, release_task_id=release_task_id)
        if earlier:
            self._if_store_up(lambda: self._cancel(earlier.request))
        try:
            job = describe(secrets.token_hex(8), utcnow())
            job = replace(job, retry_delay=parse_duration(self.operator.retry_delay)) if self.will_retry else job
            job = replace(job, team=job.team or self.policy.default_team)
            max_runtime, labels = self.operator.job_spec.max_runtime or None, self.operator.job_labels
            request = JobRequest(job=job, owner=owner, max_runtime=max_runtime, labels=labels)
            check_request(request, self.fleet, self.policy)
        except InputError as error:
            raise AirflowFailException(str(error)) from None
        try:
            job, outline = as_stage(self.operator, self.context, self.ledger, job, owner)
        except Exception:
            self.log.exception("The later tasks could not be read, so the job does not wait for a saving.")
            job, outline = replace(job, at_once=UNKNOWN_PIPELINE), None
        request, unsent = request.model_copy(update={"job": job}), earlier.unsent if earlier else []
        informed = self._if_store_up(lambda: self.ledger.informed(request)) if self.operator.learn else None
        planned = informed or job
        self.state = TaskState(
            request=request,
            max_tries=ti.max_tries,
            remaining=planned,
            whole=planned.duration,
            unsent=unsent,
            outline=outline,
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
        """Close the job from before a clear. An open run that the task state lacks was claimed but never started."""
        entry, reason = self.ledger.entry(request.job.id), "The task was cleared."
        if entry and entry.open_run and not self.state.unsent:
            self.ledger.report(request, entry.open_run.ended(RunOutcome.CANCELLED, utcnow(), reason))
        self.ledger.close(request.job.id, reason)

    def claim_or_defer(self, event: dict[str, Any] | None) -> Run:
        """Claim the job's GPUs and return the run, or defer the task to `resume` until its reservation is due."""
        state, woken_at = self.state, None
        if event and "waiting" in event:
            seen = AwaitedReservation.model_validate(event["waiting"])
            state.placement, state.stagger_seconds, woken_at = seen.placement, seen.stagger_seconds, seen.woken_at
        try:
            run = self._claim_with_retry(woken_at)
        except StoreUnavailableError as error:
            self.log.warning("%s Going on without it (fallback: store_down).", error)
            run = self._claim_without_store()
        else:
            state.retry_at = None
            outage.publish(self.ledger)
        if run is None:
            self._wait()
        state.retry_at = None
        state.next_run, state.run_try = run.number + 1, self.ti.try_number
        self.log.info("Starting at %s/%s. %s", run.placement.site, run.placement.pool, run.reason)
        if run.fallback:
            self.log.warning("This start used the fallback %s.", run.fallback)
        return run

    def _claim_with_retry(self, woken_at: datetime | None) -> Run | None:
        try:
            return self._claim(woken_at)
        except StoreUnavailableError:
            self.save()  # This waits for Airflow's database. A store on the same server is then back too.
            return self._claim(woken_at)

    def _claim(self, woken_at: datetime | None) -> Run | None:
        state, job_id = self.state, self.state.request.job.id
        self._send_reports()
        entry = self.ledger.submit(state.request, state.remaining, state.outline)
        if entry.cancel_reason and entry.open_run is None:
            raise AirflowFailException(entry.cancel_reason)
        state.booked, state.placement = True, entry.placement
        if entry.state is JobState.WAITING:
            self._check_risk(entry)
        if entry.state is JobState.WAITING and (entry.placement is None or entry.placement.start <= utcnow()):
            outage.catch_up(self.ledger)
            entry = self.ledger.claim(job_id, state.next_run, woken_at)
            state.placement = entry.placement
            self._check_risk(entry)
        if entry.state is JobState.WAITING:
            state.stagger_seconds = entry.remaining.stagger_seconds
            self.log.info("%s", self.ledger.reason(job_id))
        return entry.open_run

    def _check_risk(self, entry: JobRecord) -> None:
        job = entry.request.job
        if not entry.at_risk:
            return
        reason = f"Job {job.id} may miss its deadline, {format_instant(job.deadline)}. {self.ledger.reason(job.id)}"
        self.warn_at_risk(reason)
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

    def warn_at_risk(self, reason: str) -> None:
        if self.state.told_at_risk:
            return
        self.log.warning("%s", reason)
        if self.operator.on_at_risk_callback:
            try:
                self.operator.on_at_risk_callback(cast(Context, {**self.context, "reason": reason}))
            except Exception:
                self.log.exception("on_at_risk_callback failed.")
        self.state.told_at_risk = True
        self.save()

    def warn_late(self) -> None:
        job = self.state.request.job
        self.warn_at_risk(f"Job {job.id} will not have finished by its deadline, {format_instant(job.deadline)}.")

    def _claim_without_store(self) -> Run | None:
        """Start where the job fits by what was last known, or else set the time to look again."""
        state, job, now = self.state, self.state.remaining, utcnow()
        reserved, is_first_look = state.placement, state.retry_at is None
        if state.booked and (reserved is None or reserved.start > now):
            return None  # If the ledger said that there is no room, that outranks the deadline.
        grace = min(STORE_GRACE, max(self._slack(now) // 2, timedelta(0)))
        if is_first_look and reserved is None and (grace >= _SHORTEST_GRACE or job.earliest > now):
            state.retry_at = max(job.earliest, now + grace)
            return None
        state.retry_at = now + max(grace, RETRY_SOONEST)
        try:
            offline = outage.OfflineLedger(self.fleet, self.policy, state.request, job)
            where, claimed = offline.claim(state.next_run, reserved)
        except Exception:
            self.log.exception("The last known capacity cannot be read, so the job waits.")
            return None
        if where is None or not claimed:
            self.log.warning("By the last known capacity and power limits there is no room now, so the job waits.")
            state.retry_at = min(state.retry_at, where.start) if where else state.retry_at
            if where is None or where.end > job.latest_end:
                self.warn_at_risk(f"Job {job.id} may miss its deadline: the store is down, and it has no room in time.")
            return None
        as_booked = state.booked and reserved is not None and replace(where, end=reserved.end) == reserved
        how = "on the last reservation it saw" if as_booked else "in the first room that was last known to be free"
        return Run(
            number=state.next_run,
            placement=where,
            ready_at=job.earliest,
            reason=f"The store is down, so the job starts {how}.",
            fallback=Fallback.STORE_DOWN,
        )

    def _slack(self, now: datetime) -> timedelta:
        """The job's slack in the slowest pool that it may use."""
        job, snapshot = self.state.remaining, PlanningSnapshot(now, self.fleet, self.policy, {})
        holds = [
            hold_time(snapshot, job, site.name, pool.name)
            for site in self.fleet.sites
            for pool in site.pools
            if site.name in job.sites and not misfit(job, site, pool) and (site.name, pool.name) not in job.avoid
        ]
        return job.latest_end - max(now, job.earliest) - max(holds, default=job.duration)

    def _wait(self) -> NoReturn:
        state = self.state
        self.save()
        waiting = AwaitedReservation(
            job_id=state.request.job.id,
            owner=state.request.owner,
            placement=state.placement,
            booked=state.booked,
            told_at_risk=state.told_at_risk,
            stagger_seconds=state.stagger_seconds,
            retry_at=state.retry_at,
        )
        self.operator.defer(trigger=ReservationTrigger(waiting.model_dump(mode="json")), method_name="resume")

    def report(self, run: Run, again: Job | None = None) -> None:
        """Save the task state, then report the run to the ledger. In an outage the report is queued for later."""
        state = self.state
        state.unsent.append(PendingReport(request=state.request, run=run, again=again))
        if again is not None:
            state.run, state.remaining, state.placement, state.booked = None, again, None, False
        self.save()
        latest = state.unsent[-1:]
        self._if_store_up(self._send_reports)
        if state.unsent:
            outage.share_report(state.unsent[-1])
        elif run.outcome or run.fallback is Fallback.STORE_DOWN:
            outage.publish(self.ledger)
        if state.unsent or not state.request.job.starts_pod:
            self.ti.xcom_push(REPORTS_XCOM, [one.model_dump(mode="json") for one in state.unsent or latest])

    def placement_xcom(self, run: Run) -> dict[str, str]:
        where = run.placement
        times = {"start": format_instant(where.start), "end": format_instant(where.end)}
        times |= {"input_site": run.input_site} if run.input_site else {}
        return {"site": where.site, "pool": where.pool, **times, "reason": run.reason, "job": self.state.remaining.id}

    def rule_out(self, avoid: frozenset[tuple[str, str]]) -> None:
        """Replace the pools that the waiting job must avoid."""
        state = self.state
        if avoid != state.remaining.avoid:
            state.remaining = replace(state.remaining, avoid=avoid)
            self._if_store_up(self._send_reports)
            self._if_store_up(lambda: self.ledger.rule_out(state.request.job.id, avoid))

    def stop_reason(self) -> str | None:
        """Why the running job should pause, if a planning round has asked it to."""
        entry = self._if_store_up(lambda: self.ledger.entry(self.state.request.job.id))
        return entry.stop_reason if entry else None

    def time_in_queue(self) -> timedelta | None:
        """As `Ledger.time_in_queue`. While the store is down, the workload keeps its place."""
        return self._if_store_up(lambda: self.ledger.time_in_queue(self.state.request.job.id))

    def cancel_reason(self) -> str | None:
        """Who has cancelled the job, if anyone has."""
        entry = self._if_store_up(lambda: self.ledger.entry(self.state.request.job.id))
        return entry.cancel_reason if entry else None

    def log_receipt(self) -> None:
        def show() -> None:
            if receipt := self.ledger.receipt(self.state.request.job.id):
                self.log.info("%s", describe_receipt(receipt, self.fleet.currency))

        self._if_store_up(show)

    def _send_reports(self) -> None:
        while self.state.unsent:
            report = self.state.unsent[0]
            self.ledger.report(report.request, report.run, report.again)
            del self.state.unsent[0]

    def _if_store_up(self, step: Callable[[], _Found]) -> _Found | None:
        try:
            return step()
        except StoreUnavailableError as error:
            self.log.warning("%s The ledger will be brought up to date later.", error)
            return None
