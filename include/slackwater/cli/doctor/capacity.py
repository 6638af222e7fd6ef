"""Whether a site's pools are really in its cluster."""

from collections.abc import Iterator

from slackwater.cli.doctor.findings import Finding
from slackwater.config import Site
from slackwater.kube.api import ClusterError
from slackwater.kube.nodes import pool_states
from slackwater.kube.objects import NODE, Cluster


def check_pools(site: Site, cluster: Cluster) -> Iterator[Finding]:
    """Counts each pool's usable GPUs as the sweep DAG does. An autoscaled pool may have no nodes."""
    try:
        states = pool_states(site, cluster.list(NODE), (), ())
    except ClusterError:
        return  # `ClusterReading` has already reported this.
    for pool in site.pools:
        name, nodes = f"pool {site.name}/{pool.name}", states[pool.name].nodes
        usable = sum(node.gpus for node in nodes if node.usable)
        if pool.grows or usable >= pool.gpus:
            yield Finding("ok", name, f"nodes: {len(nodes):,}, usable GPUs: {usable:,}")
        elif nodes:
            cause = f"fleet.yaml gives it {pool.gpus:,} GPUs, and its usable nodes have {usable:,}. Plans use those."
            yield Finding("note", name, cause, "pool-short-of-nodes", "Lower gpus, unless nodes are down for a while.")
        else:
            cause = f"No node offers {pool.resource} and matches its node_selector, so no job can run there."
            fix = "Correct node_selector or resource. If its nodes come on demand, set autoscaled: true."
            yield Finding("problem", name, cause, "pool-has-no-nodes", fix)
