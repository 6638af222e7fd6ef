"""Importing this imports what a job's task needs, so that tasks forked from this process do not each do so.

The scheduler does it for LocalExecutor. Name it in Celery's `imports` for a Celery worker.
"""

from contextlib import suppress
from importlib import import_module

for name in ("slackwater.batch.ledger", "slackwater_airflow.sensors.window", "slackwater_airflow.execution.task_job"):
    import_module(name)
with suppress(ImportError):  # The driver is an extra.
    import_module("psycopg")
import_module("chardet").detect(b"version: 1")  # Its first use loads 28 MB of models, and every task reads fleet.yaml.
