"""Fetches prices, carbon and spot signals from each feed in `fleet.yaml`. One feed's failure stops no other."""

from datetime import timedelta

from airflow.sdk import DAG, task

from slackwater_airflow.assets import SIGNALS
from slackwater_airflow.dags import fetch_feed, list_feeds, prune_store

with DAG(
    dag_id="slackwater_ingest",
    schedule="*/5 * * * *",
    max_active_runs=1,
    default_args={"execution_timeout": timedelta(minutes=10)},
    tags=["slackwater"],
    doc_md=__doc__,
):
    fetch = task(task_id="fetch", outlets=[SIGNALS], map_index_template="{{ task.op_kwargs.feed }}")(fetch_feed)
    fetch.expand(feed=task(task_id="list_feeds")(list_feeds)())
    task(task_id="prune")(prune_store)()
