"""What `render` writes, under LLMKube's real controller, with llama.cpp on two real nodes behind Traefik."""

import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import urllib3

from slackwater.clusters.manifests.rights import AIRFLOW_ACCOUNT
from slackwater.common.times import utcnow
from slackwater.config import load_fleet
from slackwater.endpoints.holding.handover import proxy_state
from slackwater.endpoints.workload import EndpointWorkload
from slackwater.kube.objects import DEPLOYMENT, INFERENCE_SERVICE, MODEL, POD
from testkit import llama
from testkit.rendering import Example
from testkit.tools import TOOLS, run, tool, wait_for
from tests.cluster.controllers.programs import LLMKUBE, real_llmkube
from tests.cluster.harness import images
from tests.cluster.harness.access import created, kubeconfig_of
from tests.cluster.serving.load import Load
from tests.endpoints.autoscaling.worlds import Scaled

pytestmark = pytest.mark.skipif(not LLMKUBE, reason="needs SLACKWATER_TEST_LLMKUBE")
CURL, LLAMA = "localhost/curl:test", "localhost/llama:test"
PATIENCE = 600


@pytest.fixture(scope="module")
def region(clusters, tmp_path_factory):
    """It has two nodes with a kubelet, and both have images of curl and of llama.cpp."""
    region, folder, curl = clusters["texas"], tmp_path_factory.mktemp("llmkube"), Path(shutil.which("curl"))
    with region.real_node(), real_llmkube(region, folder, init_container_image=CURL):
        for write in (
            images.write_slackwater,
            partial(images.write_program, name=CURL, program=curl, files={"bin/curl": curl}),
            partial(images.write_program, name=LLAMA, program=llama.PROGRAM.resolve()),
        ):
            write(folder / "image.tar")
            for socket in region.kubeconfig.parents[1].glob("*/containerd.sock"):
                run(tool("ctr"), "--address", socket, "--namespace", "k8s.io", "images", "import", folder / "image.tar")
        yield region


@pytest.fixture
def weights_url(region):
    files = partial(SimpleHTTPRequestHandler, directory=llama.WEIGHTS.parent)
    with ThreadingHTTPServer((region.host_address, 0), files) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://{region.host_address}:{server.server_port}/{llama.WEIGHTS.name}"
        server.shutdown()


def rendered(region, home, **entry):
    example = Example(home)
    example.texas["pools"][0].pop("node_selector")
    example.fleet["own_pods"] = {"image": images.SLACKWATER, "namespace": region.namespace}
    usual = {"name": "chat", "namespace": region.namespace, "home": "texas", "slo": {"p95_ms": 60_000}}
    example.fleet["endpoints"] = [usual | entry]
    return example.render("texas", job_namespaces=())


def test_it_serves_on_two_nodes_goes_to_zero_and_wakes_for_a_request(region, gateway, weights_url, tmp_path):
    model = {"source": weights_url, "image": LLAMA, "size_gb": 0.2, "context_size": 512}
    model["extra_args"] = ["--threads", "1", "--cache-ram", "0", "--no-webui"]
    scaling = {"idle_after": "10m", "no_warmup": True}
    example = rendered(region, tmp_path / "render", model=model, replicas={"min": 0, "max": 2}, scaling=scaling)
    region.kubectl("create", "--validate=strict", "-f", example.out / "texas/first-time/endpoint-chat.yaml")
    region.kubectl("apply", "--namespace=", "--validate=strict", "-k", example.out / "texas")
    # The test's image has no llama.cpp in it, so its folder is mounted.
    spec = example.specs("texas", "InferenceService")["chat"]
    spec["extraVolumeMounts"].append({"name": "tools", "mountPath": str(TOOLS), "readOnly": True})
    spec["extraVolumes"].append({"name": "tools", "hostPath": {"path": str(TOOLS)}})
    region.cluster().patch(INFERENCE_SERVICE, "chat", {"spec": spec}, region.namespace)
    airflow = region.cluster(kubeconfig_of(region, AIRFLOW_ACCOUNT, region.namespace))
    chat = EndpointWorkload(airflow, endpoint := load_fleet(example.config / "fleet.yaml").endpoints[0])

    def capital():
        body = {"messages": [{"role": "user", "content": "What is the capital of France?"}]}
        body |= {"max_tokens": 10, "temperature": 0}
        url, host = f"{gateway.url}/v1/chat/completions", {"Host": "chat.test"}
        reply = urllib3.request("POST", url, json=body, headers=host, timeout=PATIENCE, retries=False)
        assert reply.status == 200, reply.data
        return reply.json()["choices"][0]["message"]["content"], "Server-Timing" in reply.headers

    def is_warm():
        return (state := proxy_state(airflow, endpoint)).is_ready and not state.in_path

    route = SimpleNamespace(name="chat", backends={"texas": "chat"})
    try:
        with gateway.route(route, {"texas": 100}):
            chat.scale(2)
            wait_for(lambda: chat.size().ready == 2 and is_warm(), "two replicas", PATIENCE)
            assert len({pod.node for pod in chat.pods()}) == 2
            gateway.wait_for_servers("chat", 2)
            assert "Paris" in capital()[0]

            project = Scaled(tmp_path, {"texas": airflow}, example.fleet["endpoints"][0], now=utcnow())
            assert project.after(1, requests=1).action == "hold"
            first = {pod.name for pod in chat.pods()}
            with Load(gateway.url, host="chat.test", rate=0.5, workers=1, timeout=PATIENCE) as load:
                wait_for(
                    lambda: "as it was going to sleep" in project.after(30).reason, "a sleep to be called off", PATIENCE
                )
            assert (load.failures, {pod.name for pod in chat.pods()}) == ([], first)

            wait_for(lambda: project.after(30).action == "sleep", "it to sleep", PATIENCE)
            wait_for(lambda: not chat.pods(), "the pods to go", PATIENCE)
            assert chat.read()["status"]["phase"] == "Stopped"

            answer, was_held = capital()
            assert ("Paris" in answer, was_held) == (True, True)
            wait_for(is_warm, "the proxy to leave", PATIENCE)
            assert project.after(1, requests=None).action in ("wake", "scale_up")
    finally:
        region.kubectl("delete", "--namespace=", "-k", example.out / "texas")
        wait_for(lambda: not region.cluster().list(POD, region.namespace), "the pods to go", PATIENCE)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ({"source": "org/name", "files": ["a.gguf"]}, '"https://huggingface.co/org/name/resolve/main/"'),
        ({"source": "s3://bucket/name", "source_secret": "keys", "files": ["a.gguf"]}, '"secretRef": {"name": "keys"}'),
        *(
            (
                {"source": "org/name", "runtime": name, "token_secret": "hf"},
                '"secretKeyRef": {"name": "hf", "key": "token"}',
            )
            for name in ("vllm", "sglang", "tgi")
        ),
    ],
)
def test_each_kind_of_source_gives_a_pod_that_needs_no_shared_volume(region, tmp_path, model, expected):
    """At zero replicas, so nothing is downloaded."""
    api, example = region.cluster(), rendered(region, tmp_path, model=model)
    objects = [one for one in example.objects("texas") if one["kind"] in (MODEL.kind, INFERENCE_SERVICE.kind)]
    objects[-1]["spec"]["replicas"] = 0
    with created(region, objects):
        made = json.dumps(wait_for(lambda: api.get(DEPLOYMENT, "chat", region.namespace), "its Deployment")["spec"])
    wait_for(lambda: not api.get(DEPLOYMENT, "chat", region.namespace), "its Deployment to go")
    assert expected in made
    assert "persistentVolumeClaim" not in made
