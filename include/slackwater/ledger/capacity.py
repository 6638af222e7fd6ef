"""What is really free: running jobs that overstay, and what the sweep saw in each cluster."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from sqlalchemy import Connection, bindparam, select

from slackwater.cluster.state import PoolState
from slackwater.config import Fleet, Pool
from slackwater.jobs import Entry, Request, Run, speed_at
from slackwater.planning.model import Hold, Limit, PowerLimit, Tenant
from slackwater.planning.power import standing_limits
from slackwater.store import loads
from slackwater.store.database import upsert
from slackwater.store.endpoints import presences
from slackwater.store.schema import grid_events, pool_states
from slackwater.times import parse_duration

TRUSTED_FOR = timedelta(minutes=30)
"""An older observation is ignored, so a sweep that is down cannot keep a pool closed."""
_e = grid_events.c
_POWER_LIMITS = (
    select(_e.site, _e.starts_at, _e.ends_at, _e.limit_kw)
    .where(_e.ends_at > bindparam("now"), _e.limit_kw.is_not(None))
    .order_by(_e.starts_at, _e.site, _e.limit_kw)
)


def lapses_at(request: Request, run: Run) -> datetime | None:
    """When a sensor's job loses its GPUs without anyone reporting an end. A pod's job never does."""
    if request.job.starts_pod:
        return None
    limit = request.max_runtime if request.is_watched else request.job.duration
    return None if limit is None else (run.started_at or run.placement.start) + limit


def held_until(entry: Entry, fleet: Fleet, now: datetime) -> datetime:
    """When a running job's GPUs are expected to be free."""
    run, request = entry.open_run, entry.request
    assert run is not None
    started, lapse = run.started_at or now, lapses_at(request, run)
    if lapse is not None and (lapse <= now or not request.is_watched):
        return lapse
    speed = speed_at(entry.remaining, fleet, run.placement.site, run.placement.pool)
    end = max(run.placement.end, started + parse_duration(entry.remaining.duration / speed))
    if end > now:
        return end
    if request.max_runtime is not None and started + request.max_runtime > now:
        return started + request.max_runtime
    return now + max(now - end, timedelta(seconds=1))  # With no limit to go by: as long again as it has overrun.


def running_holds(running: Iterable[Entry], fleet: Fleet, now: datetime) -> dict[str, Hold]:
    holds = {}
    for entry in running:
        if entry.placement and (end := held_until(entry, fleet, now)) > now:
            where, job = entry.placement, entry.request.job
            holds[entry.id] = Hold(
                where.site, where.pool, min(where.start, now), end, job.gpus, job.team, 1, job.memory_gb, job.watts
            )
    return holds


def cut_short(holds: Mapping[str, Hold], running: Iterable[Entry], soon: datetime) -> dict[str, Hold]:
    """The holds, each ending where its job is to pause. One that was told to stop, or is overdue, ends `soon`."""
    cut = dict(holds)
    for entry in running:
        pause_by = soon if entry.stop_reason else entry.open_run and entry.open_run.pause_by
        if pause_by and (hold := cut.get(entry.id)):
            cut[entry.id] = replace(hold, end=min(hold.end, max(pause_by, soon)))
    return cut


def power_limits(connection: Connection, fleet: Fleet, now: datetime) -> list[PowerLimit]:
    """Those that have not ended, at the sites of the fleet."""
    sites = {site.name for site in fleet.sites}
    announced = [PowerLimit(*row) for row in connection.execute(_POWER_LIMITS, {"now": now}) if row.site in sites]
    return [*announced, *standing_limits(fleet, now)]


def save_states(connection: Connection, site: str, states: Mapping[str, PoolState], now: datetime) -> None:
    rows = [{"pool": pool, "state": state.model_dump_json()} for pool, state in states.items()]
    upsert(connection, pool_states, [row | {"site": site, "observed_at": now} for row in rows])
    for (_, pool), gpus in foreign_gpus({(site, pool): state for pool, state in states.items()}).items():
        loads.note_foreign(connection, site, pool, gpus, now, now + TRUSTED_FOR)


def foreign_gpus(states: Mapping[tuple[str, str], PoolState]) -> dict[tuple[str, str], int]:
    return {where: sum(node.foreign for node in state.nodes) for where, state in states.items()}


def observed_states(connection: Connection, now: datetime) -> dict[tuple[str, str], PoolState]:
    c = pool_states.c
    rows = connection.execute(select(c.site, c.pool, c.state).where(c.observed_at >= now - TRUSTED_FOR))
    return {(site, pool): PoolState.model_validate_json(text) for site, pool, text in rows}


def endpoint_room(connection: Connection, assumed: Tenant | None = None) -> tuple[list[Tenant], list[Tenant]]:
    """The booked replicas, and the room that is kept beyond them."""
    stored = presences(connection)
    booked = [Tenant(one.endpoint, one.site, one.pool or "", one.gpus, one.booked) for one in stored if one.booked]
    by_place = {(one.name, one.site): one for one in (*booked, assumed) if one}
    kept = []
    for one in stored:
        held = by_place.get((one.endpoint, one.site))
        if (count := one.kept - (held.count if held else 0)) > 0:
            kept.append(Tenant(one.endpoint, one.site, one.pool or "", one.gpus, count))
    return list(by_place.values()), kept


def limits(
    fleet: Fleet, states: Mapping[tuple[str, str], PoolState], holds: Mapping[str, Hold], booked: Sequence[Tenant] = ()
) -> list[Limit]:
    return [
        limit
        for (site, name), state in states.items()
        if (found := fleet.find(site, name))
        for limit in _pool_limits(site, found[1], state, holds, _unbooked(site, name, state, booked))
    ]


def _unbooked(site: str, pool: str, state: PoolState, booked: Sequence[Tenant]) -> int:
    """The GPUs that endpoints' pods take beyond their bookings, which the planner counts already."""
    seen = sum((Counter(node.endpoints) for node in state.nodes), Counter[str]())
    seen -= Counter({one.name: one.gpus * one.count for one in booked if (one.site, one.pool) == (site, pool)})
    return seen.total()


def _pool_limits(site: str, pool: Pool, state: PoolState, holds: Mapping[str, Hold], unbooked: int) -> list[Limit]:
    """Endpoints and other people's pods are taken to stay. Our jobs split a node only until they are due to end."""
    if pool.grows:
        gpus = max(pool.gpus - sum(node.foreign for node in state.nodes) - unbooked, 0)
        return [Limit(site, pool.name, gpus, gpus)]
    usable, offered = [], 0
    for node in state.nodes:
        jobs = {job: count for job, count in node.jobs.items() if job in holds}
        served = sum(node.endpoints.values())
        if node.usable:
            usable.append((node.gpus - node.foreign - served, jobs))
        offered += max(node.gpus - node.foreign, 0) if node.usable else sum(jobs.values()) + served
    gpus = max(min(pool.gpus, offered) - unbooked, 0)

    def largest(until: datetime | None) -> int:
        free = (room - sum(n for job, n in jobs.items() if until and holds[job].end >= until) for room, jobs in usable)
        return max([0, *free])

    ends = sorted({holds[job].end for _, jobs in usable for job in jobs})
    return [Limit(site, pool.name, gpus, largest(end), end) for end in [*ends, None]]
