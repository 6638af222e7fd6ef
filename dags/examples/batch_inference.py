"""Prepares a batch of prompts, answers them in the cheapest window, and collects the results.

The pod may be paused or preempted, and carries on from its checkpoint, in another site if that is better. Set `STORAGE`
to a bucket that Airflow and every site can reach, and `IMAGE` to one that has `slackwater`, `s3fs` and `vllm`.
"""

import json
from datetime import timedelta

from airflow.sdk import DAG, ObjectStoragePath, Param, get_current_context, task

from slackwater_airflow import ShiftedPodOperator

STORAGE = "s3://example-bucket/batches"
IMAGE = "registry.example/vllm-with-slackwater:1"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FOLDER = STORAGE + "/{{ run_id | urlencode | replace('%', '') | replace('/', '-') }}"
# `exec` makes batch-infer the process that receives SIGTERM. It waits for the server to load.
SCRIPT = 'vllm serve "$0" --host 127.0.0.1 & exec slackwater batch-infer "$1" --out "$2" --server http://127.0.0.1:8000'


@task
def prepare(folder: str) -> None:
    with (ObjectStoragePath(folder) / "requests.jsonl").open("w") as file:
        for number, prompt in enumerate(get_current_context()["params"]["prompts"]):
            body = {"model": MODEL, "messages": [{"role": "user", "content": prompt}]}
            file.write(json.dumps({"custom_id": str(number), "url": "/v1/chat/completions", "body": body}) + "\n")


@task
def collect(folder: str) -> dict[str, int]:
    with (ObjectStoragePath(folder) / "results.jsonl").open() as file:
        failed = [json.loads(line)["error"] is not None for line in file]
    return {"answered": failed.count(False), "failed": failed.count(True)}


with DAG(
    dag_id="batch_inference",
    schedule=None,
    params={"prompts": Param(["What is slack water?"], type="array", items={"type": "string"})},
    doc_md=__doc__,
):
    infer = ShiftedPodOperator(
        task_id="infer",
        image=IMAGE,
        cmds=["sh", "-c", SCRIPT, MODEL, f"{FOLDER}/requests.jsonl", f"{FOLDER}/results.jsonl"],
        duration=timedelta(hours=1),
        deadline=timedelta(hours=24),
        gpus=1,
        home="texas",
        sites=["texas", "virginia"],
        interruptible=True,
        checkpoint=f"{FOLDER}/checkpoint",
    )
    prepare(FOLDER) >> infer >> collect(FOLDER)
