"""Finds the endpoints that carry llm.* annotations in each cluster. Those in fleet.yaml are known already."""

from datetime import timedelta

from airflow.sdk import DAG, CronTriggerTimetable, task

from slackwater_airflow.dags import discover_endpoints

with DAG(
    dag_id="slackwater_discover_endpoints",
    schedule=CronTriggerTimetable("*/5 * * * *", timezone="UTC"),
    max_active_runs=1,
    tags=["slackwater"],
    doc_md=__doc__,
):
    task(task_id="discover", execution_timeout=timedelta(minutes=4))(discover_endpoints)()
