"""Logs, XCom, callbacks and clean-up, done by KubernetesPodOperator's own parts."""

from typing import Any

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowException, AirflowSkipException

from slackwater.kube.api import cluster_errors
from slackwater_airflow.execution import kpo
from slackwater_airflow.pods.task import PodTask


class PodOutput:
    """Handles what a pod produces. A failure to read its log or to clean up is logged, and fails no task."""

    def __init__(self, operator: PodTask, context: Context) -> None:
        self._task, self._context = operator, context
        self._log_written = False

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

    def write_log(self, pod: Any, since: Any = None) -> Any:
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
        if pod.status.phase not in ("Pending", "Running"):
            raise AirflowException("its XCom sidecar has already stopped")
        return kpo.read_xcom(task, pod)

    def clean_up(self, pod: Any, result: Any, quietly: bool) -> None:
        """Apply `on_finish_action` to a pod whose outcome is already stored. The sweep removes what this misses."""
        task = self._task
        try:
            kpo.stop_xcom_sidecar(task, pod)
        except Exception as error:
            task.log.warning("Stopping the XCom sidecar of pod %s failed: %s", pod.metadata.name, error)
        try:
            kpo.finish_pod(task, self._context, pod, result)
        except (AirflowException, AirflowSkipException) as error:
            (task.log.debug if quietly else task.log.info)("%s", error)
        except Exception as error:
            task.log.warning("Cleaning up pod %s failed: %s", pod.metadata.name, error)
