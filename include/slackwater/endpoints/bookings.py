"""Endpoints' replicas in the ledger. They hold their GPUs until further notice."""

from dataclasses import replace

from slackwater.batch.ledger.store import jobs, loads
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.config.endpoints import Endpoint
from slackwater.endpoints.hardware import choose_pool
from slackwater.endpoints.records import Presence
from slackwater.endpoints.store import replicas as endpoints
from slackwater.errors import InputError
from slackwater.planner.capacity import CapacityTimeline
from slackwater.planner.model import EndpointHold
from slackwater.planner.planned_job import PoolIndex
from slackwater.planner.planner import fits, replan


def book_in(tx: LedgerTransaction, endpoint: Endpoint, site: str, replicas: int, *, seen: bool = False) -> int:
    """Under the ledger's lock: book up to this many replicas in all, and answer how many that is.

    Waiting jobs move out of the way, but none is made late. Replicas that were `seen` running are booked regardless.
    """
    before = endpoints.presence(tx, endpoint.name, site)
    if replicas == before.booked:
        return replicas
    grows = replicas > before.booked and not seen
    seat = _seat(tx, endpoint, site, strict=grows)
    if grows:
        replicas = max(_room(tx, seat, replicas), before.booked)
        while replicas > before.booked and not _make_way(tx, replace(seat, count=replicas)):
            replicas = before.booked + (replicas - before.booked) // 2
    endpoints.save_booking(tx, endpoint.name, site, seat.pool, seat.gpus, replicas)
    loads.note_replicas(tx, endpoint.name, site, seat.pool, seat.gpus * replicas, tx.now)
    return replicas


def keep_room(tx: LedgerTransaction, endpoint: Endpoint, site: str, replicas: int) -> None:
    """Under the ledger's lock: keep jobs off the GPUs of up to this many replicas, the booked ones included.

    Running jobs finish first, and no waiting job is made late.
    """
    before, seat = endpoints.presence(tx, endpoint.name, site), _seat(tx, endpoint, site, strict=False)
    held = max(before.booked, before.kept if _has_seat(before, seat) else 0)
    while replicas > held and not _make_way(tx, replace(seat, count=replicas)):
        replicas = held + (replicas - held) // 2
    endpoints.save_kept(tx, endpoint.name, site, seat.pool, seat.gpus, replicas)


def is_kept(tx: LedgerTransaction, endpoint: Endpoint, site: str, replicas: int) -> bool:
    """Whether `keep_room` has nothing to do."""
    held = endpoints.presence(tx, endpoint.name, site)
    return held.kept == replicas and (not replicas or _has_seat(held, _seat(tx, endpoint, site, strict=False)))


def _has_seat(held: Presence, seat: EndpointHold) -> bool:
    return (held.pool, held.gpus) == (seat.pool, seat.gpus)


def _seat(tx: LedgerTransaction, endpoint: Endpoint, site: str, strict: bool = True) -> EndpointHold:
    """Its pool at that site, with no replica yet. Booked replicas stay in the pool that they were given."""
    fleet, held = tx.config.fleet, endpoints.presence(tx, endpoint.name, site)
    if _stays(tx, held):
        return EndpointHold(endpoint.name, site, held.pool or "", held.gpus, 0)
    try:
        fit = choose_pool(fleet, endpoint, fleet.site(site))
    except InputError:
        if strict:
            raise
        known = [one for one in fleet.sites if one.name == site]
        pool = endpoint.pools.get(site) or (known[0].usual_pool(endpoint.gpus).name if known else held.pool)
        return EndpointHold(endpoint.name, site, pool or "", endpoint.gpus, 0)
    return EndpointHold(endpoint.name, site, fit.pool.name, fit.gpus, 0)


def _stays(tx: LedgerTransaction, held: Presence) -> bool:
    return bool(held.booked and held.pool and tx.config.fleet.find(held.site, held.pool))


def _room(tx: LedgerTransaction, seat: EndpointHold, most: int) -> int:
    held = endpoints.presence(tx, seat.name, seat.site)
    low = held.booked if _stays(tx, held) else 0
    while low < most:
        count = (low + most + 1) // 2
        pools = PoolIndex(
            replace(tx.assuming(replace(seat, count=count - 1)).capacity(), wake_capacity=())
        )  # Only jobs keep off it.
        if CapacityTimeline(pools).has_capacity(pools.number[seat.site, seat.pool], seat.gpus, None, (0, 1)):
            low = count
        else:
            most = count - 1
    return low


def _make_way(tx: LedgerTransaction, tenant: EndpointHold) -> bool:
    """Move the waiting jobs that are in its way, unless one that is on time would no longer be."""
    waiting = jobs.WaitingJobs(tx).bookings()
    if fits(tx.assuming(tenant).capacity(), waiting):
        return True
    on_time = {one.job.id for one in waiting if one.placement and one.placement.end <= one.job.deadline}
    plan = replan(tx.assuming(tenant).snapshot(), waiting)
    if any(one.job_id in on_time and not one.on_time for one in plan.decisions):
        return False
    before = {one.job.id: one for one in waiting}
    moved = [one for one in plan.decisions if one.placement != before[one.job_id].placement]
    tx.apply("moved", moved, {name: one.job for name, one in before.items()})
    return True
