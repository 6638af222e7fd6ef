"""Group a cluster's GPU nodes into the pools of a drafted site."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from slackwater.kube import SPOT_LABELS
from slackwater.kube.labels import (
    AMD_PARTITION,
    CAPACITY_TYPE,
    GKE_ACCELERATOR,
    GKE_CLIENTS,
    GKE_PARTITION,
    INSTANCE_TYPE,
    POOL_LABEL,
    PRODUCT_LABELS,
    usual_key,
)
from slackwater.kube.node_gpus import GpuUnit, NodeGpus
from slackwater.kube.objects import Manifest
from slackwater.kube.resources import quantity
from slackwater.kube.taints import is_transient

_UNKNOWN_WATTS = 300
_CLOUDS = ("aws:", "gce:", "azure:", "oci:", "ocid1.", "digitalocean:", "linode:", "scaleway:", "vultr:", "nebius:")
_SPOT = {
    *SPOT_LABELS.items(),
    ("cloud.google.com/gke-preemptible", "true"),
    ("cloud.google.com/gke-provisioning", "spot"),
    ("cloud.google.com/gke-provisioning", "preemptible"),
    ("kubernetes.azure.com/priority", "spot"),
    ("node.kubernetes.io/lifecycle", "spot"),
}
_RESERVED = {(CAPACITY_TYPE, "reserved"), ("eks.amazonaws.com/capacityType", "CAPACITY_BLOCK")}
_ALWAYS_SELECTED = (*sorted({key for key, _ in _SPOT}), GKE_PARTITION, GKE_CLIENTS)
_TELLING_APART = (
    *PRODUCT_LABELS,
    *("nvidia.com/gpu.replicas", "nvidia.com/gpu.memory", "nvidia.com/mig.config", AMD_PARTITION, INSTANCE_TYPE),
    *(POOL_LABEL, "eks.amazonaws.com/nodegroup", "alpha.eksctl.io/nodegroup-name", "cloud.google.com/gke-nodepool"),
    *("kubernetes.azure.com/agentpool", "agentpool", "nvidia.com/gpu.count"),
)
"""Labels that a selector gains, in this order, while it also matches the nodes of another pool."""


class _Node:
    def __init__(self, node: Manifest) -> None:
        spec = node.get("spec", {})
        self.name: str = node["metadata"]["name"]
        self.labels: dict[str, str] = node["metadata"].get("labels") or {}
        self.gpus = NodeGpus(node)
        self.memory_gb = quantity(node.get("status", {}).get("allocatable", {}).get("memory", 0)) / 2**30
        blocking = (one for one in spec.get("taints") or () if one["effect"] != "PreferNoSchedule")
        self.taints = {(one["key"], one["effect"]) for one in blocking if not is_transient(one["key"])}
        self.purchase = "on-demand" if self.gpus.instance or spec.get("providerID", "").startswith(_CLOUDS) else "owned"
        if self.labels.items() & _SPOT:
            self.purchase = "spot"
        elif self.labels.items() & _RESERVED:
            self.purchase = "reserved"

    def selector(self, resource: str) -> dict[str, str]:
        """An autoscaler starts nodes for the cloud's labels, and not for those that a node gets once it runs."""
        types = sorted((key for key in self.labels if usual_key(key) == INSTANCE_TYPE), reverse=True)[:1]
        keys = [self.gpus.naming_label(resource) or next(iter(types), "")]
        if self.purchase != "owned" and types:
            keys = [GKE_ACCELERATOR, *types]
        return {key: self.labels[key] for key in (*keys, *_ALWAYS_SELECTED) if key in self.labels}

    def matches(self, selector: dict[str, str]) -> bool:
        return selector.items() <= self.labels.items()


@dataclass
class DraftedPool:
    """A pool's keys in fleet.yaml, and what its owner must still check."""

    keys: dict[str, Any]
    doubts: list[str] = field(default_factory=list)


def draft_pools(site: str, manifests: Sequence[Manifest]) -> list[DraftedPool]:
    """One pool for each resource, kind of GPU or share, purchase and rented instance type."""
    nodes = [_Node(one) for one in manifests]
    groups = defaultdict(list)
    for node in nodes:
        for resource in node.gpus.allocatable:
            groups[
                resource, node.gpus.unit(resource), node.purchase, frozenset(node.selector(resource).items())
            ].append(node)
    pools = []
    for (resource, unit, *_), members in groups.items():
        own = set(members)
        others = [node for node in nodes if resource in node.gpus.allocatable and node not in own]
        for selector, part in _narrowed(members[0].selector(resource), members, others):
            pools.append(pool := _pool(site, resource, unit, selector, part))
            if strays := [node.name for node in others if node.matches(selector)]:
                pool.doubts.append(
                    f"its node_selector also matches {strays[0]!r}, of another pool. Label its nodes, and select that."
                )
    return pools


def silent_nodes(manifests: Sequence[Manifest]) -> list[str]:
    """The names of the nodes that have GPUs by their labels, and offer none."""
    nodes, keys = map(_Node, manifests), {*PRODUCT_LABELS, GKE_ACCELERATOR, "nvidia.com/gpu.present"}
    return [one.name for one in nodes if not one.gpus.allocatable and (one.gpus.instance or keys & one.labels.keys())]


def slug(text: str) -> str:
    return re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")[:50] or "site"


def _narrowed(
    selector: dict[str, str], members: list[_Node], others: list[_Node]
) -> Iterator[tuple[dict[str, str], list[_Node]]]:
    """Selectors that keep the other nodes out, as far as labels can. Members that differ in such a label are split."""
    others = [node for node in others if node.matches(selector)]
    for key in _TELLING_APART:
        values = dict.fromkeys(node.labels.get(key, "") for node in members)
        if "" not in values and any(node.labels.get(key) not in values for node in others):
            for value in values:
                part = [node for node in members if node.labels[key] == value]
                yield from _narrowed(selector | {key: value}, part, others)
            return
    yield selector, members


def _pool(site: str, resource: str, unit: GpuUnit, selector: dict[str, str], nodes: Sequence[_Node]) -> DraftedPool:
    first, sizes = nodes[0], [node.gpus.allocatable[resource] for node in nodes]
    spot, price = first.purchase == "spot", _list_price(first, unit)
    named = next((value for key, value in selector.items() if key not in _ALWAYS_SELECTED), unit.name)
    taints = sorted({taint for node in nodes for taint in node.taints})
    keys = {
        "name": slug((named if unit.share == 1 else unit.name) + "-spot" * spot),
        "gpu": unit.name,
        "gpus": sum(sizes),
        "gpus_per_node": max(sizes),
        "watts_per_gpu": _rounded((unit.gpu.watts if unit.gpu else _UNKNOWN_WATTS) * float(unit.share), 2),
        "gpu_memory_gb": _rounded(unit.memory_gb or 0, 2),
        "memory_gb_per_node": math.floor(
            min(node.memory_gb for node, size in zip(nodes, sizes, strict=True) if size == max(sizes))
        ),
        "purchase": first.purchase,
        "usd_per_gpu_hour": price,
        "market": f"{site}-spot" if spot else None,
        "resource": resource,
        "node_selector": selector,
        "tolerations": [{"key": key, "operator": "Exists", "effect": effect} for key, effect in taints],
    }
    pool = DraftedPool({key: value for key, value in keys.items() if value})
    if not unit.gpu:
        pool.doubts.append(
            f"the GPU type {unit.name!r} is unknown, so watts_per_gpu is a guess, from {_UNKNOWN_WATTS} W for a whole "
            "GPU. Set it, and check gpu and gpu_memory_gb."
        )
    if first.purchase == "on-demand" and not price:
        pool.doubts.append("its price is not in the catalogue. Set usd_per_gpu_hour.")
    return pool


def _list_price(node: _Node, unit: GpuUnit) -> float | None:
    """The unit's part of the instance's price. Only on-demand pools pay that."""
    if node.purchase != "on-demand" or not (instance := node.gpus.instance) or not instance.usd_per_hour:
        return None
    counts = node.gpus.allocatable
    offered = sum(count * node.gpus.unit(name).share for name, count in counts.items())
    whole = offered if unit.share < 1 else max(offered, instance.gpus)
    return _rounded(instance.usd_per_hour * unit.share / whole, 4)


def _rounded(amount: float, digits: int) -> float:
    """Whole numbers are written without a point."""
    return int(amount) if amount % 1 == 0 else round(amount, digits)
