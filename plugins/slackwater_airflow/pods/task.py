"""What the runner needs of `ShiftedPodOperator`. It is declared here because the operator imports the runner."""

from collections.abc import Mapping
from typing import Any

from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator

from slackwater_airflow.operators.base import JobOperator

OVERRIDABLE = (
    "annotations",
    "arguments",
    "cmds",
    "configmaps",
    "container_resources",
    "env_from",
    "env_vars",
    "image",
    "image_pull_secrets",
    "labels",
    "namespace",
    "node_selector",
    "pod_template_dict",
    "pod_template_file",
    "priority_class_name",
    "runtime_class_name",
    "secrets",
    "service_account_name",
    "volume_mounts",
    "volumes",
)
"""The arguments that `site_overrides` may set."""


class WorkerStopped(BaseException):
    """Breaks out of following a pod's log. Not an Exception, so that no retry loop on the way swallows it."""


class PodTask(JobOperator, KubernetesPodOperator):
    """The base of `ShiftedPodOperator`, which sets and documents these attributes."""

    site_overrides: Mapping[str, Mapping[str, Any]] | None
    reserve_retry: bool
    checkpoint: str | None
    interruptible: bool
    _pending_seconds: int | None
    _following_log: bool
