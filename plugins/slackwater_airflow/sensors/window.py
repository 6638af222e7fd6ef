"""A gate that opens when a job's reservation is due."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseSensorOperator, Context
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from slackwater.common.times import utcnow
from slackwater_airflow.operators.base import JobOperator
from slackwater_airflow.operators.release import ReleaseWindowOperator

if TYPE_CHECKING:
    from slackwater_airflow.execution.task_job import TaskJob


class CheapWindowSensor(JobOperator, BaseSensorOperator):
    """Waits in the triggerer for the best window before `deadline`, and reserves GPUs for the tasks after it.

    It takes the arguments of `JobOperator`; `gpus` defaults to 1. Its XCom is the placement: `site`, `pool`,
    `start`, `end`, `reason` and `job`. The deadline bounds the wait, so a sensor's `timeout` does not apply.
    """

    template_fields: Sequence[str] = JobOperator.template_fields
    ui_color = "#bfe3de"

    def __init__(self, *, deferrable: bool = True, **kwargs: Any) -> None:
        """`deferrable` is accepted as on other sensors, but this one always defers."""
        super().__init__(**kwargs)

    def release(self, task_id: str | None = None, **kwargs: Any) -> ReleaseWindowOperator:
        """A teardown task that frees the GPUs and reports the real end: `wait >> work >> wait.release()`.

        For a mapped sensor, which has no such method, write `CheapWindowSensor.release(wait)`.
        """
        name = task_id or f"release_{self.task_id.rpartition('.')[2]}"
        place = {"dag": self.get_dag(), "task_group": self.task_group}
        release = ReleaseWindowOperator(task_id=name, sensor_task_id=self.task_id, **place | kwargs)
        release.as_teardown(setups=self)
        return release

    def execute(self, context: Context) -> dict[str, Any]:
        return self.resume(context, None)

    def resume(self, context: Context, event: dict[str, Any] | None) -> dict[str, Any]:
        from slackwater_airflow.execution.task_job import TaskJob

        job = TaskJob(self, context)
        try:
            self._load_or_begin(job)
            run = job.claim_or_defer(event).model_copy(update={"started_at": utcnow()})
        except AirflowFailException as error:
            if self.soft_fail or self.never_fail:
                raise AirflowSkipException(str(error)) from None
            raise
        job.state.run = run
        job.report(run)
        return job.placement_xcom(run)

    def _load_or_begin(self, job: "TaskJob") -> None:
        from slackwater.batch.jobs import RunOutcome

        known = job.load()
        if known and (run := job.state.run):
            if job.was_cleared:
                job.report(run.ended(RunOutcome.CANCELLED, utcnow(), "The task was cleared.", verified=False))
            else:  # An earlier try claimed the GPUs and died before it let anything start.
                unused = run.model_copy(update={"started_at": None}).ended(RunOutcome.NOT_STARTED, utcnow())
                job.report(unused, again=job.state.remaining)
        if not known or job.was_cleared:
            job.begin(
                lambda name, now: replace(self._as_job(name, now, job.fleet, 1), starts_pod=False),
                self._release_task_id(),
            )

    def _release_task_id(self) -> str | None:
        ours = (task for task in self.dag.tasks if getattr(task, "sensor_task_id", None) == self.task_id)
        return next((task.task_id for task in ours), None)
