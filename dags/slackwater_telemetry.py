"""Reads the GPUs' power from each telemetry feed in `fleet.yaml`. One feed's failure stops no other."""

from datetime import timedelta

from airflow.sdk import DAG, task

from slackwater_airflow.dags import read_power

with DAG(dag_id="slackwater_telemetry", schedule="* * * * *", max_active_runs=1, tags=["slackwater"], doc_md=__doc__):
    task(task_id="read_power", execution_timeout=timedelta(minutes=10))(read_power)()
