"""The teardown task of a `CheapWindowSensor`."""

from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator, Context

from slackwater.common.times import utcnow
from slackwater.errors import StoreUnavailableError

if TYPE_CHECKING:
    from slackwater_airflow.execution.task_state import PendingReport


class ReleaseWindowOperator(BaseOperator):
    """Frees a sensor's GPUs, and issues the receipt with the real end. `CheapWindowSensor.release()` makes one.

    :param sensor_task_id: The sensor whose job has ended.
    """

    ui_color = "#bfe3de"

    def __init__(self, *, sensor_task_id: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sensor_task_id = sensor_task_id

    def execute(self, context: Context) -> None:
        from slackwater.batch.receipts.wording import describe_receipt
        from slackwater_airflow.execution import outage, runtime
        from slackwater_airflow.execution.task_state import REPORTS_XCOM

        ti: Any = context["ti"]
        reports, ledger = self._reports(ti), runtime.open_ledger()
        try:
            for report in reports:
                ledger.report(report.request, report.run, report.again)
                if receipt := ledger.receipt(report.request.job.id):
                    self.log.info("%s", describe_receipt(receipt, ledger.config.fleet.currency))
        except StoreUnavailableError as error:
            self.log.warning("%s The sweep will record the end.", error)
            ti.xcom_push(REPORTS_XCOM, [report.model_dump(mode="json") for report in reports])
            for report in reports:
                outage.share_report(report)
        else:
            outage.publish(ledger)

    def _reports(self, ti: Any) -> list["PendingReport"]:
        """What the sensor reported, with its run now ended."""
        from slackwater.batch.jobs import RunOutcome
        from slackwater_airflow.execution.task_state import PendingReport

        index = ti.map_index if ti.map_index is not None and ti.map_index >= 0 else None
        work = {key: str(state).lower() for key, state in self._states(ti, self._work(), index).items()}
        outcome, detail = RunOutcome.SUCCEEDED, ""
        if failed := [key for key, state in work.items() if "failed" in state]:
            outcome, detail = RunOutcome.FAILED, f"These tasks failed: {', '.join(failed)}."
        elif work and all("skipped" in state for state in work.values()):
            outcome, detail = RunOutcome.CANCELLED, "The work was skipped."
        sensors = self._states(ti, [self.sensor_task_id], index)
        indexes = [-1 if key == self.sensor_task_id else int(key.rpartition("_")[2]) for key in sensors]
        return [
            one if one.run.outcome else one.model_copy(update={"run": one.run.ended(outcome, utcnow(), detail)})
            for at in indexes
            for one in PendingReport.left_by(ti.dag_id, ti.run_id, self.sensor_task_id, at)
        ]

    def _work(self) -> list[str]:
        return sorted(self.upstream_task_ids - {self.sensor_task_id})

    @staticmethod
    def _states(ti: Any, task_ids: list[str], index: int | None) -> dict[str, Any]:
        """Airflow's states by task id, which ends in `_N` for a mapped task."""
        if not task_ids:
            return {}
        found = ti.get_task_states(dag_id=ti.dag_id, run_ids=[ti.run_id], task_ids=task_ids, map_index=index)
        return dict(found.get(ti.run_id, {}))
