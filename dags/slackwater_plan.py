"""Plans all waiting jobs together, after each forecast and every 5 minutes."""

from datetime import timedelta

from airflow.sdk import DAG, AssetOrTimeSchedule, CronTriggerTimetable, task

from slackwater_airflow.assets import FORECASTS, PLAN
from slackwater_airflow.dags import plan_jobs

with DAG(
    dag_id="slackwater_plan",
    schedule=AssetOrTimeSchedule(timetable=CronTriggerTimetable("3-58/5 * * * *", timezone="UTC"), assets=[FORECASTS]),
    max_active_runs=1,
    tags=["slackwater"],
    doc_md=__doc__,
):
    task(task_id="plan", outlets=[PLAN], execution_timeout=timedelta(minutes=5))(plan_jobs)()
