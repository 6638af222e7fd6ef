"""An operator for a Job, JobSet, PyTorchJob or RayJob that picks its own time, cluster and pool."""

import inspect
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator

from slackwater.errors import InputError
from slackwater_airflow.operators.pod import ShiftedPodOperator

if TYPE_CHECKING:
    from slackwater_airflow.pods.builder import WorkloadBuilder

_SHARED = {
    *("kubernetes_conn_id", "cluster_context", "config_file", "in_cluster", "namespace", "base_container_name"),
    *(
        "get_logs",
        "logging_interval",
        "poll_interval",
        "deferrable",
        "skip_on_exit_code",
        "on_finish_action",
        "on_kill_action",
    ),
    *("startup_timeout_seconds", "schedule_timeout_seconds", "kwargs"),
}
_IN_THE_MANIFEST = {"gpus", "nodes", *inspect.signature(KubernetesPodOperator.__init__).parameters} - _SHARED


class ShiftedWorkloadOperator(ShiftedPodOperator):
    """Creates a Kubernetes workload when and where it is cheapest and cleanest before `deadline`, and follows it.

    It takes the arguments of `ShiftedPodOperator`, except those that describe a pod.

    :param manifest: A dict, YAML text, or a YAML or JSON file beside the DAG. Templates in it are rendered.
    """

    template_fields: Sequence[str] = (*ShiftedPodOperator.template_fields, "manifest")
    template_fields_renderers = {"manifest": "yaml"}  # noqa: RUF012
    _overridable: Sequence[str] = ("manifest", "namespace")

    def __init__(self, *, manifest: Any, **kwargs: Any) -> None:
        shared = kwargs.get("default_args") or {}
        if wrong := sorted(name for name in kwargs.keys() & _IN_THE_MANIFEST if kwargs[name] != shared.get(name)):
            raise InputError(f"ShiftedWorkloadOperator takes no {', '.join(wrong)}. The manifest describes the pods.")
        super().__init__(**kwargs)
        self.manifest = os.fspath(manifest) if isinstance(manifest, os.PathLike) else manifest
        self.gpus = self.nodes = None
        self.do_xcom_push, self.callbacks = False, []
        if isinstance(manifest, dict | str) and "{{" not in str(manifest) and "{%" not in str(manifest):
            from slackwater.batch.workloads.manifests import is_file_name, read_manifest

            if not is_file_name(manifest):
                read_manifest(manifest)

    @property
    def _builder(self) -> "type[WorkloadBuilder]":
        from slackwater_airflow.pods.manifest_builder import ManifestBuilder

        return ManifestBuilder
