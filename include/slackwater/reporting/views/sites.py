"""Each site as it stands now."""

import math
from collections import Counter
from datetime import timedelta

from slackwater.batch.jobs import Record
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.billing.rates import carbon_series, price_series
from slackwater.common.times import to_epoch
from slackwater.endpoints.placement.messages import UnshedLoad
from slackwater.endpoints.placement.store import loads_since
from slackwater.planner.model import PlanningSnapshot
from slackwater.reporting.views.timeline import gpus_offered
from slackwater.signals.events import Stress, condition
from slackwater.signals.kinds import SeriesKey
from slackwater.signals.store.events import events_between

_STILL_UNSHED = timedelta(minutes=3)


class PoolView(Record):
    name: str
    gpu: str
    purchase: str
    gpus: int


class SiteView(Record):
    name: str
    zone: str | None
    usd_per_mwh: float | None
    """None where it is unknown or stale, or where the site pays none."""
    g_per_kwh: float | None
    stress: Stress | None
    limit_kw: float | None
    gpus: int
    job_gpus: int
    endpoint_gpus: int
    pools: list[PoolView]


def gpus_held(snapshot: PlanningSnapshot) -> tuple[Counter[tuple[str, str]], Counter[tuple[str, str]]]:
    """The GPUs that jobs hold now, and those that endpoints hold, by site and pool."""
    by_jobs, by_endpoints = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for hold in snapshot.running:
        if hold.start <= snapshot.now:  # `running` also lists bookings that have not begun.
            by_jobs[hold.site, hold.pool] += hold.gpus
    for held in snapshot.endpoints:
        by_endpoints[held.site, held.pool] += held.gpus * held.count
    return by_jobs, by_endpoints


def unshed_loads(tx: LedgerTransaction) -> list[UnshedLoad]:
    """The endpoint load that slackwater_watch_grid failed to move in the last few minutes."""
    return [load for load, _ in loads_since(tx, tx.now - _STILL_UNSHED)]


def sites_now(tx: LedgerTransaction) -> list[SiteView]:
    snapshot, events = tx.capacity(), events_between(tx, tx.now, tx.now + timedelta(seconds=1))
    by_jobs, by_endpoints = gpus_held(snapshot)
    return [
        SiteView(
            name=site.name,
            zone=site.zone,
            usd_per_mwh=_value(tx, price_series(site)),
            g_per_kwh=_value(tx, carbon_series(site, tx.config.policy)),
            stress=grid.stress,
            limit_kw=grid.limit_kw,
            gpus=gpus_offered(site, snapshot.limits, tx.now),
            job_gpus=sum(by_jobs[site.name, pool.name] for pool in site.pools),
            endpoint_gpus=sum(by_endpoints[site.name, pool.name] for pool in site.pools),
            pools=[PoolView(**dict(pool)) for pool in site.pools],
        )
        for site in tx.config.fleet.sites
        for grid in [condition(events, site, tx.now)]
    ]


def _value(tx: LedgerTransaction, key: SeriesKey | None) -> float | None:
    value = float(tx.curves[key].at(to_epoch(tx.now))) if key in tx.curves and key else math.nan
    return None if math.isnan(value) else value
