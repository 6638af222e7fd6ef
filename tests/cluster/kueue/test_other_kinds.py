"""PyTorchJob and RayJob against their real CRDs, in the folder that SLACKWATER_TEST_WORKLOAD_CRDS names."""

import pytest

from slackwater.batch.jobs import RunOutcome
from slackwater.batch.workloads.kinds import kind_of
from slackwater.kube.objects import Cluster
from testkit.workloads import pods, pytorch_job, ray_job
from tests.cluster.crds import create_crds
from tests.cluster.kueue.real import folder_of
from tests.cluster.pod_jobs import outcomes

CRDS = folder_of("SLACKWATER_TEST_WORKLOAD_CRDS")


@pytest.mark.skipif(not CRDS, reason="SLACKWATER_TEST_WORKLOAD_CRDS is not set")
@pytest.mark.parametrize(
    ("manifest", "status"),
    [
        (pytorch_job(pods(2, "pytorch"), workers=3), {"conditions": [{"type": "Succeeded", "status": "True"}]}),
        (ray_job(pods(4), replicas=2, maxReplicas=2), {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"}),
    ],
)
def test_nothing_that_is_sent_is_unknown_and_the_status_is_understood(
    project, clusters, workload_task, monkeypatch, manifest, status
):
    texas, kind, create = clusters["texas"], kind_of(manifest).resource, Cluster.create
    create_crds(texas, CRDS.glob("*.yaml"))
    monkeypatch.setattr(Cluster, "create", lambda *given: create(*given, query_params=[("fieldValidation", "Strict")]))
    task = workload_task(manifest, interruptible=True).start()

    texas.cluster().patch(kind, task.xcom["pod_name"], {"status": status}, texas.namespace, "status")
    task.finish()
    assert (project.find("pod").request.job.gpus, outcomes(project)) == (8, [("texas", RunOutcome.SUCCEEDED)])
    assert texas.cluster().list(kind, texas.namespace) == []
