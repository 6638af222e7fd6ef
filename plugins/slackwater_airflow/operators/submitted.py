"""The operator of slackwater_submit_job."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context
from kubernetes.client import models as k8s

from slackwater.batch.spec import ContainerSpec
from slackwater.common.times import parse_instant
from slackwater.errors import StoreUnavailableError
from slackwater_airflow.execution import credentials, runtime
from slackwater_airflow.operators.base import JobOperator
from slackwater_airflow.operators.pod import ShiftedPodOperator

if TYPE_CHECKING:
    from slackwater.batch.jobs import JobLabels
    from slackwater.config import Fleet
    from slackwater.planner.model import Job


class SubmittedJob(JobOperator):
    """Takes its job from a submission. A stored one gives the job its id, so that there can be no second.

    :param checked: The result of the check task: the job's fields, and the submission's id if it has one.
    """

    def __init__(self, *, checked: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.checked = checked
        self._is_first_try = False

    def take_fields(self, context: Context) -> dict[str, Any]:
        """Set the job's fields that this operator has, and return all of `checked` with its credentials."""
        withheld = credentials.withheld(self.checked)
        own = {*ContainerSpec.model_fields, "cmds"} & vars(self).keys()
        given = {name: value for name, value in self.checked.items() if name in ContainerSpec.model_fields} | withheld
        self._set_fields({name: value for name, value in given.items() if name in own})
        self._is_first_try = context["ti"].try_number <= 1
        return self.checked | withheld

    @property
    def job_labels(self) -> "JobLabels":
        from slackwater.batch.jobs import JobLabels

        return JobLabels.model_validate(self.checked)

    def _as_job(self, job_id: str, now: datetime, fleet: "Fleet", default_gpus: int) -> "Job":
        from slackwater.batch.intake.submitting import check_first_job

        if submission_id := self.checked.get("submission"):
            # A first try has had no job, so it need not be late for a store that is down.
            with suppress(*[StoreUnavailableError] if self._is_first_try else []):
                check_first_job(runtime.open_ledger(), submission_id)
            job_id, now = submission_id, parse_instant(self.checked["accepted_at"])
        return super()._as_job(job_id, now, fleet, default_gpus)


class SubmittedPodOperator(SubmittedJob, ShiftedPodOperator):
    """Runs a submission's container. Its variables, Secrets and volumes are added to those that the DAG gives."""

    template_fields: Sequence[str] = (*ShiftedPodOperator.template_fields, "checked")

    def resume(self, context: Context, event: dict[str, Any] | None) -> Any:
        checked = self.take_fields(context)
        # Of two variables with one name the later counts, so a sender cannot replace the DAG's.
        variables = [k8s.V1EnvVar(name=name, value=value) for name, value in checked.get("env", {}).items()]
        self.env_vars = [*variables, *self.env_vars]
        secrets = [
            k8s.V1EnvFromSource(secret_ref=k8s.V1SecretEnvSource(name=one)) for one in checked.get("secrets", ())
        ]
        self.env_from = [*secrets, *self.env_from]
        for number, volume in enumerate(checked.get("volumes", ())):
            name, read_only = f"submitted-{number}", volume["read_only"]
            claim = k8s.V1PersistentVolumeClaimVolumeSource(claim_name=volume["claim"], read_only=read_only)
            self.volumes = [*self.volumes, k8s.V1Volume(name=name, persistent_volume_claim=claim)]
            mount = k8s.V1VolumeMount(name=name, mount_path=volume["path"], read_only=read_only)
            self.volume_mounts = [*self.volume_mounts, mount]
        return super().resume(context, event)
