"""The rendered example under Karpenter and LLMKube: the real ones if their variables are set, or else stand-ins."""

import time
from contextlib import ExitStack

import pytest

from slackwater.config import load_fleet
from slackwater.endpoints.protection import protect_loading
from slackwater.endpoints.workload import EndpointWorkload
from slackwater.kube.labels import POOL_LABEL
from slackwater.kube.objects import NODE
from testkit.rendering import Example
from testkit.tools import wait_for
from tests.cluster.controllers import stand_ins
from tests.cluster.controllers.programs import KARPENTER, KWOK_NODE_CLASS, LLMKUBE, real_karpenter, real_llmkube
from tests.cluster.crds import install_crds
from tests.cluster.crds.llmkube import llmkube
from tests.cluster.harness.access import created

PATIENCE = 300


@pytest.fixture
def chat(clusters, tmp_path):
    """The example's `chat` in Virginia, at zero. Its pods load while `chat.loads`."""
    region, example = clusters["virginia"], Example(tmp_path)
    api, namespace = region.cluster(), region.namespace
    example.virginia["karpenter"]["consolidate_after"] = "1s"
    example.chat["model"]["source"] = "http://127.0.0.1:1/chat.gguf"
    example.fleet["endpoints"] = [example.chat | {"namespace": namespace, "replicas": {"min": 0, "max": 4}}]
    objects = example.render("virginia").objects("virginia")
    objects = [one for one in objects if one["kind"] in ("NodePool", "Model", "PodDisruptionBudget")]
    objects += [one for one in example.objects("virginia/first-time") if one["kind"] == "InferenceService"]
    chat = EndpointWorkload(api, load_fleet(example.config / "fleet.yaml").endpoints[0])
    chat.loads = True
    install_crds(region)
    with ExitStack() as undo:
        if KARPENTER:
            undo.enter_context(real_karpenter(region, tmp_path, ["g6e.xlarge", "g6.xlarge"]))
            for pool in (one for one in objects if one["kind"] == "NodePool"):
                kwok = {"group": KWOK_NODE_CLASS.api_version.partition("/")[0], "kind": KWOK_NODE_CLASS.kind}
                pool["spec"]["template"]["spec"]["nodeClassRef"] |= kwok
        else:
            undo.enter_context(stand_ins.karpenter(api, namespace))
        undo.enter_context(real_llmkube(region, tmp_path) if LLMKUBE else llmkube(region))
        undo.enter_context(stand_ins.kubelets(api, namespace, lambda _: chat.loads))
        undo.enter_context(created(region, objects))
        yield chat


def test_a_node_pool_follows_the_replicas_and_a_drain_of_all_its_nodes_leaves_one_serving(chat):
    def nodes():
        return {one["metadata"]["name"] for one in chat.cluster.list(NODE, labels=f"{POOL_LABEL}=slackwater-core")}

    def serving():
        return {pod.node for pod in chat.pods() if pod.ready}

    assert nodes() == set()
    chat.scale(2)
    wait_for(lambda: chat.size().ready == 2, "two replicas", PATIENCE)
    first = serving()
    assert len(first) == 2
    assert first <= nodes()

    protect_loading(chat)  # As each round does. Until then, do-not-disrupt holds up any drain.
    chat.loads = False
    for node in first:
        chat.cluster.delete(NODE, node)
    wait_for(lambda: {pod.node for pod in chat.pods()} - first - {None}, "a node for the first replacement", PATIENCE)
    time.sleep(10 if KARPENTER else 0.5)
    assert len(serving() & first) == 1
    chat.loads = True
    wait_for(lambda: len(serving() - first) == 2 and not nodes() & first, "both to be replaced", PATIENCE)

    chat.scale(0)
    wait_for(lambda: not nodes(), "the nodes to go", PATIENCE)
