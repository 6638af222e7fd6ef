"""Fetches prices, carbon and spot signals from each feed in `fleet.yaml`. One feed's failure stops no other."""

from datetime import timedelta

from airflow.sdk import DAG, task

from slackwater_airflow.assets import SIGNALS
from slackwater_airflow.tasks import core

with DAG(
    dag_id="slackwater_ingest",
    schedule="*/5 * * * *",
    max_active_runs=1,
    default_args={"execution_timeout": timedelta(minutes=10)},
    tags=["slackwater"],
    doc_md=__doc__,
):
    fetch = task(outlets=[SIGNALS], map_index_template="{{ task.op_kwargs.feed }}")(core.fetch)
    fetch.expand(feed=task(core.list_feeds)())
    task(core.prune)()
