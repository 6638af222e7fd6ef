"""A KubernetesPodOperator that picks its own time, cluster and pool."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.sdk import Context

from slackwater.errors import InputError, suggest
from slackwater_airflow.execution.credentials import mask_in_logs
from slackwater_airflow.operators.base import POD_FIELDS, JobOperator, pop_fields, takes_fields, templated
from slackwater_airflow.pods.task import OVERRIDABLE, PodTask, WorkerStopped

if TYPE_CHECKING:
    from slackwater_airflow.pods.builder import WorkloadBuilder


class ShiftedPodOperator(PodTask):
    """Runs a pod when and where it is cheapest and cleanest before `deadline`.

    It takes all the fields of `TaskSpec`, and the arguments of `JobOperator` and `KubernetesPodOperator`. `gpus`
    defaults to what the pods ask for. With several `nodes`, the pod runs once on each as an Indexed Job.
    The wait for the reservation and for the pod to start is spent in the triggerer, and `execution_timeout` counts
    from the container's start. `deferrable` decides whether a worker follows the running pod; none follows an
    interruptible one.

    :param site_overrides: For each site, arguments that replace the operator's there, such as `image` or `volumes`.
    :param reserve_retry: Plan early enough, and hold the GPUs long enough, for one whole retry.
    :param startup_timeout_seconds: How long a scheduled pod may take to pull its image and start.
    :param schedule_timeout_seconds: How long a pod may wait for a node before the job is planned again.
        Default: the policy's `pending_timeout`.
    """

    template_fields: Sequence[str] = (
        *KubernetesPodOperator.template_fields,
        *JobOperator.template_fields,
        "service_account_name",
        "site_overrides",
        *templated(POD_FIELDS),
    )
    ui_color = "#9fd3cb"
    _overridable: Sequence[str] = OVERRIDABLE

    @takes_fields(POD_FIELDS)
    def __init__(
        self,
        *,
        site_overrides: Mapping[str, Mapping[str, Any]] | None = None,
        reserve_retry: bool = False,
        startup_timeout_seconds: int = 1200,
        schedule_timeout_seconds: int | None = None,
        **kwargs: Any,
    ) -> None:
        given = pop_fields(kwargs, POD_FIELDS)
        super().__init__(startup_timeout_seconds=startup_timeout_seconds, **kwargs)
        for site, arguments in site_overrides.items() if isinstance(site_overrides, Mapping) else ():
            if wrong := next((name for name in arguments if name not in self._overridable), None):
                raise InputError(f"site_overrides[{site!r}] cannot set {wrong!r}. {suggest(wrong, self._overridable)}")
        self.site_overrides = site_overrides
        self.reserve_retry = reserve_retry
        self._set_fields(given)
        self._pending_seconds = schedule_timeout_seconds
        self._following_log = False
        # For the serialized DAG, from which Airflow shows a task that has not run.
        if "{{" not in str(self.checkpoint):
            mask_in_logs(self.checkpoint)

    def _do_render_template_fields(self, *args: Any, **kwargs: Any) -> None:
        """Airflow stores the rendered fields before `execute`, and renders a mapped task through this alone."""
        super()._do_render_template_fields(*args, **kwargs)
        mask_in_logs(self.checkpoint)

    def execute(self, context: Context) -> Any:
        return self.resume(context, None)

    def resume(self, context: Context, event: dict[str, Any] | None) -> Any:
        from slackwater_airflow.pods.runner import WorkloadRunner

        return WorkloadRunner(self, context, self._builder).advance(event)

    @property
    def _builder(self) -> "type[WorkloadBuilder]":
        from slackwater_airflow.pods.pod_builder import PodBuilder

        return PodBuilder

    def on_kill(self) -> None:
        """Airflow calls this for a cancelled task and for a stopping worker alike, so the runner tells them apart."""
        if self._following_log:
            raise WorkerStopped
