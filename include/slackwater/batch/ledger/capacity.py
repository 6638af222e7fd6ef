"""What is really free: running jobs that overstay, and what the sweep saw in each cluster."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from slackwater.batch.jobs import JobRecord, JobRequest, Run, speed_at
from slackwater.batch.ledger.nodes import NodeUsage, occupied_nodes, started_in
from slackwater.batch.ledger.store import loads
from slackwater.batch.ledger.store.capacity import (
    announced_limits,
    endpoint_replicas,
    pool_states_since,
    save_pool_states,
)
from slackwater.common.times import parse_duration
from slackwater.config import Fleet, Pool
from slackwater.kube.state import PoolState
from slackwater.planner.hardware import node_size
from slackwater.planner.model import CAUTIOUS, EndpointHold, Hold, PoolLimit, PowerLimit, Risk
from slackwater.planner.power import standing_limits
from slackwater.planner.risk import time_to_go
from slackwater.store import Transaction

TRUSTED_FOR = timedelta(minutes=30)
"""An older observation is ignored, so a sweep that is down cannot keep a pool closed."""


def lapses_at(request: JobRequest, run: Run) -> datetime | None:
    """When a sensor's job loses its GPUs without anyone reporting an end. A pod's job never does."""
    if request.job.starts_pod:
        return None
    limit = request.max_runtime if request.is_watched else request.job.duration
    return None if limit is None else (run.started_at or run.placement.start) + limit


def held_until(entry: JobRecord, fleet: Fleet, now: datetime, risk: Risk = CAUTIOUS) -> datetime:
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
    seconds = time_to_go(entry.remaining.risk or risk, (end - started).total_seconds(), (now - end).total_seconds())
    end = now + parse_duration(timedelta(seconds=seconds))
    return min(end, limit) if request.max_runtime and (limit := started + request.max_runtime) > now else end


def running_holds(running: Iterable[JobRecord], fleet: Fleet, now: datetime, risk: Risk = CAUTIOUS) -> dict[str, Hold]:
    holds = {}
    for entry in running:
        if entry.placement and (end := held_until(entry, fleet, now, risk)) > now:
            where, job = entry.placement, entry.request.job
            holds[entry.id] = Hold(
                where.site,
                where.pool,
                min(where.start, now),
                end,
                job.gpus,
                job.team,
                1,
                job.memory_gb,
                job.watts,
                nodes=job.nodes,
            )
            if entry.open_run and entry.open_run.node:
                holds[entry.id] = replace(holds[entry.id], node=entry.open_run.node)
    return holds


def cut_short(holds: Mapping[str, Hold], running: Iterable[JobRecord], soon: datetime) -> dict[str, Hold]:
    """The holds, each ending where its job is to pause. One that was told to stop, or is overdue, ends `soon`."""
    cut = dict(holds)
    for entry in running:
        pause_by = soon if entry.stop_reason else entry.open_run and entry.open_run.pause_by
        if pause_by and (hold := cut.get(entry.id)):
            cut[entry.id] = replace(hold, end=min(hold.end, max(pause_by, soon)))
    return cut


def power_limits(tx: Transaction, fleet: Fleet, now: datetime) -> list[PowerLimit]:
    """The power limits that have not ended, at the sites of the fleet."""
    sites = {site.name for site in fleet.sites}
    announced = [limit for limit in announced_limits(tx, now) if limit.site in sites]
    return [*announced, *standing_limits(fleet, now)]


def save_states(tx: Transaction, site: str, states: Mapping[str, PoolState], now: datetime) -> None:
    save_pool_states(tx, site, states, now)
    for (_, pool), gpus in foreign_gpus({(site, pool): state for pool, state in states.items()}).items():
        loads.note_foreign(tx, site, pool, gpus, now, now + TRUSTED_FOR)


def foreign_gpus(states: Mapping[tuple[str, str], PoolState]) -> dict[tuple[str, str], int]:
    return {where: sum(node.foreign for node in state.nodes) for where, state in states.items()}


def observed_states(tx: Transaction, now: datetime) -> dict[tuple[str, str], PoolState]:
    return pool_states_since(tx, now - TRUSTED_FOR)


def endpoint_holds(
    tx: Transaction, assumed: EndpointHold | None = None
) -> tuple[list[EndpointHold], list[EndpointHold]]:
    """The endpoints' booked replicas, and the further capacity that is reserved for them to wake in."""
    stored = endpoint_replicas(tx)
    by_place = {(one.name, one.site): one for one, _ in stored if one.count}
    if assumed:
        by_place[assumed.name, assumed.site] = assumed
    kept = []
    for one, wanted in stored:
        held = by_place.get((one.name, one.site))
        if (count := wanted - (held.count if held else 0)) > 0:
            kept.append(replace(one, count=count))
    return list(by_place.values()), kept


def limits(
    fleet: Fleet,
    states: Mapping[tuple[str, str], PoolState],
    holds: Mapping[str, Hold],
    now: datetime,
    booked: Sequence[EndpointHold] = (),
) -> list[PoolLimit]:
    return [
        _within_quota(limit, state)
        for (site, name), state in states.items()
        if (found := fleet.find(site, name))
        for limit in _pool_limits(
            site, found[1], state, holds, now, [one for one in booked if (one.site, one.pool) == (site, name)]
        )
    ]


def _within_quota(limit: PoolLimit, state: PoolState) -> PoolLimit:
    return replace(limit, gpus=min(limit.gpus, state.quota.available)) if state.quota else limit


def _pool_limits(
    site: str, pool: Pool, state: PoolState, holds: Mapping[str, Hold], now: datetime, booked: Sequence[EndpointHold]
) -> list[PoolLimit]:
    """Endpoints and other people's pods are taken to stay. Our jobs split a node only until they are due to end."""
    served = sum((Counter(node.endpoints) for node in state.nodes), Counter[str]())
    # The planner counts the booked replicas already.
    unbooked = (served - Counter({one.name: one.gpus * one.count for one in booked})).total()
    if pool.grows:
        gpus = max(pool.gpus - sum(node.foreign for node in state.nodes) - unbooked, 0)
        return [PoolLimit(site, pool.name, gpus, gpus)]
    offered = 0
    for node in state.nodes:
        ours = sum(count for job, count in node.jobs.items() if job in holds) + sum(node.endpoints.values())
        offered += max(node.gpus - node.foreign, 0) if node.usable else ours
    gpus = max(min(pool.gpus, offered) - unbooked, 0)
    replicas = [one.gpus for one in booked if one.gpus for _ in range(min(one.count, served[one.name] // one.gpus))]
    nodes, running = occupied_nodes(site, pool, state, holds, now), started_in(site, pool, holds, now)
    periods = list(_periods(nodes, list(running.values()), replicas, node_size(pool)))
    short = {
        size
        for *_, places in periods
        for size, count in places.items()
        if count < min(gpus // size, pool.gpus // node_size(pool) * (node_size(pool) // size))
    }
    return [
        PoolLimit(site, pool.name, gpus, largest, end, tuple((size, places[size]) for size in sorted(short)))
        for end, largest, places in periods
    ]


def _periods(
    nodes: Sequence[NodeUsage], running: Sequence[Hold], replicas: Sequence[int], node_gpus: int
) -> Iterator[tuple[datetime | None, int, dict[int, int]]]:
    """Until each end of a job, and after the last: the most GPUs free on one node, and the places of each size."""
    free = [node.gpus - sum(gpus for gpus, _ in node.jobs) for node in nodes]
    freed: defaultdict[datetime, list[tuple[int, int]]] = defaultdict(list)
    ended: defaultdict[datetime, list[int]] = defaultdict(list)
    for index, node in enumerate(nodes):
        for gpus, end in node.jobs:
            freed[end].append((index, gpus))
    for hold in running if node_gpus else ():
        ended[hold.end] += hold.pods
    taken = Counter([*replicas, *(gpus for hold in running for gpus in hold.pods)])

    def free_now() -> tuple[int, dict[int, int]]:
        blocks = [(gpus, count) for gpus, count in (taken + Counter(free)).items() if gpus > 1]
        sizes = range(2, node_gpus + 1)
        return max([0, *free]), {size: sum(gpus // size * count for gpus, count in blocks) for size in sizes}

    for end in sorted({*freed, *ended}):
        yield end, *free_now()
        taken.subtract(ended[end])
        for index, gpus in freed[end]:
            free[index] += gpus
    yield None, *free_now()
