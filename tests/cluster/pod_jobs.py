"""What the tests of pod jobs share."""

from slackwater.batch.workloads.kinds import JOB
from slackwater.common.times import utcnow
from slackwater.kube import JOB_LABEL
from testkit.projects import HOUR, MINUTE, site

BOTH = ["texas", "virginia"]
UNTIL_STOPPED = "trap 'exit 0' TERM; echo waiting; sleep 120 & wait"


def fleet_sites(clusters, **pool):
    def one(name):
        selector = {"node_selector": {"topology.kubernetes.io/region": name}}
        return site(name, pool=selector | pool, kubernetes_conn_id=f"k8s_{name}")

    return [one(name) for name in clusters]


def connections(clusters):
    return {f"AIRFLOW_CONN_K8S_{name.upper()}": region.connection() for name, region in clusters.items()}


def job_pods(clusters, job_id=None):
    """(region, pod) for each pod of a job, or of any job."""
    label = f"{JOB_LABEL}={job_id}" if job_id else JOB_LABEL
    return [
        (name, pod)
        for name, region in clusters.items()
        for pod in region.core.list_namespaced_pod(region.namespace, label_selector=label).items
    ]


def remove_pods(clusters):
    for region in clusters.values():
        for job in region.cluster().list(JOB.resource, region.namespace):
            background = {"propagationPolicy": "Background"}
            region.cluster().delete(JOB.resource, job["metadata"]["name"], region.namespace, body=background)
        region.core.delete_collection_namespaced_pod(region.namespace, grace_period_seconds=0)


def is_running(state):
    return state.run and state.run.started_at


def cheap(project, zone):
    for name in ("TEXAS", "VIRGINIA"):
        project.prices(name, [1 if name == zone else 500] * 4, start=utcnow() - HOUR)


def outcomes(project):
    return [(run.placement.site, run.outcome) for run in project.find("pod").runs]


def round_in_a_while(project):
    """No job is paused in the slot after its start."""
    ledger = project.ledger
    ledger.clock = lambda: utcnow() + 16 * MINUTE
    return ledger.replan()


def evict(region, name):
    """As a node drain does."""
    region.core.create_namespaced_pod_eviction(name, region.namespace, {"metadata": {"name": name}})
