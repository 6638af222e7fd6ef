"""Logs, XCom, callbacks and clean-up. For a single pod, KubernetesPodOperator's own parts do the work."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pendulum
from airflow.sdk.exceptions import AirflowException, AirflowSkipException

from slackwater.batch.contract import last_progress
from slackwater.batch.jobs import RunOutcome, WorkloadRef
from slackwater.batch.workloads.logs import log_tail, new_lines
from slackwater.batch.workloads.pod_group import main_container
from slackwater.batch.workloads.status import LogCursor, progress
from slackwater.batch.workloads.workload import Observation
from slackwater.kube.api import cluster_errors
from slackwater_airflow.execution import kpo
from slackwater_airflow.execution.task_job import TaskJob
from slackwater_airflow.pods.task import PodTask
from slackwater_airflow.triggers.log_buffer import unpacked

_FAILED_PODS, _FAILED_LINES = 8, 50


class WorkloadOutput:
    """Handles what a workload produces. A failure to read its log or to clean up is logged, and fails no task."""

    def __init__(self, operator: PodTask, job: TaskJob) -> None:
        self._task, self._job, self._context = operator, job, job.context
        self._log_written = False
        self.log_ended_at: float | None = None
        """When `follow_log` last returned, on the clock of `time.monotonic`."""

    def notify(self, step: str, **arguments: Any) -> None:
        """Call one step of the operator's `callbacks`."""
        kpo.run_callbacks(self._task, self._context, step, **arguments)

    def follow_log(self, pod: Any) -> None:
        """Stream logs until the main container ends. `WorkerStopped` and Airflow's timeout pass through."""
        task = self._task
        task._following_log = True
        try:
            with cluster_errors():
                kpo.follow_logs(task, pod)
            self._log_written = True
        except Exception as error:  # The pod's status decides the outcome, not its log.
            task.log.warning("Following the pod's log failed: %s", error)
        finally:
            task._following_log = False

    def take_over(self, event: dict[str, Any]) -> None:
        """Write the lines that the trigger has read, and go on from there."""
        state = self._job.state
        if event.get("log"):
            state.log_cursor = LogCursor.model_validate(event["log"])
        if event.get("lines"):
            self._write_lines(unpacked(event["lines"]))

    def collect(self, ref: WorkloadRef, seen: Observation) -> None:
        """Take the rest of an ended workload's log, its last progress line, and the last lines of its failed pods."""
        task, core = self._task, kpo.client(self._task)
        if seen.lead is not None:
            if seen.progress.started_at:
                self.copy_log(ref, seen)
            if task.interruptible and (saved := last_progress(log_tail(core, seen.lead, ref.container))):
                self._job.state.saved = saved
        others = [pod for pod in seen.pods if pod is not seen.lead and task.get_logs]
        failed = [
            pod for pod in others if progress(pod, main_container(pod, ref.container)).outcome is RunOutcome.FAILED
        ]
        for pod in failed[:_FAILED_PODS]:
            tail = log_tail(core, pod, ref.container, _FAILED_LINES)
            task.log.warning("Pod %s failed. The end of its log:\n%s", pod.metadata.name, tail)
        for step in ("on_pod_completion", "on_pod_teardown") if seen.lead is not None else ():
            self.notify(step, pod=seen.lead)

    def copy_log(self, ref: WorkloadRef, seen: Observation) -> None:
        """Copy what is new in the log into the task's."""
        state = self._job.state
        if ref.is_pod:
            state.logged_until = self._write_log(
                seen.lead, state.logged_until and pendulum.instance(state.logged_until)
            )
        else:
            self._write_lines(new_lines(kpo.client(self._task), seen.lead, ref.container, state.log_cursor))

    @contextmanager
    def to_the_end(self, ref: WorkloadRef, seen: Observation) -> Iterator[None]:
        """For a block that stops the workload: copy its log until it ends, if its pods are then deleted."""
        cursor, is_deleted = self._job.state.log_cursor, seen.lead is not None and not ref.is_pod
        lines = new_lines(kpo.client(self._task), seen.lead, ref.container, cursor, follow=True) if is_deleted else ()
        yield
        self._write_lines(lines)

    def _write_lines(self, lines: Iterable[str]) -> None:
        for line in lines:
            if (saved := last_progress(line)) is not None:
                self._job.state.saved = saved
            if self._task.get_logs:
                self._task.log.info("%s", line)

    def _write_log(self, pod: Any, since: Any) -> Any:
        """Copy what the pod has logged after `since`, and return the time of the last line."""
        task = self._task
        if self._log_written or not task.get_logs:
            return since
        wanted = task.container_logs
        names = [one.name for one in pod.spec.containers] if wanted is True else wanted
        times = [since] if since else []
        try:
            for name in [names] if isinstance(names, str) else names:
                if last := kpo.copy_log(task, pod, name, since):
                    times.append(last)
        except Exception as error:
            task.log.warning("Reading the pod's log failed: %s", error)
        return max(times, default=None)

    def read_xcom(self, pod: Any) -> Any:
        """The pod's XCom. Its sidecar runs until `clean_up`, in case the worker dies before saving the value."""
        task = self._task
        if not task.do_xcom_push:
            return None
        if pod is None or pod.status.phase not in ("Pending", "Running"):
            raise AirflowException("its XCom sidecar has already stopped")
        return kpo.read_xcom(task, pod)

    def stop_sidecars(self, pods: Iterable[Any]) -> None:
        for pod in pods:
            try:
                kpo.stop_xcom_sidecar(self._task, pod)
            except Exception as error:
                self._task.log.warning("Stopping the XCom sidecar of pod %s failed: %s", pod.metadata.name, error)

    def clean_up(self, pod: Any, result: Any, quietly: bool) -> None:
        """Apply `on_finish_action` to a pod whose outcome is already stored. The sweep removes what this misses."""
        task = self._task
        self.stop_sidecars([pod])
        try:
            kpo.finish_pod(task, self._context, pod, result)
        except (AirflowException, AirflowSkipException) as error:
            (task.log.debug if quietly else task.log.info)("%s", error)
        except Exception as error:
            task.log.warning("Cleaning up pod %s failed: %s", pod.metadata.name, error)
