"""Reach each site's cluster through its Airflow connection, and check it."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import NamedTemporaryFile

from slackwater.cli.doctor.capacity import check_pools
from slackwater.cli.doctor.connections import airflow_lookup
from slackwater.cli.doctor.context import CheckContext
from slackwater.cli.doctor.endpoints import check_in_cluster, check_without_cluster
from slackwater.cli.doctor.findings import Finding
from slackwater.cli.doctor.kueue import check_kueue
from slackwater.cli.doctor.live.checks import examine_cluster
from slackwater.cli.doctor.live.state import ClusterReading
from slackwater.config import Fleet, Site
from slackwater.errors import InputError
from slackwater.feeds.secrets import Lookup
from slackwater.kube.api import ClusterError
from slackwater.kube.objects import Cluster


def check_clusters(context: CheckContext) -> Iterator[Finding]:
    """Check the clusters in parallel, so that an unreachable one delays no other."""
    if (fleet := context.fleet) is None:
        return
    for name in context.clusters:
        fleet.site(name)
    sites = [site for site in fleet.sites if site.kubernetes_conn_id or site.name in context.clusters]
    wanted = (site.kubernetes_conn_id for site in sites if site.name not in context.clusters)
    lookup = context.lookup or airflow_lookup(filter(None, wanted))
    with ThreadPoolExecutor(8) as pool:
        for results in pool.map(lambda site: list(_check_site(context, fleet, site, lookup)), sites):
            yield from results


def _check_site(context: CheckContext, fleet: Fleet, site: Site, lookup: Lookup) -> Iterator[Finding]:
    name = f"site {site.name}"
    try:
        cluster = context.clusters.get(site.name) or _connect(site, lookup)
        reading = ClusterReading.of(cluster, name)
    except (InputError, ClusterError) as error:
        fix = f"Mend the connection, or give the cluster with --kubeconfig FILE --site {site.name}."
        named = site.name in context.clusters
        yield Finding("problem" if named else "note", name, f"Not checked. {error}", "cluster-unreachable", fix)
        yield from check_without_cluster(fleet, site)
        return
    yield from examine_cluster(reading, context.now)
    yield from check_pools(site, cluster)
    yield from check_kueue(site, cluster, context.policy.allow.namespaces if context.policy else ())
    yield from check_in_cluster(fleet, site, cluster)


def _connect(site: Site, lookup: Lookup) -> Cluster:
    """Connect as Airflow's Kubernetes hook would, but never with the kubeconfig of whoever runs the command."""
    conn_id = site.kubernetes_conn_id or ""
    if (found := lookup(conn_id)) is None:
        raise InputError(f"Airflow has no connection {conn_id}.")
    extra = {key.removeprefix("extra__kubernetes__"): value for key, value in found.extra.items() if value}
    context = site.cluster_context or extra.get("cluster_context")
    if path := extra.get("kube_config_path"):
        return Cluster.open(Path(str(path)).expanduser(), context)
    if text := extra.get("kube_config"):
        with NamedTemporaryFile("w", prefix="kube_config-") as file:
            file.write(text if isinstance(text, str) else json.dumps(text))
            file.flush()
            return Cluster.open(file.name, context)
    if str(extra.get("in_cluster")).lower() == "true":
        return Cluster.open()
    raise InputError(f"Connection {conn_id} has none of kube_config_path, kube_config and in_cluster.")
