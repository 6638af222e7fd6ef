"""Follow the workload of a run until its outcome is known. Each step resumes from the task state."""

import time
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NoReturn

from airflow.sdk.exceptions import AirflowException, AirflowTaskTimeout

from slackwater.batch.jobs import Run, RunOutcome, WorkloadRef
from slackwater.batch.workloads.status import GONE, WorkloadProgress, WorkloadStage
from slackwater.batch.workloads.workload import Observation
from slackwater.common.redaction import masked
from slackwater.common.times import format_duration, parse_instant, utcnow
from slackwater.kube import QUEUE_LABEL
from slackwater.kube.api import ClusterError
from slackwater_airflow.execution.orphans import task_instance_state
from slackwater_airflow.pods.admission import wait_in_queue
from slackwater_airflow.pods.handle import WorkloadHandle
from slackwater_airflow.pods.launcher import WorkloadLauncher
from slackwater_airflow.pods.task import WorkerStopped
from slackwater_airflow.triggers.pod import PROGRESS

_EXIT_OUTCOMES = (RunOutcome.SUCCEEDED, RunOutcome.FAILED)
_AT_ONCE = timedelta(0)
_XCOM_READS = 3
_STATUS_LAG_SECONDS = 15
"""How long a worker waits for the pod's status after its log has ended, before it leaves that to the triggerer."""


class WorkloadMonitor:
    """Each call of `follow` stores an outcome, defers the task, or returns to be called again."""

    def __init__(self, handle: WorkloadHandle) -> None:
        self.handle, self.task, self.log, self.job = handle, handle.task, handle.log, handle.job
        self._launcher = WorkloadLauncher(handle)

    def follow(self, run: Run, event: dict[str, Any]) -> None:
        state = self.job.state
        if event.get("absent_after_cut") and self._launcher.retry_creation(run):
            return
        if event.get("saved") is not None:
            state.saved = event["saved"]
        seen, now = self.handle.read(run), utcnow()
        last = PROGRESS.validate_python(event["progress"]) if event.get("progress") else GONE
        if seen is None:
            self._missing(run, last)
            return
        assert run.pod is not None
        if last.stage is WorkloadStage.ENDED and not (run.pod.is_pod or seen.progress.outcome):
            seen = replace(seen, progress=last)  # The pod that showed it has gone since.
        if run.pod.uid is None and seen.uid:
            run = self._launcher.adopt(run, seen.uid, seen.labels.get(QUEUE_LABEL))
        if run.outcome:
            return
        was_queued, run = run.queued, self._note_progress(run, seen, event, now)
        if seen.progress.outcome:
            self._collect(run, seen, last)
        elif was_queued and (reason := self.job.stop_reason()):
            self.handle.end(run, RunOutcome.PAUSED, reason)
        elif seen.progress.stage is WorkloadStage.QUEUED:
            wait_in_queue(self.handle, run, seen.progress, now)
        else:
            self._on_nodes(run, seen, now)

    def _note_progress(self, run: Run, seen: Observation, event: dict[str, Any], now: datetime) -> Run:
        state, progress = self.job.state, seen.progress
        if progress.outcome not in (RunOutcome.FAILED, RunOutcome.VANISHED):
            state.run_try = self.job.ti.try_number
        if event and seen.lead:
            self.handle.output.notify("on_operator_resuming", pod=seen.lead, event=event)
        if run.queued and progress.stage is not WorkloadStage.QUEUED:
            state.admitted_at, run = now, self.handle.update(run, queued=None)
        if progress.started_at and not run.started_at:
            run = self.handle.update(run, started_at=progress.started_at)
            if seen.lead:
                self.handle.output.notify("on_pod_starting", pod=seen.lead)
        return run

    def _missing(self, run: Run, last: WorkloadProgress) -> None:
        """End a run whose workload does not exist. `last` is the trigger's last view of it."""
        run = run.model_copy(update={"started_at": run.started_at or last.started_at})
        assert run.pod is not None
        if last.stage is WorkloadStage.ENDED and last.outcome is RunOutcome.SUCCEEDED and self.task.do_xcom_push:
            self.handle.end(run, RunOutcome.VANISHED, "The pod succeeded, but was deleted before its XCom was read.")
        elif last.stage is WorkloadStage.ENDED:
            self._finish(run, self._verdict(run, last, last))
        elif run.pod.uid is None:
            self.handle.end(run, RunOutcome.NOT_STARTED, f"The {run.pod.noun} was never created.")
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
        self.handle.end(run, ended.outcome, ended.detail, ended.since)

    def _on_nodes(self, run: Run, seen: Observation, now: datetime) -> None:
        """Give up the whole workload if one of its pods takes too long to get a node, or to start there."""
        ref, progress, pending = run.pod, seen.progress, self.handle.pending_timeout
        assert ref is not None
        patience = {WorkloadStage.QUEUED: _AT_ONCE, WorkloadStage.UNSCHEDULED: pending}
        if not (run.started_at and ref.is_pod):
            patience[WorkloadStage.STARTING] = timedelta(seconds=self.task.startup_timeout_seconds)
        if not run.started_at:
            patience |= {WorkloadStage.CREATING: pending, WorkloadStage.RUNNING: _AT_ONCE}
        watch = self.handle.watch(ref, patience=patience)
        if not watch.is_overdue(progress, now):
            return self._running(run, seen, patience) if run.started_at else self.handle.defer(watch)
        if progress.stage is WorkloadStage.STARTING:
            self.handle.end(run, RunOutcome.FAILED, f"The pod did not start. {progress.detail}")
        else:
            outcome = RunOutcome.PREEMPTED if run.started_at else RunOutcome.NOT_STARTED
            self.handle.end(run, outcome, f"The pod found no node in {format_duration(pending)}. {progress.detail}")
        return None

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
            self.handle.end(run, RunOutcome.FAILED, f"The {ref.noun} was stopped at its max_runtime.")
            return
        if run.started_at + self.handle.duration(run) > job.state.request.job.deadline:
            job.warn_late()
        try:
            if timeout_at and now >= timeout_at:
                raise AirflowTaskTimeout
            if ref.is_pod and not (task.deferrable or task.interruptible) and self._follow_in_worker(seen.lead):
                return
        except AirflowTaskTimeout:
            job.state.failure = "timeout"
            self.handle.end(run, RunOutcome.FAILED, f"The {ref.noun} ran for longer than execution_timeout.")
            return
        except WorkerStopped:
            self._stopped(ref)
        log_at = now + timedelta(seconds=task.logging_interval) if task.logging_interval and ref.is_pod else None
        if log_at or not (ref.is_pod or seen.lead is None):
            self.handle.output.copy_log(ref, seen)
        retry_at = self._pause_if_asked(ref, seen, now) if task.interruptible else None
        wake_times = (timeout_at or None, limit and run.started_at + limit, log_at, retry_at)
        may_stop = task.interruptible and not job.state.stopping
        self.handle.defer(
            self.handle.watch(ref, *(at or None for at in wake_times), patience=patience, until_stop=may_stop)
        )

    def _follow_in_worker(self, pod: Any) -> bool:
        """Follow the log, then poll briefly for the final status. False when it is time to defer instead."""
        output = self.handle.output
        if output.log_ended_at is None:
            output.follow_log(pod)
            output.log_ended_at = time.monotonic()
        else:
            time.sleep(0.5)
        return time.monotonic() - output.log_ended_at < _STATUS_LAG_SECONDS

    def _pause_if_asked(self, ref: WorkloadRef, seen: Observation, now: datetime) -> datetime | None:
        """Pause the workload if the ledger asks for it. Returns when to try again if the cluster refused."""
        state = self.job.state
        if not state.stopping and (reason := self.job.stop_reason()):
            state.stopping = reason
            self.job.save()
            self.log.info("Pausing. %s", reason)
        try:
            if state.stopping:
                with self.handle.output.to_the_end(ref, seen):
                    self.handle.workload(ref).pause(seen, now)
        except ClusterError as error:
            self.log.warning("The %s could not be told to pause. %s", ref.noun, error)
            return now + timedelta(minutes=1)
        return None

    def _stopped(self, ref: WorkloadRef) -> NoReturn:
        """Fail the try after a kill. The pod is kept for the retry, unless the task was cancelled or has none left."""
        job = self.job
        if ref.keep_on_kill or (job.will_retry and task_instance_state(job.state.request.owner) == "running"):
            raise AirflowException(f"The task was told to stop. Pod {ref.name} keeps running.")
        self.handle.workload(ref).delete(ref.uid)
        raise AirflowException(f"The task was told to stop, and deleted pod {ref.name}.")

    def _collect(self, run: Run, seen: Observation, last: WorkloadProgress) -> None:
        assert run.pod is not None
        self.handle.output.collect(run.pod, seen)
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
                return self.handle.output.read_xcom(seen.lead)
            except Exception:
                if (again := self.handle.read(run)) is None or not (tries_left := tries_left - 1):
                    raise
                seen = again
