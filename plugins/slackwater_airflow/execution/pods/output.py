"""Logs, XCom, callbacks and clean-up, done by KubernetesPodOperator's own parts."""

import json
from typing import Any

from airflow.providers.cncf.kubernetes.callbacks import ExecutionMode
from airflow.providers.cncf.kubernetes.utils.container import container_is_running
from airflow.providers.cncf.kubernetes.utils.pod_manager import EMPTY_XCOM_RESULT
from airflow.providers.cncf.kubernetes.utils.xcom_sidecar import PodDefaults
from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowException, AirflowSkipException

from slackwater.kube.api import cluster_errors
from slackwater_airflow.operators.pod import ShiftedPodOperator

_A_YEAR = 365 * 86400


class Output:
    def __init__(self, operator: ShiftedPodOperator, context: Context) -> None:
        self._task, self._context = operator, context
        self._log_written = False

    def notify(self, step: str, **arguments: Any) -> None:
        """Call one step of the operator's `callbacks`."""
        task = self._task
        for callback in task.callbacks:
            common = {"client": task.client, "mode": ExecutionMode.SYNC, "context": self._context, "operator": task}
            getattr(callback, step)(**arguments, **common)

    def follow_log(self, pod: Any) -> None:
        """Returns when the main container ends. `WorkerStopped` and Airflow's timeout pass through."""
        task = self._task
        task._following_log = True
        try:
            with cluster_errors():
                task.await_init_containers_completion(pod)
                task.await_pod_completion(pod)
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
        style: Any = {name: getattr(task, name) for name in ("container_name_log_prefix_enabled", "log_formatter")}
        times = [since] if since else []
        try:
            for name in [names] if isinstance(names, str) else names:
                status = task.pod_manager.fetch_container_logs(
                    pod, name, follow=False, since_time=since, post_termination_timeout=_A_YEAR, **style
                )
                times += [status.last_log_time] if status.last_log_time else []
        except Exception as error:
            task.log.warning("Reading the pod's log failed: %s", error)
        return max(times, default=None)

    def read_xcom(self, pod: Any) -> Any:
        """Leaves the sidecar running until `clean_up`, so that a worker may die before the value is stored."""
        task = self._task
        if not task.do_xcom_push:
            return None
        if pod.status.phase not in ("Pending", "Running"):
            raise AirflowException("its XCom sidecar has already stopped")
        task.pod_manager.await_xcom_sidecar_container_start(pod=pod)
        text = task.pod_manager.extract_xcom_json(pod)
        return None if text.rstrip() == EMPTY_XCOM_RESULT else json.loads(text)

    def clean_up(self, pod: Any, result: Any, quietly: bool) -> None:
        """Apply `on_finish_action` to a pod whose outcome is already stored. The sweep removes what this misses."""
        task = self._task
        try:
            if task.do_xcom_push and container_is_running(pod, PodDefaults.SIDECAR_CONTAINER_NAME):
                task.pod_manager.extract_xcom_kill(pod)
        except Exception as error:
            task.log.warning("Stopping the XCom sidecar of pod %s failed: %s", pod.metadata.name, error)
        try:
            if not task.do_xcom_push:
                pod = task.pod_manager.await_pod_completion(pod, task.is_istio_enabled(pod), task.base_container_name)
            task.post_complete_action(pod=pod, remote_pod=pod, context=self._context, result=result)
        except (AirflowException, AirflowSkipException) as error:
            (task.log.debug if quietly else task.log.info)("%s", error)
        except Exception as error:
            task.log.warning("Cleaning up pod %s failed: %s", pod.metadata.name, error)
