"""What `ShiftedWorkloadOperator` books and would create."""

from functools import partial

import pytest
import yaml
from airflow.sdk import DAG

from slackwater.batch.workloads.kinds import pod_sets
from slackwater.batch.workloads.pod_group import PodGroup
from slackwater.errors import InputError
from slackwater_airflow import ShiftedPodOperator, ShiftedWorkloadOperator
from testkit.projects import site
from testkit.tasks import Crash
from testkit.workloads import job, pods, ray_job
from tests.provider.test_pipelines import booked, gate

workload = partial(ShiftedWorkloadOperator, task_id="tune", duration="1h", deadline="12h", home="texas")


@pytest.fixture
def created(project, airflow, cluster, monkeypatch):
    def stop(_, manifest):
        raise Crash(manifest)

    def of(build):
        with pytest.raises(Crash) as raised:
            airflow.task(build).start()
        return raised.value.args[0]

    pool = {"node_selector": {"pool": "h100"}, "tolerations": [{"key": "gpu"}], "kueue": {"local_queue": "team"}}
    project.write_fleet(site("texas", gpus=32, kubernetes_conn_id="k8s", pool=pool | {"gpus_per_node": 8}))
    monkeypatch.setattr(PodGroup, "create", stop)
    return of


def test_only_the_pods_with_gpus_are_tied_to_the_pool_and_only_the_workload_is_queued(created, tmp_path):
    (path := tmp_path / "ray.yaml").write_text(yaml.safe_dump(ray_job(pods(8, script="{{ run_id }}"), replicas=2)))
    made = created(lambda: workload(manifest=path, checkpoint="s3://saves"))

    head, workers = (one.template for one in pod_sets(made))
    assert (made["metadata"]["labels"]["kueue.x-k8s.io/queue-name"], made["metadata"]["namespace"]) == ("team", "jobs")
    assert ("nodeSelector" in head["spec"], workers["spec"]["nodeSelector"]) == (False, {"pool": "h100"})
    assert workers["spec"]["containers"][0]["command"][-1] == "run"
    for template in (head, workers):
        assert template["metadata"]["labels"].keys() == {"slackwater/job", "slackwater/run"}
        assert {"name": "SLACKWATER_CHECKPOINT", "value": "s3://saves"} in template["spec"]["containers"][0]["env"]


def test_a_task_of_several_nodes_gets_what_torchrun_reads(created):
    arguments = {"image": "any", "duration": "1h", "deadline": "1h", "labels": {"kueue.x-k8s.io/queue-name": "own"}}
    made = created(lambda: ShiftedPodOperator(task_id="7b_tune", nodes=4, gpus=32, **arguments))

    name, spec = made["metadata"]["name"], made["spec"]["template"]["spec"]
    given = {one["name"]: one.get("value") for one in spec["containers"][0]["env"]}
    assert (given["PET_NNODES"], given["PET_NPROC_PER_NODE"], given["PET_MASTER_ADDR"]) == (
        "4",
        "8",
        f"{name}-0.{name}",
    )
    assert (name[:12], spec["subdomain"], made["spec"]["parallelism"]) == ("job-7b-tune-", name, 4)
    assert made["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "own"
    assert "kueue.x-k8s.io/queue-name" not in made["spec"]["template"]["metadata"]["labels"]


def test_a_later_stage_is_booked_at_the_size_of_its_manifest(project, airflow):
    def build():
        (first := gate()) >> workload(manifest=job(pods(2), parallelism=3))
        return first

    airflow.task(build).start()
    assert [(one.gpus, one.nodes) for one in booked(project).values()] == [(6, 3)]


def test_what_could_never_work_fails_when_the_dag_is_parsed_but_default_args_do_no_harm():
    with pytest.raises(InputError, match="takes no gpus, image"):
        workload(manifest=job(pods(1)), image="any", gpus=2)
    with pytest.raises(InputError, match="'Deployment' is not supported"):
        workload(manifest=job(pods(1)) | {"kind": "Deployment"})
    with DAG(dag_id="dag", schedule=None, default_args={"image": "any", "gpus": 2, "nodes": 2}):
        assert workload(manifest=job(pods(1))).job_spec.nodes == 1
