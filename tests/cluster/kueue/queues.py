"""A queue with 8 GPUs under Kueue or its stand-in, and other people's workloads in it."""

from contextlib import ExitStack, contextmanager, suppress

from slackwater.batch.workloads.kinds import JOB
from slackwater.kube import QUEUE_LABEL
from slackwater.kube.api import ClusterError
from slackwater.kube.kueue import CLUSTER_QUEUE, LOCAL_QUEUE, RESOURCE_FLAVOR
from slackwater.kube.objects import Kind, has_condition
from testkit.tools import wait_for
from testkit.workloads import job as job_manifest
from tests.cluster.harness.region import GPU
from tests.cluster.kueue.real import KUEUE_VARIABLE, folder_of, real_kueue
from tests.cluster.kueue.stand_in import PRIORITY_LABEL, kueue_stand_in
from tests.cluster.pod_jobs import UNTIL_STOPPED
from tests.cluster.ranks import template

QUEUE = "research"
_PRIORITY_CLASS = Kind(CLUSTER_QUEUE.api_version, "WorkloadPriorityClass", "workloadpriorityclasses")


class Queue:
    def __init__(self, region):
        self._region, self._cluster = region, region.cluster()

    def add(self, name, gpus, urgent=False):
        """Someone else's Job, which runs until it is removed."""
        labels = {QUEUE_LABEL: QUEUE} | ({PRIORITY_LABEL: "urgent"} if urgent else {})
        job = job_manifest(template(self._region.shell_image, UNTIL_STOPPED, gpus), {"name": name, "labels": labels})
        return self._cluster.create(JOB.resource, job, self._region.namespace)

    def wait_until_admitted(self, name):
        wait_for(lambda: not self._cluster.get(JOB.resource, name, self._region.namespace)["spec"]["suspend"], name)

    def remove(self, name):
        self._cluster.delete(JOB.resource, name, self._region.namespace, body={"propagationPolicy": "Background"})

    def holds_back(self):
        """Whether the webhook is in force yet."""
        job = job_manifest(template("any"), {"name": "probe", "labels": {QUEUE_LABEL: QUEUE}})
        with suppress(ClusterError):
            return self._cluster.create(JOB.resource, job, self._region.namespace, dry_run="All")["spec"]["suspend"]


@contextmanager
def kueue_queue(region, gpus=8):
    cluster, is_real = region.cluster(), folder_of(KUEUE_VARIABLE)
    flavor = {"name": "gpus", "resources": [{"name": GPU, "nominalQuota": gpus}]}
    spec = {"namespaceSelector": {}, "resourceGroups": [{"coveredResources": [GPU], "flavors": [flavor]}]}
    objects = [
        (RESOURCE_FLAVOR, "gpus", {}, None),
        (CLUSTER_QUEUE, "shared", {"spec": spec | {"preemption": {"withinClusterQueue": "LowerPriority"}}}, None),
        (LOCAL_QUEUE, QUEUE, {"spec": {"clusterQueue": "shared"}}, region.namespace),
        *[(_PRIORITY_CLASS, "urgent", {"value": 100}, None)] * bool(is_real),
    ]
    with ExitStack() as undo:
        undo.enter_context(real_kueue(region) if is_real else kueue_stand_in(region))
        wait_for((queue := Queue(region)).holds_back, "Kueue's webhook")
        for kind, name, body, namespace in objects:
            cluster.create(kind, {"metadata": {"name": name}} | body, namespace)
            undo.callback(cluster.delete, kind, name, namespace)
        wait_for(lambda: has_condition(cluster.get(CLUSTER_QUEUE, "shared"), "Active"), "the queue")
        yield queue
