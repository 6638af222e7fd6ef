"""Answers a spot notice for a serving pod. A watcher in the triggerer starts it, for as long as it is unpaused.

Traffic goes to the pods that remain, or to another site, and a replacement is warmed. It changes something only where
`endpoints.mode` in policy.yaml is `act`.
"""

from datetime import timedelta

from airflow.sdk import DAG, Asset, AssetWatcher, task

from slackwater_airflow.dags import EvictionTrigger, respond_to_evictions, start_migrations

NOTICES = Asset(
    "slackwater_spot_notices", group="slackwater", watchers=[AssetWatcher(name="spot", trigger=EvictionTrigger())]
)

with DAG(
    dag_id="slackwater_spot_eviction",
    schedule=[NOTICES],
    max_active_runs=4,
    default_args={"execution_timeout": timedelta(minutes=2), "priority_weight": 2000},
    tags=["slackwater"],
    doc_md=__doc__,
):
    start_migrations(task(task_id="respond", retries=2, retry_delay=timedelta(seconds=2))(respond_to_evictions)())
