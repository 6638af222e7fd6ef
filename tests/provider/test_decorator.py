"""`@task.shifted`, against a stand-in for the API server."""

import base64
import pickle

import pytest
from airflow.sdk import task

from slackwater.errors import InputError
from slackwater_airflow.decorators.shifted import ShiftedFunctionOperator
from tests.provider.test_pipelines import booked, gate

JOB = {"image": "any", "duration": "1m", "deadline": "1h", "gpus": 1, "get_logs": False, "poll_interval": 0.01}


def embed(shard, model):
    return f"{model}:{shard}"


def test_the_pod_gets_the_function_and_its_arguments_after_a_wait(project, airflow, cluster):
    def build():
        return task.shifted(deferrable=True, on_finish_action="keep_pod", **JOB | {"deadline": "3h"})(embed)(
            3, model="{{ 'e5' }}"
        ).operator

    project.prices("TEXAS", [900, 1, 1, 1])
    instance = airflow.task(build).start()
    assert (type(instance.operator), instance.state, cluster.pods) == (ShiftedFunctionOperator, "deferred", {})
    project.ledger.run_now(instance.job_id, "test")
    instance.finish()

    (pod,) = cluster.pods.values()
    (container,) = pod["spec"]["containers"]
    assert [one["name"] for one in container["env"]] == ["__PYTHON_SCRIPT", "__PYTHON_INPUT"]
    script, given = (base64.b64decode(one["value"]) for one in container["env"])
    assert (b"def embed(shard, model)" in script, pickle.loads(given)) == (
        True,
        {"args": (3,), "kwargs": {"model": "e5"}},
    )
    assert container["resources"]["limits"] == {"nvidia.com/gpu": "1"}


def test_a_mapped_function_is_a_stage_with_its_shards(project, airflow):
    def build():
        first = gate()
        shifted = task.shifted(**JOB | {"deadline": "12h", "home": "texas"})(embed)
        first >> shifted.partial(model="e5").expand(shard=[0, 1, 2])
        return first

    airflow.task(build).start()
    assert booked(project).keys() == {"embed[0]", "embed[1]", "embed[2]"}


def test_a_site_cannot_replace_what_carries_the_function():
    with pytest.raises(InputError, match="cannot set 'env_vars'"):
        task.shifted(site_overrides={"texas": {"env_vars": {}}}, **JOB)(embed)(1, "e5")
