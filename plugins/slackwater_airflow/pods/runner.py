"""The steps of a pod job: claim, launch, follow, conclude. Each starts from the ticket, so each can be repeated."""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NoReturn

import pendulum
from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowException, AirflowSkipException, AirflowTaskTimeout

from slackwater.cluster import JOB_LABEL, RUN_LABEL
from slackwater.cluster.api import TIMEOUT, ClusterError, cluster_errors
from slackwater.cluster.pods import Progress, Stage, delete_pod, progress, read_pod
from slackwater.jobs import Outcome, PodRef, Run
from slackwater.planning.model import Job
from slackwater.times import format_duration, format_instant, parse_duration, parse_instant, utcnow
from slackwater_airflow.operators.pod import ShiftedPodOperator, WorkerStopped
from slackwater_airflow.pods.manifest import Manifests
from slackwater_airflow.pods.output import Output
from slackwater_airflow.runtime import Access
from slackwater_airflow.sweep import task_state
from slackwater_airflow.task_job import TaskJob
from slackwater_airflow.triggers.pod import PROGRESS, PodTrigger, Watch

MOST_FALSE_STARTS = 5
"""A try fails once this many of its runs in a row could not start."""
COOL_OFF = timedelta(minutes=1)
"""The pause before a job goes back to a pool where it could not start, having no other."""


class PodRunner:
    def __init__(self, operator: ShiftedPodOperator, context: Context) -> None:
        self.task, self.log = operator, operator.log
        self.job = TaskJob(operator, context)
        self.manifests, self.output = Manifests(operator, context), Output(operator, context)
        self._followed = False

    def advance(self, event: dict[str, Any] | None) -> Any:
        """Go on until the task must wait, fail or return its result."""
        job = self.job
        check_sites = job.load() and event is None
        if job.is_new:
            self._begin()
        elif event is None:
            job.ticket.false_starts = 0
            self._announce()
        while True:
            run = job.ticket.run
            if job.was_cleared:
                self._start_over(run)
                check_sites = False
            elif run is None:
                if check_sites:
                    job.rule_out(self._unfit_pools(job.ticket.remaining.home, job.ticket.remaining.sites))
                    check_sites = False
                self._launch(job.take_turn(event))
            elif run.outcome is None:
                self._follow(run, event or {})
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
            asked = task._as_job(job_id, now, job.fleet, self.manifests.gpus_asked(usable) if task.gpus is None else 0)
            retry_after = self._retry_delay() if task.reserve_retry and job.will_retry else None
            return replace(asked, avoid=avoid, interruptible=task.interruptible, retry_after=retry_after)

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
            run = self._end(run, Outcome.CANCELLED, "The task was cleared.")
        if run:
            self._await_stop(run)
            self.job.report(run)
        self._begin()

    def _launch(self, run: Run) -> None:
        job, ticket = self.job, self.job.ticket
        found = job.fleet.find(run.placement.site, run.placement.pool)
        try:
            cause = self.manifests.lacks(found[0], ticket.remaining.home) if found else "it has left the fleet"
        except ClusterError as error:
            cause = str(error).rstrip(".")
        if cause or not found:
            self._end(run, Outcome.NOT_STARTED, f"Site {run.placement.site} cannot be used: {cause}.")
            return
        manifest, ref = self.manifests.for_run(ticket.request, run.number, *found)
        self.output.notify("on_pod_manifest_created", pod_request=manifest)
        ref = ref.model_copy(update={"name": manifest.metadata.name, "namespace": manifest.metadata.namespace})
        run = self._update(run, pod=ref)
        self._announce()
        try:
            with cluster_errors():
                pod: Any = self.task.client.create_namespaced_pod(ref.namespace, manifest, _request_timeout=TIMEOUT)
        except ClusterError as error:
            if error.is_refusal:
                self._end(run.model_copy(update={"pod": None}), Outcome.FAILED, f"The pod was refused. {error}")
            else:
                self.log.warning("Whether the pod was created is not known yet. %s", error)
            return
        self._update(run, pod=ref.model_copy(update={"uid": pod.metadata.uid}))
        self.log.info("Created pod %s/%s at %s.", ref.namespace, ref.name, run.placement.site)
        self.output.notify("on_pod_creation", pod=pod)

    def _announce(self) -> None:
        if (run := self.job.ticket.run) and run.pod and not self.job.was_cleared:
            placement = self.job.placement_xcom(run)
            for key, value in (
                ("placement", placement),
                ("pod_name", run.pod.name),
                ("pod_namespace", run.pod.namespace),
            ):
                self.job.ti.xcom_push(key, value)

    def _update(self, run: Run, **changes: Any) -> Run:
        self.job.ticket.run = run = run.model_copy(update=changes)
        self.job.report(run)
        return run

    def _end(self, run: Run, outcome: Outcome, detail: str, at: datetime | None = None) -> Run:
        """Store the outcome. The ledger hears of it once the pod is known to have stopped."""
        self.job.ticket.run = run = run.ended(outcome, at or utcnow(), detail)
        self.job.save()
        return run

    def _read(self, run: Run) -> Any:
        assert run.pod is not None
        self.manifests.connect(Access.to(run.pod))
        try:
            pod: Any = read_pod(self.task.client, run.pod)
        except ClusterError as error:
            self.log.warning("%s Nothing else starts until pod %s is accounted for.", error, run.pod.name)
            self._defer(self._watch(run.pod, until_reachable=True))
        labels = (pod and pod.metadata.labels) or {}
        ours = (labels.get(JOB_LABEL), labels.get(RUN_LABEL)) == (self.job.ticket.request.job.id, str(run.number))
        return pod if ours or run.pod.uid else None

    def _follow(self, run: Run, event: dict[str, Any]) -> None:
        job, task = self.job, self.task
        pod, now = self._read(run), utcnow()
        seen = progress(pod, task.base_container_name)
        if pod is None:
            self._missing(run, PROGRESS.validate_python(event["progress"]) if event.get("progress") else seen, seen)
            return
        assert run.pod is not None
        if seen.outcome in (None, Outcome.SUCCEEDED):
            job.ticket.run_try = job.ti.try_number
        if event:
            self.output.notify("on_operator_resuming", pod=pod, event=event)
        if run.pod.uid is None or seen.started_at != run.started_at:
            run = self._update(
                run, pod=run.pod.model_copy(update={"uid": pod.metadata.uid}), started_at=seen.started_at
            )
            if seen.started_at:
                self.output.notify("on_pod_starting", pod=pod)
        if seen.outcome:
            self._collect(run, pod, seen)
        elif seen.stage is Stage.RUNNING:
            self._running(run, pod, now)
        else:
            self._starting(run, seen, now)

    def _missing(self, run: Run, last: Progress, gone: Progress) -> None:
        """The pod is not there. `last` is what the trigger saw of it."""
        run = run.model_copy(update={"started_at": run.started_at or last.started_at})
        if last.stage is Stage.ENDED and last.outcome:
            lost = last.outcome is Outcome.SUCCEEDED and self.task.do_xcom_push
            detail = "The pod succeeded, but was deleted before its XCom was read." if lost else last.detail
            self._note_exit(last)
            self._end(run, Outcome.VANISHED if lost else last.outcome, detail, last.since)
        elif run.pod and run.pod.uid is None:
            self._end(run, Outcome.NOT_STARTED, "The pod was never created.")
        else:
            self._end(run, Outcome.VANISHED, gone.detail)

    def _starting(self, run: Run, seen: Progress, now: datetime) -> None:
        task = self.task
        pending = timedelta(seconds=task._pending_seconds or 0) or self.job.policy.batch.pending_timeout
        patience = {Stage.UNSCHEDULED: pending, Stage.STARTING: timedelta(seconds=task.startup_timeout_seconds)}
        assert run.pod is not None
        watch = self._watch(run.pod, patience=patience | {Stage.RUNNING: timedelta(0)})
        if not watch.is_overdue(seen, now):
            self._defer(watch)
        if seen.stage is Stage.UNSCHEDULED:
            self._end(run, Outcome.NOT_STARTED, f"The pod found no node in {format_duration(pending)}. {seen.detail}")
        else:
            self._end(run, Outcome.FAILED, f"The pod did not start. {seen.detail}")

    def _running(self, run: Run, pod: Any, now: datetime) -> None:
        job, task = self.job, self.task
        assert run.pod is not None
        assert run.started_at is not None
        began = max(run.started_at, parse_instant(job.ti.start_date))
        timeout_at = task.execution_timeout and began + task.execution_timeout
        if run.started_at + job.ticket.remaining.duration > job.ticket.remaining.deadline:
            self._tell_late()
        try:
            if timeout_at and now >= timeout_at:
                raise AirflowTaskTimeout
            if not task.deferrable and not self._followed:
                self._followed = True
                self.output.follow_log(pod)
                return
        except AirflowTaskTimeout:
            job.ticket.failure = "timeout"
            self._end(run, Outcome.FAILED, "The pod ran for longer than execution_timeout.")
            return
        except WorkerStopped:
            self._stopped(run.pod)
        log_at = now + timedelta(seconds=task.logging_interval) if task.logging_interval else None
        if log_at:
            self._write_log(pod)
        self._defer(self._watch(run.pod, timeout_at or None, log_at))

    def _stopped(self, ref: PodRef) -> NoReturn:
        """A stopping worker leaves a healthy pod to the retry. A cancelled task, or a last try, takes it along."""
        job = self.job
        if ref.keep_on_kill or (job.will_retry and task_state(job.ticket.request.owner) == "running"):
            raise AirflowException(f"The task was told to stop. Pod {ref.name} keeps running.")
        delete_pod(self.task.client, ref)
        raise AirflowException(f"The task was told to stop, and deleted pod {ref.name}.")

    def _write_log(self, pod: Any) -> None:
        ticket = self.job.ticket
        since = ticket.logged_until and pendulum.instance(ticket.logged_until)
        ticket.logged_until = self.output.write_log(pod, since)

    def _collect(self, run: Run, pod: Any, seen: Progress) -> None:
        assert seen.outcome is not None
        outcome, detail, result = seen.outcome, seen.detail, None
        if seen.started_at:
            self._write_log(pod)
        self.output.notify("on_pod_completion", pod=pod)
        self.output.notify("on_pod_teardown", pod=pod)
        try:
            result = self.output.read_xcom(pod) if seen.started_at and outcome is not Outcome.VANISHED else None
        except Exception as error:
            if outcome is Outcome.SUCCEEDED:
                outcome, detail = Outcome.FAILED, f"The pod succeeded, but its XCom cannot be read: {error}"
        self.job.ticket.result = result
        self._note_exit(seen)
        self._end(run, outcome, detail, seen.since)

    def _note_exit(self, seen: Progress) -> None:
        if seen.outcome is not Outcome.VANISHED and seen.exit_code in self.task.skip_on_exit_code:
            self.job.ticket.failure = "skip"

    def _await_stop(self, run: Run) -> None:
        """Return only when the run's container is known to have ended."""
        pod = self._read(run) if run.pod else None
        if pod is None or run.pod is None:
            return
        if progress(pod, self.task.base_container_name).outcome is None:
            if pod.metadata.deletion_timestamp is None:
                delete_pod(self.task.client, run.pod.model_copy(update={"uid": pod.metadata.uid}))
            if self._read(run) is not None:
                self._defer(self._watch(run.pod))
        elif pod.metadata.deletion_timestamp is None:
            self.output.clean_up(pod, self.job.ticket.result)

    def _conclude(self, run: Run) -> bool:
        """True if the job is done. Raises if this try has failed; otherwise the job is queued again."""
        job, ticket = self.job, self.job.ticket
        succeeded = run.outcome is Outcome.SUCCEEDED and ticket.failure != "skip"
        if succeeded:
            job.report(run)
        self._await_stop(run)
        if succeeded:
            if run.ended_at and run.ended_at > ticket.remaining.deadline:
                self._tell_late()
            job.log_receipt()
            return True
        failure, ticket.failure, ticket.logged_until = ticket.failure, "fail", None
        self.log.warning("Run %s: %s", run.number, run.detail)
        ticket.false_starts = ticket.false_starts + 1 if run.outcome is Outcome.NOT_STARTED else 0
        if 0 < ticket.false_starts < MOST_FALSE_STARTS:
            job.report(run, again=self._elsewhere(run))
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
        if any(pool.fits(job.gpus) and (site.name, pool.name) not in avoid for site in sites for pool in site.pools):
            return replace(job, not_before=now, avoid=avoid)
        return replace(job, not_before=now + COOL_OFF, avoid=self.job.ticket.request.job.avoid)

    def _tell_late(self) -> None:
        job = self.job.ticket.remaining
        self.job.tell_at_risk(f"Job {job.id} will not have finished by its deadline, {format_instant(job.deadline)}.")

    def _watch(self, ref: PodRef, *alarms: datetime | None, **options: Any) -> Watch:
        ticket = self.job.ticket
        deadline = None if ticket.told_at_risk or self.job.was_cleared else ticket.remaining.deadline
        if deadline and deadline <= utcnow():
            self._tell_late()
            deadline = None
        return Watch(
            job_id=ticket.request.job.id,
            owner=ticket.request.owner,
            pod=ref,
            poll_seconds=self.task.poll_interval,
            wake_at=min(filter(None, (*alarms, deadline)), default=None),
            **options,
        )

    def _defer(self, watch: Watch) -> NoReturn:
        self.job.save()
        self.task.defer(trigger=PodTrigger(watch.model_dump(mode="json")), method_name="resume")
