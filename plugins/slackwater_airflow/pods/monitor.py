"""One run's workload, from its creation until it is known to have stopped. Each step resumes from the task state."""

import time
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NoReturn

from airflow.sdk.exceptions import AirflowException, AirflowTaskTimeout

from slackwater.batch.jobs import Run, RunOutcome, WorkloadRef, speed_at
from slackwater.batch.workloads.finding import is_kept, open_workload
from slackwater.batch.workloads.status import GONE, LogCursor, WorkloadProgress, WorkloadStage
from slackwater.batch.workloads.workload import Observation, Workload
from slackwater.common.redaction import masked
from slackwater.common.times import format_duration, parse_instant, utcnow
from slackwater.kube import JOB_LABEL, QUEUE_LABEL, RUN_LABEL
from slackwater.kube.api import ClusterError
from slackwater.kube.objects import Manifest
from slackwater_airflow.execution import kpo
from slackwater_airflow.execution.orphans import task_instance_state
from slackwater_airflow.execution.runtime import ClusterAccess
from slackwater_airflow.execution.task_job import TaskJob
from slackwater_airflow.pods.builder import WorkloadBuilder
from slackwater_airflow.pods.output import WorkloadOutput
from slackwater_airflow.pods.task import PodTask, WorkerStopped
from slackwater_airflow.triggers.pod import PROGRESS, PodTrigger, WatchedWorkload

CREATE_TIMEOUT = timedelta(seconds=90)
"""An API server gives up on a request after a minute. Until then, an unanswered one may still make its workload."""
ADMISSION_LAG = timedelta(seconds=3)
"""Kueue holds back every new workload, so one counts as waiting only after this long."""
SHORTEST_STAY, LONGEST_STAY = timedelta(minutes=2), timedelta(minutes=30)
"""The bounds on the time before a workload's place in Kueue's queue is weighed against the other pools."""
_EXIT_OUTCOMES = (RunOutcome.SUCCEEDED, RunOutcome.FAILED)
_AT_ONCE = timedelta(0)
_XCOM_READS = 3
_STATUS_LAG_SECONDS = 15
"""How long a worker waits for the pod's status after its log has ended, before it leaves that to the triggerer."""


class WorkloadMonitor:
    """Creates, watches and stops the workload of a run, deferring the task while it waits."""

    def __init__(self, operator: PodTask, job: TaskJob, builder: WorkloadBuilder) -> None:
        self.task, self.log, self.job, self.builder = operator, operator.log, job, builder
        self.output = WorkloadOutput(operator, job)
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
        self._create(run, *self.builder.for_run(state.request, asked, run, *found))

    def _retry_creation(self, run: Run) -> bool:
        """Repeat a creation that a network fault may have delayed. It is idempotent, since the name is the same."""
        job, ref = self.job, run.pod
        found = job.fleet.find(run.placement.site, run.placement.pool)
        if ref is None or ref.uid or not found:
            return False
        manifest, _ = self.builder.for_run(job.state.request, job.state.remaining, run, *found)
        manifest["metadata"] |= {"name": ref.name, "namespace": ref.namespace}
        self._create(run, manifest, ref)
        return True

    def _create(self, run: Run, manifest: Manifest, ref: WorkloadRef) -> None:
        is_first, self.job.state.asked_at = run.pod is None, utcnow()
        run = self._update(run, pod=ref)
        self.push_xcoms()
        self.output, self._log_ended_at = WorkloadOutput(self.task, self.job), None
        try:
            made = self._workload(ref).create(manifest)
        except ClusterError as error:
            if error.is_refusal and is_first:
                detail = f"The {ref.noun} was refused. {error}"
                self.end(run.model_copy(update={"pod": None}), RunOutcome.FAILED, detail)
            else:
                self.log.warning("Whether the %s was created is not known yet. %s", ref.noun, error)
            return
        self.log.info("Created %s %s/%s at %s.", ref.noun, ref.namespace, ref.name, run.placement.site)
        self._adopt(run, made["metadata"]["uid"], made["metadata"]["labels"].get(QUEUE_LABEL))
        if ref.is_pod and self.task.callbacks:
            self.output.notify("on_pod_creation", pod=kpo.as_pod(made))

    def _adopt(self, run: Run, uid: str, queue: str | None) -> Run:
        """Store the workload's uid, which also says that what it owns has been created."""
        assert run.pod is not None
        confirmed = run.pod.model_copy(update={"uid": uid, "queue": queue})
        try:
            self._workload(run.pod).create_dependents(uid)
        except ClusterError as error:
            if not error.is_refusal:
                self._defer(self._watch(run.pod, until_reachable=True))
            return self.end(self._update(run, pod=confirmed), RunOutcome.FAILED, f"Its Service was refused. {error}")
        return self._update(run, pod=confirmed)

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

    def _workload(self, ref: WorkloadRef) -> Workload:
        self.builder.connect(ClusterAccess.to(ref))
        return open_workload(kpo.client(self.task), ref)

    def _read(self, run: Run) -> Observation | None:
        assert run.pod is not None
        try:
            seen = self._workload(run.pod).observe()
        except ClusterError as error:
            self._await_cluster(run.pod, error)
        settled_at = (self.job.state.asked_at or run.placement.start) + CREATE_TIMEOUT
        if seen is None and run.pod.uid is None and utcnow() < settled_at:
            self._defer(self._watch(run.pod, settled_at, may_appear=True))
        labels = seen.labels if seen else {}
        ours = (labels.get(JOB_LABEL), labels.get(RUN_LABEL)) == (self.job.state.request.job.id, str(run.number))
        return seen if ours or run.pod.uid else None

    def _await_cluster(self, ref: WorkloadRef, error: ClusterError) -> NoReturn:
        self.log.warning("%s Nothing else starts until %s %s is accounted for.", error, ref.noun, ref.name)
        self._defer(self._watch(ref, until_reachable=True))

    def follow(self, run: Run, event: dict[str, Any]) -> None:
        state = self.job.state
        if event.get("absent_after_cut") and self._retry_creation(run):
            return
        if event.get("saved") is not None:
            state.saved = event["saved"]
        if event.get("log"):
            state.log_cursor = LogCursor.model_validate(event["log"])
        seen, now = self._read(run), utcnow()
        last = PROGRESS.validate_python(event["progress"]) if event.get("progress") else GONE
        if seen is None:
            self._missing(run, last)
            return
        assert run.pod is not None
        if last.stage is WorkloadStage.ENDED and not (run.pod.is_pod or seen.progress.outcome):
            seen = replace(seen, progress=last)  # The pod that showed it has gone since.
        if (
            run.pod.uid is None
            and seen.uid
            and (run := self._adopt(run, seen.uid, seen.labels.get(QUEUE_LABEL))).outcome
        ):
            return
        was_queued, run = run.queued, self._note_progress(run, seen, event, now)
        if seen.progress.outcome:
            self._collect(run, seen, last)
        elif was_queued and (reason := self.job.stop_reason()):
            self.end(run, RunOutcome.PAUSED, reason)
        elif seen.progress.stage is WorkloadStage.QUEUED:
            self._queued(run, seen.progress, now)
        else:
            self._on_nodes(run, seen, now)

    def _note_progress(self, run: Run, seen: Observation, event: dict[str, Any], now: datetime) -> Run:
        state, progress = self.job.state, seen.progress
        if progress.outcome not in (RunOutcome.FAILED, RunOutcome.VANISHED):
            state.run_try = self.job.ti.try_number
        if event and seen.lead:
            self.output.notify("on_operator_resuming", pod=seen.lead, event=event)
        if run.queued and progress.stage is not WorkloadStage.QUEUED:
            state.admitted_at, run = now, self._update(run, queued=None)
        if progress.started_at and not run.started_at:
            run = self._update(run, started_at=progress.started_at)
            if seen.lead:
                self.output.notify("on_pod_starting", pod=seen.lead)
        return run

    def _missing(self, run: Run, last: WorkloadProgress) -> None:
        """End a run whose workload does not exist. `last` is the trigger's last view of it."""
        run = run.model_copy(update={"started_at": run.started_at or last.started_at})
        assert run.pod is not None
        if last.stage is WorkloadStage.ENDED and last.outcome is RunOutcome.SUCCEEDED and self.task.do_xcom_push:
            self.end(run, RunOutcome.VANISHED, "The pod succeeded, but was deleted before its XCom was read.")
        elif last.stage is WorkloadStage.ENDED:
            self._finish(run, self._verdict(run, last, last))
        elif run.pod.uid is None:
            self.end(run, RunOutcome.NOT_STARTED, f"The {run.pod.noun} was never created.")
        else:
            gone = replace(GONE, detail=f"The {run.pod.noun} is gone, and nobody saw it finish.")
            self._finish(run, self._verdict(run, gone, last))

    def _verdict(self, run: Run, ended: WorkloadProgress, last: WorkloadProgress) -> WorkloadProgress:
        """Tell a pause or a preemption from the failure that it looks like."""
        assert run.pod is not None
        found, vanished = (
            self.job.fleet.find(run.placement.site, run.placement.pool),
            ended.outcome is RunOutcome.VANISHED,
        )
        if (stopping := self.job.state.stopping) and (vanished or ended.detail.startswith("DeadlineExceeded")):
            return replace(ended, outcome=RunOutcome.PAUSED, detail=stopping)
        cause = last.disruption or ended.disruption
        if ended.outcome is RunOutcome.FAILED and not run.pod.is_pod and cause:  # A lost pod makes the others fail.
            return replace(ended, outcome=RunOutcome.PREEMPTED, detail=f"A pod was preempted. {cause}")
        if vanished and (cause or (found and found[1].purchase == "spot")):
            detail = f"The pod was preempted. {cause or 'Its spot node is gone.'}"
            return replace(ended, outcome=RunOutcome.PREEMPTED, detail=detail)
        return ended

    def _finish(self, run: Run, ended: WorkloadProgress) -> None:
        assert ended.outcome is not None
        if ended.outcome in _EXIT_OUTCOMES and ended.exit_code in self.task.skip_on_exit_code:
            self.job.state.failure = "skip"
        self.end(run, ended.outcome, ended.detail, ended.since)

    @property
    def _pending_timeout(self) -> timedelta:
        return timedelta(seconds=self.task._pending_seconds or 0) or self.job.policy.batch.pending_timeout

    def _queued(self, run: Run, progress: WorkloadProgress, now: datetime) -> None:
        """Keep the workload's place in Kueue's queue until another pool is the better way to be on time."""
        job, ref = self.job, run.pod
        assert ref is not None
        if run.started_at:
            self.end(run, RunOutcome.PREEMPTED, f"The {ref.noun} was suspended while it ran. {progress.detail}")
            return
        if (waited := now - (job.state.asked_at or now)) < ADMISSION_LAG:
            time.sleep(0.5)
            return
        reason = f"It waits in Kueue's queue {ref.queue}. {progress.detail}"
        if reason != run.queued:
            self.log.info("%s", reason)
        run, stay = self._update(run, queued=reason), job.time_in_queue()
        shortest = min(SHORTEST_STAY, self._pending_timeout)
        if stay == _AT_ONCE and waited >= shortest:
            self.end(run, RunOutcome.NOT_STARTED, f"It left Kueue's queue to be on time elsewhere. {progress.detail}")
            return
        last_start = job.state.request.job.deadline - self._duration(run)
        if now >= last_start:
            job.warn_at_risk(f"Job {job.state.request.job.id} will miss its deadline. {reason}")
        # Other jobs may take the room elsewhere, so it looks again when half the time is left.
        review_at = now + (LONGEST_STAY if stay is None else min(max(stay / 2, shortest / 2), LONGEST_STAY))
        others = {stage: _AT_ONCE for stage in WorkloadStage if stage is not WorkloadStage.QUEUED}
        wake_times = (review_at, last_start if now < last_start else None)
        self._defer(self._watch(ref, *wake_times, patience=others, until_stop=True, queued=progress.detail))

    def _on_nodes(self, run: Run, seen: Observation, now: datetime) -> None:
        """Give up the whole workload if one of its pods takes too long to get a node, or to start there."""
        ref, progress, pending = run.pod, seen.progress, self._pending_timeout
        assert ref is not None
        patience = {WorkloadStage.QUEUED: _AT_ONCE, WorkloadStage.UNSCHEDULED: pending}
        if not (run.started_at and ref.is_pod):
            patience[WorkloadStage.STARTING] = timedelta(seconds=self.task.startup_timeout_seconds)
        if not run.started_at:
            patience |= {WorkloadStage.CREATING: pending, WorkloadStage.RUNNING: _AT_ONCE}
        watch = self._watch(ref, patience=patience)
        if not watch.is_overdue(progress, now):
            return self._running(run, seen, patience) if run.started_at else self._defer(watch)
        if progress.stage is WorkloadStage.STARTING:
            self.end(run, RunOutcome.FAILED, f"The pod did not start. {progress.detail}")
        else:
            outcome = RunOutcome.PREEMPTED if run.started_at else RunOutcome.NOT_STARTED
            self.end(run, outcome, f"The pod found no node in {format_duration(pending)}. {progress.detail}")
        return None

    def _duration(self, run: Run) -> timedelta:
        left = self.job.state.remaining
        return left.duration / speed_at(left, self.job.fleet, run.placement.site, run.placement.pool)

    def _running(self, run: Run, seen: Observation, patience: dict[WorkloadStage, timedelta]) -> None:
        job, task, ref, now = self.job, self.task, run.pod, utcnow()
        assert ref is not None
        assert run.started_at is not None
        timeout_at = (
            task.execution_timeout and max(run.started_at, parse_instant(job.ti.start_date)) + task.execution_timeout
        )
        # A controller would replace a pod that stopped itself, so only a task's own pods enforce max_runtime.
        limit = None if ref.is_pod or ref.ranks else job.state.request.max_runtime
        if limit and now >= run.started_at + limit:
            self.end(run, RunOutcome.FAILED, f"The {ref.noun} was stopped at its max_runtime.")
            return
        if run.started_at + self._duration(run) > job.state.request.job.deadline:
            job.warn_late()
        try:
            if timeout_at and now >= timeout_at:
                raise AirflowTaskTimeout
            if ref.is_pod and not (task.deferrable or task.interruptible) and self._follow_in_worker(seen.lead):
                return
        except AirflowTaskTimeout:
            job.state.failure = "timeout"
            self.end(run, RunOutcome.FAILED, f"The {ref.noun} ran for longer than execution_timeout.")
            return
        except WorkerStopped:
            self._stopped(ref)
        log_at = now + timedelta(seconds=task.logging_interval) if task.logging_interval and ref.is_pod else None
        if log_at:
            self.output.copy_log(ref, seen)
        retry_at = self._pause_if_asked(ref, seen, now) if task.interruptible else None
        wake_times = (timeout_at or None, limit and run.started_at + limit, log_at, retry_at)
        may_stop = task.interruptible and not job.state.stopping
        self._defer(self._watch(ref, *(at or None for at in wake_times), patience=patience, until_stop=may_stop))

    def _follow_in_worker(self, pod: Any) -> bool:
        """Follow the log, then poll briefly for the final status. False when it is time to defer instead."""
        if self._log_ended_at is None:
            self.output.follow_log(pod)
            self._log_ended_at = time.monotonic()
        else:
            time.sleep(0.5)
        return time.monotonic() - self._log_ended_at < _STATUS_LAG_SECONDS

    def _pause_if_asked(self, ref: WorkloadRef, seen: Observation, now: datetime) -> datetime | None:
        """Pause the workload if the ledger asks for it. Returns when to try again if the cluster refused."""
        state = self.job.state
        if not state.stopping and (reason := self.job.stop_reason()):
            state.stopping = reason
            self.job.save()
            self.log.info("Pausing. %s", reason)
        try:
            if state.stopping:
                with self.output.to_the_end(ref, seen):
                    self._workload(ref).pause(seen, now)
        except ClusterError as error:
            self.log.warning("The %s could not be told to pause. %s", ref.noun, error)
            return now + timedelta(minutes=1)
        return None

    def _stopped(self, ref: WorkloadRef) -> NoReturn:
        """Fail the try after a kill. The pod is kept for the retry, unless the task was cancelled or has none left."""
        job = self.job
        if ref.keep_on_kill or (job.will_retry and task_instance_state(job.state.request.owner) == "running"):
            raise AirflowException(f"The task was told to stop. Pod {ref.name} keeps running.")
        self._workload(ref).delete(ref.uid)
        raise AirflowException(f"The task was told to stop, and deleted pod {ref.name}.")

    def _collect(self, run: Run, seen: Observation, last: WorkloadProgress) -> None:
        assert run.pod is not None
        self.output.collect(run.pod, seen)
        ended, result = self._verdict(run, seen.progress, last), None
        try:
            result = self._read_xcom(run, seen) if ended.started_at and ended.outcome in _EXIT_OUTCOMES else None
        except Exception as error:
            if ended.outcome is RunOutcome.SUCCEEDED:
                detail = f"The pod succeeded, but its XCom cannot be read: {error}"
                ended = replace(ended, outcome=RunOutcome.FAILED, detail=detail)
        self.job.state.result = masked(result, self.task.checkpoint)
        self._finish(run, ended)

    def _read_xcom(self, run: Run, seen: Observation) -> Any:
        """Read the XCom, with retries. If the cluster is unreachable the task defers, and the pod keeps the value."""
        tries_left = _XCOM_READS
        while True:
            try:
                return self.output.read_xcom(seen.lead)
            except Exception:
                if (again := self._read(run)) is None or not (tries_left := tries_left - 1):
                    raise
                seen = again

    def await_stop(self, run: Run) -> None:
        """Return only when the run's containers are known to have ended, and `on_finish_action` has been applied."""
        ref, seen = run.pod, self._read(run) if run.pod else None
        if seen is None or ref is None:
            return
        if ref.is_pod and seen.progress.outcome:
            if not seen.is_deleted:
                self.output.clean_up(seen.lead, self.job.state.result, quietly=run.was_interrupted)
        elif not (seen.is_idle and is_kept(seen.labels, run.outcome is RunOutcome.SUCCEEDED)):
            if seen.progress.outcome:
                self.output.stop_sidecars(seen.pods)
            try:
                self._workload(ref).delete(seen.uid)
            except ClusterError as error:
                if error.is_refusal:
                    raise
                self._await_cluster(ref, error)
            if self._read(run) is not None:
                self._defer(self._watch(ref))

    def _watch(self, ref: WorkloadRef, *wake_times: datetime | None, **options: Any) -> WatchedWorkload:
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
            show_log=self.task.get_logs,
            **options,
        )

    def _defer(self, watch: WatchedWorkload) -> NoReturn:
        self.job.save()
        self.task.defer(trigger=PodTrigger(watch.model_dump(mode="json")), method_name="resume")
