"""Keeps the EnergySignal objects and the nodes' power labels current in every cluster."""

from datetime import timedelta

from airflow.sdk import DAG, task

from slackwater_airflow.dags import publish_signals

with DAG(dag_id="slackwater_publish", schedule="* * * * *", max_active_runs=1, tags=["slackwater"], doc_md=__doc__):
    task(task_id="publish", execution_timeout=timedelta(minutes=10))(publish_signals)()
