"""LLMKube's and Karpenter's controllers, as programs whose locations are given in variables."""

import json
import os
from contextlib import closing, contextmanager

from slackwater.clusters.manifests.objects import manifest
from slackwater.kube.objects import Kind
from testkit.tools import FixtureError
from tests.cluster.crds import REAL_CRDS_VARIABLE, install_crds
from tests.cluster.harness.access import created
from tests.cluster.harness.processes import Processes
from tests.cluster.serving.gateway import free_port

LLMKUBE, KARPENTER = os.environ.get("SLACKWATER_TEST_LLMKUBE"), os.environ.get("SLACKWATER_TEST_KARPENTER")
PRIORITY_CLASS = Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")
KWOK_NODE_CLASS = Kind("karpenter.kwok.sh/v1alpha1", "KWOKNodeClass", "kwoknodeclasses")


@contextmanager
def _running(region, log, program, **flags):
    if not os.environ.get(REAL_CRDS_VARIABLE):
        raise FixtureError(f"{program} needs its own CRDs. Set {REAL_CRDS_VARIABLE}.")
    install_crds(region)
    with closing(Processes()) as processes:
        processes.start(log, "env", "-i", f"KUBECONFIG={region.kubeconfig}", program, **flags)
        yield processes


@contextmanager
def real_llmkube(region, folder, **flags):
    """With its default settings, as the administrator, and with the PriorityClass that its chart gives its pods."""
    normal = manifest(PRIORITY_CLASS, "llmkube-normal", value=10_000)
    usual = {"health_probe_bind_address": "0", "model_cache_path": folder / "models"}
    with created(region, [normal]), _running(region, folder / "llmkube.log", LLMKUBE, **usual | flags):
        yield


@contextmanager
def real_karpenter(region, folder, instance_types):
    """With its kwok provider, which offers these instance types of one GPU each."""
    offerings = [
        {
            "Price": price,
            "Requirements": [
                {"key": "karpenter.sh/capacity-type", "operator": "In", "values": [purchase]},
                {"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["zone-a"]},
            ],
        }
        for purchase, price in (("spot", 1), ("on-demand", 2))
    ]
    resources = {"cpu": "4", "memory": "32Gi", "ephemeral-storage": "200Gi", "nvidia.com/gpu": "1"}
    usual = {"offerings": offerings, "architecture": "amd64", "operatingSystems": ["linux"], "resources": resources}
    (folder / "types.json").write_text(json.dumps([usual | {"name": name} for name in instance_types]))
    flags = {"instance_types_file_path": folder / "types.json", "disable_leader_election": "true"}
    flags |= {"metrics_port": free_port(), "health_probe_port": free_port()}
    with _running(region, folder / "karpenter.log", KARPENTER, **flags) as processes:
        region.cluster().create(KWOK_NODE_CLASS, {"metadata": {"name": "slackwater"}, "spec": {}})
        yield processes
        region.cluster().delete(KWOK_NODE_CLASS, "slackwater")
