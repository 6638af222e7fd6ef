"""Measured power: what each pool draws under load, and what each pod drew."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import BindParameter, Connection, bindparam, delete, func, insert, select

from slackwater.config import Fleet, Policy
from slackwater.jobs import Run, State
from slackwater.signals.curve import Curve
from slackwater.store.database import Database, upsert
from slackwater.store.schema import grid_events, jobs, pod_power, pool_power, power_sources, receipts, runs
from slackwater.telemetry.readings import Moment, Power, moments
from slackwater.times import to_epoch

WINDOW = timedelta(days=1)
"""A pool's figure is the mean of this long, and readings are kept for this long."""
ENOUGH = timedelta(minutes=30)
"""Of the window, the time in which some card must have been under load."""


class Measured(NamedTuple):
    watts: float
    feed: str


def save_power(connection: Connection, source: str, power: Power) -> int:
    """Replace this source's rows for each interval that was read, and count the intervals that are new."""
    c, s = pool_power.c, power_sources.c
    about = {"source": source, "site": power.site, "pool": power.pool, "gpu": power.gpu}
    if connection.scalar(select(s.source).filter_by(**about)) is None:
        connection.execute(delete(pool_power).where(c.source == source))
    read, new = list(moments(power.readings)), 0
    if read:
        since = (c.source == source, c.starts_at >= to_epoch(read[0].start))
        new = len({to_epoch(one.start) for one in read} - set(connection.scalars(select(c.starts_at).where(*since))))
        _save_moments(connection, source, power.site, read)
    upsert(connection, power_sources, [about | _summary(connection, source, power.until)])
    return new


def _save_moments(connection: Connection, source: str, site: str, read: list[Moment]) -> None:
    pools, pods, c = [], [], pod_power.c
    for one in read:
        row = {"source": source, "starts_at": to_epoch(one.start), "ends_at": to_epoch(one.end)}
        pools.append(row | {"gpus": len(one.busy_watts), "watts": sum(one.busy_watts)})
        for (namespace, pod), shares in one.pods.items():
            pods.append(
                row | {"site": site, "namespace": namespace, "pod": pod, "gpus": len(shares), "watts": sum(shares)}
            )
    upsert(connection, pool_power, pools)
    again = delete(pod_power).where(c.source == source, c.starts_at == bindparam("at"))
    connection.execute(again, [{"at": row["starts_at"]} for row in pools])
    if pods:
        connection.execute(insert(pod_power), pods)


def _summary(connection: Connection, source: str, until: datetime) -> dict[str, object]:
    """Worked out here, once a fetch, so that an admission reads one row for each feed."""
    c = pool_power.c
    seconds = c.ends_at - c.starts_at
    sums = (func.sum(seconds).filter(c.gpus > 0), func.sum(seconds * c.watts), func.sum(seconds * c.gpus))
    query = select(func.max(c.ends_at), *sums).where(c.source == source, c.starts_at >= to_epoch(until - WINDOW))
    last, busy, joules, gpu_seconds = connection.execute(query).one()
    watts = round(joules / float(gpu_seconds), 1) if (busy or 0) >= ENOUGH.total_seconds() else None
    return {"read_until": until, "last_reading_at": last, "watts": watts}


def measured_watts(
    connection: Connection, fleet: Fleet, policy: Policy, now: datetime
) -> dict[tuple[str, str], Measured]:
    """By site and pool, from the first feed listed that has enough recent readings."""
    if not fleet.feeds:
        return {}
    rows = {row.source: row for row in connection.execute(select(power_sources).where(power_sources.c.watts > 0))}
    measured: dict[tuple[str, str], Measured] = {}
    for entry in fleet.feeds:
        if (row := rows.get(entry.source)) and (found := fleet.find(row.site, row.pool)):
            fresh = row.last_reading_at > to_epoch(now - (entry.stale_after or policy.stale_after))
            if fresh and found[1].gpu == row.gpu:
                measured.setdefault((row.site, row.pool), Measured(row.watts, entry.name))
    return measured


def with_watts(fleet: Fleet, measured: Mapping[tuple[str, str], Measured]) -> Fleet:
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


def pod_watts(connection: Connection, run: Run, gpus: int) -> Curve:
    """What a run's pod drew, wherever every one of its `gpus` has a reading. Two sources are never added."""
    if run.pod is None or run.started_at is None or run.ended_at is None or not gpus:
        return Curve.empty()
    c = pod_power.c
    query = select(c.starts_at, c.ends_at, c.watts).order_by(c.source.desc())
    query = query.filter_by(site=run.placement.site, namespace=run.pod.namespace, pod=run.pod.name)
    during = (c.ends_at > to_epoch(run.started_at), c.starts_at < to_epoch(run.ended_at))
    rows = connection.execute(query.where(*during, c.gpus >= gpus)).all()
    return Curve.from_intervals(*zip(*rows, strict=True)) if rows else Curve.empty()


def read_until(connection: Connection) -> dict[tuple[str, str], datetime]:
    """By site and pool, up to when its power has been read."""
    c = power_sources.c
    rows = connection.execute(select(c.site, c.pool, func.max(c.read_until)).group_by(c.site, c.pool))
    return {(site, pool): until for site, pool, until in rows}


def prune_power(store: Database, fleet: Fleet, now: datetime) -> dict[str, int]:
    """The readings of a pod whose receipt may yet be written stay, and so do a pool's under a power limit."""
    e, c, s = grid_events.c, pool_power.c, power_sources.c
    limited = select(e.id).where(e.limit_kw.is_not(None), e.site == s.site, s.source == c.source)
    limited = limited.where(e.starts_at < c.ends_at, c.starts_at < e.ends_at).correlate(pool_power)
    before, sources = to_epoch(now - WINDOW), [entry.source for entry in fleet.feeds]
    unfinished = jobs.c.state.in_([State.WAITING, State.RUNNING])
    unsettled = select(receipts.c.job_id).where(~receipts.c.settled)
    wanted = select(runs.c.run).where(runs.c.job_id.in_(select(jobs.c.id).where(unfinished).union(unsettled)))
    with store.write() as connection:
        pods = {pod.name for text in connection.scalars(wanted) if (pod := Run.model_validate_json(text).pod)}
        kept: BindParameter[list[str]] = bindparam("kept", sorted(pods), expanding=True, literal_execute=True)
        expired = {
            pod_power: (pod_power.c.starts_at < before) & pod_power.c.pod.not_in(kept),
            pool_power: ((c.starts_at < before) & ~limited.exists()) | c.source.not_in(sources),
            power_sources: power_sources.c.source.not_in(sources),
        }
        return {table.name: connection.execute(delete(table).where(old)).rowcount for table, old in expired.items()}
