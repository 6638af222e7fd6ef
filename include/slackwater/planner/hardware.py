"""Which pools can hold a job, and how jobs share a node."""

from collections.abc import Iterable
from functools import partial

from slackwater.billing.rates import kw_per_gpu
from slackwater.common.times import format_duration
from slackwater.config import Fleet, Pool, Site
from slackwater.config.fleet import by_cost
from slackwater.planner.model import MAX_HORIZON, Job

_MAX_LISTED = 6


def misfit(job: Job, site: Site, pool: Pool) -> str | None:
    """Why the pool could not hold the job even when empty, as words that follow the pool's name. None if it could."""
    if job.nodes > 1:
        if (most := _most_pods(job, site, pool)) < job.nodes:
            return f"can give one job at most {most} pods of {job.gpus_per_pod} GPUs, and it asks for {job.nodes}"
    elif job.gpus > (most := site.most_gpus(pool)):
        quota = f", the site's {pool.purchase} quota" if pool.fits(job.gpus) else ""
        return f"can give one job at most {most} GPUs{quota}, and it asks for {job.gpus}"
    if job.speeds:
        if not (speed := job.speed_on(pool.gpu)):
            return f"has {pool.gpu} GPUs, and the job has speeds only for {', '.join(gpu for gpu, _ in job.speeds)}"
        if job.duration.total_seconds() > speed * MAX_HORIZON.total_seconds():
            return f"has {pool.gpu} GPUs, on which the job would take over {format_duration(MAX_HORIZON)}"
    if site.max_kw is not None:
        kw, spare = job.gpus * kw_per_gpu(site, pool, job.watts_on(pool.gpu)), site.max_kw - site.standing_kw
        if kw > spare + 1e-9:
            return f"has {spare:,.4g} kW to spare under its site's max_kw, and the job draws {kw:,.4g}"
    host = 0 if job.memory_from_pod and pool.memory_gb_per_node is None else job.memory_gb
    return _short_of(job.gpu_memory_gb, pool.gpu_memory_gb, "gpu_memory_gb", "GPU") or _short_of(
        host, pool.memory_gb_per_node, "memory_gb_per_node", "host"
    )


def _most_pods(job: Job, site: Site, pool: Pool) -> int:
    each = job.gpus_per_pod
    if not pool.fits(each):
        return 0
    width, node = pool.width(each, job.memory_gb), node_size(pool)
    by_shape = (
        pool.gpus * node_parts(node, node) // node // node_parts(node, width) if node and width > 1 else pool.gpus
    )
    return min(by_shape, pool.gpus // width, site.max_gpus.get(pool.purchase, pool.gpus) // each)


def may_use(job: Job, site: Site, pool: Pool) -> bool:
    return (site.name, pool.name) not in job.avoid and not misfit(job, site, pool)


def _short_of(needs: float, has: float | None, key: str, kind: str) -> str | None:
    if needs <= (has or 0):
        return None
    offer = f"does not state its {key} in fleet.yaml" if has is None else f"has {has:g} GB of {kind} memory"
    return f"{offer}, and the job needs {needs:g} GB"


def why_nowhere(job: Job, sites: Iterable[Site]) -> str | None:
    """A sentence for each pool at the job's sites, or None if one of them could hold it."""
    causes = [(site, pool, misfit(job, site, pool)) for site in sites if site.name in job.sites for pool in site.pools]
    if not all(cause for _, _, cause in causes):
        return None
    told = [f"{site.name}/{pool.name} {cause}." for site, pool, cause in causes[:_MAX_LISTED]]
    more = [f"Nor can {len(causes) - len(told)} more."] if len(causes) > len(told) else []
    return " ".join(told + more) or "None of its sites is in the fleet."


def usual_pools(job: Job, fleet: Fleet) -> list[tuple[Site, Pool]]:
    """Where the job could run without Slackwater, the cheapest first.

    These are its home's steady pools or, if none can hold it, its spot pools, or else those of the next of its sites.
    """
    sites = {site.name: site for site in fleet.sites}
    for site in (sites[name] for name in (job.home, *job.sites) if name in sites):
        if possible := sorted((pool for pool in site.pools if may_use(job, site, pool)), key=partial(cost_order, job)):
            return [(site, pool) for pool in possible if (pool.purchase == "spot") == (possible[0].purchase == "spot")]
    return []


def cost_order(job: Job, pool: Pool) -> tuple[bool, float, float, str]:
    return by_cost(pool, job.gpus, job.memory_gb if job.nodes == 1 else 0, job.speed_on(pool.gpu) or 1)


def node_size(pool: Pool) -> int:
    """The GPUs of one node, or 0 where the pool is a single node or its nodes are not known."""
    return pool.gpus_per_node if pool.gpus_per_node and 1 < pool.gpus_per_node < pool.gpus else 0


def node_parts(node: int, gpus: int) -> int:
    """Round a job up to a half, quarter, eighth... of a node, and return that in units of the smallest such part.

    Parts of these sizes pack without waste, so they fit on the nodes whenever their sum does. A job of one GPU fits in
    any gap, and counts for nothing here.
    """
    if gpus <= 1:
        return 0
    return (1 << node.bit_length() - 1) >> max(node // gpus, 1).bit_length() - 1
