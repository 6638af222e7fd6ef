"""What a test sees of one cluster, whether the harness started it or the user named it."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from kubernetes import client, config

from slackwater.kube.objects import Cluster
from testkit.tools import TOOLS, FixtureError, run, tool
from tests.cluster.harness.access import grant_airflow
from tests.cluster.harness.pretend_nodes import PretendNode, delete_node, is_ready

REGIONS = ("texas", "virginia")
GPU = "nvidia.com/gpu"
GPUS_PER_NODE = 8
REGION_LABEL = "topology.kubernetes.io/region"


@dataclass
class Region:
    name: str
    kubeconfig: Path
    airflow_kubeconfig: Path
    namespace: str
    shell_image: str
    slackwater_image: Callable[[], str]
    host_address: str | None
    real_node: Callable | None = None
    """A context manager that adds a node with a kubelet. A borrowed cluster has none."""
    node: str = field(init=False)
    core: client.CoreV1Api = field(init=False, repr=False)
    _pretend_nodes: dict[str, PretendNode] = field(init=False, repr=False, default_factory=dict)

    def __post_init__(self):
        self.core = client.CoreV1Api(config.new_client_from_config(str(self.kubeconfig), persist_config=False))

    def kubectl(self, *arguments, stdin=None):
        """Runs kubectl as the administrator in the tests' namespace, and returns its output."""
        program = shutil.which("kubectl", path=TOOLS / "bin") or shutil.which("kubectl") or tool("kubectl")
        cache = self.airflow_kubeconfig.with_suffix(".cache")
        options = [f"--kubeconfig={self.kubeconfig}", f"--namespace={self.namespace}", f"--cache-dir={cache}"]
        return run(program, *options, *arguments, input=stdin or "")

    def cluster(self, kubeconfig=None):
        """The product's client, as the administrator unless another kubeconfig is given."""
        return Cluster.open(kubeconfig or self.kubeconfig)

    def connection(self):
        """The value for an AIRFLOW_CONN_* variable."""
        extra = {
            "kube_config_path": str(self.airflow_kubeconfig),
            "in_cluster": False,
            "namespace": self.namespace,
            "xcom_sidecar_container_image": self.shell_image,
        }
        return json.dumps({"conn_type": "kubernetes", "extra": extra})

    def add_node(self, name, *, gpus=GPUS_PER_NODE, labels=None, taints=(), capacity=None):
        """Adds a node with no kubelet, which stays Ready until it is removed."""
        capacity = {"cpu": "64", "memory": "512Gi", "pods": "110", GPU: str(gpus), **(capacity or {})}
        node = PretendNode(self.core, name, capacity, {REGION_LABEL: self.name, **(labels or {})}, taints)
        node.create()
        self._pretend_nodes[name] = node
        node.wait_until_ready()
        return name

    def remove_node(self, name):
        """Removes a node that `add_node` made, and the pods on it."""
        self._pretend_nodes.pop(name).remove()

    def forget_node(self, name):
        delete_node(self.core, name)

    def remove_added_nodes(self):
        for name in list(self._pretend_nodes):
            self.remove_node(name)

    def usable_nodes(self):
        def open_to_all(node):
            return all(taint.effect == "PreferNoSchedule" for taint in node.spec.taints or [])

        return [node for node in self.core.list_node().items if is_ready(node) and open_to_all(node)]

    def prepare(self, undo):
        """Makes the namespace, Airflow's account and the GPUs. Closing the ExitStack `undo` takes them away."""
        nodes = self.usable_nodes()
        if not nodes:
            raise FixtureError(f"{self.kubeconfig}: the cluster has no Ready node without taints.")
        self.node = nodes[0].metadata.name
        self._advertise_gpus(nodes[0], undo)
        if REGION_LABEL not in nodes[0].metadata.labels:
            self.core.patch_node(self.node, {"metadata": {"labels": {REGION_LABEL: self.name}}})
            undo.callback(self.core.patch_node, self.node, {"metadata": {"labels": {REGION_LABEL: None}}})
        self.core.create_namespace({"metadata": {"name": self.namespace}})
        undo.callback(self.core.delete_namespace, self.namespace)
        undo.callback(self.remove_added_nodes)
        grant_airflow(self, undo)

    def _advertise_gpus(self, node, undo):
        def advertise(count):
            self.core.patch_node_status(self.node, {"status": {"capacity": {GPU: count}, "allocatable": {GPU: count}}})

        before = node.status.capacity.get(GPU)
        if before in (None, "0"):
            advertise(str(GPUS_PER_NODE))
            undo.callback(advertise, before)
        elif before != str(GPUS_PER_NODE):
            raise FixtureError(
                f"{self.kubeconfig}: node {self.node} has {before} GPUs. The tests need {GPUS_PER_NODE}, or none."
            )
