"""A NodePool for each rented pool of a site, and the EC2NodeClass that they share."""

import re
from collections.abc import Iterator

from slackwater.clusters.manifests.objects import manifest, stated
from slackwater.common.fields import Location, NestedError
from slackwater.config import Pool, Site
from slackwater.config.models import Karpenter
from slackwater.kube import node_signals
from slackwater.kube.disruption import go_duration
from slackwater.kube.labels import CAPACITY_TYPE, INSTANCE_TYPE, POOL_LABEL
from slackwater.kube.objects import NODE_CLASS, NODE_POOL, Manifest

NODE_CLASS_NAME = "slackwater"
GPU_PRESENT = "nvidia.com/gpu.present"
"""The agent runs on nodes with this label."""

_AWS = "karpenter.k8s.aws/"
_ANYWHERE = ("topology.kubernetes.io/region", "topology.kubernetes.io/zone", "topology.k8s.aws/zone-id")
_SET_BY_KARPENTER = (CAPACITY_TYPE, INSTANCE_TYPE, "kubernetes.io/arch", "kubernetes.io/os", *_ANYWHERE)
_WHOLE_GPUS = ("nvidia.com/gpu", "amd.com/gpu")
_GPU_NAMES = ("t4", "t4g", "l4", "l40s", "a10g", "v100", "a100", "h100", "h200", "b200", "b300")
_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?)?", re.ASCII)
_LABEL_KEY = re.compile(r"([a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", re.ASCII)


def karpenter_objects(site: Site, serving: set[str]) -> list[Manifest]:
    """`serving` names the pools that hold endpoints. Findings are raised as a `NestedError` below the site."""
    rendered = {index: pool for index, pool in enumerate(site.pools) if site.renders(pool)}
    if site.karpenter is None or not rendered:
        return []
    findings = [(("pools", index, *at), cause) for index, pool in rendered.items() for at, cause in _faults(pool)]
    if findings := findings or list(_clashes(site)):
        raise NestedError(*findings)
    pools = [_node_pool(site, site.karpenter, pool, pool.name in serving) for pool in rendered.values()]
    return [_node_class(site.karpenter), *pools]


def _node_class(karpenter: Karpenter) -> Manifest:
    discovery = {"karpenter.sh/discovery": karpenter.cluster_name}
    role = None if karpenter.instance_profile else karpenter.role or f"KarpenterNodeRole-{karpenter.cluster_name}"
    # Bottlerocket keeps its system on a small first disk, and all data on a second.
    bottlerocket = karpenter.ami.startswith("bottlerocket")
    disks = {"/dev/xvda": 4, "/dev/xvdb": karpenter.disk_gb} if bottlerocket else {"/dev/xvda": karpenter.disk_gb}
    spec = stated(
        role=role,
        instanceProfile=karpenter.instance_profile,
        amiSelectorTerms=[{"alias": karpenter.ami}],
        subnetSelectorTerms=[{"tags": karpenter.subnet_tags or discovery}],
        securityGroupSelectorTerms=[{"tags": karpenter.security_group_tags or discovery}],
        blockDeviceMappings=[
            {"deviceName": name, "ebs": {"volumeSize": f"{size}Gi", "volumeType": "gp3", "encrypted": True}}
            for name, size in disks.items()
        ],
    )
    return manifest(NODE_CLASS, NODE_CLASS_NAME, spec=spec)


def _node_pool(site: Site, karpenter: Karpenter, pool: Pool, serves: bool) -> Manifest:
    requirements = [{"key": key, "operator": "In", "values": [value]} for key, value in _machine(pool).items()]
    if pool.gpu_memory_gb and not pool.instance and f"{_AWS}instance-gpu-memory" not in pool.node_selector:
        least_mib = int(pool.gpu_memory_gb * 900)  # A card that is sold as 24 GB is listed with 22,888 MiB.
        requirements.append({"key": f"{_AWS}instance-gpu-memory", "operator": "Gt", "values": [str(least_mib)]})
    node = {
        "nodeClassRef": {"group": _AWS.rstrip("/"), "kind": NODE_CLASS.kind, "name": NODE_CLASS_NAME},
        "requirements": requirements,
        "taints": [_taint(pool)],
        # Expiry obeys no budget and starts no replacement first. Drift, which does both, brings new images.
        "expireAfter": "Never",
    }
    spec = {
        "template": stated(metadata=stated(labels=_own_labels(pool)), spec=node),
        "limits": {pool.resource: str(min(pool.gpus, site.max_gpus.get(pool.purchase, pool.gpus)))},
        # Packing GPU pods closer would throw away a job's work or a loaded model.
        "disruption": {
            "consolidationPolicy": "WhenEmpty",
            "consolidateAfter": go_duration(karpenter.consolidate_after),
            "budgets": [{"nodes": "1" if serves else "10%", "reasons": ["Drifted"]}, {"nodes": "100%"}],
        },
    }
    return manifest(NODE_POOL, _name(pool), spec=spec)


def _name(pool: Pool) -> str:
    return pool.node_selector.get(POOL_LABEL) or "slackwater-" + re.sub("[._]", "-", pool.name.lower())


def _is_karpenters(key: str) -> bool:
    return key in _SET_BY_KARPENTER or key.startswith(_AWS)


def _own_labels(pool: Pool) -> dict[str, str]:
    asked = {key: value for key, value in pool.node_selector.items() if key != POOL_LABEL and not _is_karpenters(key)}
    return ({GPU_PRESENT: "true"} if pool.resource == "nvidia.com/gpu" else {}) | asked


def _machine(pool: Pool) -> dict[str, str]:
    """The labels that Karpenter sets, as this pool needs them."""
    return _bought(pool) | {key: value for key, value in pool.node_selector.items() if _is_karpenters(key)}


def _bought(pool: Pool) -> dict[str, str]:
    bought: dict[str, str] = {CAPACITY_TYPE: pool.purchase}
    if pool.instance:
        return bought | {INSTANCE_TYPE: pool.instance}
    name = next((word for word in re.split("[^a-z0-9]+", pool.gpu.lower()) if word in _GPU_NAMES), None)
    count = str(pool.gpus_per_node) if pool.gpus_per_node else None
    return bought | stated(**{f"{_AWS}instance-gpu-name": name, f"{_AWS}instance-gpu-count": count})


def _taint(pool: Pool) -> Manifest:
    """The pool's GPU taint, with the value that its pods tolerate. LLMKube's own toleration is for `present`."""
    named = (one.value or "" for one in pool.tolerations if one.key == pool.resource and one.operator == "Equal")
    return {"key": pool.resource, "value": next(named, "present"), "effect": "NoSchedule"}


def _faults(pool: Pool) -> Iterator[tuple[Location, str]]:
    """Why Karpenter could not give this pool a node, or its pods could not use one."""
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?", _name(pool)):
        yield ("name",), f"gives the NodePool the name {_name(pool)!r}. That may be up to 63 of a-z, 0-9 and '-'."
    if pool.resource not in _WHOLE_GPUS:
        yield ("resource",), f"Karpenter starts no node for {pool.resource}. Give this pool `autoscaled: false`."
    if not any(key in _machine(pool) for key in (INSTANCE_TYPE, f"{_AWS}instance-family", f"{_AWS}instance-gpu-name")):
        yield ("gpu",), f"Karpenter has no name for {pool.gpu!r}. Give the pool an `instance`."
    taint = _taint(pool)
    if not any(one.key in (taint["key"], None) and one.effect in (taint["effect"], None) for one in pool.tolerations):
        yield ("tolerations",), f"do not cover the taint {pool.resource}:NoSchedule. Add a toleration for it."
    for key, value in pool.node_selector.items():
        if cause := _label_fault(pool, key, value):
            yield ("node_selector", key), cause


def _label_fault(pool: Pool, key: str, value: str) -> str | None:
    if not (_LABEL_KEY.fullmatch(key) and _LABEL_VALUE.fullmatch(value)):
        return f"{key}={value} is not a legal label."
    if key in node_signals.CHANGING:
        return "is a live signal. In a NodePool, each change to it would replace the nodes. Remove it."
    if key == "kubernetes.io/hostname" or (key.startswith("karpenter.sh/") and key not in (CAPACITY_TYPE, POOL_LABEL)):
        return "is a label that a NodePool may not set. Remove it."
    if (needed := _bought(pool).get(key, value)) != value:
        return f"is {value}, but the pool's nodes will have {needed}."
    return None


def _clashes(site: Site) -> Iterator[tuple[Location, str]]:
    """Pools with clashing names or selectors. A pod in another pool's NodePool would be booked and billed wrongly."""
    for index, pool in enumerate(site.pools):
        for other in site.pools:
            if other is pool or not site.renders(other):
                continue
            if site.renders(pool) and _name(pool) == _name(other):
                yield ("pools", index, "name"), f"gives the same NodePool name as pool {other.name}. Rename one."
            elif pool.resource == other.resource and _could_select(pool.node_selector, other):
                cause = f"would also pick the nodes of pool {other.name}. Give it a label that only its own nodes have."
                yield ("pools", index, "node_selector"), cause


def _could_select(selector: dict[str, str], pool: Pool) -> bool:
    open_choices = {key: value for key, value in selector.items() if key in _ANYWHERE or key == "kubernetes.io/arch"}
    labels = open_choices | {"kubernetes.io/os": "linux", POOL_LABEL: _name(pool)} | _machine(pool) | _own_labels(pool)
    return selector.items() <= labels.items()
