"""The DAGs that the tests of this folder's Airflow run."""

import os
from datetime import UTC, datetime, timedelta

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, chain, task

from slackwater_airflow import CheapWindowSensor, ShiftedPodOperator

POD = {"image": os.environ["TEST_IMAGE"], "home": "texas", "duration": "10s", "deadline": "20m", "gpus": 2}
PIPELINE = {"deadline": "40m", "retry_delay": timedelta(seconds=1)}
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
    ShiftedPodOperator(task_id="by_command", deferrable=False, retries=3, **endless)

with DAG(dag_id="pipeline", schedule=None, params={"shard": "none", "code": 0}, default_args=POD | PIPELINE):
    FAILS_ONCE = 'echo "input at $SLACKWATER_INPUT_SITE"; test $0 != {{ params.shard }} -o {{ ti.try_number }} -gt 1'
    prepare = ShiftedPodOperator(task_id="prepare", cmds=["sh", "-c", "exit {{ params.code }}"], skip_on_exit_code=99)
    shards = task(lambda: [[str(number)] for number in range(8)], task_id="split")()
    embed = ShiftedPodOperator.partial(task_id="embed", cmds=["sh", "-c", FAILS_ONCE], gpus=1, retries=1)
    merge = task(lambda: None, task_id="merge")()
    chain(prepare, shards, embed.expand(arguments=shards), merge, ShiftedPodOperator(task_id="index", cmds=["true"]))

with DAG(dag_id="ranks", schedule=None, params={"script": "true"}, default_args=POD):
    size = {"nodes": 2, "gpus": 16, "interruptible": True, "schedule_timeout_seconds": 30}
    ShiftedPodOperator(task_id="ranks", cmds=["sh", "-c", "{{ params.script }}"], **size)

with DAG(dag_id="gate", schedule=None):
    CheapWindowSensor(task_id="gate", home="virginia", duration="1s", deadline="20m")

with DAG(dag_id="crowd", schedule=None):
    for number in range(4):
        CheapWindowSensor(task_id=f"crowd{number}", home="virginia", duration="10m", deadline="10m")

with DAG(dag_id="once", schedule="@once", start_date=datetime(2026, 1, 1, tzinfo=UTC)):
    EmptyOperator(task_id="nothing")
