"""The operator of slackwater_submit_job."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context

from slackwater.batch.spec import ContainerSpec
from slackwater.common.times import parse_instant
from slackwater.errors import StoreUnavailableError
from slackwater_airflow.execution import credentials, runtime
from slackwater_airflow.operators.pod import ShiftedPodOperator

if TYPE_CHECKING:
    from slackwater.config import Fleet
    from slackwater.planner.model import Job


class SubmittedPodOperator(ShiftedPodOperator):
    """Gives a stored submission's job the submission's id, so that there can be no second.

    :param checked: The result of the check task: the job's fields, and the submission's id if it has one.
    """

    template_fields: Sequence[str] = (*ShiftedPodOperator.template_fields, "checked")

    def __init__(self, *, checked: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.checked = checked
        self._is_first_try = False

    def resume(self, context: Context, event: dict[str, Any] | None) -> Any:
        given = {name: value for name, value in self.checked.items() if name in ContainerSpec.model_fields}
        self._set_fields(given | credentials.withheld(self.checked))
        self._is_first_try = context["ti"].try_number <= 1
        return super().resume(context, event)

    def _as_job(self, job_id: str, now: datetime, fleet: "Fleet", default_gpus: int) -> "Job":
        from slackwater.batch.intake.submitting import check_first_job

        if submission_id := self.checked.get("submission"):
            # A first try has had no job, so it need not be late for a store that is down.
            with suppress(*[StoreUnavailableError] if self._is_first_try else []):
                check_first_job(runtime.open_ledger(), submission_id)
            job_id, now = submission_id, parse_instant(self.checked["accepted_at"])
        return super()._as_job(job_id, now, fleet, default_gpus)
