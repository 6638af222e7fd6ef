"""Sizes each endpoint to its demand, down to zero: every minute, and at once when one is woken or called at zero.

To wake an endpoint, trigger this with its name. Replicas change only if `endpoints.mode` in policy.yaml is `act`.
"""

from datetime import timedelta

from airflow.sdk import DAG, Asset, AssetOrTimeSchedule, AssetWatcher, CronTriggerTimetable, Param, task

from slackwater_airflow.dags import WakeTrigger, autoscale_endpoints

WAKES = Asset("slackwater_wakes", group="slackwater", watchers=[AssetWatcher(name="wakes", trigger=WakeTrigger())])
FORM = {
    "endpoint": Param(None, type=["string", "null"], title="Endpoint to wake", description="Blank wakes none."),
    "stay": Param("30m", type="string", title="Stay awake for", description="At most 7d. 0 ends an earlier wake."),
    "replicas": Param(
        None, type=["integer", "null"], minimum=1, title="Replicas", description="Blank restores the earlier count."
    ),
    "reason": Param(None, type=["string", "null"], maxLength=300, title="Reason"),
}

with DAG(
    dag_id="slackwater_scale_endpoints",
    schedule=AssetOrTimeSchedule(timetable=CronTriggerTimetable("* * * * *", timezone="UTC"), assets=[WAKES]),
    params=FORM,
    max_active_runs=1,
    tags=["slackwater"],
    doc_md=__doc__,
):
    task(task_id="scale", execution_timeout=timedelta(minutes=5))(autoscale_endpoints)()
