"""Whether a site's pools and its cluster's Kueue queues agree."""

from collections.abc import Iterator, Sequence

from slackwater.cli.doctor.findings import Finding, listed
from slackwater.config import Pool, Site
from slackwater.errors import InputError
from slackwater.kube.api import ClusterError
from slackwater.kube.kueue import KueueState
from slackwater.kube.objects import Cluster, has_condition


def check_kueue(site: Site, cluster: Cluster, namespaces: Sequence[str]) -> Iterator[Finding]:
    """`namespaces` are those in which the policy lets jobs run."""
    try:
        kueue = KueueState(cluster)
        for pool in site.pools:
            yield from _check_pool(f"pool {site.name}/{pool.name}", pool, kueue, namespaces)
    except ClusterError as error:
        if any(pool.kueue for pool in site.pools):
            fix = "Run `slackwater render`, and apply the roles again."
            yield Finding("problem", f"site {site.name}", f"Kueue cannot be read. {error}", "kueue-unreadable", fix)


def _check_pool(name: str, pool: Pool, kueue: KueueState, namespaces: Sequence[str]) -> Iterator[Finding]:
    if pool.kueue is None:
        if queues := kueue.queues_for(pool.resource, pool.node_selector):
            cause = "Kueue hands out these GPUs too, and does not know of the jobs that run beside its own."
            fix = f"Set kueue.local_queue in the pool. These have quota for it: {listed([one.name for one in queues])}."
            yield Finding("note", name, cause, "kueue-not-named", fix)
        return
    try:
        queue, quota = kueue.cluster_queue(pool), kueue.quota(pool)
    except InputError as error:
        yield Finding(
            "problem", name, str(error), "kueue-queue-missing", "Correct the pool's kueue, or make the queue."
        )
        return
    title, present = f"ClusterQueue {queue['metadata']['name']}", {one.namespace for one in kueue.named_by(pool)}
    if missing := [one for one in namespaces if one not in present]:
        cause = f"Jobs in {listed(missing)} would wait for ever, with no LocalQueue {pool.kueue.local_queue} there."
        yield Finding("problem", name, cause, "kueue-queue-missing", "Make one in each of allow.namespaces.")
    if not quota.total:
        cause = f"{title} has no quota of {pool.resource} in a flavor that agrees with the pool's node_selector."
        yield Finding("problem", name, cause, "kueue-no-quota", "Add that quota, or name another queue.")
    elif not has_condition(queue, "Active"):
        fix = "See the conditions and the stopPolicy of the ClusterQueue."
        yield Finding("problem", name, f"{title} is not active, and admits nothing.", "kueue-inactive", fix)
    else:
        yield Finding("ok", name, f"{title} has quota for {quota.total:,} GPUs, with {quota.available:,} available")
