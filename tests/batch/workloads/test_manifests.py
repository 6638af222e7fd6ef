"""Reading users' manifests: their pods, their size, and how they end."""

import json

import pytest
import yaml

from slackwater.batch.workloads.kinds import KINDS, pod_sets
from slackwater.batch.workloads.manifests import load, read_manifest
from slackwater.batch.workloads.resources import size_of
from slackwater.config import Fleet
from slackwater.errors import InputError
from testkit.projects import site
from testkit.workloads import job, job_set, pods, pytorch_job, ray_job

FLEET = Fleet.model_validate({"version": 1, "egress_usd_per_gb": 0, "sites": [site("texas")]})


@pytest.mark.parametrize(
    ("manifest", "gpus", "nodes"),
    [
        (job(pods(2)), 2, 1),
        (job(pods(2), parallelism=3, completions=100), 6, 3),
        (job(pods(2), parallelism=30, completions=4), 8, 4),
        (job(pods(0), parallelism=5), 0, 1),
        (job_set((1, 1, pods(0)), (2, 3, pods(8))), 48, 6),
        (job_set((1, 1, pods(8)), (1, 4, pods(1))), 16, 2),
        (pytorch_job(pods(4, "pytorch"), workers=3), 16, 4),
        (ray_job(pods(4), replicas=2, numOfHosts=2, maxReplicas=9), 16, 4),
        (ray_job(pods(4), autoscaled=True, replicas=0, maxReplicas=3), 12, 3),
    ],
)
def test_the_gpus_are_those_of_the_pods_that_run_at_once(manifest, gpus, nodes):
    assert size_of(pod_sets(read_manifest(manifest)), FLEET)[:2] == (gpus, nodes)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (job(pods(1)) | {"kind": "Jobset"}, "Did you mean 'JobSet'"),
        (job(pods(1)) | {"apiVersion": "v1"}, "needs apiVersion batch/v1"),
        (job(pods(1), parallelism="4"), "a count is not a number"),
        (job({"spec": {"containers": []}}), "malformed"),
        (ray_job(pods(1)) | {"spec": {"clusterSelector": {}}}, "'rayClusterSpec' is missing"),
        (ray_job(pods(1), autoscaled=True), "'maxReplicas' is missing"),
        (yaml.safe_dump_all([{"kind": "Service"}, job(pods(1))]), "holds 2 objects"),
        ("kind: Job\n  spec: [", "line 2"),
        ("train", "must be a Kubernetes object"),
        ("missing.yaml", "missing.yaml: cannot be read"),
    ],
)
def test_a_manifest_that_cannot_be_booked_is_refused_with_the_cause(given, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        load(given, tmp_path, str)


@pytest.mark.parametrize(
    "saved",
    [
        lambda manifest: yaml.safe_dump(manifest).encode(),
        lambda manifest: ("---\n" + yaml.safe_dump(manifest) + "---\n").replace("\n", "\r\n").encode("utf-8-sig"),
        lambda manifest: json.dumps(manifest, indent=2).encode("utf-16"),
        lambda manifest: json.dumps(manifest, indent="\t").encode(),
    ],
)
def test_an_exported_file_reads_as_the_manifest_that_was_applied(saved, tmp_path):
    manifest = job(pods(1)) | {"metadata": {"name": "tune"}}
    exported = manifest | {"metadata": {"name": "tune", "uid": "1", "resourceVersion": "2"}, "status": {"active": 1}}
    (tmp_path / "job.yaml").write_bytes(saved(exported))

    assert load("job.yaml", tmp_path, str) == manifest


def test_templates_that_share_an_anchor_can_be_changed_apart():
    first, second = pod_sets(read_manifest(yaml.safe_dump(pytorch_job(pods(1, "pytorch"), workers=1))))
    assert first.template == second.template
    assert first.template is not second.template


def condition(kind, status="True"):
    return {"conditions": [{"type": "Suspended", "status": "False"}, {"type": kind, "status": status}]}


@pytest.mark.parametrize(
    ("kind", "status", "succeeded"),
    [
        ("Job", condition("Complete"), True),
        ("Job", condition("FailureTarget"), None),
        ("JobSet", condition("Completed"), True),
        ("JobSet", condition("Failed"), False),
        ("PyTorchJob", condition("Succeeded"), True),
        ("PyTorchJob", condition("Failed", "False"), None),
        ("RayJob", {"jobDeploymentStatus": "Running", "jobStatus": "SUCCEEDED"}, None),
        ("RayJob", {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"}, True),
        ("RayJob", {"jobDeploymentStatus": "Complete", "jobStatus": "STOPPED"}, False),
        ("RayJob", {"jobDeploymentStatus": "ValidationFailed"}, False),
    ],
)
def test_each_kind_ends_in_its_own_words(kind, status, succeeded):
    assert getattr(KINDS[kind].ending(status), "succeeded", None) is succeeded
