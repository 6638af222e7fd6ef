"""Manifests that are sound together. Each argument changes one thing."""

import typer
from typer.testing import CliRunner

from slackwater.cli.doctor.command import doctor

GPU = "nvidia.com/gpu"
TYPE = "node.kubernetes.io/instance-type"
AWS = "karpenter.k8s.aws/instance-"
CAPACITY = "karpenter.sh/capacity-type"
MARK = "karpenter.sh/do-not-disrupt"
TAINT = {"key": GPU, "value": "true", "effect": "NoSchedule"}
TOLERATION = {"key": GPU, "operator": "Exists", "effect": "NoSchedule"}
TEAM_TAINT = {"key": "team", "value": "ml", "effect": "NoSchedule"}
EAGER = {"consolidationPolicy": "WhenEmptyOrUnderutilized", "consolidateAfter": "30s"}
LARGE = "https://models.example/Llama-3.1-70B-Instruct-Q4_K_M.gguf"

_app = typer.Typer()
_app.command()(doctor)


def command(*arguments, stdin=None):
    return CliRunner().invoke(_app, [str(one) for one in arguments], input=stdin, catch_exceptions=False)


def make(api_version, kind, name, spec, **metadata):
    spec = {key: value for key, value in spec.items() if value is not None}
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def need(key, *values, operator="In"):
    return {"key": key, "operator": operator, "values": list(values)}


def affinity(*terms):
    required = {"nodeSelectorTerms": [{"matchExpressions": [term]} for term in terms]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}


def node_class(name="gpu", **spec):
    tags = [{"tags": {"karpenter.sh/discovery": "prod"}}]
    usual = {"amiSelectorTerms": [{"alias": "al2023@latest"}], "role": "nodes"}
    usual |= {"subnetSelectorTerms": tags, "securityGroupSelectorTerms": tags}
    return make("karpenter.k8s.aws/v1", "EC2NodeClass", name, usual | spec)


def pool(*requirements, name="gpu", capacity=("on-demand",), taint=TAINT, labels=None, node_class="gpu", **spec):
    requirements = [need(TYPE, one) if isinstance(one, str) else one for one in requirements or ["g5.2xlarge"]]
    template = {
        "requirements": requirements + ([need(CAPACITY, *capacity)] if capacity else []),
        "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": node_class},
        "taints": [taint] if taint else [],
    }
    usual = {"template": {"metadata": {"labels": labels or {}}, "spec": template}}
    usual["disruption"] = {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "5m"}
    return make("karpenter.sh/v1", "NodePool", name, usual | spec)


def model(source="https://models.example/Llama-3.1-8B-Instruct-Q4_K_M.gguf", gpu=None, **spec):
    hardware = {"accelerator": "cuda", "gpu": gpu or {}}
    return make("inference.llmkube.dev/v1alpha1", "Model", "llm", {"source": source, "hardware": hardware, **spec})


def service(**spec):
    usual = {"modelRef": "llm", "resources": {"gpu": 1, "memory": "8Gi"}, "tolerations": [TOLERATION]}
    return make("inference.llmkube.dev/v1alpha1", "InferenceService", "chat", usual | spec)


def plain(kind="Deployment", model="Qwen/Qwen2.5-7B-Instruct", gpus=1, mark=None, name="chat", container=None, **spec):
    server = {"name": "server", "image": "vllm/vllm-openai:v0.11.0", "args": ["--model", model]}
    server |= {"resources": {"limits": {GPU: gpus} if gpus else {}}, **(container or {})}
    spec = {"containers": [server], "tolerations": [TOLERATION], **spec}
    metadata = {"labels": {"app": name}, "annotations": {MARK: mark} if mark else {}}
    if kind == "Pod":
        return make("v1", kind, name, spec, **metadata)
    template = {"template": {"metadata": metadata, "spec": spec}}
    if kind == "CronJob":
        return make("batch/v1", kind, name, {"jobTemplate": {"spec": template}})
    if kind == "Job":
        return make("batch/v1", kind, name, template)
    return make("apps/v1", kind, name, {"selector": {"matchLabels": {"app": name}}, **template})


def budget(app="chat", **spec):
    spec = {"selector": {"matchLabels": {"app": app}}, "maxUnavailable": 0, **spec}
    return make("policy/v1", "PodDisruptionBudget", app, spec)


def together(*changed):
    """Those objects, with a sound one of each kind that they lack."""
    kinds = {one["kind"] for one in changed}
    usual = [node_class(), pool()]
    usual += [] if kinds & {"Pod", "Deployment", "StatefulSet", "Job", "CronJob"} else [model(), service()]
    return [one for one in usual if one["kind"] not in kinds] + list(changed)
