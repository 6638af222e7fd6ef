"""Pods, and the objects with a pod template, as workloads."""

import re
from dataclasses import replace

from slackwater.cli.doctor.manifests.selectors import tolerations_in
from slackwater.cli.doctor.manifests.sizes import estimate
from slackwater.cli.doctor.manifests.values import ManifestObject, ManifestValue
from slackwater.cli.doctor.manifests.workloads import ModelWeights, PodWorkload, requests_in, requests_of, stated_size
from slackwater.kube.resources import is_gpu

TEMPLATES = {
    ("", "Pod"): None,
    ("apps", "Deployment"): "spec.template",
    ("apps", "StatefulSet"): "spec.template",
    ("apps", "ReplicaSet"): "spec.template",
    ("batch", "Job"): "spec.template",
    ("batch", "CronJob"): "spec.jobTemplate.spec.template",
    ("argoproj.io", "Rollout"): "spec.template",
}

_FULL_PRECISION_SERVERS = re.compile(r"vllm|sglang|text-generation-inference|\btgi\b")
_OTHER_SERVERS = re.compile(r"llama[-._]?(cpp|server)|ollama|tritonserver|nvcr\.io/nim/|lmdeploy|text-embeddings")
_MODEL_FLAGS = ("--model", "--model-id", "--model-path", "--model-url", "--hf-file", "--hf-repo", "-hf", "-mu", "-m")
_MODEL_VERBS = ("serve", "pull", "run")
_MODEL_VARIABLE = re.compile(r"(^|_)MODEL(_(ID|NAME|PATH|URL|REPO|FILE))?$|HF_(REPO|FILE)$")
_QUANTIZATION_FLAGS = ("--quantization", "--quantize", "-q", "QUANTIZE", "QUANTIZATION")
_SPREADING_FLAGS = ("--cpu-offload-gb", "--cpu-moe", "--n-cpu-moe", "-cmoe", "-ncmoe", "--override-tensor", "-ot")
_ACROSS_PODS_FLAGS = ("--pipeline-parallel-size", "-pp", "--nnodes")
_LAYER_FLAGS = ("--n-gpu-layers", "--gpu-layers", "-ngl", "LLAMA_ARG_N_GPU_LAYERS")
_DOWNLOADER = re.compile(r"\b(curl|wget|download|snapshot_download|s5cmd|gsutil|s3 (cp|sync))\b")
_VARIABLE = re.compile(r"\$[({]?(\w+)[)}]?")


def pod_workload(found: ManifestObject) -> PodWorkload:
    path = TEMPLATES[found.group, found.kind]
    template = found.at(path) if path else found.root
    spec = template["spec"]
    containers = spec["containers"].each()
    main = next((one for one in containers if any(map(is_gpu, requests_in(one["resources"])))), None)
    server = main or next((one for one in containers if _is_server(one["image"].text())), None)
    return PodWorkload(
        found,
        spec,
        resources=(server or next(iter(containers), spec))["resources"],
        annotations=template.at("metadata.annotations"),
        labels=template.at("metadata.labels").texts(),
        requests=requests_of(spec),
        tolerations=tolerations_in(spec["tolerations"]),
        weights=_weights(found, spec, server) if server else None,
        ends=found.group == "batch" or spec["restartPolicy"].text("Always") != "Always",
    )


class ContainerCommand:
    """A container's arguments and environment variables, with their locations. A script is split into words."""

    def __init__(self, *lists: ManifestValue, env: ManifestValue) -> None:
        self.env = {one["name"].text(): one["value"] for one in env.each() if one["value"]}
        self.words = [
            replace(item, data=word.strip("\"';"))
            for items in lists
            for item in items.each()
            for word in re.split(r"[\s=\\]+", item.text())
            if word
        ]

    def __str__(self) -> str:
        return " ".join(word.data for word in self.words)

    def after(self, *names: str) -> list[ManifestValue]:
        """What follows each of these flags, or is the value of a variable of that name."""
        pairs = zip(self.words, self.words[1:], strict=False)
        values = [value for flag, value in pairs if flag.data.replace("_", "-") in names]
        return [self._expanded(value) for value in values] + [self.env[name] for name in names if name in self.env]

    @property
    def spreads(self) -> bool:
        across = any(value.text() != "1" for value in self.after(*_ACROSS_PODS_FLAGS))
        return across or any(word.data in _SPREADING_FLAGS for word in self.words)

    @property
    def gpu_layers(self) -> int:
        return next((int(v.text()) for v in self.after(*_LAYER_FLAGS) if re.fullmatch(r"[0-9]{1,4}", v.text())), 0)

    @property
    def quantization(self) -> str:
        return " ".join(value.text() for value in self.after(*_QUANTIZATION_FLAGS))

    def _expanded(self, word: ManifestValue) -> ManifestValue:
        match = _VARIABLE.fullmatch(word.text())
        return self.env.get(match[1], word) if match else word


def _is_server(text: str) -> bool:
    return bool(_FULL_PRECISION_SERVERS.search(text) or _OTHER_SERVERS.search(text))


def _weights(found: ManifestObject, spec: ManifestValue, container: ManifestValue) -> ModelWeights | None:
    command = ContainerCommand(container["command"], container["args"], env=container["env"])
    program = f"{container['image'].text()} {command}".lower()
    variables = [value for name, value in command.env.items() if _MODEL_VARIABLE.search(name)]
    named = command.after(*_MODEL_FLAGS, *_MODEL_VERBS) + variables
    if _is_server(program):
        named += [word for word in command.words[:1] if "/" in word.data]
    source = next((value for value in named if estimate([value.text()])), None)
    stated = stated_size(found)
    if not (source or stated or _is_server(program) or command.after(*_MODEL_FLAGS[:-1])):
        return None
    text = source.text() if source else ""
    remote = bool(text) and not text.startswith(("/", ".", "$"))
    inits = (
        str(ContainerCommand(one["command"], one["args"], env=one["env"])) for one in spec["initContainers"].each()
    )
    full = remote and "gguf" not in text.lower() and bool(_FULL_PRECISION_SERVERS.search(program))
    names = [text] if source else [container["image"].text().partition("@")[0], found.name]
    volumes = (one["persistentVolumeClaim"] or one["nfs"] or one["csi"] for one in spec["volumes"].each())
    return ModelWeights(
        source or container,
        stated or estimate(names, command.quantization, unquantized=full),
        downloaded=remote or any(map(_DOWNLOADER.search, inits)),
        cached=any(volumes) or bool(found.at("spec.volumeClaimTemplates")),
        gpu_layers=command.gpu_layers,
        spread=command.spreads,
    )
