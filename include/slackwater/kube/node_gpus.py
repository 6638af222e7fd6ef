"""What one unit of each GPU resource of a node is: a whole GPU, or which share of one.

The labels are those of NVIDIA's feature discovery, AMD's node labeller, Intel's node feature rules and the clouds.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from slackwater.config.catalogue import CloudInstance, GpuType, find_gpu, find_instance, share_name
from slackwater.kube.labels import (
    AMD_PARTITION,
    AWS,
    GKE_ACCELERATOR,
    GKE_CLIENTS,
    GKE_PARTITION,
    INSTANCE_TYPE,
    PRODUCT_LABELS,
    usual_key,
)
from slackwater.kube.objects import Manifest
from slackwater.kube.resources import is_gpu, quantity

_MAKERS = {"nvidia.com": "nvidia", "amd.com": "amd", "gpu.intel.com": "intel", "habana.ai": "intel"}
_COUNT_LABELS = {"nvidia.com": "nvidia.com/gpu.count", "gpu.intel.com": "gpu.intel.com/device.count"}
_CLOUD_COUNT_LABELS = (f"{AWS}gpu-count", "karpenter.azure.com/sku-gpu-count", "cloud.google.com/gke-accelerator-count")
_NAMED_FOR_GPU = ("standard_", "bm.gpu", "vm.gpu")
"""Azure and Oracle put the GPU in an instance type's name. GCP's `a2` and AWS's `p4` only look so."""
_MIG_PROFILE = re.compile(r"(?:([1-7])c\.)?([1-7])g\.([1-9]\d{0,3})gb")
_MIG_SLICES = 7
_VIRTUAL_GPU = re.compile(r"-([1-9]\d{0,2})[ABCQ](?:-SHARED)?$")
_AMD_PARTITIONS = {"spx": 1, "dpx": 2, "tpx": 3, "qpx": 4, "cpx": 8}
_WHOLE = Fraction(1)


@dataclass(frozen=True)
class GpuUnit:
    """What a pod gets for one of a resource."""

    name: str
    gpu: GpuType | None
    """None if the catalogue does not know it."""
    share: Fraction
    """Its part of the whole GPU's power."""
    memory_gb: float | None


class _MigProfile(NamedTuple):
    name: str
    slices: int
    memory_gb: int
    part: Fraction
    """Less than 1 for a compute instance, of which several share the slices."""

    @classmethod
    def named_in(cls, text: str) -> "_MigProfile | None":
        if not (match := _MIG_PROFILE.search(text)):
            return None
        return cls(match[0], int(match[2]), int(match[3]), Fraction(int(match[1] or match[2]), int(match[2])))

    def per_gpu(self, gpu: GpuType | None) -> int:
        """How many fit in one GPU. A profile's memory is rounded up in its name."""
        by_memory = int(gpu.memory_gb * 1.05 / self.memory_gb) if gpu else _MIG_SLICES
        return max(min(_MIG_SLICES // self.slices, by_memory), 1)


class NodeGpus:
    """Reads a node's GPUs from its labels and resources."""

    def __init__(self, node: Manifest) -> None:
        self._labels: dict[str, str] = node["metadata"].get("labels") or {}
        self._usual = {usual_key(key): value for key, value in self._labels.items()}
        status = node.get("status", {})
        self.allocatable = _gpu_resources(status.get("allocatable", {}))
        """The count of each GPU resource that pods can get."""
        self._capacity = self.allocatable | _gpu_resources(status.get("capacity", {}))
        self.instance_type = self._usual.get(INSTANCE_TYPE, "")
        self.instance: CloudInstance | None = find_instance(self.instance_type)

    def naming_label(self, resource: str) -> str | None:
        """The key of the label that best says which GPU is behind a resource."""
        domain = resource.partition("/")[0]
        products = [key for key in PRODUCT_LABELS if key in self._labels and (domain in key or domain not in _MAKERS)]
        others = [key for key in sorted(self._labels) if re.search("gpu|accelerator", key) and self._gpu(key, resource)]
        return next(iter(products or others), GKE_ACCELERATOR if GKE_ACCELERATOR in self._labels else None)

    def unit(self, resource: str) -> GpuUnit:
        product = self._labels.get(self.naming_label(resource) or "", "")
        gpu = self._type(resource)
        name = gpu.name if gpu else product.removesuffix("-SHARED").partition("-MIG-")[0] or self.instance_type or "gpu"
        time_share = _WHOLE / self._replicas(resource)
        if profile := self._mig_profile(resource, product):
            share = self._mig_share(resource, profile, gpu) * time_share
            memory = profile.memory_gb * profile.part * time_share
            return GpuUnit(share_name(f"{name}-{profile.name}", time_share), gpu, share, float(memory))
        device = self._device_share(resource, product, gpu)
        share = device * time_share
        if share == 1 and (cards := self._cards(resource)):  # Shared by a plugin that sets no label.
            share = time_share = Fraction(1, math.ceil(self._capacity[resource] / cards))
        return GpuUnit(share_name(name, share), gpu, share, self._memory_gb(resource, gpu, device, time_share))

    def _gpu(self, key: str, resource: str) -> GpuType | None:
        return _made_for(resource, find_gpu(self._labels[key]))

    def _type(self, resource: str) -> GpuType | None:
        """A cloud's label gives only the model, so its instance type says more, and the driver's name most."""
        key = self.naming_label(resource)
        labelled = self._gpu(key, resource) if key else None
        rented = _made_for(resource, self.instance.gpu) if self.instance else None
        named = self.instance_type if self.instance_type.lower().startswith(_NAMED_FOR_GPU) else ""
        exact = labelled if key in PRODUCT_LABELS else None
        return exact or rented or labelled or find_gpu(resource) or _made_for(resource, find_gpu(named))

    def _count(self, key: str) -> int:
        text = self._usual.get(key, "")
        return int(text) if text.isdecimal() else 0

    def _cards(self, resource: str) -> int:
        """The node's physical GPUs, or 0 if nothing tells."""
        keys = (_COUNT_LABELS.get(resource.partition("/")[0], ""), *_CLOUD_COUNT_LABELS)
        return next(filter(None, map(self._count, keys)), self.instance.gpus if self.instance else 0)

    def _replicas(self, resource: str) -> int:
        """How many pods take turns on one device, by time-slicing or MPS."""
        if f"{resource}.shared" in self._capacity:  # The label then describes the renamed resource.
            return 1
        return max(self._count(f"{resource.removesuffix('.shared')}.replicas"), self._count(GKE_CLIENTS), 1)

    def _devices(self, resource: str) -> Fraction:
        return Fraction(self._capacity[resource], self._replicas(resource))

    def _mig_profile(self, resource: str, product: str) -> _MigProfile | None:
        return _MigProfile.named_in(f"{resource} {product} {self._labels.get(GKE_PARTITION, '')}")

    def _mig_share(self, resource: str, profile: _MigProfile, gpu: GpuType | None) -> Fraction:
        """Profiles share their GPUs by compute slices. None gets more than on a GPU that is filled with its like."""
        most = profile.part / profile.per_gpu(gpu)
        profiles = {name: one for name in self._capacity if (one := _MigProfile.named_in(name))}
        if resource not in profiles:
            return most
        slices = sum(one.slices * one.part * self._devices(name) for name, one in profiles.items())
        whole = sum(self._devices(name) for name in self._capacity if name.startswith("nvidia.com/gpu"))
        cards = max(self._cards(resource) - whole, math.ceil(slices / _MIG_SLICES))
        return min(most, cards * profile.slices * profile.part / slices)

    def _device_share(self, resource: str, product: str, gpu: GpuType | None) -> Fraction:
        """The part of a GPU that the driver shows as one device: an AMD partition, or a virtual GPU."""
        if resource.startswith("amd.com/"):
            mode = resource.removeprefix("amd.com/").replace("gpu", self._labels.get(AMD_PARTITION, "spx"))[:3]
            if (parts := _AMD_PARTITIONS.get(mode.lower(), 1)) > 1:
                return Fraction(1, 6 if parts == 8 and gpu and gpu.name == "MI300A" else parts)
        if gpu and (virtual := _VIRTUAL_GPU.search(product)):
            return min(Fraction(virtual[1]) / Fraction(gpu.memory_gb), _WHOLE)
        return self.instance.share if self.instance else _WHOLE

    def _memory_gb(self, resource: str, gpu: GpuType | None, device: Fraction, time_share: Fraction) -> float | None:
        """The size that it is sold as, unless the driver reports quite another. Pods that take turns split it."""
        reported = self._count("nvidia.com/gpu.memory") / 1024 if resource.startswith("nvidia.com/") else 0
        sold = float(gpu.memory_gb * device) if gpu else 0
        memory = sold if not reported or math.isclose(reported, sold, rel_tol=0.12) else round(reported)
        return float(memory * time_share) or None


def _made_for(resource: str, gpu: GpuType | None) -> GpuType | None:
    """The GPU, unless the resource is another maker's, as that of a processor's own graphics is."""
    return gpu if gpu and _MAKERS.get(resource.partition("/")[0], gpu.maker) == gpu.maker else None


def _gpu_resources(amounts: Mapping[str, object]) -> dict[str, int]:
    return {name: count for name, amount in amounts.items() if is_gpu(name) and (count := int(quantity(amount)))}
