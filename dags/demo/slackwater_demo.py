"""Sample jobs, each gated by a CheapWindowSensor. The work itself only waits, so no GPU is needed.

`pinned` and `movable` end within minutes. The others wait for cheaper hours, among them a pipeline of three
stages with one deadline.
"""

from datetime import timedelta
from itertools import pairwise
from typing import Any

from airflow.providers.standard.sensors.time_delta import WaitSensor
from airflow.sdk import DAG, chain

from slackwater_airflow import CheapWindowSensor

ANYWHERE = "{{ params.sites }}"
SAMPLES: dict[str, dict[str, Any]] = {
    "pinned": {"duration": timedelta(seconds=20), "deadline": "10m"},
    "movable": {"duration": timedelta(seconds=20), "deadline": "4m", "sites": ANYWHERE, "data_gb": 0.02},
    "evaluate": {"duration": timedelta(hours=1), "deadline": "12h", "gpus": 2, "team": "research"},
    "embed": {"duration": timedelta(hours=3), "deadline": "24h", "sites": ANYWHERE, "data_gb": 5, "team": "search"},
    "finetune": {"duration": timedelta(hours=6), "deadline": "36h", "gpus": 4, "team": "research"},
}
"""All fit in the demo's pool at once, so that a baseline meets the price spike instead of queueing past it."""
PIPELINE: dict[str, dict[str, Any]] = {
    "prepare": {"duration": timedelta(minutes=30), "gpus": 1},
    "transcribe": {"duration": timedelta(hours=3), "gpus": 4},
    "index": {"duration": timedelta(hours=1), "gpus": 2},
}


def gated(name: str, **job: Any) -> tuple[CheapWindowSensor, WaitSensor]:
    job = {"home": "{{ params.home }}", "gpus": "{{ params.gpus }}", **job}
    wait = CheapWindowSensor(task_id=name, **job)
    long = job["duration"] > timedelta(minutes=1)
    work = WaitSensor(task_id=f"work_{name}", time_to_wait=job["duration"], deferrable=long)
    wait >> work >> wait.release()
    return wait, work


with DAG(
    dag_id="slackwater_demo",
    schedule=None,
    params={"home": "texas", "sites": "texas virginia california", "gpus": 8},
    tags=["slackwater"],
    doc_md=__doc__,
):
    for name, sample in SAMPLES.items():
        gated(name, **sample)
    stages = [gated(name, deadline="30h", team="speech", **stage) for name, stage in PIPELINE.items()]
    for earlier, later in pairwise(stages):
        chain(earlier[-1], later[0])
