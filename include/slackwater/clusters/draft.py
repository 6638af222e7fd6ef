"""Draft a fleet from the GPU nodes of the clusters in a kubeconfig."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from textwrap import indent
from typing import Any

import yaml
from kubernetes import client, config

from slackwater.clusters.draft_pools import draft_pools, silent_nodes, slug
from slackwater.errors import InputError, suggest
from slackwater.kube.api import ClusterError, list_all
from slackwater.kube.kueue import KueueState
from slackwater.kube.objects import Cluster, Manifest

_HEADER = """\
# Drafted from the nodes of each cluster. Before you rely on it:
# - set each site's zone to its grid zone, and its timezone and pue;
# - check watts_per_gpu, which is the card's power limit, and usd_per_gpu_hour, which is a US list price;
# - write `purchase: reserved` for prepaid GPUs, and give a metered site the demand_charges of its power bill;
# - create an Airflow connection for each kubernetes_conn_id;
# - add a feed, without which every job runs as soon as there is room.
"""


@dataclass(frozen=True)
class DraftedSite:
    """A site's keys in fleet.yaml, and what the nodes did not tell."""

    keys: dict[str, Any]
    doubts: list[str]

    def as_yaml(self) -> str:
        """An item of the list `sites`, below a comment for each doubt."""
        comments = "".join(f"# CHECK {doubt}\n" for doubt in self.doubts)
        return indent(comments + yaml.safe_dump([self.keys], sort_keys=False), "  ")


def fleet_text(sites: Iterable[DraftedSite]) -> str:
    return f"{_HEADER}version: 1\negress_usd_per_gb: 0.02\nsites:\n" + "".join(site.as_yaml() for site in sites)


def draft_sites(kubeconfig: Path, contexts: Sequence[str] = ()) -> list[DraftedSite]:
    """One site for each context; by default, the current one."""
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
                site = draft_site(context, list(list_all(client.CoreV1Api(api).list_node)))
                _add_queues(site, Cluster(api))
        except (ClusterError, config.ConfigException) as error:
            raise InputError(f"{kubeconfig}, context {context}: its nodes cannot be listed. {error}") from None
        if not site.keys["pools"]:
            cause = "no node offers a GPU resource, such as nvidia.com/gpu."
            raise InputError(" ".join([f"{kubeconfig}, context {context}: {cause}", *site.doubts]))
        sites.append(site)
    _number_repeats(site.keys for site in sites)
    return sites


def draft_site(context: str, nodes: Sequence[Manifest]) -> DraftedSite:
    name = slug(re.split("[/@]", context)[-1])
    drafted = draft_pools(name, nodes)
    pools = [pool.keys for pool in drafted]
    _number_repeats(pools)
    doubts = [f"Pool {pool.keys['name']}: {doubt}" for pool in drafted for doubt in pool.doubts]
    if silent := silent_nodes(nodes):
        doubts.append(
            f"Nodes that have GPUs and offer none were left out: {len(silent):,}, such as {silent[0]!r}. "
            "Does a device plugin run on them?"
        )
    energy = "metered" if all(pool["purchase"] == "owned" for pool in pools) else "included"
    keys = {"name": name, "zone": "SET-ME", "energy": energy, "kubernetes_conn_id": f"k8s_{name}", "pools": pools}
    return DraftedSite(keys, doubts)


def _add_queues(site: DraftedSite, cluster: Cluster) -> None:
    """Name a pool's Kueue queue where only one has quota for it."""
    try:
        kueue = KueueState(cluster)
        for pool in site.keys["pools"]:
            queues = kueue.queues_for(pool["resource"], pool.get("node_selector", {}))
            if len({(one.name, one.cluster_queue) for one in queues}) == 1:
                pool["kueue"] = {"local_queue": queues[0].name}
            elif queues:
                names = ", ".join(f"{one.namespace}/{one.name}" for one in queues[:10])
                site.doubts.append(f"Pool {pool['name']}: set kueue.local_queue and kueue.namespace to one of {names}.")
    except ClusterError as error:
        site.doubts.append(f"If the cluster has Kueue, set kueue.local_queue in each pool. {error}")


def _number_repeats(items: Iterable[dict[str, Any]]) -> None:
    seen: dict[str, int] = defaultdict(int)
    for item in items:
        seen[item["name"]] += 1
        if (count := seen[item["name"]]) > 1:
            item["name"] += f"-{count}"
            if "kubernetes_conn_id" in item:
                item["kubernetes_conn_id"] += f"-{count}"
