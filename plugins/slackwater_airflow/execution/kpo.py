"""Every use of KubernetesPodOperator's undocumented parts, and of other internals of the cncf.kubernetes provider.

Other modules use only the operator's documented arguments and `KubernetesHook`. tests/provider/test_kpo_contract.py
checks what this module relies on, and `make test-lowest` runs it on the oldest supported provider.
"""

import json
import logging
from collections.abc import Mapping
from typing import Any

from airflow.providers.cncf.kubernetes.backcompat.backwards_compat_converters import convert_image_pull_secrets
from airflow.providers.cncf.kubernetes.callbacks import ExecutionMode
from airflow.providers.cncf.kubernetes.decorators.kubernetes import _KubernetesDecoratedOperator
from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.providers.cncf.kubernetes.pod_generator import PodGenerator
from airflow.providers.cncf.kubernetes.utils.container import container_is_running
from airflow.providers.cncf.kubernetes.utils.pod_manager import EMPTY_XCOM_RESULT
from airflow.providers.cncf.kubernetes.utils.xcom_sidecar import PodDefaults
from airflow.sdk import Context
from kubernetes.client import ApiClient, CoreV1Api, V1Pod

_A_YEAR = 365 * 86400
FunctionPodOperator = _KubernetesDecoratedOperator
"""The operator of `@task.kubernetes`. Its `execute` puts the function in `cmds` and `env_vars`, then calls the next."""


def client(task: KubernetesPodOperator) -> CoreV1Api:
    """The operator's cached client, of whose creation its `callbacks` are told."""
    return task.client


def reset_clients(task: KubernetesPodOperator) -> None:
    """Drop the cached hook, client and pod manager, so that a changed connection takes effect."""
    for cached in ("hook", "client", "pod_manager"):
        vars(task).pop(cached, None)


def build_pod(task: KubernetesPodOperator, context: Context, arguments: Mapping[str, Any], dry_run: bool) -> Any:
    """Set these constructor arguments on the operator, and return the V1Pod that it would then create."""
    for name, value in arguments.items():
        setattr(task, name, value)
    task.image_pull_secrets = convert_image_pull_secrets(task.image_pull_secrets or [])
    # Muted, since the operator would log each pod that is only inspected, under a name that is never used.
    muted: Any = logging.Logger(__name__, logging.ERROR)
    log, task._cached_logger = task.log, muted
    try:
        return task.build_pod_request_obj(context, dry_run=dry_run)
    finally:
        task._cached_logger = log


def as_json(pod: Any) -> dict[str, Any]:
    manifest: Any = ApiClient().sanitize_for_serialization(pod)
    return dict(manifest)


def as_pod(manifest: dict[str, Any]) -> Any:
    """A V1Pod from its JSON form."""
    return PodGenerator.deserialize_model_dict(manifest)


def namespace(task: KubernetesPodOperator) -> str:
    """Where the operator creates a pod that names no namespace."""
    return str(task.hook.get_namespace() or task._incluster_namespace or "default")


def finish_action(task: KubernetesPodOperator) -> str:
    return str(task.on_finish_action.value)


def kill_action(task: KubernetesPodOperator) -> str:
    return str(task.on_kill_action.value)


def run_callbacks(task: KubernetesPodOperator, context: Context, method: str, **arguments: Any) -> None:
    """Call that method of each of the operator's `callbacks`."""
    for callback in task.callbacks:
        common = {"client": task.client, "mode": ExecutionMode.SYNC, "context": context, "operator": task}
        getattr(callback, method)(**arguments, **common)


def follow_logs(task: KubernetesPodOperator, pod: Any) -> None:
    """Stream the pod's logs into the task's until the main container ends."""
    task.await_init_containers_completion(pod)
    task.await_pod_completion(pod)


def copy_log(task: KubernetesPodOperator, pod: Any, container: str, since: Any) -> Any:
    """Copy the container's log after `since` into the task's, and return the time of its last line, if any."""
    style: Any = {name: getattr(task, name) for name in ("container_name_log_prefix_enabled", "log_formatter")}
    return task.pod_manager.fetch_container_logs(
        pod, container, follow=False, since_time=since, post_termination_timeout=_A_YEAR, **style
    ).last_log_time


def read_xcom(task: KubernetesPodOperator, pod: Any) -> Any:
    """Read the pod's XCom from its sidecar, and leave the sidecar running."""
    task.pod_manager.await_xcom_sidecar_container_start(pod=pod)
    text = task.pod_manager.extract_xcom_json(pod)
    return None if text.rstrip() == EMPTY_XCOM_RESULT else json.loads(text)


def stop_xcom_sidecar(task: KubernetesPodOperator, pod: Any) -> None:
    if task.do_xcom_push and container_is_running(pod, PodDefaults.SIDECAR_CONTAINER_NAME):
        task.pod_manager.extract_xcom_kill(pod)


def finish_pod(task: KubernetesPodOperator, context: Context, pod: Any, result: Any) -> None:
    """Apply `on_finish_action` and call the clean-up callbacks. Raises as the operator does if the pod failed."""
    if not task.do_xcom_push:
        pod = task.pod_manager.await_pod_completion(pod, task.is_istio_enabled(pod), task.base_container_name)
    task.post_complete_action(pod=pod, remote_pod=pod, context=context, result=result)


class SerialPodOperator(KubernetesPodOperator):
    """A KubernetesPodOperator that runs several pods in one task, one after another."""

    @property
    def was_killed(self) -> bool:
        return self._killed

    @property
    def last_pod_name(self) -> str | None:
        """The name of the pod that the latest `run_pod` created, if it did."""
        return self.pod.metadata.name if self.pod and self.pod.metadata else None

    def run_pod(self, manifest: dict[str, Any], context: Context) -> None:
        """Run a pod to its end, through the connection that the operator now names. Raises if it does not succeed."""
        reset_clients(self)
        self.pod = self.pod_request_obj = self.remote_pod = None
        self.pod_template_dict = manifest
        self.execute_sync(context)

    def on_pod_created(self, namespace: str, name: str) -> None:
        """Called before the wait for the pod to start. Raise to give the pod up."""

    def delete_last_pod(self) -> None:
        assert self.pod is not None
        self.pod_manager.delete_pod(self.pod)

    def get_or_create_pod(self, pod_request_obj: V1Pod, context: Context) -> V1Pod:
        self.pod = pod = super().get_or_create_pod(pod_request_obj, context)
        assert pod.metadata is not None
        self.on_pod_created(str(pod.metadata.namespace), str(pod.metadata.name))
        return pod

    def await_pod_start(self, pod: V1Pod) -> None:
        """Do not poll the namespace's events. The argument `log_events_on_startup` exists only from 10.25."""
        self.pod_manager.stop_watching_events = True
        super().await_pod_start(pod)

    def find_pod(self, namespace: str, context: Context, *, exclude_checked: bool = True) -> V1Pod | None:
        """Several pods carry this task's labels, so the current one is read by name."""
        return self.pod and self.pod_manager.read_pod(self.pod)
