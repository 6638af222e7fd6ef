"""Holds a nightly task until the best window before 08:00, and frees its GPUs when it ends."""

from datetime import timedelta

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG

from slackwater_airflow import CheapWindowSensor

with DAG(dag_id="gated_training", schedule="0 17 * * *", doc_md=__doc__):
    wait = CheapWindowSensor(
        task_id="wait",
        duration=timedelta(hours=2),
        deadline='{{ macros.slackwater.next_time(dag_run.run_after, "08:00", "America/Chicago") }}',
        gpus=4,
        home="texas",
    )
    train = BashOperator(task_id="train", bash_command="python train.py")
    wait >> train >> wait.release()
