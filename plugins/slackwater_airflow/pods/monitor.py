"""One run's pod, from its creation until it is known to have stopped. Each step resumes from the task state."""

import time
from datetime import datetime, timedelta
from typing import Any, NoReturn

import pendulum
from airflow.sdk.exceptions import AirflowException, AirflowTaskTimeout

from slackwater.batch.contract import last_progress
from slackwater.batch.jobs import PodRef, Run, RunOutcome, speed_at
from slackwater.batch.workloads.pods import PodProgress, PodStage, delete_pod, halt_pod, log_tail, progress, read_pod
from slackwater.common.redaction import masked
from slackwater.common.times import format_duration, parse_instant, utcnow
from slackwater.kube import JOB_LABEL, RUN_LABEL
from slackwater.kube.api import TIMEOUT, ClusterError, cluster_errors
from slackwater_airflow.execution import kpo
from slackwater_airflow.execution.orphans import task_instance_state
from slackwater_airflow.execution.runtime import ClusterAccess
from slackwater_airflow.execution.task_job import TaskJob
from slackwater_airflow.pods.manifest import PodBuilder
from slackwater_airflow.pods.output import PodOutput
from slackwater_airflow.pods.task import PodTask, WorkerStopped
from slackwater_airflow.triggers.pod import PROGRESS, PodTrigger, WatchedPod

CREATE_TIMEOUT = timedelta(seconds=90)
"""An API server gives up on a request after a minute. Until then, an unanswered one may still make its pod."""
_EXIT_OUTCOMES = (RunOutcome.SUCCEEDED, RunOutcome.FAILED)
_XCOM_READS = 3
_STATUS_LAG_SECONDS = 15
"""How long a worker waits for the pod's status after its log has ended, before it leaves that to the triggerer."""


class PodMonitor:
    """Creates, watches and stops the pod of a run, deferring the task while it waits."""

    def __init__(self, operator: PodTask, job: TaskJob, builder: PodBuilder) -> None:
        self.task, self.log, self.job, self.builder = operator, operator.log, job, builder
        self.output = PodOutput(operator, job.context)
        self._log_ended_at: float | None = None

    def launch(self, run: Run) -> None:
        job, state = self.job, self.job.state
        asked, found = state.remaining, job.fleet.find(run.placement.site, run.placement.pool)
        try:
            cause = self.builder.why_unusable(found[0], asked.home, asked.sites) if found else "it has left the fleet"
        except ClusterError as error:
            cause = str(error).rstrip(".")
        if cause or not found:
            self.end(run, RunOutcome.NOT_STARTED, f"Site {run.placement.site} cannot be used: {cause}.")
            return
        if cause := self.builder.conflict(asked, *found):  # The fleet or the task has changed while it waited.
            self.end(run, RunOutcome.NOT_STARTED, f"Pool {run.placement.site}/{run.placement.pool} {cause}.")
            return
        manifest, ref = self.builder.for_run(
            state.request, run.number, *found, left=asked, node=run.node, input_site=run.input_site
        )
        self.output.notify("on_pod_manifest_created", pod_request=manifest)
        ref = ref.model_copy(update={"name": manifest.metadata.name, "namespace": manifest.metadata.namespace})
        self._create(run, ref, manifest)

    def _retry_creation(self, run: Run) -> bool:
        """Repeat a creation that a network fault may have delayed. It is idempotent, since the name is the same."""
        job, ref = self.job, run.pod
        found = job.fleet.find(run.placement.site, run.placement.pool)
        if ref is None or ref.uid or not found:
            return False
        manifest, _ = self.builder.for_run(
            job.state.request, run.number, *found, left=job.state.remaining, node=run.node, input_site=run.input_site
        )
        self.output.notify("on_pod_manifest_created", pod_request=manifest)
        manifest.metadata.name, manifest.metadata.namespace = ref.name, ref.namespace
        self.builder.connect(ClusterAccess.to(ref))
        self._create(run, ref, manifest)
        return True

    def _create(self, run: Run, ref: PodRef, manifest: Any) -> None:
        is_first, self.job.state.asked_at = run.pod is None, utcnow()
        run = self._update(run, pod=ref)
        self.push_xcoms()
        self.output, self._log_ended_at = PodOutput(self.task, self.job.context), None
        try:
            with cluster_errors():
                pod: Any = kpo.client(self.task).create_namespaced_pod(
                    ref.namespace, manifest, _request_timeout=TIMEOUT
                )
        except ClusterError as error:
            if error.is_refusal and is_first:
                self.end(run.model_copy(update={"pod": None}), RunOutcome.FAILED, f"The pod was refused. {error}")
            else:
                self.log.warning("Whether the pod was created is not known yet. %s", error)
            return
        self._update(run, pod=ref.model_copy(update={"uid": pod.metadata.uid}))
        self.log.info("Created pod %s/%s at %s.", ref.namespace, ref.name, run.placement.site)
        self.output.notify("on_pod_creation", pod=pod)

    def push_xcoms(self) -> None:
        if (run := self.job.state.run) and run.pod and not self.job.was_cleared:
            placement = self.job.placement_xcom(run)
            for key, value in (
                ("placement", placement),
                ("pod_name", run.pod.name),
                ("pod_namespace", run.pod.namespace),
            ):
                self.job.ti.xcom_push(key, value)

    def _update(self, run: Run, **changes: Any) -> Run:
        self.job.state.run = run = run.model_copy(update=changes)
        self.job.report(run)
        return run

    def end(self, run: Run, outcome: RunOutcome, detail: str, at: datetime | None = None) -> Run:
        """Store the outcome. The ledger hears of it once the pod is known to have stopped."""
        self.job.state.run = run = run.ended(outcome, at or utcnow(), masked(detail, self.task.checkpoint))
        self.job.save()
        return run

    def _read(self, run: Run) -> Any:
        assert run.pod is not None
        self.builder.connect(ClusterAccess.to(run.pod))
        try:
            pod: Any = read_pod(kpo.client(self.task), run.pod)
        except ClusterError as error:
            self._await_cluster(run.pod, error)
        settled_at = (self.job.state.asked_at or run.placement.start) + CREATE_TIMEOUT
        if pod is None and run.pod.uid is None and utcnow() < settled_at:
            self._defer(self._watch(run.pod, settled_at, may_appear=True))
        labels = (pod and pod.metadata.labels) or {}
        ours = (labels.get(JOB_LABEL), labels.get(RUN_LABEL)) == (self.job.state.request.job.id, str(run.number))
        return pod if ours or run.pod.uid else None

    def _await_cluster(self, ref: PodRef, error: ClusterError) -> NoReturn:
        self.log.warning("%s Nothing else starts until pod %s is accounted for.", error, ref.name)
        self._defer(self._watch(ref, until_reachable=True))

    def follow(self, run: Run, event: dict[str, Any]) -> None:
        job, task = self.job, self.task
        if event.get("absent_after_cut") and self._retry_creation(run):
            return
        if event.get("saved") is not None:
            job.state.saved = event["saved"]
        pod, now = self._read(run), utcnow()
        seen = progress(pod, task.base_container_name)
        if pod is None:
            self._missing(run, PROGRESS.validate_python(event["progress"]) if event.get("progress") else seen, seen)
            return
        assert run.pod is not None
        if seen.outcome not in (RunOutcome.FAILED, RunOutcome.VANISHED):
            job.state.run_try = job.ti.try_number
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
        elif seen.stage is PodStage.RUNNING:
            self._running(run, pod, now)
        else:
            self._starting(run, seen, now)

    def _missing(self, run: Run, last: PodProgress, gone: PodProgress) -> None:
        """End a run whose pod does not exist. `last` is the trigger's last view of it."""
        run = run.model_copy(update={"started_at": run.started_at or last.started_at})
        if last.stage is PodStage.ENDED and last.outcome:
            lost = last.outcome is RunOutcome.SUCCEEDED and self.task.do_xcom_push
            detail = "The pod succeeded, but was deleted before its XCom was read." if lost else last.detail
            self._note_exit(last, last.outcome)
            self.end(run, RunOutcome.VANISHED if lost else last.outcome, detail, last.since)
        elif run.pod and run.pod.uid is None:
            self.end(run, RunOutcome.NOT_STARTED, "The pod was never created.")
        elif last.disruption or self._is_on_spot(run):
            self.end(run, RunOutcome.PREEMPTED, f"The pod was preempted. {last.disruption or 'Its spot node is gone.'}")
        else:
            self.end(run, RunOutcome.VANISHED, gone.detail)

    def _is_on_spot(self, run: Run) -> bool:
        found = self.job.fleet.find(run.placement.site, run.placement.pool)
        return found is not None and found[1].purchase == "spot"

    def _starting(self, run: Run, seen: PodProgress, now: datetime) -> None:
        task = self.task
        pending = timedelta(seconds=task._pending_seconds or 0) or self.job.policy.batch.pending_timeout
        patience = {PodStage.UNSCHEDULED: pending, PodStage.STARTING: timedelta(seconds=task.startup_timeout_seconds)}
        assert run.pod is not None
        watch = self._watch(run.pod, patience=patience | {PodStage.RUNNING: timedelta(0)})
        if not watch.is_overdue(seen, now):
            self._defer(watch)
        if seen.stage is PodStage.UNSCHEDULED:
            self.end(run, RunOutcome.NOT_STARTED, f"The pod found no node in {format_duration(pending)}. {seen.detail}")
        else:
            self.end(run, RunOutcome.FAILED, f"The pod did not start. {seen.detail}")

    def _running(self, run: Run, pod: Any, now: datetime) -> None:
        job, task = self.job, self.task
        assert run.pod is not None
        assert run.started_at is not None
        began = max(run.started_at, parse_instant(job.ti.start_date))
        timeout_at = task.execution_timeout and began + task.execution_timeout
        speed = speed_at(job.state.remaining, job.fleet, run.placement.site, run.placement.pool)
        if run.started_at + job.state.remaining.duration / speed > job.state.request.job.deadline:
            self.job.warn_late()
        try:
            if timeout_at and now >= timeout_at:
                raise AirflowTaskTimeout
            if not task.deferrable and not task.interruptible and self._follow_in_worker(pod):
                return
        except AirflowTaskTimeout:
            job.state.failure = "timeout"
            self.end(run, RunOutcome.FAILED, "The pod ran for longer than execution_timeout.")
            return
        except WorkerStopped:
            self._stopped(run.pod)
        log_at = now + timedelta(seconds=task.logging_interval) if task.logging_interval else None
        if log_at:
            self._write_log(pod)
        retry_at = self._pause_if_asked(run.pod, pod, now) if task.interruptible else None
        may_stop = task.interruptible and not job.state.stopping
        self._defer(self._watch(run.pod, timeout_at or None, log_at, retry_at, until_stop=may_stop))

    def _follow_in_worker(self, pod: Any) -> bool:
        """Follow the log, then poll briefly for the final status. False when it is time to defer instead."""
        if self._log_ended_at is None:
            self.output.follow_log(pod)
            self._log_ended_at = time.monotonic()
        else:
            time.sleep(0.5)
        return time.monotonic() - self._log_ended_at < _STATUS_LAG_SECONDS

    def _pause_if_asked(self, ref: PodRef, pod: Any, now: datetime) -> datetime | None:
        """Pause the pod if the ledger asks for it. Returns when to try again if the cluster did not accept that."""
        state = self.job.state
        if not state.stopping and (reason := self.job.stop_reason()):
            state.stopping = reason
            self.job.save()
            self.log.info("Pausing. %s", reason)
        try:
            if state.stopping:
                halt_pod(kpo.client(self.task), ref, pod, now)
        except ClusterError as error:
            self.log.warning("The pod could not be told to pause. %s", error)
            return now + timedelta(minutes=1)
        return None

    def _stopped(self, ref: PodRef) -> NoReturn:
        """Fail the try after a kill. The pod is kept for the retry, unless the task was cancelled or has none left."""
        job = self.job
        if ref.keep_on_kill or (job.will_retry and task_instance_state(job.state.request.owner) == "running"):
            raise AirflowException(f"The task was told to stop. Pod {ref.name} keeps running.")
        delete_pod(kpo.client(self.task), ref)
        raise AirflowException(f"The task was told to stop, and deleted pod {ref.name}.")

    def _write_log(self, pod: Any) -> None:
        state = self.job.state
        since = state.logged_until and pendulum.instance(state.logged_until)
        state.logged_until = self.output.write_log(pod, since)

    def _collect(self, run: Run, pod: Any, seen: PodProgress) -> None:
        assert seen.outcome is not None
        outcome, detail, result = seen.outcome, seen.detail, None
        if seen.started_at:
            self._write_log(pod)
        if self.task.interruptible and run.pod and (saved := last_progress(log_tail(kpo.client(self.task), run.pod))):
            self.job.state.saved = saved
        if self.job.state.stopping and detail.startswith("DeadlineExceeded"):
            outcome, detail = RunOutcome.PAUSED, self.job.state.stopping
        self.output.notify("on_pod_completion", pod=pod)
        self.output.notify("on_pod_teardown", pod=pod)
        try:
            result = self._read_xcom(run, pod) if seen.started_at and outcome in _EXIT_OUTCOMES else None
        except Exception as error:
            if outcome is RunOutcome.SUCCEEDED:
                outcome, detail = RunOutcome.FAILED, f"The pod succeeded, but its XCom cannot be read: {error}"
        self.job.state.result = masked(result, self.task.checkpoint)
        self._note_exit(seen, outcome)
        self.end(run, outcome, detail, seen.since)

    def _read_xcom(self, run: Run, pod: Any) -> Any:
        """Read the XCom, with retries. If the cluster is unreachable the task defers, and the pod keeps the value."""
        tries_left = _XCOM_READS
        while True:
            try:
                return self.output.read_xcom(pod)
            except Exception:
                if (pod := self._read(run)) is None or not (tries_left := tries_left - 1):
                    raise

    def _note_exit(self, seen: PodProgress, outcome: RunOutcome) -> None:
        if outcome in _EXIT_OUTCOMES and seen.exit_code in self.task.skip_on_exit_code:
            self.job.state.failure = "skip"

    def await_stop(self, run: Run) -> None:
        """Return only when the run's container is known to have ended."""
        pod = self._read(run) if run.pod else None
        if pod is None or run.pod is None:
            return
        if progress(pod, self.task.base_container_name).outcome is None:
            if pod.metadata.deletion_timestamp is None:
                try:
                    delete_pod(kpo.client(self.task), run.pod.model_copy(update={"uid": pod.metadata.uid}))
                except ClusterError as error:
                    if error.is_refusal:
                        raise
                    self._await_cluster(run.pod, error)
            if self._read(run) is not None:
                self._defer(self._watch(run.pod))
        elif pod.metadata.deletion_timestamp is None:
            self.output.clean_up(pod, self.job.state.result, quietly=run.was_interrupted)

    def _watch(self, ref: PodRef, *wake_times: datetime | None, **options: Any) -> WatchedPod:
        state = self.job.state
        deadline = None if state.told_at_risk or self.job.was_cleared else state.request.job.deadline
        if deadline and deadline <= utcnow():
            self.job.warn_late()
            deadline = None
        return WatchedPod(
            job_id=state.request.job.id,
            owner=state.request.owner,
            pod=ref,
            poll_seconds=self.task.poll_interval,
            read_progress=self.task.interruptible,
            wake_at=min(filter(None, (*wake_times, deadline)), default=None),
            **options,
        )

    def _defer(self, watch: WatchedPod) -> NoReturn:
        self.job.save()
        self.task.defer(trigger=PodTrigger(watch.model_dump(mode="json")), method_name="resume")
