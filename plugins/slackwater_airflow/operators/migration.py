"""The tasks of slackwater_migrate_endpoint that run pods."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from slackwater_airflow.execution import runtime
from slackwater_airflow.execution.kpo import SerialPodOperator

if TYPE_CHECKING:
    from slackwater.batch.ledger import Ledger
    from slackwater.endpoints.migration.driver import MigrationDriver, StepAttempt
    from slackwater.endpoints.migration.protocol import StepResult
    from slackwater.kube.objects import Cluster

POD_START_SECONDS = 300


class StepPodOperator(SerialPodOperator):
    """Runs each step of a migration as a pod, in the cluster that the step acts on."""

    template_fields: Sequence[str] = ()
    ui_color = "#9fd3cb"

    def __init__(self, **kwargs: Any) -> None:
        settings: dict[str, Any] = {
            "deferrable": False,
            "durable": False,  # Steps can be repeated, and the fence ends whatever an earlier try left.
            "on_finish_action": "keep_pod",
            "startup_timeout_seconds": POD_START_SECONDS,
            "startup_check_interval_seconds": 1,
            "log_pod_spec_on_failure": False,
        }
        super().__init__(**settings | kwargs)
        self._current: tuple[Cluster, StepAttempt] | None = None

    def driver(self, context: Context) -> "MigrationDriver":
        """The driver of this DAG run's migration."""
        from slackwater.endpoints.migration.driver import MigrationDriver
        from slackwater.endpoints.migration.opening import migration_id

        ledger = runtime.open_ledger()
        own = migration_id(self.dag_id, str(context["run_id"]))
        return MigrationDriver(ledger, own, lambda attempt: self.run_step(ledger, attempt, context), runtime.cluster_of)

    def run_step(self, ledger: "Ledger", attempt: "StepAttempt", context: Context) -> "StepResult":
        from slackwater.endpoints.migration import step_pods
        from slackwater.endpoints.migration.protocol import StepResult
        from slackwater.errors import SlackwaterError

        if self.was_killed:
            raise AirflowFailException("The task was stopped.")
        namespace = ledger.config.fleet.own_pods.namespace
        try:
            cluster, manifest = self._prepare(ledger, attempt)
            step_pods.fence(cluster, namespace, attempt.migration_id)
        except SlackwaterError as error:
            return StepResult(status="error", detail=f"{attempt.step.site}: {error}")
        failure = "Its pod ended without an answer."
        try:
            self.run_pod(manifest, context)
        except Exception as error:  # A step that fails, and every way in which a pod can be lost.
            failure = f"Its pod gave no answer. {' '.join(str(error).split())[:300]}"
        answer = None
        with suppress(SlackwaterError):
            answer = self._answer(cluster, namespace)
            if attempt.is_wanted():
                step_pods.fence(cluster, namespace, attempt.migration_id)
        if self.was_killed:
            raise AirflowFailException("The task was stopped.")
        return answer or StepResult(status="error", detail=failure)

    def _prepare(self, ledger: "Ledger", attempt: "StepAttempt") -> "tuple[Cluster, dict[str, Any]]":
        """Point the operator at the step's cluster, and return that with the step's pod."""
        from slackwater.endpoints.migration.step_pods import step_pod

        site, own = ledger.config.fleet.site(attempt.step.site), ledger.config.fleet.own_pods
        cluster = runtime.cluster_of(site)
        self.kubernetes_conn_id, self.cluster_context = site.kubernetes_conn_id, site.cluster_context
        seconds = int(attempt.time_allowed.total_seconds()) + POD_START_SECONDS
        manifest = step_pod(own, attempt.migration_id, attempt.step.name, seconds, attempt.order.variables())
        self._current = cluster, attempt
        return cluster, manifest

    def on_pod_created(self, namespace: str, name: str) -> None:
        from slackwater.endpoints.migration.step_pods import open_gate

        assert self._current is not None
        cluster, attempt = self._current
        if not attempt.is_wanted():
            self.delete_last_pod()
            raise AirflowFailException("Another process has taken the migration over.")
        open_gate(cluster, namespace, name)

    def _answer(self, cluster: "Cluster", namespace: str) -> "StepResult | None":
        from pydantic import ValidationError

        from slackwater.endpoints.migration.protocol import StepResult
        from slackwater.endpoints.migration.step_pods import ending
        from slackwater.kube.objects import POD

        name = self.last_pod_name
        ended = ending(cluster.get(POD, name, namespace)) if name else None
        try:
            return StepResult.model_validate_json(ended.get("message", "")) if ended else None
        except ValidationError:
            return None


class MigrationStageOperator(StepPodOperator):
    """Takes the run's migration through the stage that its task id names."""

    def execute(self, context: Context) -> None:
        from slackwater.endpoints.migration.driver import has_turned_back

        if has_turned_back(migration := self.driver(context).advance(self.task_id)):
            raise AirflowFailException(f"The migration is being rolled back. {migration.outcome}")


class SettleMigrationOperator(StepPodOperator):
    """Leaves the run's migration fully moved or fully rolled back, whatever became of the tasks before it."""

    def execute(self, context: Context) -> str:
        from slackwater.endpoints.migration.driver import has_turned_back, summary_of

        driver = self.driver(context)
        if not driver.exists():
            if context["ti"].xcom_pull("begin", key="plan"):
                raise AirflowSkipException("No migration was begun, and none was meant to be.")
            raise AirflowFailException("No migration was begun. The log of the task begin says why.")
        migration = driver.settle("The run failed, was cancelled, or was not approved.")
        if has_turned_back(migration):
            raise AirflowFailException(summary_of(migration))
        self.log.info("%s", summary_of(migration))
        return summary_of(migration)
