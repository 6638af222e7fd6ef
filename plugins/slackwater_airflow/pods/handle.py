"""A task's hold on the workload of its run: read it, wait for it, record what happens to it, and remove it."""

from datetime import datetime, timedelta
from typing import Any, NoReturn

from slackwater.batch.jobs import Run, RunOutcome, WorkloadRef, speed_at
from slackwater.batch.workloads.finding import is_kept, open_workload
from slackwater.batch.workloads.workload import Observation, Workload
from slackwater.common.redaction import masked
from slackwater.common.times import utcnow
from slackwater.kube import JOB_LABEL, RUN_LABEL
from slackwater.kube.api import ClusterError
from slackwater_airflow.execution import kpo
from slackwater_airflow.execution.runtime import ClusterAccess
from slackwater_airflow.execution.task_job import TaskJob
from slackwater_airflow.pods.builder import WorkloadBuilder
from slackwater_airflow.pods.output import WorkloadOutput
from slackwater_airflow.pods.task import PodTask
from slackwater_airflow.triggers.pod import PodTrigger, WatchedWorkload

CREATE_TIMEOUT = timedelta(seconds=90)
"""An API server gives up on a request after a minute. Until then, an unanswered one may still make its workload."""
LOG_SECONDS = 300
"""The default `logging_interval` of a workload that is not a single pod."""


class WorkloadHandle:
    """Where the cluster cannot be reached, its methods defer the task until it can."""

    def __init__(self, operator: PodTask, job: TaskJob, builder: WorkloadBuilder) -> None:
        self.task, self.log, self.job, self.builder = operator, operator.log, job, builder
        self.output = WorkloadOutput(operator, job)

    @property
    def pending_timeout(self) -> timedelta:
        return timedelta(seconds=self.task._pending_seconds or 0) or self.job.policy.batch.pending_timeout

    def duration(self, run: Run) -> timedelta:
        left = self.job.state.remaining
        return left.duration / speed_at(left, self.job.fleet, run.placement.site, run.placement.pool)

    def push_xcoms(self) -> None:
        if (run := self.job.state.run) and run.pod and not self.job.was_cleared:
            placement = self.job.placement_xcom(run)
            for key, value in (
                ("placement", placement),
                ("pod_name", run.pod.name),
                ("pod_namespace", run.pod.namespace),
            ):
                self.job.ti.xcom_push(key, value)

    def update(self, run: Run, **changes: Any) -> Run:
        """Store and report these changes, if they are any."""
        if (changed := run.model_copy(update=changes)) != run:
            self.job.state.run = changed
            self.job.report(changed)
        return changed

    def end(self, run: Run, outcome: RunOutcome, detail: str, at: datetime | None = None) -> Run:
        """Store the outcome. The ledger hears of it once the workload is known to have stopped."""
        self.job.state.run = run = run.ended(outcome, at or utcnow(), masked(detail, self.task.checkpoint))
        self.job.save()
        return run

    def workload(self, ref: WorkloadRef) -> Workload:
        self.builder.connect(ClusterAccess.to(ref))
        return open_workload(kpo.client(self.task), ref)

    def read(self, run: Run) -> Observation | None:
        assert run.pod is not None
        try:
            seen = self.workload(run.pod).observe()
        except ClusterError as error:
            self.await_cluster(run.pod, error)
        settled_at = (self.job.state.asked_at or run.placement.start) + CREATE_TIMEOUT
        if seen is None and run.pod.uid is None and utcnow() < settled_at:
            self.defer(self.watch(run.pod, settled_at, may_appear=True))
        labels = seen.labels if seen else {}
        ours = (labels.get(JOB_LABEL), labels.get(RUN_LABEL)) == (self.job.state.request.job.id, str(run.number))
        return seen if ours or run.pod.uid else None

    def await_cluster(self, ref: WorkloadRef, error: ClusterError) -> NoReturn:
        self.log.warning("%s Nothing else starts until %s %s is accounted for.", error, ref.noun, ref.name)
        self.defer(self.watch(ref, until_reachable=True))

    def await_stop(self, run: Run) -> None:
        """Return only when the run's containers are known to have ended, and `on_finish_action` has been applied."""
        ref, seen = run.pod, self.read(run) if run.pod else None
        if seen is None or ref is None:
            return
        if ref.is_pod and seen.progress.outcome:
            if not seen.is_deleted:
                self.output.clean_up(seen.lead, self.job.state.result, quietly=run.was_interrupted)
        elif not (seen.is_idle and is_kept(seen.labels, run.outcome is RunOutcome.SUCCEEDED)):
            if seen.progress.outcome:
                self.output.stop_sidecars(seen.pods)
            try:
                self.workload(ref).delete(seen.uid)
            except ClusterError as error:
                if error.is_refusal:
                    raise
                self.await_cluster(ref, error)
            if self.read(run) is not None:
                self.defer(self.watch(ref))

    def watch(self, ref: WorkloadRef, *wake_times: datetime | None, **options: Any) -> WatchedWorkload:
        state = self.job.state
        deadline = None if state.told_at_risk or self.job.was_cleared else state.request.job.deadline
        if deadline and deadline <= utcnow():
            self.job.warn_late()
            deadline = None
        return WatchedWorkload(
            job_id=state.request.job.id,
            owner=state.request.owner,
            pod=ref,
            poll_seconds=self.task.poll_interval,
            read_progress=self.task.interruptible,
            wake_at=min(filter(None, (*wake_times, deadline)), default=None),
            admitted_at=state.admitted_at,
            log=None if ref.is_pod else state.log_cursor,
            log_seconds=(self.task.logging_interval or LOG_SECONDS) if self.task.get_logs else None,
            **options,
        )

    def defer(self, watch: WatchedWorkload) -> NoReturn:
        self.job.save()
        self.task.defer(trigger=PodTrigger(watch.model_dump(mode="json")), method_name="resume")
