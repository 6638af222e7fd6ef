"""The idempotent steps of a job: submit, claim, run, and decide what follows each run."""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NoReturn

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowException, AirflowFailException, AirflowSkipException, AirflowTaskTimeout

from slackwater.batch.estimates import after_interruption
from slackwater.batch.jobs import Run, RunOutcome
from slackwater.batch.workloads.status import LogCursor
from slackwater.common.times import parse_duration, utcnow
from slackwater.config import Site
from slackwater.planner.hardware import misfit
from slackwater.planner.model import Job
from slackwater_airflow.execution.task_job import TaskJob
from slackwater_airflow.pods.builder import WorkloadBuilder
from slackwater_airflow.pods.handle import WorkloadHandle
from slackwater_airflow.pods.launcher import WorkloadLauncher
from slackwater_airflow.pods.monitor import WorkloadMonitor
from slackwater_airflow.pods.task import PodTask

MAX_FALSE_STARTS = 5
"""A try fails once this many of its runs in a row could not start."""
MAX_PREEMPTIONS = 100
"""A try fails once it has been preempted more often than this."""
RETRY_BACKOFF = timedelta(minutes=1)
"""The pause before a job goes back to a pool where it could not start, having no other."""


class WorkloadRunner:
    """The state machine of a `ShiftedPodOperator` or `ShiftedWorkloadOperator` task."""

    def __init__(self, operator: PodTask, context: Context, builder: type[WorkloadBuilder]) -> None:
        self.task, self.log = operator, operator.log
        self.job = TaskJob(operator, context)
        self.builder = builder(operator, context, self.job.fleet)
        self.handle = WorkloadHandle(operator, self.job, self.builder)

    def advance(self, event: dict[str, Any] | None) -> Any:
        """Go on until the task must wait, fail or return its result."""
        job = self.job
        check_sites = job.load() and event is None
        if job.is_new:
            self._begin()
        elif event is None:
            job.state.false_starts = job.state.preemptions = 0
            self.handle.push_xcoms()
        else:
            self.handle.output.take_over(event)
        while True:
            run = job.state.run
            if job.was_cleared:
                self._start_over(run)
                check_sites = False
            elif run is None:
                if check_sites:
                    left = job.state.remaining
                    job.rule_out(self._pools_to_avoid(left, self._usable_sites(left.home, left.sites)))
                    check_sites = False
                WorkloadLauncher(self.handle).launch(job.claim_or_defer(event))
            elif run.outcome is None:
                WorkloadMonitor(self.handle).follow(run, event or {})
            elif self._conclude(run):
                return job.state.result
            event = None

    def _begin(self) -> None:
        job, task = self.job, self.task

        def describe(job_id: str, now: datetime) -> Job:
            spec = task._placed(job.fleet)
            for name in task.site_overrides or ():
                job.fleet.site(name)
            usable = self._usable_sites(spec.home, spec.sites)
            sizes = [self.builder.size(site) for site in usable]
            asked = task._as_job(job_id, now, job.fleet, max(sizes).gpus)
            asked = replace(
                asked,
                nodes=max(sizes).nodes,
                memory_gb=max(asked.memory_gb, *(size.memory_gb for size in sizes)),
                memory_from_pod=not asked.memory_gb,
                retry_after=self._retry_delay() if task.reserve_retry and job.will_retry else None,
            )
            return replace(asked, avoid=self._pools_to_avoid(asked, usable))

        job.begin(describe)

    def _retry_delay(self) -> timedelta:
        return parse_duration(self.task.retry_delay)

    def _usable_sites(self, home: str, names: tuple[str, ...]) -> list[Site]:
        sites = [site for site in self.job.fleet.sites if site.name in names]
        unfit = self.builder.unfit_sites(sites, home)
        causes = [f"{name}: {cause}" for name, cause in unfit.items()]
        if unfit and len(unfit) == len(sites):
            raise AirflowException(f"No allowed site can run this pod. {'; '.join(causes)}.")
        for cause in causes:
            self.log.warning("Ruled out %s.", cause)
        return [site for site in sites if site.name not in unfit]

    def _pools_to_avoid(self, job: Job, usable: list[Site]) -> frozenset[tuple[str, str]]:
        """The pools of unusable sites, and those that conflict with the pod. Fails the task if no pool is left."""
        pools = {(site.name, pool.name): (site, pool) for site in usable for pool in site.pools}
        conflicts = {key: cause for key, at in pools.items() if (cause := self.builder.conflict(job, *at))}
        causes = {key: conflicts.get(key) or misfit(job, *at) for key, at in pools.items()}
        if conflicts and all(causes.values()):
            told = " ".join(f"{site}/{pool} {cause}." for (site, pool), cause in causes.items())
            raise AirflowFailException(f"No pool can run this pod. {told}")
        for (site_name, pool_name), cause in conflicts.items():
            self.log.info("Ruled out %s/%s, which %s.", site_name, pool_name, cause)
        allowed = {(one.name, pool.name) for one in self.job.fleet.sites if one.name in job.sites for pool in one.pools}
        return frozenset(allowed - pools.keys() | conflicts.keys())

    def _start_over(self, run: Run | None) -> None:
        """A clear makes a new job, but only once the old one's workload is gone."""
        if run and run.outcome is None:
            run = self.handle.end(run, RunOutcome.CANCELLED, "The task was cleared.")
        if run:
            self.handle.await_stop(run)
            self.job.report(run)
        self._begin()

    def _conclude(self, run: Run) -> bool:
        """True if the job is done. Raises if this try has failed; otherwise the job is queued again."""
        job, state = self.job, self.job.state
        succeeded = run.outcome is RunOutcome.SUCCEEDED and state.failure != "skip"
        if succeeded:
            job.report(run)
        self.handle.await_stop(run)
        if succeeded:
            if run.ended_at and run.ended_at > state.request.job.deadline:
                job.warn_late()
            job.log_receipt()
            return True
        if reason := job.cancel_reason():
            job.report(run)
            raise AirflowFailException(reason)
        failure, saved = state.failure, state.saved
        state.failure, state.saved, state.stopping, state.logged_until = "fail", None, None, None
        state.log_cursor, state.admitted_at = LogCursor(), None
        self.log.warning("Run %s: %s. %s", run.number, str(run.outcome).replace("_", " "), run.detail)
        state.false_starts = state.false_starts + 1 if run.outcome is RunOutcome.NOT_STARTED else 0
        state.preemptions += run.outcome is RunOutcome.PREEMPTED
        resumable = state.remaining.interruptible or state.remaining.allow_spot or (run.pod and run.pod.queue)
        if state.false_starts and (state.false_starts < MAX_FALSE_STARTS or run.queued):
            job.report(run, again=self._elsewhere(run))
        elif run.was_interrupted and resumable and state.preemptions <= MAX_PREEMPTIONS:
            job.report(*after_interruption(state.remaining, state.whole, run, saved, job.fleet, utcnow()))
        elif state.run_try != job.ti.try_number and failure != "skip":  # That try's failure has been counted.
            job.report(run, again=self._again(utcnow()))
        else:
            self._fail(run, failure)
        return False

    def _fail(self, run: Run, failure: str) -> NoReturn:
        job, retried = self.job, self.job.will_retry and failure != "skip"
        job.state.run = None
        job.report(run, again=self._again(utcnow() + self._retry_delay()) if retried else None)
        job.log_receipt()
        raise {"skip": AirflowSkipException, "timeout": AirflowTaskTimeout}.get(failure, AirflowException)(run.detail)

    def _again(self, at: datetime) -> Job:
        return replace(self.job.state.remaining, not_before=at, retry_after=None)

    def _elsewhere(self, run: Run) -> Job:
        """The job to queue again, avoiding the pool where it could not start unless there is no other."""
        job, now = self.job.state.remaining, utcnow()
        avoid = job.avoid | {(run.placement.site, run.placement.pool)}
        sites = [site for site in self.job.fleet.sites if site.name in job.sites]
        if any(
            not misfit(job, site, pool) and (site.name, pool.name) not in avoid for site in sites for pool in site.pools
        ):
            return replace(job, not_before=now, avoid=avoid)
        return replace(job, not_before=now + RETRY_BACKOFF, avoid=self.job.state.request.job.avoid)
