"""Draft a fleet from the GPU nodes of the clusters in a kubeconfig."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml
from kubernetes import client, config

from slackwater.errors import InputError, suggest
from slackwater.kube import SPOT_LABELS
from slackwater.kube.api import ClusterError, list_all
from slackwater.kube.labels import INSTANCE_TYPE
from slackwater.kube.nodes import allocatable
from slackwater.kube.objects import Manifest

_RESOURCES = ("nvidia.com/gpu", "amd.com/gpu")
_GPU_LABELS = ("nvidia.com/gpu.product", "karpenter.k8s.aws/instance-gpu-name", "cloud.google.com/gke-accelerator")
_CLOUDS = ("aws:", "gce:", "azure:")
# Board power in watts, longest name first so that L40S is not taken for L4.
_WATTS = {"H200": 700, "H100": 700, "A100": 400, "A10G": 300, "V100": 300, "L40S": 350, "L4": 72, "T4": 70}
_UNKNOWN_WATTS = 300
_HEADER = """\
# Drafted from the nodes of each cluster. Before you rely on it:
# - set each site's zone to its grid zone, and its timezone and pue;
# - check watts_per_gpu (300 where the GPU type was not recognised) and set usd_per_gpu_hour for rented pools;
# - write `purchase: reserved` for prepaid GPUs, and give a metered site the demand_charges of its power bill;
# - create an Airflow connection for each kubernetes_conn_id;
# - add a feed, without which every job runs as soon as there is room.
"""


def draft_fleet(kubeconfig: Path, contexts: Sequence[str] = ()) -> str:
    """The text of a fleet.yaml with one site for each context; by default, the current one."""
    try:
        known, current = config.list_kube_config_contexts(str(kubeconfig))
    except (config.ConfigException, yaml.YAMLError, OSError, TypeError, ValueError) as error:
        cause = error if isinstance(error, config.ConfigException | OSError) else "it is not valid YAML"
        raise InputError(f"{kubeconfig}: cannot be used as a kubeconfig: {cause}") from None
    names, sites = [one["name"] for one in known], []
    for context in contexts or [current["name"]]:
        if context not in names:
            raise InputError(f"{kubeconfig}: has no context {context!r}. {suggest(context, names)}")
        try:
            with config.new_client_from_config(str(kubeconfig), context, persist_config=False) as api:
                nodes = list(list_all(client.CoreV1Api(api).list_node))
        except (ClusterError, config.ConfigException) as error:
            raise InputError(f"{kubeconfig}, context {context}: its nodes cannot be listed. {error}") from None
        if not (site := draft_site(context, nodes))["pools"]:
            raise InputError(f"{kubeconfig}, context {context}: no node offers {' or '.join(_RESOURCES)}.")
        sites.append(site)
    _number_repeats(sites)
    return _HEADER + yaml.safe_dump({"version": 1, "egress_usd_per_gb": 0.02, "sites": sites}, sort_keys=False)


def draft_site(context: str, nodes: Sequence[Manifest]) -> dict[str, Any]:
    groups = defaultdict(list)
    for node in nodes:
        labels = node["metadata"].get("labels", {})
        kind = next((key for key in (*_GPU_LABELS, INSTANCE_TYPE) if key in labels), "")
        selector = tuple((key, labels[key]) for key in (kind, *SPOT_LABELS) if key in labels)
        for resource in _RESOURCES:
            if allocatable(node, resource):
                groups[resource, selector].append(node)
    name = _slug(re.split("[/@]", context)[-1])
    pools = [_pool(name, resource, dict(selector), members) for (resource, selector), members in groups.items()]
    _number_repeats(pools)
    energy = "metered" if all(pool["purchase"] == "owned" for pool in pools) else "included"
    return {"name": name, "zone": "SET-ME", "energy": energy, "kubernetes_conn_id": f"k8s_{name}", "pools": pools}


def _pool(site: str, resource: str, selector: dict[str, str], nodes: Sequence[Manifest]) -> dict[str, Any]:
    gpu = next((value for key, value in selector.items() if key not in SPOT_LABELS), "gpu")
    spot = bool(selector.items() & SPOT_LABELS.items())
    rented = nodes[0].get("spec", {}).get("providerID", "").startswith(_CLOUDS)
    sizes = [allocatable(node, resource) for node in nodes]
    taints = {
        (taint["key"], taint["effect"])
        for node in nodes
        for taint in node.get("spec", {}).get("taints", [])
        if not taint["key"].startswith("node.kubernetes.io/")
    }
    pool = {
        "name": _slug(gpu + "-spot" * spot),
        "gpu": gpu,
        "gpus": sum(sizes),
        "gpus_per_node": max(sizes),
        "watts_per_gpu": next((watts for name, watts in _WATTS.items() if name in gpu.upper()), _UNKNOWN_WATTS),
        "purchase": "spot" if spot else "on-demand" if rented else "owned",
        "market": f"{site}-spot" if spot else None,
        "resource": resource,
        "node_selector": selector,
        "tolerations": [{"key": key, "operator": "Exists", "effect": effect} for key, effect in sorted(taints)],
    }
    return {key: value for key, value in pool.items() if value}


def _slug(text: str) -> str:
    return re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")[:50] or "site"


def _number_repeats(items: Iterable[dict[str, Any]]) -> None:
    seen: dict[str, int] = defaultdict(int)
    for item in items:
        seen[item["name"]] += 1
        if (count := seen[item["name"]]) > 1:
            item["name"] += f"-{count}"
            if "kubernetes_conn_id" in item:
                item["kubernetes_conn_id"] += f"-{count}"
