"""The teardown task of a `CheapWindowSensor`."""

from typing import Any

from airflow.sdk import BaseOperator, Context

from slackwater.times import utcnow


class ReleaseWindowOperator(BaseOperator):
    """Frees a sensor's GPUs, and issues the receipt with the real end. `CheapWindowSensor.release()` makes one.

    :param sensor_task_id: The sensor whose job has ended.
    """

    ui_color = "#bfe3de"

    def __init__(self, *, sensor_task_id: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sensor_task_id = sensor_task_id

    def execute(self, context: Context) -> None:
        from slackwater.jobs import Outcome
        from slackwater.wording import describe_receipt
        from slackwater_airflow import runtime
        from slackwater_airflow.ticket import Report

        ti: Any = context["ti"]
        index = ti.map_index if ti.map_index is not None and ti.map_index >= 0 else None
        failed = ", ".join(
            key for key, state in self._states(ti, self._work(), index).items() if "failed" in str(state)
        )
        outcome, detail = (Outcome.FAILED, f"These tasks failed: {failed}.") if failed else (Outcome.SUCCEEDED, "")
        ledger = runtime.open_ledger()
        for key in self._states(ti, [self.sensor_task_id], index):
            sensor_index = -1 if key == self.sensor_task_id else int(key.rpartition("_")[2])
            for report in Report.left_by(ti.dag_id, ti.run_id, self.sensor_task_id, sensor_index):
                run = report.run if report.run.outcome else report.run.ended(outcome, utcnow(), detail)
                ledger.report(report.request, run, report.again)
                if receipt := ledger.receipt(report.request.job.id):
                    self.log.info("%s", describe_receipt(receipt))

    def _work(self) -> list[str]:
        return sorted(self.upstream_task_ids - {self.sensor_task_id})

    @staticmethod
    def _states(ti: Any, task_ids: list[str], index: int | None) -> dict[str, Any]:
        """Airflow's states by task id, which ends in `_N` for a mapped task."""
        if not task_ids:
            return {}
        found = ti.get_task_states(dag_id=ti.dag_id, run_ids=[ti.run_id], task_ids=task_ids, map_index=index)
        return dict(found.get(ti.run_id, {}))
