"""Interruptible pods: evicted, paused and resumed, on real clusters."""

import json
import tempfile
import threading
from pathlib import Path

import pytest
from airflow.sdk.exceptions import AirflowException
from kubernetes.client import V1HostPathVolumeSource, V1Volume, V1VolumeMount

from slackwater.batch.jobs import RunOutcome
from slackwater_airflow.tasks.reconcile import sweep
from testkit.llama import llama_server
from testkit.projects import MINUTE
from testkit.tools import wait_for
from tests.batch.inference.support import request, write_batch
from tests.cluster.pod_jobs import BOTH, UNTIL_STOPPED, cheap, evict, is_running, outcomes, round_in_a_while

STOP_AT_A_QUARTER = """
[ "$SLACKWATER_RUN" = 1 ] || { echo "resumed from $SLACKWATER_CHECKPOINT"; exit 0; }
trap 'echo "slackwater-progress: 0.25"; exit 143' TERM
sleep 120 & wait
"""


def pod_log(region, name):
    return region.kubectl("logs", name)


@pytest.fixture
def shared_folder():
    """Stands for storage that both regions reach."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.mark.slow
def test_batch_infer_is_evicted_midway_and_ends_on_time_in_the_other_region(project, clusters, pod_task, shared_folder):
    texas, names = clusters["texas"], [f"request-{n}" for n in range(14)]
    write_batch(shared_folder / "in.jsonl", [request(name, max_tokens=12) for name in names])
    cheap(project, "TEXAS")
    with llama_server(texas.host_address) as server:
        command = "slackwater batch-infer /data/in.jsonl --out /data/out.jsonl --concurrency 1 --save-every 0"
        task = pod_task(
            f"exec {command} --server {server}",
            image=texas.slackwater_image(),
            site_overrides={"virginia": {"image": clusters["virginia"].slackwater_image()}},
            volumes=[V1Volume(name="data", host_path=V1HostPathVolumeSource(path=str(shared_folder)))],
            volume_mounts=[V1VolumeMount(name="data", mount_path="/data")],
            sites=BOTH,
            interruptible=True,
            checkpoint="/data/checkpoint",
            duration="5m",
        )
        name = task.start().run_until(is_running).xcom["pod_name"]
        wait_for(lambda: "slackwater-progress: 0.2" in pod_log(texas, name), "a fifth of the batch")
        texas.kubectl("cordon", texas.node)
        try:
            assert sweep(project.ledger).problems == []
            threading.Timer(1, evict, (texas, name)).start()
            task.finish()
        finally:
            texas.kubectl("uncordon", texas.node)

    assert outcomes(project) == [("texas", RunOutcome.PREEMPTED), ("virginia", RunOutcome.SUCCEEDED)]
    assert project.find("pod").remaining.duration < 0.8 * 5 * MINUTE
    results = [json.loads(line) for line in (shared_folder / "out.jsonl").read_text().splitlines()]
    assert sorted(result["custom_id"] for result in results) == sorted(names)
    assert all(result["error"] is None and result["response"]["body"]["choices"] for result in results)
    assert (task.try_number, project.ledger.receipt(task.job_id).on_time) == (1, True)


def test_a_running_job_is_paused_for_a_price_spike_and_resumes_elsewhere_in_the_same_try(project, clusters, pod_task):
    cheap(project, "TEXAS")
    arguments = {"sites": BOTH, "interruptible": True, "checkpoint": "s3://bucket/{{ run_id }}", "deferrable": False}
    task = pod_task(STOP_AT_A_QUARTER, duration="40m", deadline="2h", on_finish_action="keep_pod", **arguments)
    task.start().run_until(is_running)
    assert round_in_a_while(project).pausing == 0

    cheap(project, "VIRGINIA")
    assert round_in_a_while(project).pausing == 1
    task.finish()

    assert outcomes(project) == [("texas", RunOutcome.PAUSED), ("virginia", RunOutcome.SUCCEEDED)]
    assert (task.try_number, project.find("pod").remaining.duration) == (1, 30 * MINUTE)
    assert pod_log(clusters["virginia"], task.xcom["pod_name"]) == "resumed from s3://bucket/run\n"


def test_an_interruptible_jobs_own_failure_is_not_taken_for_a_preemption(project, pod_task):
    with pytest.raises(AirflowException, match="exited with code 143"):
        pod_task("exit 143", interruptible=True).run()
    assert outcomes(project) == [("texas", RunOutcome.FAILED)]


def test_an_evicted_job_that_cannot_resume_fails_its_try_even_if_it_exits_with_0(project, clusters, pod_task):
    task = pod_task(UNTIL_STOPPED).start().run_until(is_running)
    threading.Timer(1, evict, (clusters["texas"], task.xcom["pod_name"])).start()

    with pytest.raises(AirflowException, match="preempted"):
        task.finish()
    assert outcomes(project) == [("texas", RunOutcome.PREEMPTED)]
