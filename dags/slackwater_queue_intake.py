"""Takes jobs from RabbitMQ, and starts a run of slackwater_submit_job for each.

The queue is read while this DAG is unpaused and the connection `slackwater_rabbitmq` exists.
"""

from datetime import timedelta

from airflow.sdk import DAG, Asset, AssetWatcher, task

from slackwater_airflow.dags import start_queued_jobs
from slackwater_airflow.triggers.queue import RabbitMQTrigger

QUEUE = Asset("slackwater_queue", group="slackwater", watchers=[AssetWatcher(name="queue", trigger=RabbitMQTrigger())])

with DAG(dag_id="slackwater_queue_intake", schedule=[QUEUE], max_active_runs=1, tags=["slackwater"], doc_md=__doc__):
    task(task_id="start_jobs", execution_timeout=timedelta(minutes=10))(start_queued_jobs)()
