"""The steps of a pod job: submit, claim, run, and decide what follows each run. Each can be repeated."""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NoReturn

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowException, AirflowSkipException, AirflowTaskTimeout

from slackwater.estimates import after_interruption
from slackwater.jobs import Outcome, Run
from slackwater.planning.hardware import misfit
from slackwater.planning.model import Job
from slackwater.times import parse_duration, utcnow
from slackwater_airflow.operators.pod import ShiftedPodOperator
from slackwater_airflow.pods.follower import Follower
from slackwater_airflow.pods.manifest import Manifests
from slackwater_airflow.task_job import TaskJob

MOST_FALSE_STARTS = 5
"""A try fails once this many of its runs in a row could not start."""
MOST_PREEMPTIONS = 100
"""A try fails once it has been preempted more often than this."""
COOL_OFF = timedelta(minutes=1)
"""The pause before a job goes back to a pool where it could not start, having no other."""


class PodRunner:
    def __init__(self, operator: ShiftedPodOperator, context: Context) -> None:
        self.task, self.log = operator, operator.log
        self.job = TaskJob(operator, context)
        self.manifests = Manifests(operator, context, self.job.fleet)
        self.pod = Follower(operator, self.job, self.manifests)

    def advance(self, event: dict[str, Any] | None) -> Any:
        """Go on until the task must wait, fail or return its result."""
        job = self.job
        check_sites = job.load() and event is None
        if job.is_new:
            self._begin()
        elif event is None:
            job.ticket.false_starts = job.ticket.preemptions = 0
            self.pod.announce()
        while True:
            run = job.ticket.run
            if job.was_cleared:
                self._start_over(run)
                check_sites = False
            elif run is None:
                if check_sites:
                    job.rule_out(self._unfit_pools(job.ticket.remaining.home, job.ticket.remaining.sites))
                    check_sites = False
                self.pod.launch(job.take_turn(event))
            elif run.outcome is None:
                self.pod.follow(run, event or {})
            elif self._conclude(run):
                return job.ticket.result
            event = None

    def _begin(self) -> None:
        job, task = self.job, self.task

        def describe(job_id: str, now: datetime) -> Job:
            home, sites = task._sites_in(job.fleet)
            for name in task.site_overrides or ():
                job.fleet.site(name)
            avoid = self._unfit_pools(home, sites)
            usable = next(site for site in map(job.fleet.site, sites) if (site.name, site.pools[0].name) not in avoid)
            gpus, memory_gb = self.manifests.asked(usable)
            asked = task._as_job(job_id, now, job.fleet, gpus)
            return replace(
                asked,
                avoid=avoid,
                memory_gb=asked.memory_gb or memory_gb,
                memory_from_pod=not asked.memory_gb,
                interruptible=task.interruptible,
                allow_spot=task.allow_spot,
                loss_on_preemption=parse_duration(task.checkpoint_interval, "checkpoint_interval") / 2,
                retry_after=self._retry_delay() if task.reserve_retry and job.will_retry else None,
            )

        job.begin(describe)

    def _retry_delay(self) -> timedelta:
        return parse_duration(self.task.retry_delay)

    def _unfit_pools(self, home: str, names: tuple[str, ...]) -> frozenset[tuple[str, str]]:
        sites = [site for site in self.job.fleet.sites if site.name in names]
        unfit = self.manifests.unfit_sites(sites, home)
        causes = [f"{name}: {cause}" for name, cause in unfit.items()]
        if unfit and len(unfit) == len(sites):
            raise AirflowException(f"No allowed site can run this pod. {'; '.join(causes)}.")
        for cause in causes:
            self.log.warning("Ruled out %s.", cause)
        return frozenset((site.name, pool.name) for site in sites if site.name in unfit for pool in site.pools)

    def _start_over(self, run: Run | None) -> None:
        """A clear makes a new job, but only once the old one's pod is gone."""
        if run and run.outcome is None:
            run = self.pod.end(run, Outcome.CANCELLED, "The task was cleared.")
        if run:
            self.pod.await_stop(run)
            self.job.report(run)
        self._begin()

    def _conclude(self, run: Run) -> bool:
        """True if the job is done. Raises if this try has failed; otherwise the job is queued again."""
        job, ticket = self.job, self.job.ticket
        succeeded = run.outcome is Outcome.SUCCEEDED and ticket.failure != "skip"
        if succeeded:
            job.report(run)
        self.pod.await_stop(run)
        if succeeded:
            if run.ended_at and run.ended_at > ticket.request.job.deadline:
                job.tell_late()
            job.log_receipt()
            return True
        failure, saved = ticket.failure, ticket.saved
        ticket.failure, ticket.saved, ticket.stopping, ticket.logged_until = "fail", None, None, None
        self.log.warning("Run %s: %s. %s", run.number, str(run.outcome).replace("_", " "), run.detail)
        ticket.false_starts = ticket.false_starts + 1 if run.outcome is Outcome.NOT_STARTED else 0
        ticket.preemptions += run.outcome is Outcome.PREEMPTED
        resumable = ticket.remaining.interruptible or ticket.remaining.allow_spot
        if 0 < ticket.false_starts < MOST_FALSE_STARTS:
            job.report(run, again=self._elsewhere(run))
        elif run.was_interrupted and resumable and ticket.preemptions <= MOST_PREEMPTIONS:
            job.report(*after_interruption(ticket.remaining, ticket.whole, run, saved, job.fleet, utcnow()))
        elif ticket.run_try != job.ti.try_number and failure != "skip":  # That try's failure has been counted.
            job.report(run, again=self._again(utcnow()))
        else:
            self._fail(run, failure)
        return False

    def _fail(self, run: Run, failure: str) -> NoReturn:
        job, retried = self.job, self.job.will_retry and failure != "skip"
        job.ticket.run = None
        job.report(run, again=self._again(utcnow() + self._retry_delay()) if retried else None)
        job.log_receipt()
        raise {"skip": AirflowSkipException, "timeout": AirflowTaskTimeout}.get(failure, AirflowException)(run.detail)

    def _again(self, at: datetime) -> Job:
        return replace(self.job.ticket.remaining, not_before=at, retry_after=None)

    def _elsewhere(self, run: Run) -> Job:
        """The job again, away from the pool where it could not start if there is any other."""
        job, now = self.job.ticket.remaining, utcnow()
        avoid = job.avoid | {(run.placement.site, run.placement.pool)}
        sites = [site for site in self.job.fleet.sites if site.name in job.sites]
        if any(
            not misfit(job, site, pool) and (site.name, pool.name) not in avoid for site in sites for pool in site.pools
        ):
            return replace(job, not_before=now, avoid=avoid)
        return replace(job, not_before=now + COOL_OFF, avoid=self.job.ticket.request.job.avoid)
