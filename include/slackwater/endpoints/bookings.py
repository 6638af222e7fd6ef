"""Endpoints' replicas in the ledger. They hold their GPUs until further notice."""

from dataclasses import replace

from slackwater.batch.ledger.store import jobs, loads
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.config.endpoints import Endpoint
from slackwater.endpoints.hardware import choose_pool
from slackwater.endpoints.records import SitePresence
from slackwater.endpoints.store import replicas as endpoints
from slackwater.errors import InputError
from slackwater.planner.capacity import CapacityTimeline
from slackwater.planner.model import EndpointHold
from slackwater.planner.planned_job import PoolIndex
from slackwater.planner.planner import fits, replan


def book_endpoint(tx: LedgerTransaction, endpoint: Endpoint, site: str, replicas: int, *, seen: bool = False) -> int:
    """Book up to this many replicas in total, and return how many were granted. Needs the ledger's lock.

    Waiting jobs are replanned, but none is made late. Replicas that were `seen` running are booked regardless.
    """
    before = endpoints.presence(tx, endpoint.name, site)
    if replicas == before.booked:
        return replicas
    grows = replicas > before.booked and not seen
    hold = _empty_hold(tx, endpoint, site, strict=grows)
    if grows:
        replicas = max(_replicas_that_fit(tx, hold, replicas), before.booked)
        while replicas > before.booked and not _replan_around(tx, replace(hold, count=replicas)):
            replicas = before.booked + (replicas - before.booked) // 2
    endpoints.save_booking(tx, endpoint.name, site, hold.pool, hold.gpus, replicas)
    loads.note_replicas(tx, endpoint.name, site, hold.pool, hold.gpus * replicas, tx.now)
    return replicas


def reserve_capacity(tx: LedgerTransaction, endpoint: Endpoint, site: str, replicas: int) -> None:
    """Keep jobs off the GPUs of up to this many replicas, booked ones included. Needs the ledger's lock.

    Running jobs finish first, and no waiting job is made late.
    """
    before, hold = endpoints.presence(tx, endpoint.name, site), _empty_hold(tx, endpoint, site, strict=False)
    held = max(before.booked, before.kept if _same_pool(before, hold) else 0)
    while replicas > held and not _replan_around(tx, replace(hold, count=replicas)):
        replicas = held + (replicas - held) // 2
    endpoints.save_kept(tx, endpoint.name, site, hold.pool, hold.gpus, replicas)


def is_reserved(tx: LedgerTransaction, endpoint: Endpoint, site: str, replicas: int) -> bool:
    """Whether `reserve_capacity` has nothing to do."""
    held = endpoints.presence(tx, endpoint.name, site)
    return held.kept == replicas and (not replicas or _same_pool(held, _empty_hold(tx, endpoint, site, strict=False)))


def can_wake(tx: LedgerTransaction, endpoint: Endpoint, site: str) -> bool:
    """Whether a first replica could start now, on GPUs that are kept for it and within the site's power limit."""
    held = endpoints.presence(tx, endpoint.name, site)
    return bool(held.kept and _replicas_that_fit(tx, _empty_hold(tx, endpoint, site, strict=False), 1))


def _same_pool(held: SitePresence, hold: EndpointHold) -> bool:
    return (held.pool, held.gpus) == (hold.pool, hold.gpus)


def _empty_hold(tx: LedgerTransaction, endpoint: Endpoint, site: str, strict: bool = True) -> EndpointHold:
    """A hold of 0 replicas in the endpoint's pool at that site. Booked replicas stay in their current pool."""
    fleet, held = tx.config.fleet, endpoints.presence(tx, endpoint.name, site)
    if _keeps_pool(tx, held):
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


def _keeps_pool(tx: LedgerTransaction, held: SitePresence) -> bool:
    return bool(held.booked and held.pool and tx.config.fleet.find(held.site, held.pool))


def _replicas_that_fit(tx: LedgerTransaction, hold: EndpointHold, most: int) -> int:
    held = endpoints.presence(tx, hold.name, hold.site)
    low = held.booked if _keeps_pool(tx, held) else 0
    while low < most:
        count = (low + most + 1) // 2
        pools = PoolIndex(
            replace(tx.assuming(replace(hold, count=count - 1)).capacity(), wake_capacity=())
        )  # Only jobs keep off it.
        if CapacityTimeline(pools).has_capacity(pools.number[hold.site, hold.pool], hold.gpus, None, (0, 1)):
            low = count
        else:
            most = count - 1
    return low


def _replan_around(tx: LedgerTransaction, hold: EndpointHold) -> bool:
    """Replan the waiting jobs around the hold. Returns False, and changes nothing, if one would become late."""
    waiting = jobs.WaitingJobs(tx).bookings()
    if fits(tx.assuming(hold).capacity(), waiting):
        return True
    on_time = {one.job.id for one in waiting if one.placement and one.placement.end <= one.job.deadline}
    plan = replan(tx.assuming(hold).snapshot(), waiting)
    if any(one.job_id in on_time and not one.on_time for one in plan.decisions):
        return False
    before = {one.job.id: one for one in waiting}
    moved = [one for one in plan.decisions if one.placement != before[one.job_id].placement]
    tx.apply("moved", moved, {name: one.job for name, one in before.items()})
    return True
