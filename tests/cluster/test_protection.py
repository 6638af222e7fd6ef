"""Do-not-disrupt covers a running job and a loading model, and then ends."""

from datetime import timedelta

import pytest

from slackwater.batch.jobs import JobRequest, Owner, Run
from slackwater.common.times import utcnow
from slackwater.config import Fleet
from slackwater.config.endpoints import Endpoint
from slackwater.config.models import Karpenter
from slackwater.endpoints.protection import protect_loading
from slackwater.endpoints.workload import EndpointWorkload
from slackwater.kube import DO_NOT_DISRUPT
from slackwater.kube.disruption import annotate
from slackwater.kube.objects import INFERENCE_SERVICE, POD
from slackwater.planner.model import Job, Placement
from slackwater_airflow.pods.pod_builder import PodBuilder
from slackwater_airflow.tasks.reconcile import sweep
from testkit.projects import HOUR, MINUTE
from testkit.tools import wait_for
from tests.cluster.crds.llmkube import llmkube
from tests.cluster.pod_jobs import UNTIL_STOPPED, fleet_sites, is_running, job_pods, remove_pods

OLD = {"version": "1.11"}
SPOT = {"purchase": "spot", "market": "m"}


@pytest.mark.parametrize(
    ("task", "pool", "job", "expected"),
    [
        ({}, {}, {}, "1h25m"),
        ({}, {}, {"duration": timedelta(days=2)}, "60h10m"),
        ({}, {}, {"speeds": (("H100", 0.5),)}, "2h40m"),
        ({}, {}, {"home": "virginia", "data_gb": 60}, "1h35m"),
        ({"active_deadline_seconds": 3700}, {}, {}, "1h1m40s"),
        ({"annotations": {DO_NOT_DISRUPT: "false"}}, {}, {}, "false"),
        ({}, SPOT, {}, "1h25m"),
        ({"interruptible": True}, SPOT, {}, None),
    ],
)
def test_a_job_is_protected_for_its_expected_runtime(clusters, pod_task, task, pool, job, expected):
    fleet, instance, now = Fleet(version=1, sites=fleet_sites(clusters, **pool)), pod_task(**task), utcnow()
    usual = {"id": "j", "submitted": now, "deadline": now, "duration": HOUR, "gpus": 1, "home": "texas", "sites": ()}
    request = JobRequest(job=Job(**usual | job), owner=Owner(dag_id="dag", run_id="run", task_id="pod"))
    manifests = PodBuilder(instance.operator, {"ti": instance, "run_id": "run", "dag": instance.dag}, fleet)

    run = Run(number=1, placement=Placement("texas", "h100", now, now), ready_at=now)

    pod, _ = manifests.for_run(request, request.job, run, fleet.sites[0], fleet.sites[0].pools[0])

    assert pod["metadata"].get("annotations", {}).get(DO_NOT_DISRUPT) == expected


def test_with_an_old_karpenter_the_sweep_ends_the_protection_of_a_job_that_overruns(project, clusters, pod_task):
    project.write_fleet(*(site | {"karpenter": OLD} for site in fleet_sites(clusters)))
    pod_task(UNTIL_STOPPED).start().run_until(is_running)

    def after(span):
        project.now = utcnow() + span
        assert sweep(project.ledger).problems == []
        ((_, pod),) = job_pods(clusters)
        return (pod.metadata.annotations or {}).get(DO_NOT_DISRUPT), pod.status.phase, pod.metadata.deletion_timestamp

    assert after(5 * MINUTE) == ("true", "Running", None)
    assert after(12 * MINUTE) == (None, "Running", None)


def test_a_model_is_protected_while_it_loads_and_no_pod_restarts(clusters):
    region = clusters["texas"]
    admin, airflow = region.cluster(), region.cluster(region.airflow_kubeconfig)
    loaded = {"readinessProbe": {"exec": {"command": ["test", "-e", "/dev/shm/loaded"]}, "periodSeconds": 1}}
    off = {"disruption": {"protectStartup": False}}
    specs = {"plain": off, "llmkubes": {}, "stuck": off, "mine": {"podAnnotations": {DO_NOT_DISRUPT: "true"}}}
    usual = {"namespace": region.namespace, "home": "texas", "slo": {"p95_ms": 1}}
    workloads = {name: EndpointWorkload(airflow, Endpoint(name=name, **usual)) for name in specs}

    def pods():
        return {name: pod.manifest for name, workload in workloads.items() for pod in workload.pods()}

    def after_a_pass(later=timedelta(0)):
        for name, workload in workloads.items():
            protect_loading(workload, Karpenter(**OLD) if name == "stuck" else None, utcnow() + later)
        return [pod["metadata"].get("annotations", {}).get(DO_NOT_DISRUPT) for pod in pods().values()]

    with llmkube(region, loaded):
        for name, spec in specs.items():
            admin.create(
                INFERENCE_SERVICE, {"metadata": {"name": name}, "spec": {"modelRef": "m", **spec}}, region.namespace
            )
        wait_for(lambda: [pod["status"]["phase"] for pod in pods().values()] == ["Running"] * 4, "four pods")
        started = pods()
        assert after_a_pass() == after_a_pass() == ["30m", "30m", "true", "true"]

        for name in ("plain", "llmkubes", "mine"):
            region.kubectl("exec", started[name]["metadata"]["name"], "--", "touch", "/dev/shm/loaded")
        wait_for(lambda: sum(pod.ready for one in workloads.values() for pod in one.pods()) == 3, "three to load")
        assert after_a_pass() == [None, None, "true", "true"]
        assert after_a_pass(31 * MINUTE) == after_a_pass(32 * MINUTE) == [None, None, None, "true"]

        namesake = {"metadata": started["mine"]["metadata"] | {"uid": "an-earlier-pod"}}
        annotate(airflow, namesake, None)
        assert after_a_pass(32 * MINUTE)[-1] == "true"
        for pod in started.values():
            now = admin.get(POD, pod["metadata"]["name"], region.namespace)
            assert (
                now["status"]["containerStatuses"][0]["restartCount"],
                now["metadata"].get("deletionTimestamp"),
            ) == (0, None)
    remove_pods({"texas": region})
