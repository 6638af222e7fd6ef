"""Moves endpoints off a stressed grid, and home again: every minute, and at once on new signals or a grid event.

It starts migrations only where `endpoints.mode` in policy.yaml is `act`. Otherwise it records what it would do.
"""

from datetime import timedelta

from airflow.sdk import DAG, AssetOrTimeSchedule, CronTriggerTimetable, task

from slackwater_airflow.assets import SIGNALS, UNSHED_LOAD
from slackwater_airflow.dags import announce_unshed_load, decide_moves, post_unshed_load, start_migrations

with DAG(
    dag_id="slackwater_watch_grid",
    schedule=AssetOrTimeSchedule(timetable=CronTriggerTimetable("* * * * *", timezone="UTC"), assets=[SIGNALS]),
    max_active_runs=1,
    default_args={"execution_timeout": timedelta(minutes=3), "priority_weight": 100},
    tags=["slackwater"],
    doc_md=__doc__,
):
    runs = task(task_id="decide")(decide_moves)()
    start_migrations(runs)
    runs >> [
        task(task_id="announce", outlets=[UNSHED_LOAD])(announce_unshed_load)(),
        task(task_id="call_hook")(post_unshed_load)(),
    ]
