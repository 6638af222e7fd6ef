"""Runs one container when and where it is cheapest. It may use only what `allow` in `policy.yaml` lists."""

from datetime import timedelta
from typing import Any

from airflow.sdk import DAG, task

from slackwater_airflow.dags import SubmittedPodOperator, check_submission, form_params

ARGUMENTS = "image cmds gpus duration max_runtime deadline home sites data_gb namespace service_account_name"

with DAG(
    dag_id="slackwater_submit_job",
    schedule=None,
    params=form_params(),
    max_active_runs=1000,
    tags=["slackwater"],
    doc_md=__doc__,
):
    # Only a store that is down makes the check try again.
    check = task(task_id="check", multiple_outputs=True, retries=30, retry_delay=timedelta(seconds=20))
    checked: Any = check(check_submission)()
    arguments = {name: checked[name] for name in ARGUMENTS.split()}
    SubmittedPodOperator(task_id="run", deferrable=True, learn=False, checked=checked, **arguments)
