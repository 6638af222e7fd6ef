"""A bad and a good manifest for each finding."""

import json
import re
from pathlib import Path

import pytest

from slackwater.cli.doctor.manifests.sizes import estimate
from tests.cli.doctor.objects import (
    AWS,
    CAPACITY,
    EAGER,
    GPU,
    LARGE,
    MARK,
    TAINT,
    TEAM_TAINT,
    TOLERATION,
    TYPE,
    affinity,
    budget,
    command,
    make,
    model,
    need,
    node_class,
    plain,
    pool,
    service,
    together,
)

ROOT = Path(__file__).parents[3]
BIG, L40S, PRODUCT = model(LARGE), "g6e.2xlarge", "nvidia.com/gpu.product"
UNGUARDED = service(disruption={"protectStartup": False})
HF_70B = "meta-llama/Llama-3.3-70B-Instruct"


def memory(amount, key="memory"):
    return service(resources={"gpu": 1, key: amount})


def script(line, **more):
    return {"command": ["sh", "-c"], "args": [line], **more}


def own_pool(taint=TAINT):
    """A NodePool of a cluster that no cloud manages, and its class."""
    found = pool(taint=taint)
    found["spec"]["template"]["spec"]["nodeClassRef"] |= {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass"}
    return [found, make("karpenter.kwok.sh/v1alpha1", "KWOKNodeClass", "gpu", {})]


def tainted_node(labels):
    return make("v1", "Node", "a", {"taints": [TAINT]}, labels=labels) | {"status": {"allocatable": {GPU: "1"}}}


def marked_pool(value):
    found = pool()
    found["spec"]["template"]["metadata"]["annotations"] = {MARK: value}
    return found


PAIRS = {
    "model-too-big": {
        "70B at Q4 on 24 GB": ([BIG], [BIG, pool(L40S)]),
        "p4d has 40 GB a GPU": ([BIG, pool("p4d.24xlarge")], [BIG, pool("p4de.24xlarge")]),
        "by family": ([BIG, pool(need(f"{AWS}family", "g5", "g6"))], [BIG, pool(need(f"{AWS}family", "g6e"))]),
        "by GPU name": ([BIG, pool(need(f"{AWS}gpu-name", "l4"))], [BIG, pool(need(f"{AWS}gpu-name", "h100"))]),
        "the pool may give a smaller type": (
            [BIG, pool(need(f"{AWS}category", "g", "p"))],
            [
                BIG,
                pool(need(f"{AWS}category", "g", "p")),
                service(affinity=affinity(need(f"{AWS}gpu-memory", "45000", operator="Gt"))),
            ],
        ),
        "the Model's count overrides": (
            [model(LARGE, {"count": 1}), pool("g5.12xlarge"), service(resources={"gpu": 4})],
            [model(LARGE, {"count": 2}), pool("g5.12xlarge")],
        ),
        "experts": ([model("/m/mixtral-8x7b-v0.1.Q4_K_M.gguf")], [model("/m/mixtral-8x7b.Q4_K_M.gguf"), pool(L40S)]),
        "quantization field": (
            [model("/m/32b.gguf", quantization="Q8_0")],
            [model("/m/32b.gguf", quantization="Q4_0")],
        ),
        "some layers": ([model(LARGE, {"layers": 99})], [model(LARGE, {"layers": 20})]),
        "offloaded": ([BIG, service(moeCPUOffload=False)], [BIG, service(moeCPUOffload=True)]),
        "a share of a GPU": (
            [service(resources={"gpu": 1, "gpuSharing": {"profile": "1g.5gb"}}), pool("p4d.24xlarge")],
            [service(resources={"gpu": 1, "gpuSharing": {"profile": "2g.10gb"}}), pool("p4d.24xlarge")],
        ),
        "stated need": ([model("/m/a.gguf", {"memory": "40Gi"})], [model("/m/a.gguf", {"memory": "24GB"})]),
        "16 bits in vLLM": ([plain(model="Qwen/Qwen2.5-14B")], [plain(model="Qwen/Qwen2.5-14B-AWQ")]),
        "in a script": (
            [plain("StatefulSet", container=script(f"vllm serve {HF_70B} --port 80"))],
            [plain("StatefulSet", gpus=8, container=script(f"vllm serve {HF_70B}")), pool("g5.48xlarge")],
        ),
        "in a variable": (
            [plain("Job", model="$(ID)", container={"env": [{"name": "ID", "value": HF_70B}]})],
            [plain("Job", model="$(ID)", container={"env": [{"name": "ID", "value": "google/gemma-2-2b"}]})],
        ),
    },
    "missing-toleration": {
        "none": ([service(), pool(taint=TEAM_TAINT)], []),
        "built in": (
            [service(tolerations=[]), *own_pool()],
            [service(tolerations=[]), *own_pool(TAINT | {"value": "present"})],
        ),
        "wrong value": (
            [plain(tolerations=[TAINT | {"value": "yes"}]), *own_pool()],
            [plain(tolerations=[TAINT]), *own_pool()],
        ),
        "wrong effect": (
            [plain("Pod", tolerations=[TOLERATION | {"effect": "NoExecute"}]), *own_pool()],
            [plain("Pod", tolerations=[{"operator": "Exists"}]), *own_pool()],
        ),
        "EKS adds only NoSchedule": (
            [plain(tolerations=[]), pool(taint=TAINT | {"effect": "NoExecute"})],
            [plain(tolerations=[])],
        ),
        "EKS adds only the requested resource": (
            [plain(tolerations=[], container={"resources": {"limits": {"nvidia.com/mig-7g.80gb": 1}}})],
            [service(tolerations=[])],
        ),
        "GKE adds it": (
            [plain(tolerations=[]), pool(taint=TEAM_TAINT), tainted_node({})],
            [plain(tolerations=[]), pool(taint=TEAM_TAINT), tainted_node({"cloud.google.com/gke-nodepool": "a"})],
        ),
        "a pool without GPUs is no way out": (
            [plain("CronJob"), pool(taint=TEAM_TAINT), pool(need(f"{AWS}category", "m"), name="cpu", taint=None)],
            [plain("CronJob", tolerations=[]), pool(taint=TEAM_TAINT | {"effect": "PreferNoSchedule"})],
        ),
    },
    "selector-matches-no-pool": {
        "undeclared label": (
            [service(nodeSelector={PRODUCT: "NVIDIA-A10G"})],
            [service(nodeSelector={PRODUCT: "NVIDIA-A10G"}), pool(labels={PRODUCT: "NVIDIA-A10G"})],
        ),
        "other type": ([plain(nodeSelector={TYPE: "g6.2xlarge"})], [plain(nodeSelector={TYPE: "g5.2xlarge"})]),
        "other GPU": (
            [plain(nodeSelector={f"{AWS}gpu-name": "l4"})],
            [plain(nodeSelector={f"{AWS}gpu-name": "a10g", "topology.kubernetes.io/zone": "us-east-1a"})],
        ),
        "other capacity": ([service(nodeSelector={CAPACITY: "spot"})], [service(nodeSelector={CAPACITY: "on-demand"})]),
        "affinity": (
            [plain(affinity=affinity(need(f"{AWS}family", "g5", operator="NotIn")))],
            [plain(affinity=affinity(need("team", "a"), need("team", operator="DoesNotExist")))],
        ),
        "a type that is not listed": (
            [plain(nodeSelector={TYPE: "p9.48xlarge"}), pool(need(f"{AWS}category", "g"))],
            [plain(nodeSelector={TYPE: "p9.48xlarge"}), pool(need(f"{AWS}category", "p"))],
        ),
    },
    "resources-not-flat": {
        "limits": ([service(resources={"limits": {GPU: "1"}})], []),
        "requests": ([service(resources={"gpu": 1, "requests": {"memory": "8Gi"}})], [plain()]),
    },
    "missing-nodeclass": {"other name": ([node_class("other")], [node_class("other"), pool(node_class="other")])},
    "consolidation-during-load": {
        "LLMKube's guard": ([pool(disruption=EAGER), UNGUARDED], [pool(disruption=EAGER)]),
        "Karpenter's default": ([pool(disruption=None), plain()], [pool(disruption=None), plain(mark="30m")]),
        "too short": ([pool(disruption=EAGER), plain(mark="1m")], [pool(disruption=EAGER), plain(mark="1h30m")]),
        "days are not read": ([pool(disruption=EAGER), plain(mark="1d")], [pool(disruption=EAGER), plain(), budget()]),
        "longer for a larger model": (
            [pool(L40S, disruption={"consolidateAfter": "5m"}), BIG, UNGUARDED],
            [pool(L40S, disruption={"consolidateAfter": "5m"}), UNGUARDED],
        ),
        "budgets": (
            [pool(disruption=EAGER | {"budgets": [{"nodes": "0", "reasons": ["Drifted"]}]}), plain()],
            [pool(disruption=EAGER | {"budgets": [{"nodes": "0", "reasons": ["Underutilized"]}]}), plain()],
        ),
    },
    "large-download-on-spot": {
        "spot": ([BIG, pool(L40S, capacity=["spot"])], [pool(L40S, capacity=["spot"])]),
        "spot is preferred": (
            [BIG, pool(L40S, capacity=["spot", "on-demand"])],
            [BIG, pool(L40S, capacity=["spot", "on-demand"]), service(nodeSelector={CAPACITY: "on-demand"})],
        ),
        "from a volume": (
            [plain(model=f"{HF_70B}-AWQ"), pool(L40S, capacity=["spot"])],
            [model("pvc://models/llama-70b-q4_k_m.gguf"), pool(L40S, capacity=["spot"])],
        ),
        "weights": (
            [BIG, pool(L40S, capacity=["spot"], weight=50), pool(L40S, name="core")],
            [BIG, pool(L40S, capacity=["spot"]), pool(L40S, name="core", weight=50)],
        ),
    },
    "host-memory": {
        "more than it has": ([memory("64Gi")], [memory("64Gi"), pool(need(f"{AWS}family", "g5"))]),
        "all that it has": ([memory("32Gi", "hostMemory")], [memory("24Gi", "hostMemory")]),
        "a limit is a request": (
            [plain(container={"resources": {"limits": {GPU: 1, "memory": "40G"}}})],
            [plain(container={"resources": {"limits": {GPU: 1, "memory": "40G"}, "requests": {"memory": "2e10"}}})],
        ),
        "stated need": ([model(resources={"memory": "64Gi"})], [model(resources={"memory": "32Gi"})]),
    },
    "do-not-disrupt-left-on": {
        "service": ([service(podAnnotations={MARK: "true"})], [service(podAnnotations={MARK: "30m"})]),
        "always": ([service(disruption={"protectAlways": True})], [service(disruption={"protectAlways": False})]),
        "a job ends": ([plain(mark="true")], [plain("Job", mark="true")]),
        "a year": ([plain(mark="8760h")], [plain("Pod", mark="true", restartPolicy="Never")]),
        "on the nodes": ([marked_pool("true")], [marked_pool("false")]),
    },
    "too-few-gpus": {"two of one": ([plain(gpus=2)], [plain(gpus=2), pool(need(f"{AWS}family", "g5"))])},
    "too-few-cpus": {"16 of 8": ([memory("16", "cpu")], [memory("4000m", "cpu")])},
    "invalid-service": {
        "replicas": ([service(replicas=11)], [service(replicas=0)]),
        "key": ([memory("8Gi", "ram")], [memory("8Gi", "gpuMemory")]),
    },
    "invalid-nodepool": {
        "no wait": ([pool(disruption={"consolidationPolicy": "WhenEmpty"})], [pool(disruption=None)]),
    },
    "invalid-nodeclass": {
        "ARN": ([node_class(role="arn:aws:iam::1:role/nodes")], [node_class(role=None, instanceProfile="nodes")]),
        "family": (
            [node_class(amiSelectorTerms=[{"id": "ami-1"}])],
            [node_class(amiSelectorTerms=[{"id": "ami-1"}], amiFamily="AL2023")],
        ),
    },
    "invalid-manifest": {
        "quantity": ([memory("8GB")], [memory("8G")]),
        "days": ([pool(disruption={"consolidateAfter": "1d"})], [pool(disruption={"consolidateAfter": "Never"})]),
    },
}


def run(objects):
    result = command("-", stdin=json.dumps(objects, indent=1))
    found = re.findall(r"^(problem|note) +standard input, line \d+: .*?\[([a-z-]+)\]", result.output, re.MULTILINE)
    problems = [name for level, name in found if level == "problem"]
    assert result.exit_code == (1 if problems else 0), result.output
    return problems, {name for level, name in found if level == "note"}


@pytest.mark.parametrize(("name", "case"), [(name, case) for name, cases in PAIRS.items() for case in cases])
def test_the_bad_manifest_has_just_that_problem_and_the_good_one_has_none(name, case):
    bad, good = PAIRS[name][case]
    assert run(together(*bad))[0] == [name]
    assert run(together(*good))[0] == []


def test_sound_manifests_have_not_even_a_note():
    assert run(together()) == run(together(plain())) == ([], set())


@pytest.mark.parametrize(
    ("objects", "note"),
    [
        ([BIG, service(tolerations=None, nodeSelector={"team": "a"})], "not-checked"),
        ([node_class(), pool(), service()], "not-checked"),
        (together(BIG, pool("p9.48xlarge")), "not-checked"),
        (together(plain(tolerations=[])), "missing-toleration"),
        (together(model("/m/house-blend.gguf")), "not-checked"),
        (together(plain(), pool("m5.large")), "too-few-gpus"),
        (together(plain(nodeSelector={"eks.amazonaws.com/nodegroup": "gpu"})), "selector-matches-no-pool"),
        (together(BIG, pool(), pool(L40S, name="large")), "model-too-big"),
        (together(BIG, pool(L40S, capacity=None)), "large-download-on-spot"),
        (together(service(resources=None, tolerations=None)), "no-gpu-requested"),
    ],
)
def test_what_the_files_cannot_tell_is_a_note(objects, note):
    assert run(objects) == ([], {note})


@pytest.mark.parametrize(
    "selector",
    [
        {TYPE: "g2-standard-8"},
        {TYPE: "Standard_NC8as_T4_v3"},
        {TYPE: "a2-ultragpu-1g", "cloud.google.com/gke-gpu-partition-size": "2g.20gb"},
        {PRODUCT: "NVIDIA-GeForce-RTX-4090"},
        {TYPE: "g5.xlarge"},
        {PRODUCT: "NVIDIA-A100-SXM4-40GB"},
        {"cloud.google.com/gke-accelerator": "nvidia-l4"},
    ],
)
def test_a_selector_that_names_the_hardware_is_enough_without_a_pool(selector):
    assert run([BIG, service(nodeSelector=selector)])[0] == ["model-too-big"]
    assert run([model(), service(nodeSelector=selector)])[0] == []


def test_a_pool_without_any_class_is_a_problem_unless_the_platform_brings_it():
    auto = pool(need("eks.amazonaws.com/instance-family", "g6e"), node_class="default")
    auto["spec"]["template"]["spec"]["nodeClassRef"] |= {"group": "eks.amazonaws.com", "kind": "NodeClass"}
    assert run([pool()])[0] == ["missing-nodeclass"]
    assert run([auto, BIG, service()]) == ([], set())


def test_a_model_without_a_service_is_too_big_only_if_it_fits_no_pool():
    alone = [node_class(), pool(), model(LARGE, {"count": 1})]
    assert run(alone)[0] == ["model-too-big"]
    assert run([*alone, pool(L40S, name="large")]) == ([], set())


def test_one_run_finds_every_fault():
    faulty = service(resources={"limits": {GPU: 1, "memory": "99Gi"}}, tolerations=None, podAnnotations={MARK: "true"})
    assert run([pool(capacity=["spot"], taint=TEAM_TAINT), BIG, faulty])[0] == [
        "missing-nodeclass",
        "resources-not-flat",
        "do-not-disrupt-left-on",
        "missing-toleration",
        "host-memory",
        "model-too-big",
        "large-download-on-spot",
    ]


def test_other_workloads_beside_a_gpu_pool_are_left_alone():
    web = plain(gpus=0, tolerations=[], nodeSelector={"role": "web"}, container={"image": "nginx", "args": []})
    foreign = make("hypershift.openshift.io/v1beta1", "NodePool", "workers", {"replicas": 2})
    assert run(together(web, foreign, pool())) == ([], set())


def test_annotations_correct_a_size_and_turn_a_finding_into_a_note():
    small, meant = model(LARGE), service(podAnnotations={MARK: "true"})
    small["metadata"]["annotations"] = {"slackwater/model-size-gb": "12"}
    meant["metadata"]["annotations"] = {"slackwater/doctor-ignore": "host-memory, do-not-disrupt-left-on"}
    assert run(together(small, meant)) == ([], {"do-not-disrupt-left-on"})


@pytest.mark.parametrize(
    ("name", "billions", "gb"),
    [
        ("https://h.example/a/Llama-3.1-70B-GGUF/resolve/main/Llama-3.1-70B-Q4_K_M.gguf?sig=9b", 70, 42),
        ("llama-3-8b-q8_0", 8, 8.5),
        ("llama3.1:70b", 70, 42),
        ("llama70b-fp16", 70, 140),
        ("Qwen3-235B-A22B-FP8", 235, 241),
        ("Qwen2.5-0.5B-Instruct-1M-f16", 0.5, 1),
        ("Mixtral-8x22B-v0.1-4bit", 144, 82),
        ("SmolLM2-135M-bf16", 0.135, 0.27),
        ("deepseek-ai/DeepSeek-R1-Distill-Qwen-32B-AWQ", 32, 18),
        ("deepseek-ai/DeepSeek-R1-0528-Qwen3-8B-bf16", 8, 16),
        ("unsloth/DeepSeek-R1-GGUF", 671, 407),
        ("Llama-4-Scout-17B-16E-Instruct-FP8", 109, 112),
        ("openai/gpt-oss-120b", 120, 65),
    ],
)
def test_a_size_is_worked_out_from_the_name(name, billions, gb):
    size = estimate([name])
    assert (size.billions, size.weights_gb) == (billions, pytest.approx(gb, rel=0.03))


@pytest.mark.parametrize("name", ["phi-3-mini-4k-8bit", "snapshots/9f70b/model.gguf", "a-123b4c5d", ""])
def test_other_numbers_are_no_size(name):
    assert estimate([name]) is None


def test_the_manual_names_every_finding():
    manual = (ROOT / "docs/reference/cli.md").read_text()
    assert [name for name in PAIRS if f"`{name}`" not in manual] == []
