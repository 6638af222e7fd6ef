"""Each site: its GPUs, its preemptions, and its load against any power limit."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

from slackwater.batch.ledger.curtailment import shortfalls
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.config import Site
from slackwater.planner import power
from slackwater.planner.model import PlanningSnapshot
from slackwater.reporting.metrics.gauges import WINDOWS, Gauge, Sample
from slackwater.reporting.views.sites import gpus_held, unshed_loads
from slackwater.signals.events import STRESS_LEVELS, condition
from slackwater.signals.store.events import events_between

GPUS = Gauge("pool_gpus", "The GPUs that fleet.yaml gives the pool.", "site", "pool")
HELD = Gauge("pool_gpus_held", "The GPUs that running jobs, or endpoints' replicas, hold.", "site", "pool", "holder")
PREEMPTIONS = Gauge("preemptions", "Runs that lost their node within the window.", "site", "pool", "window")
STRESS = Gauge("grid_stress", "The stress of the site's grid: 0 is low, 1 medium and 2 high.", "site")
LOAD = Gauge("site_load_watts", "What running jobs, or endpoints' replicas, count for under a limit.", "site", "holder")
LIMIT = Gauge("power_limit_watts", "The power limit in force.", "site")
SHORTFALL = Gauge(
    "power_shortfall_watts",
    "How far the site is over a limit once batch work has given way: now, or at worst ahead.",
    "site",
    "when",
)
UNSHED = Gauge("unshed_load_watts", "What endpoints draw that should leave the site, and cannot.", "site")


def samples(tx: LedgerTransaction) -> Iterator[Sample]:
    snapshot = replace(tx.capacity(), rated_watts=tx.rated_watts)
    events = events_between(tx, tx.now, tx.now + timedelta(seconds=1))
    for site in tx.config.fleet.sites:
        grid = condition(events, site, tx.now)
        yield STRESS(None if grid.stress is None else STRESS_LEVELS.index(grid.stress), site.name)
        yield LIMIT(None if grid.limit_kw is None else grid.limit_kw * 1000, site.name)
        yield LOAD(power.batch_watts(snapshot, site.name, tx.now), site.name, "jobs")
        yield LOAD(power.endpoint_watts(snapshot, site.name), site.name, "endpoints")
        yield from _pools(snapshot, site)
    yield from _shortfalls(tx)
    for load in unshed_loads(tx):
        yield UNSHED(None if load.drill else load.kw * 1000, load.site)


def _pools(snapshot: PlanningSnapshot, site: Site) -> Iterator[Sample]:
    by_jobs, by_endpoints = gpus_held(snapshot)
    for pool in site.pools:
        where = (site.name, pool.name)
        yield GPUS(pool.gpus, *where)
        yield from (HELD(by_jobs[where], *where, "jobs"), HELD(by_endpoints[where], *where, "endpoints"))
        lost = [one.at for one in snapshot.preemptions if (one.site, one.pool) == where]
        for name, window in WINDOWS.items():
            yield PREEMPTIONS(sum(at > snapshot.now - window for at in lost), *where, name)


def _shortfalls(tx: LedgerTransaction) -> Iterator[Sample]:
    """The worst excess over a power limit, now and ahead, for each site that has a limit at that time."""
    worst = {(one.site, "now"): 0.0 for one in tx.power_limits if one.start <= tx.now}
    worst |= {(one.site, "ahead"): 0.0 for one in tx.power_limits if one.start > tx.now}
    for one in shortfalls(tx):
        key = (one.site, "now" if one.start <= tx.now else "ahead")
        worst[key] = max(worst.get(key, 0), one.over_kw)
    return (SHORTFALL(kw * 1000, *key) for key, kw in worst.items())
