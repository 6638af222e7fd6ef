"""Plans a job from the form or the API. The demo has no cluster, so the job **only waits** for its duration."""

from typing import Any

from airflow.providers.standard.sensors.time_delta import WaitSensor
from airflow.sdk import DAG, Context, task

from slackwater.common.times import parse_duration
from slackwater_airflow import CheapWindowSensor
from slackwater_airflow.dags import check_submission, form_params
from slackwater_airflow.operators.submitted import SubmittedJob

SAMPLE = {"image": "example/embed:1", "duration": "1m", "deadline": "15m"}


class SubmittedSensor(SubmittedJob, CheapWindowSensor):
    template_fields = (*CheapWindowSensor.template_fields, "checked")

    def resume(self, context: Context, event: dict[str, Any] | None) -> dict[str, Any]:
        self.take_fields(context)
        return super().resume(context, event)


class PretendWork(WaitSensor):
    def execute(self, context: Context) -> None:
        self.time_to_wait = parse_duration(context["ti"].xcom_pull("check", key="duration"))
        super().execute(context)


params = form_params()
for name, value in SAMPLE.items():
    params[name].value = value

with DAG(dag_id="slackwater_submit_job", schedule=None, params=params, tags=["slackwater"], doc_md=__doc__):
    checked: Any = task(task_id="check", multiple_outputs=True)(check_submission)()
    run = SubmittedSensor(
        task_id="run", learn=False, checked=checked, duration=checked["duration"], deadline=checked["deadline"]
    )
    run >> PretendWork(task_id="work", time_to_wait=0, deferrable=True) >> run.release()
