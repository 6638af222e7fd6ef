"""The ledger books what the pod needs, in a pool where it can run."""

import pytest
from airflow.sdk.exceptions import AirflowFailException
from kubernetes.client import models as k8s

from slackwater.batch.jobs import RunOutcome
from slackwater.cli.doctor.manifests.values import ManifestValue
from slackwater.cli.doctor.manifests.workloads import requests_of
from slackwater.config import Site
from slackwater.kube.eligibility import selector_conflict
from slackwater.kube.nodes import pool_states
from slackwater.kube.resources import pod_requests
from testkit.projects import site

GPU, MIG = "nvidia.com/gpu", "nvidia.com/mig-2g.20gb"
TYPE, CAPACITY = "node.kubernetes.io/instance-type", "karpenter.sh/capacity-type"


def container(name, gpus=0, resource=GPU, memory=None, **more):
    limits = ({resource: str(gpus)} if gpus else {}) | ({"memory": memory} if memory else {})
    return {"name": name, "image": "any", "resources": {"limits": limits}, **more}


def sidecar(name, gpus):
    return container(name, gpus, restartPolicy="Always")


def pod(*containers, init=(), **spec):
    return {"metadata": {"name": "pod"}, "spec": {"containers": [*containers], "initContainers": [*init], **spec}}


def pool(name, **more):
    usual = {"gpu": "H100", "gpus": 8, "watts_per_gpu": 800, "purchase": "owned", "node_selector": {"pool": name}}
    return {"name": name, **usual, **more}


def required(*terms):
    keys = ("key", "operator", "values")
    terms = [{"matchExpressions": [dict(zip(keys, one, strict=False)) for one in term]} for term in terms]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


@pytest.fixture
def pools(project, cluster):
    return lambda *pools: project.write_fleet(site("texas", kubernetes_conn_id="k8s", pools=list(pools)))


@pytest.fixture
def launch(project, cluster, pod_task):
    """The job as it was booked, its pool, and the spec of the pod that was made."""

    def run(**arguments):
        cluster.exit_code = None
        task = pod_task(**{"gpus": None} | arguments).start()
        (made,) = cluster.pods.values()
        return task.saved_state.request.job, task.saved_state.run.placement.pool, made["spec"]

    return run


@pytest.mark.parametrize(
    ("manifest", "gpus"),
    [
        (pod(container("base", 1), container("server", 2)), 3),
        (pod(container("base", 1), init=[sidecar("server", 2)]), 3),
        (pod(container("base", 1), init=[container("warm", 4)]), 4),
        (pod(container("base"), init=[sidecar("server", 2), container("warm", 3)]), 5),
        (pod(container("base"), init=[container("warm", 3), sidecar("server", 2)]), 3),
    ],
)
def test_the_operator_the_sweep_and_doctor_count_as_the_scheduler_does(manifest, gpus, launch):
    job, _, made = launch(pod_template_dict=manifest)
    node = {"metadata": {"name": "node"}, "status": {"allocatable": {GPU: "8"}}}
    running = {"metadata": {}, "spec": made | {"nodeName": "node"}}
    (seen,) = pool_states(Site(**site("texas")), [node], [running], ())["h100"].nodes

    assert (job.gpus, seen.foreign, requests_of(ManifestValue(made, "file"))[GPU]) == (gpus, gpus, gpus)


def test_a_pods_own_request_replaces_its_containers_and_overhead_is_added():
    spec = pod(container("base", memory="1Gi"), overhead={"memory": "1Gi"})["spec"]
    assert pod_requests(spec) == {"memory": 2 * 2**30}
    assert pod_requests(spec | {"resources": {"requests": {"memory": "4Gi"}}}) == {"memory": 5 * 2**30}


@pytest.mark.parametrize(("stated", "gpus"), [(None, 2), (2, 2), (4, 4)])
def test_a_server_beside_the_main_container_is_booked_and_keeps_the_only_gpus(stated, gpus, pools, launch):
    pools(pool("big", tolerations=[{"key": GPU, "operator": "Exists"}]))
    needs = k8s.V1ResourceRequirements(limits={GPU: "2", "memory": "96Gi"})
    containers = [k8s.V1Container(name="base"), k8s.V1Container(name="server", image="any", resources=needs)]
    job, _, made = launch(full_pod_spec=k8s.V1Pod(spec=k8s.V1PodSpec(containers=containers)), gpus=stated)

    assert (job.gpus, job.memory_gb) == (gpus, 96)
    assert [one.get("resources", {}).get("limits", {}).get(GPU) for one in made["containers"]] == [None, str(gpus)]
    assert (made["nodeSelector"], made["tolerations"][0]["key"]) == ({"pool": "big"}, GPU)


def test_a_share_is_booked_only_where_it_is_offered(pools, launch):
    pools(pool("whole"), pool("shares", resource=MIG))
    job, where, made = launch(pod_template_dict=pod(container("base", 1, MIG)))
    assert (job.gpus, where, pod_requests(made)) == (1, "shares", {MIG: 1})


def test_a_pod_that_names_no_resource_takes_that_of_its_pool(pools, launch):
    pools(pool("shares", resource=MIG))
    assert pod_requests(launch(gpus=2)[2]) == {MIG: 2}


@pytest.mark.parametrize(
    ("manifest", "gpus", "message"),
    [
        (pod(container("base", 1, MIG)), None, f"texas/h100 offers {GPU}, and the pod asks for {MIG}"),
        (pod(container("base", 1), container("other", 1, "amd.com/gpu")), None, "asks for amd.com/gpu"),
        (pod(container("base", 1), container("server", 2)), 2, "gpus is 2, and the pod's containers ask for 3"),
        (pod(container("base", 1)), 0, "gpus is 0, and the pod's containers ask for 1"),
        (pod(container("base", "500m")), None, "must be a whole number"),
        (pod(container("base"), nodeSelector={TYPE: "g6.xlarge"}), 1, "has H100 GPUs, and the pod requires .* L4"),
    ],
)
def test_a_pod_that_cannot_be_booked_truly_is_refused(manifest, gpus, message, pod_task, cluster):
    with pytest.raises(AirflowFailException, match=message):
        pod_task(pod_template_dict=manifest, gpus=gpus).start()
    assert cluster.created == []


def test_a_pinned_task_goes_to_its_pool_and_keeps_its_selector_and_affinity(pools, launch):
    rented = {"gpu": "L4", "purchase": "on-demand", "usd_per_gpu_hour": 1}
    pools(pool("owned"), pool("other", **rented), pool("l4", **rented))
    selector, affinity = {TYPE: "g6.xlarge", CAPACITY: "on-demand"}, required([("pool", "NotIn", ["other"])])
    _, where, made = launch(gpus=1, node_selector=selector, affinity=affinity)
    assert (where, made["nodeSelector"], made["affinity"]) == ("l4", selector | {"pool": "l4"}, affinity)


def test_a_pool_that_came_to_conflict_while_the_job_waited_gets_no_pod(project, pools, pod_task, cluster):
    pools(pool("first", node_selector={}), pool("second", node_selector={}))
    task = pod_task(node_selector={"disk": "fast"}, not_before="2s").start()
    booked = task.saved_state.placement.pool
    pools(*(pool(name, node_selector={"disk": "slow"} if name == booked else {}) for name in ("first", "second")))
    task.finish()

    runs = [(run.placement.pool == booked, run.outcome) for run in project.find("pod").runs]
    assert (runs, len(cluster.created)) == ([(True, RunOutcome.NOT_STARTED), (False, RunOutcome.SUCCEEDED)], 1)


RENTED = {"usd_per_gpu_hour": 1, "node_selector": {}}
POOLS = [
    pool("owned", node_selector={"tier": "3"}),
    pool("g6", gpu="L4", instance="g6.xlarge", purchase="on-demand", **RENTED),
    pool("spot", gpu="A100-80GB", purchase="spot", market="m", **RENTED),
]


@pytest.mark.parametrize(
    ("spec", "left"),
    [
        ({"nodeSelector": {"unheard-of": "yes"}}, "owned g6 spot"),
        ({"nodeSelector": {"tier": "1"}}, "g6 spot"),
        ({"nodeSelector": {TYPE: "g6.xlarge"}}, "g6"),
        ({"nodeSelector": {TYPE: "g6.2xlarge"}}, ""),
        ({"nodeSelector": {TYPE: "a2-ultragpu-1g"}}, "spot"),
        ({"nodeSelector": {TYPE: "n1-standard-8"}}, "owned spot"),
        ({"nodeSelector": {"beta.kubernetes.io/instance-type": "p4de.24xlarge"}}, "spot"),
        ({"nodeSelector": {"karpenter.k8s.aws/instance-family": "p5"}}, "owned"),
        ({"nodeSelector": {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}}, "owned"),
        ({"nodeSelector": {CAPACITY: "on-demand"}}, "g6"),
        ({"nodeSelector": {"eks.amazonaws.com/capacityType": "SPOT"}}, "spot"),
        ({"nodeSelector": {"topology.kubernetes.io/region": "us-west-2"}}, ""),
        ({"affinity": required([(CAPACITY, "NotIn", ["spot"])])}, "owned g6"),
        ({"affinity": required([("cloud.google.com/gke-spot", "DoesNotExist")])}, "owned g6"),
        ({"affinity": required([("tier", "Gt", ["3"])])}, "g6 spot"),
        ({"affinity": required([(CAPACITY, "In", ["spot"])], [(TYPE, "In", ["g6.xlarge"])])}, "g6 spot"),
        ({"affinity": required([(CAPACITY, "In", ["spot"]), (TYPE, "In", ["g6.xlarge"])])}, ""),
    ],
)
def test_selectors_and_affinity_rule_out_the_pools_that_conflict(spec, left):
    at = Site(**site("texas", pools=POOLS, cloud_region="us-east-1"))
    assert [one.name for one in at.pools if not selector_conflict(spec, at, one)] == left.split()
