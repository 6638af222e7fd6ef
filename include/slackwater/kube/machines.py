"""GPU machines: AWS's instance types, as Karpenter's AWS provider lists them, and cards known by name."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from slackwater.kube.labels import ANY, AWS, INSTANCE_TYPE, Requirements

MIB, GIB = 1 << 20, 1 << 30
GPU_RESOURCES = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu"}

# Family: its GPU, the MiB of one, and each size as name:GPUs:vCPUs:GiB of host memory.
_G5 = "xlarge:1:4:16 2xlarge:1:8:32 4xlarge:1:16:64 8xlarge:1:32:128 12xlarge:4:48:192 16xlarge:1:64:256"
_FAMILIES = {
    "g4ad": (
        "radeon-pro-v520",
        8192,
        "xlarge:1:4:16 2xlarge:1:8:32 4xlarge:1:16:64 8xlarge:2:32:128 16xlarge:4:64:256",
    ),
    "g4dn": ("t4", 16384, f"{_G5} metal:8:96:384"),
    "g5": ("a10g", 22888, f"{_G5} 24xlarge:4:96:384 48xlarge:8:192:768"),
    "g5g": (
        "t4g",
        16384,
        "xlarge:1:4:8 2xlarge:1:8:16 4xlarge:1:16:32 8xlarge:1:32:64 16xlarge:2:64:128 metal:2:64:128",
    ),
    "g6": ("l4", 22888, f"{_G5} 24xlarge:4:96:384 48xlarge:8:192:768"),
    "g6e": (
        "l40s",
        45776,
        "xlarge:1:4:32 2xlarge:1:8:64 4xlarge:1:16:128 8xlarge:1:32:256 12xlarge:4:48:384 16xlarge:1:64:512 "
        "24xlarge:4:96:768 48xlarge:8:192:1536",
    ),
    "g7": (
        "rtx-pro-4500",
        32768,
        "2xlarge:1:8:32 4xlarge:1:16:64 8xlarge:1:32:128 12xlarge:2:48:192 24xlarge:4:96:384 48xlarge:8:192:768",
    ),
    "g7e": (
        "rtx-pro-server-6000",
        98304,
        "2xlarge:1:8:64 4xlarge:1:16:128 8xlarge:1:32:256 12xlarge:2:48:512 24xlarge:4:96:1024 48xlarge:8:192:2048",
    ),
    "gr6": ("l4", 22888, "4xlarge:1:16:128 8xlarge:1:32:256"),
    "p3": ("v100", 16384, "2xlarge:1:8:61 8xlarge:4:32:244 16xlarge:8:64:488"),
    "p3dn": ("v100", 32768, "24xlarge:8:96:768"),
    "p4d": ("a100", 40960, "24xlarge:8:96:1152"),
    "p4de": ("a100", 81920, "24xlarge:8:96:1152"),
    "p5": ("h100", 81920, "4xlarge:1:16:256 48xlarge:8:192:2048"),
    "p5e": ("h200", 144384, "48xlarge:8:192:2048"),
    "p5en": ("h200", 144384, "48xlarge:8:192:2048"),
    "p6-b200": ("b200", 183359, "48xlarge:8:192:2048"),
    "p6-b300": ("b300", 275040, "48xlarge:8:192:4096"),
}
# Of a card that is sold in two sizes, the later family's, which is the larger.
_CARD_MIB = {gpu: mib for gpu, mib, _ in _FAMILIES.values()} | {"a10": 22888, "l40": 45776}
_CARD_KEYS = ("nvidia.com/gpu.product", "cloud.google.com/gke-accelerator", "karpenter.azure.com/sku-gpu-name")
_MEMORY_KEYS = ("nvidia.com/gpu.memory", f"{AWS}gpu-memory")
_GPU_KEYS = tuple(f"{AWS}gpu-{part}" for part in ("name", "manufacturer", "count", "memory"))
_NAMING_KEYS = (INSTANCE_TYPE, f"{AWS}family", f"{AWS}gpu-name")
_AWS_NAME = re.compile(r"([a-z]+)(\d+)[a-z0-9-]*")
_GPU_CATEGORIES = ("g", "gr", "p")
_VM_OVERHEAD = 0.075
"""The share of memory that Karpenter expects the hypervisor and the kernel to take."""
_RESERVED = 355 * MIB
"""The least that the kubelet keeps back."""


@dataclass(frozen=True, eq=False)
class Machine:
    """An instance type or node. None means unknown, and memory is in bytes."""

    name: str
    labels: Mapping[str, str | None] = field(default_factory=dict)
    """Its known labels. None marks a label that it is known to lack."""
    gpus: Mapping[str, float] | None = None
    gpu_memory: float | None = None
    """The memory of one GPU."""
    memory: float | None = None
    memory_for_pods: float | None = None
    cpus: float | None = None

    def meets(self, requirements: Requirements) -> bool:
        return all(self.labels[key] in allowed for key, allowed in requirements.items() if key in self.labels)


def _family_labels(family: str) -> dict[str, str | None]:
    labels: dict[str, str | None] = {f"{AWS}family": family}
    if match := _AWS_NAME.fullmatch(family):
        labels |= {f"{AWS}category": match[1], f"{AWS}generation": match[2]}
    return labels


def _instance_types() -> Iterator[Machine]:
    for family, (gpu, mib, sizes) in _FAMILIES.items():
        maker = "amd" if gpu.startswith("radeon") else "nvidia"
        for size, gpus, cpus, gib in (one.split(":") for one in sizes.split()):
            name, memory = f"{family}.{size}", int(gib) * GIB
            labels = _family_labels(family) | dict(zip(_GPU_KEYS, (gpu, maker, gpus, str(mib)), strict=True))
            labels |= {INSTANCE_TYPE: name, f"{AWS}size": size, f"{AWS}cpu": cpus, f"{AWS}memory": str(memory // MIB)}
            labels["kubernetes.io/arch"] = "arm64" if family == "g5g" else "amd64"
            for_pods = memory * (1 - _VM_OVERHEAD) - _RESERVED
            yield Machine(name, labels, {GPU_RESOURCES[maker]: int(gpus)}, mib * MIB, memory, for_pods, int(cpus))


INSTANCE_TYPES = {machine.name: machine for machine in _instance_types()}
_KNOWN = {key: {machine.labels[key] for machine in INSTANCE_TYPES.values()} for key in _NAMING_KEYS}
_NO_GPU = Machine("an instance without GPUs", dict.fromkeys(_GPU_KEYS), {})


def aws_machines(requirements: Requirements) -> list[Machine]:
    """The instance types that meet them, with a stand-in for each that is named but not listed here."""
    machines = list(INSTANCE_TYPES.values())
    if key := next((key for key in _NAMING_KEYS if requirements.get(key, ANY).only is not None), None):
        machines += [_unlisted(key, value) for value in requirements[key].values if value not in _KNOWN[key]]
    categories = requirements.get(f"{AWS}category", ANY).values
    if key in (None, _NAMING_KEYS[-1]) and not (categories and set(categories) <= set(_GPU_CATEGORIES)):
        machines.append(_NO_GPU)
    return [machine for machine in machines if machine.meets(requirements)]


def names_aws_hardware(requirements: Requirements) -> bool:
    types = requirements.get(INSTANCE_TYPE, ANY).values
    return any(key.startswith(AWS) for key in requirements) or any(name in INSTANCE_TYPES for name in types)


def described_machine(requirements: Requirements) -> Machine:
    """A machine of which only the labels tell anything. Where they leave a choice, it has the largest GPU."""
    for key in _MEMORY_KEYS:
        if sizes := [float(value) for value in requirements.get(key, ANY).values if value.isdecimal()]:
            return Machine(f"a node with {key}={max(sizes):.0f}", gpu_memory=max(sizes) * MIB)
    for key in _CARD_KEYS:
        cards = {name: _card_memory(name) for name in requirements.get(key, ANY).values}
        if cards and all(cards.values()):
            largest = max(cards, key=cards.__getitem__)
            return Machine(largest, gpu_memory=cards[largest])
    return Machine(" or ".join(requirements.get(INSTANCE_TYPE, ANY).values) or "its nodes")


def gpus_named(requirements: Requirements) -> set[str]:
    """The GPU types of which the requirements ask for one. Empty if they do not tell."""
    for key in _CARD_KEYS:
        cards = [_words(name) & _CARD_MIB.keys() for name in requirements.get(key, ANY).values]
        if cards and all(cards):
            return set().union(*cards)
    if not (names_aws_hardware(requirements) and any(requirements.get(key, ANY).values for key in _NAMING_KEYS)):
        return set()
    gpus = [machine.labels.get(_GPU_KEYS[0]) for machine in aws_machines(requirements)]
    return set(filter(None, gpus)) if all(gpus) else set()


def is_named_by(gpu: str, name: str) -> bool:
    """Whether a name such as `A100-80GB` has the model number of that GPU type."""
    return {word for word in _words(gpu) if not word.isalpha()} <= _words(name)


def _words(name: str) -> set[str]:
    return set(re.split("[^a-z0-9]+", name.lower()))


def _card_memory(name: str) -> float:
    """A GPU's memory in bytes, from its product name. 0 if the name does not tell."""
    if stated := re.findall(r"(?<!\d)(\d{1,4})gb", name.lower()):
        return int(stated[-1]) * GIB
    if name == "nvidia-tesla-a100":  # GKE's name for the smaller one.
        return 40 * GIB
    return next((_CARD_MIB[word] * MIB for word in re.split(r"[-_ ]", name.lower()) if word in _CARD_MIB), 0)


def _unlisted(key: str, value: str) -> Machine:
    if key == _NAMING_KEYS[-1]:
        return Machine(value, {key: value})
    labels = _family_labels(value.partition(".")[0]) | {key: value}
    if labels.get(f"{AWS}category", "g") in (*_GPU_CATEGORIES, "dl"):
        return Machine(value, labels)
    return replace(_NO_GPU, name=value, labels={**_NO_GPU.labels, **labels})
