"""LLMKube's InferenceServices: the pods that its operator makes of them, and what its API refuses."""

from collections.abc import Iterator
from dataclasses import replace

from slackwater.cli.doctor.findings import Finding
from slackwater.cli.doctor.manifests.pods import ContainerCommand
from slackwater.cli.doctor.manifests.selectors import PodToleration, tolerations_in
from slackwater.cli.doctor.manifests.sizes import estimate
from slackwater.cli.doctor.manifests.values import ManifestObject, ManifestValue
from slackwater.cli.doctor.manifests.workloads import ModelWeights, PodWorkload, requests_in, stated_size
from slackwater.errors import suggest
from slackwater.kube import SERVICE_LABEL
from slackwater.kube.resources import is_gpu

GROUP = "inference.llmkube.dev"
BUILT_IN_VALUE = "present"
"""The operator's own toleration matches a GPU taint with this value only."""

_MAPS = ("limits", "requests")
_RESOURCE_KEYS = ("gpu", "cpu", "memory", "hostMemory", "ephemeralStorage", "gpuMemory", "gpuSharing")
_RANGES = {"spec.replicas": 10, "spec.resources.gpu": 8}
_VENDORS = {"amd": "amd.com/gpu", "intel": "gpu.intel.com/i915"}
_SPREADING = ("moeCPUOffload", "moeCPULayers", "tensorOverrides", "vllmConfig.cpuOffloadGB")
_QUANTIZATIONS = ("vllmConfig.quantization", "sglangConfig.quantization", "tgiConfig.quantize")
_LOCAL = ("/", "file://", "pvc://")


def service_workload(service: ManifestObject, model: ManifestObject | None) -> PodWorkload:
    """The service's pods. Resources wrongly put under limits or requests still count, so one run finds all faults."""
    spec = service.at("spec")
    resources = spec["resources"]
    gpu = model.at("spec.hardware.gpu") if model else replace(spec, data=None)
    meant = requests_in(resources)
    resource = gpu["resourceName"].text() or _VENDORS.get(gpu["vendor"].text(), "nvidia.com/gpu")
    if profile := resources.at("gpuSharing.profile").text():
        resource = f"nvidia.com/mig-{profile}"
    in_maps = sum(count for key, count in meant.items() if is_gpu(key))
    gpus = gpu["count"].count() or resources["gpu"].count() or in_maps
    requests = {
        resource: max(gpus, 0),
        "memory": (resources["hostMemory"] or resources["memory"]).quantity() or meant.get("memory", 0),
        "cpu": resources["cpu"].quantity() or meant.get("cpu", 0),
    }
    built_in = [PodToleration(gpu["tolerationKey"].text(resource), BUILT_IN_VALUE, "NoSchedule")] if gpus else []
    return PodWorkload(
        service,
        spec,
        resources,
        annotations=spec["podAnnotations"],
        labels=spec["podLabels"].texts() | {"app": service.name, SERVICE_LABEL: service.name},
        requests=requests,
        tolerations=built_in + tolerations_in(spec["tolerations"]),
        weights=_weights(service, model),
        protects_startup=spec.at("disruption.protectStartup").flag(True) or spec.at("disruption.protectAlways").flag(),
    )


def model_workload(model: ManifestObject) -> PodWorkload:
    """The pods of a minimal InferenceService for this Model, which tolerates any taint."""
    source = model.at("spec.source")
    bare = ManifestObject(replace(source, data={"spec": {"tolerations": [{"operator": "Exists"}]}}), GROUP, "", "", "")
    return service_workload(bare, model)


def check_service(service: ManifestObject, model: ManifestObject | None) -> Iterator[Finding]:
    resources = service.at("spec.resources")
    keys = resources.entries()
    if maps := [key for key in keys if key in _MAPS]:
        yield resources[maps[0]].finding(
            "resources-not-flat",
            f"Its resources hold {' and '.join(maps)}, as a pod's would, but an InferenceService has no limits or "
            "requests. The API server refuses them, or drops them and leaves the pod with no GPU.",
            f"Write them flat: resources: {{{_flattened(resources)}}}",
        )
    for key in (key for key in keys if key not in _MAPS + _RESOURCE_KEYS):
        hint = "Did you mean 'gpu'?" if is_gpu(key) else suggest(key[:60], _RESOURCE_KEYS)
        yield keys[key].finding("invalid-service", f"LLMKube has no resources.{key}.", hint)
    for path, maximum in _RANGES.items():
        if not 0 <= (value := service.at(path)).count() <= maximum:
            yield value.finding("invalid-service", f"LLMKube refuses {path} {value.text()}.", f"Give 0 to {maximum}.")
    if model and not maps and _wants_gpu(model) and not service_workload(service, model).gpus:
        cause = f"{model} is set up for a GPU, but neither it nor this service asks for one."
        yield resources.finding("no-gpu-requested", cause, "Set resources.gpu.", "note")


def _wants_gpu(model: ManifestObject) -> bool:
    hardware = model.at("spec.hardware")
    return hardware["accelerator"].text() == "cuda" and not hardware.at("gpu.resourceClaims")


def _flattened(resources: ManifestValue) -> str:
    amounts = resources["limits"].texts() | resources["requests"].texts()
    flat = [f"gpu: {amount}" for key, amount in amounts.items() if is_gpu(key) or key == "gpu"]
    flat += [f'{key}: "{amounts[key]}"' for key in ("cpu", "memory") if key in amounts]
    return ", ".join(flat) or "gpu: 1"


def _weights(service: ManifestObject, model: ManifestObject | None) -> ModelWeights:
    spec = service.at("spec")
    command = ContainerCommand(spec["args"], spec["extraArgs"], env=spec["env"])
    offloads = (spec.at(path) for path in _SPREADING)
    spread = command.spreads or any(value.data not in (None, False, 0, "false", "0", []) for value in offloads)
    quantization = " ".join([command.quantization, *(spec.at(path).text() for path in _QUANTIZATIONS)])
    if model is None:
        return ModelWeights(spec["modelRef"], stated_size(service), downloaded=False, spread=spread)
    source, files = model.at("spec.source").text(), [one.text() for one in model.at("spec.files").each()[:1]]
    names = [*files, source, model.name]
    is_full = model.at("spec.format").text() in ("safetensors", "pytorch")
    is_full |= spec["runtime"].text() in ("vllm", "tgi", "sglang") and not model.at("spec.format")
    remote = not source.startswith(_LOCAL)
    is_full &= remote and "gguf" not in source.lower()
    quantization = quantization.strip() or model.at("spec.quantization").text()
    return ModelWeights(
        spec["modelRef"],
        stated_size(service, model) or estimate(names, quantization, unquantized=is_full),
        downloaded=remote,
        cached=bool(spec.at("modelCache.claimName")) or model.at("spec.prefetch").flag(),
        gpu_layers=command.gpu_layers or model.at("spec.hardware.gpu.layers").count(),
        spread=spread,
        stated_gpu_memory=_lenient_quantity(model.at("spec.hardware.gpu.memory")),
        stated_memory=_lenient_quantity(model.at("spec.resources.memory")),
    )


def _lenient_quantity(value: ManifestValue) -> float:
    """LLMKube takes any text in these fields, and people write 24GB."""
    return replace(value, data=value.text("0").replace(" ", "").removesuffix("B") or "0").quantity()
