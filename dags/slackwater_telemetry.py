"""Reads the GPUs' power from each telemetry feed in `fleet.yaml`. One feed's failure stops no other."""

from datetime import timedelta

from airflow.sdk import DAG, task

from slackwater_airflow.tasks import core

with DAG(dag_id="slackwater_telemetry", schedule="* * * * *", max_active_runs=1, tags=["slackwater"], doc_md=__doc__):
    task(execution_timeout=timedelta(minutes=10))(core.read_power)()
