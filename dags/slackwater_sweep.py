"""Frees the reservations and pods of tasks that are gone, and reconciles the ledger with each cluster."""

from datetime import timedelta

from airflow.sdk import DAG, task

from slackwater_airflow.dags import sweep_ledger

with DAG(dag_id="slackwater_sweep", schedule="* * * * *", max_active_runs=1, tags=["slackwater"], doc_md=__doc__):
    task(task_id="sweep", execution_timeout=timedelta(minutes=10))(sweep_ledger)()
