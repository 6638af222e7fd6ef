"""The DAGs that the tests of this folder's Airflow run."""

import os
from datetime import UTC, datetime

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG

from slackwater_airflow import CheapWindowSensor, ShiftedPodOperator

POD = {"image": os.environ["TEST_IMAGE"], "home": "texas", "duration": "10s", "deadline": "20m", "gpus": 2}
REPORT = 'echo "hello from $NODE"; sleep 3; echo "{\\"node\\": \\"$NODE\\"}" > /airflow/xcom/return.json'
NODE = {"spec": {"containers": [{"name": "base", "env": [
    {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
]}]}}  # fmt: skip

with DAG(dag_id="spike", schedule=None):
    report = {"cmds": ["sh", "-c", REPORT], "pod_template_dict": NODE, "do_xcom_push": True, **POD}
    ShiftedPodOperator(task_id="pinned", deferrable=True, **report)
    ShiftedPodOperator(task_id="movable", sites=["texas", "virginia"], data_gb=0.001, **report)

with DAG(dag_id="cancel", schedule=None):
    endless = {"cmds": ["sh", "-c", "trap 'exit 0' TERM; sleep 900 & wait"], **POD, "home": "virginia"}
    ShiftedPodOperator(task_id="waiting", not_before="15m", **endless)
    ShiftedPodOperator(task_id="deferred", deferrable=True, **endless)
    ShiftedPodOperator(task_id="followed", deferrable=False, **endless)

with DAG(dag_id="gate", schedule=None):
    CheapWindowSensor(task_id="gate", home="virginia", duration="1s", deadline="20m")

with DAG(dag_id="crowd", schedule=None):
    for number in range(4):
        CheapWindowSensor(task_id=f"crowd{number}", home="virginia", duration="10m", deadline="10m")

with DAG(dag_id="once", schedule="@once", start_date=datetime(2026, 1, 1, tzinfo=UTC)):
    EmptyOperator(task_id="nothing")
