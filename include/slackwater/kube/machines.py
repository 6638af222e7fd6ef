"""The catalogue's instance types and GPUs as machines that a node selector may ask for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from slackwater.config.catalogue import CLOUD_INSTANCES, CloudInstance, find_gpu, find_instance, words_of
from slackwater.kube.labels import (
    ANY,
    AWS,
    GKE_ACCELERATOR,
    GKE_CLIENTS,
    GKE_PARTITION,
    INSTANCE_TYPE,
    PRODUCT_LABELS,
    Requirements,
)

MIB, GIB = 1 << 20, 1 << 30
GPU_RESOURCES = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu"}

_CARD_KEYS = (*PRODUCT_LABELS, GKE_ACCELERATOR, "karpenter.azure.com/sku-gpu-name")
_MEMORY_KEYS = ("nvidia.com/gpu.memory", f"{AWS}gpu-memory")
_GPU_KEYS = tuple(f"{AWS}gpu-{part}" for part in ("name", "manufacturer", "count", "memory"))
_NAMING_KEYS = (INSTANCE_TYPE, f"{AWS}family", f"{AWS}gpu-name")
_AWS_NAME = re.compile(r"([a-z]+)(\d+)[a-z0-9-]*")
_GPU_CATEGORIES = ("g", "gr", "p")
_ARM_FAMILIES = ("g5g", "p6e-gb200")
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


def _aws_labels(instance: CloudInstance) -> dict[str, str | None]:
    """The labels that Karpenter's AWS provider gives it."""
    family, _, size = instance.name.partition(".")
    gpu = (instance.product.split()[0], instance.gpu.maker, str(instance.gpus), str(instance.gpu.memory_mib))
    labels = _family_labels(family) | dict(zip(_GPU_KEYS, gpu, strict=True))
    labels |= {f"{AWS}size": size, f"{AWS}cpu": str(instance.vcpus), f"{AWS}memory": str(instance.memory_gb * 1024)}
    return labels | {"kubernetes.io/arch": "arm64" if family in _ARM_FAMILIES else "amd64"}


def _machine(instance: CloudInstance) -> Machine:
    memory = instance.memory_gb * GIB
    return Machine(
        instance.name,
        {INSTANCE_TYPE: instance.name, **(_aws_labels(instance) if instance in _AWS_TYPES else {})},
        {GPU_RESOURCES[instance.gpu.maker]: instance.gpus},
        float(instance.gpu.memory_mib * instance.share * MIB),
        memory,
        memory * (1 - _VM_OVERHEAD) - _RESERVED,
        instance.vcpus,
    )


# Karpenter counts no GPU in a type that has a fraction of one.
_AWS_TYPES = {one for one in CLOUD_INSTANCES if one.cloud == "aws" and one.share == 1}
INSTANCE_TYPES = {one.name: _machine(one) for one in CLOUD_INSTANCES}
_AWS_MACHINES = [INSTANCE_TYPES[one.name] for one in CLOUD_INSTANCES if one in _AWS_TYPES]
_KNOWN = {key: {machine.labels[key] for machine in _AWS_MACHINES} for key in _NAMING_KEYS}
_NO_GPU = Machine("an instance without GPUs", dict.fromkeys(_GPU_KEYS), {})


def aws_machines(requirements: Requirements) -> list[Machine]:
    """The instance types that meet them, with a stand-in for each that is named but not listed here."""
    machines = list(_AWS_MACHINES)
    if key := next((key for key in _NAMING_KEYS if requirements.get(key, ANY).only is not None), None):
        machines += [_unlisted(key, value) for value in requirements[key].values if value not in _KNOWN[key]]
    categories = requirements.get(f"{AWS}category", ANY).values
    if key in (None, _NAMING_KEYS[-1]) and not (categories and set(categories) <= set(_GPU_CATEGORIES)):
        machines.append(_NO_GPU)
    return [machine for machine in machines if machine.meets(requirements)]


def names_aws_hardware(requirements: Requirements) -> bool:
    types = requirements.get(INSTANCE_TYPE, ANY).values
    return any(key.startswith(AWS) for key in requirements) or any(name in _KNOWN[INSTANCE_TYPE] for name in types)


def listed_machines(requirements: Requirements) -> list[Machine]:
    """The instance types that they name, of any cloud. Empty unless the catalogue has them all."""
    types = [find_instance(name) for name in requirements.get(INSTANCE_TYPE, ANY).values]
    return [INSTANCE_TYPES[one.name] for one in types if one] if all(types) else []


def selects_shares(requirements: Requirements) -> bool:
    """Whether they ask for nodes whose GPUs are split, which then offer more and smaller ones than their type has."""
    products = " ".join(requirements.get(PRODUCT_LABELS[0], ANY).values)
    return GKE_PARTITION in requirements or GKE_CLIENTS in requirements or bool(re.search("-MIG-|-SHARED", products))


def described_machine(requirements: Requirements) -> Machine:
    """A machine of which only the labels tell anything. Where they leave a choice, it has the largest GPU."""
    for key in _MEMORY_KEYS:
        if sizes := [float(value) for value in requirements.get(key, ANY).values if value.isdecimal()]:
            return Machine(f"a node with {key}={max(sizes):.0f}", gpu_memory=max(sizes) * MIB)
    for key in (GKE_PARTITION, *_CARD_KEYS):
        cards = {name: _card_memory(name) for name in requirements.get(key, ANY).values}
        if cards and all(cards.values()):
            largest = max(cards, key=cards.__getitem__)
            return Machine(largest, gpu_memory=cards[largest])
    return Machine(" or ".join(requirements.get(INSTANCE_TYPE, ANY).values) or "its nodes")


def gpus_named(requirements: Requirements) -> set[str]:
    """The GPU types of which the requirements ask for one. Empty if they do not tell."""
    for key in _CARD_KEYS:
        cards = [find_gpu(name) for name in requirements.get(key, ANY).values]
        if cards and all(cards):
            return {card.name for card in cards if card}
    types = [find_instance(name) for name in requirements.get(INSTANCE_TYPE, ANY).values]
    if types and all(types):
        return {one.gpu.name for one in types if one}
    if not (names_aws_hardware(requirements) and any(requirements.get(key, ANY).values for key in _NAMING_KEYS)):
        return set()
    gpus = [machine.labels.get(_GPU_KEYS[0]) for machine in aws_machines(requirements)]
    return set(filter(None, gpus)) if all(gpus) else set()


def is_named_by(gpu: str, name: str) -> bool:
    """Whether a name such as `A100-80GB` has the model number of that GPU type."""
    return {word for word in words_of(gpu) if not word.isalpha()} <= words_of(name)


def _card_memory(name: str) -> float:
    """The memory in bytes of a GPU or MIG slice, from its product name. 0 if the name does not tell."""
    gpu, stated = find_gpu(name), re.findall(r"(?<!\d)(\d{1,4})gb", name.lower())
    if stated and not (gpu and gpu.name == "GH200" and "-MIG-" not in name):  # Its name has the host's memory.
        return int(stated[-1]) * GIB
    return gpu.memory_mib * MIB if gpu else 0


def _unlisted(key: str, value: str) -> Machine:
    if key == _NAMING_KEYS[-1]:
        return Machine(value, {key: value})
    labels = _family_labels(value.partition(".")[0]) | {key: value}
    if labels.get(f"{AWS}category", "g") in (*_GPU_CATEGORIES, "dl"):
        return Machine(value, labels)
    return replace(_NO_GPU, name=value, labels={**_NO_GPU.labels, **labels})
