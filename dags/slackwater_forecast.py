"""Forecasts each series 72 hours ahead whenever new signals arrive, and hourly to take up imported files."""

from datetime import timedelta

from airflow.sdk import DAG, AssetOrTimeSchedule, CronTriggerTimetable, task

from slackwater_airflow.assets import FORECASTS, SIGNALS
from slackwater_airflow.dags import forecast_signals

with DAG(
    dag_id="slackwater_forecast",
    schedule=AssetOrTimeSchedule(timetable=CronTriggerTimetable("2 * * * *", timezone="UTC"), assets=[SIGNALS]),
    max_active_runs=1,
    tags=["slackwater"],
    doc_md=__doc__,
):
    task(task_id="forecast", outlets=[FORECASTS], execution_timeout=timedelta(minutes=15))(forecast_signals)()
