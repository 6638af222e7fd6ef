"""Measured power: what each pool draws under load, and what each pod drew."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import bindparam, delete, func, insert, select

from slackwater.common.times import to_epoch
from slackwater.config import Fleet, Policy
from slackwater.signals.power.readings import PoolInterval, PoolReadings, pool_intervals
from slackwater.store import Transaction
from slackwater.store.database import upsert
from slackwater.store.schema import pod_power, pool_power, power_sources

WINDOW = timedelta(days=1)
"""The window over which a pool's watts are averaged, and for which readings are kept."""
ENOUGH = timedelta(minutes=30)
"""The least time under load within the window for the mean to be used."""


class MeasuredWatts(NamedTuple):
    watts: float
    feed: str


def save_power(tx: Transaction, source: str, power: PoolReadings) -> int:
    """Replace this source's rows for each interval that was read, and count the intervals that are new."""
    c, s = pool_power.c, power_sources.c
    about = {"source": source, "site": power.site, "pool": power.pool, "gpu": power.gpu}
    if tx.scalar(select(s.source).filter_by(**about)) is None:
        tx.execute(delete(pool_power).where(c.source == source))
    read, new = list(pool_intervals(power.readings)), 0
    if read:
        since = (c.source == source, c.starts_at >= to_epoch(read[0].start))
        new = len({to_epoch(one.start) for one in read} - set(tx.scalars(select(c.starts_at).where(*since))))
        _save_intervals(tx, source, power.site, read)
    upsert(tx, power_sources, [about | _summary(tx, source, power.until)])
    return new


def _save_intervals(tx: Transaction, source: str, site: str, read: list[PoolInterval]) -> None:
    pools, pods, c = [], [], pod_power.c
    for one in read:
        row = {"source": source, "starts_at": to_epoch(one.start), "ends_at": to_epoch(one.end)}
        pools.append(row | {"gpus": len(one.busy_watts), "watts": sum(one.busy_watts)})
        for (namespace, pod), shares in one.pods.items():
            pods.append(
                row | {"site": site, "namespace": namespace, "pod": pod, "gpus": len(shares), "watts": sum(shares)}
            )
    upsert(tx, pool_power, pools)
    again = delete(pod_power).where(c.source == source, c.starts_at == bindparam("at"))
    tx.execute(again, [{"at": row["starts_at"]} for row in pools])
    if pods:
        tx.execute(insert(pod_power), pods)


def _summary(tx: Transaction, source: str, until: datetime) -> dict[str, object]:
    """A source's mean watts, computed once per fetch so that an admission reads one row for each feed."""
    c = pool_power.c
    seconds = c.ends_at - c.starts_at
    sums = (func.sum(seconds).filter(c.gpus > 0), func.sum(seconds * c.watts), func.sum(seconds * c.gpus))
    query = select(func.max(c.ends_at), *sums).where(c.source == source, c.starts_at >= to_epoch(until - WINDOW))
    last, busy, joules, gpu_seconds = tx.execute(query).one()
    watts = round(joules / float(gpu_seconds), 1) if (busy or 0) >= ENOUGH.total_seconds() else None
    return {"read_until": until, "last_reading_at": last, "watts": watts}


def measured_watts(
    tx: Transaction, fleet: Fleet, policy: Policy, now: datetime
) -> dict[tuple[str, str], MeasuredWatts]:
    """Measured watts per GPU by site and pool, from the first feed listed that has enough recent readings."""
    if not fleet.feeds:
        return {}
    rows = {row.source: row for row in tx.execute(select(power_sources).where(power_sources.c.watts > 0))}
    measured: dict[tuple[str, str], MeasuredWatts] = {}
    for entry in fleet.feeds:
        if (row := rows.get(entry.source)) and (found := fleet.find(row.site, row.pool)):
            fresh = row.last_reading_at > to_epoch(now - (entry.stale_after or policy.stale_after))
            if fresh and found[1].gpu == row.gpu:
                measured.setdefault((row.site, row.pool), MeasuredWatts(row.watts, entry.name))
    return measured


def with_watts(fleet: Fleet, measured: Mapping[tuple[str, str], MeasuredWatts]) -> Fleet:
    if not measured:
        return fleet
    sites = []
    for site in fleet.sites:
        pools = (
            pool.model_copy(update={"watts_per_gpu": one.watts})
            if (one := measured.get((site.name, pool.name)))
            else pool
            for pool in site.pools
        )
        sites.append(site.model_copy(update={"pools": tuple(pools)}))
    return fleet.model_copy(update={"sites": tuple(sites)})


def read_until(tx: Transaction) -> dict[tuple[str, str], datetime]:
    """By site and pool, up to when its power has been read."""
    c = power_sources.c
    rows = tx.execute(select(c.site, c.pool, func.max(c.read_until)).group_by(c.site, c.pool))
    return {(site, pool): until for site, pool, until in rows}
