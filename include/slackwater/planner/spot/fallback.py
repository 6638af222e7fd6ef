"""Fallback reservations: steady (non-spot) capacity that is held, just before its deadline, for each job on spot.

A reservation follows from the job and its spot pool alone, so nothing is stored. It shrinks as the work gets done, and
whenever the job is preempted, what is left of the work fits in it.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from slackwater.common.times import from_epoch, to_epoch
from slackwater.planner.capacity import CapacityTimeline
from slackwater.planner.model import Booking, Decision, Hold, Job, Placement, PlanningSnapshot, PoolLimit, hold_of
from slackwater.planner.planned_job import Candidate, PlannedJob, PoolIndex, seconds
from slackwater.planner.spot.markets import markets_of


class FallbackReservation(NamedTuple):
    planned: PlannedJob
    """The job as it would be after a preemption, without its team."""
    candidate: Candidate
    holds: list[Hold]


def has_spot(snapshot: PlanningSnapshot) -> bool:
    return any(pool.purchase == "spot" for site in snapshot.fleet.sites for pool in site.pools)


def is_spot(pools: PoolIndex, site: str, pool: str) -> bool:
    return (site, pool) in pools.number and pools.all[pools.number[site, pool]][1].purchase == "spot"


def has_steady(pools: PoolIndex, job: Job) -> bool:
    """Whether the job may use a steady pool. If not, it has no fallback, and spot pools are planned like any other."""
    allowed = pools.allowed(job).pools
    return bool(len(allowed)) and pools.all[allowed[0]][1].purchase != "spot"


def chose_spot(pools: PoolIndex, booking: Booking) -> bool:
    """Whether the job is on spot by choice."""
    at = booking.placement
    return at is not None and is_spot(pools, at.site, at.pool) and has_steady(pools, booking.job)


def on_spot_only(pools: PoolIndex, job: Job) -> PlannedJob:
    steady = {(site.name, pool.name) for site, pool in pools.all if pool.purchase != "spot"}
    return pools.prepare(replace(job, avoid=job.avoid | steady))


def work_seconds(pools: PoolIndex, job: Job, pool: int) -> float:
    return job.duration.total_seconds() / (job.speed_on(pools.all[pool][1].gpu) or 1)


def time_to_stop(snapshot: PlanningSnapshot) -> timedelta:
    """The time allowed for noticing that a run must end, and for ending it."""
    margins = snapshot.policy.batch.margins
    return margins.resume + margins.pod_startup


def reservation_for(pools: PoolIndex, job: Job, at: Placement) -> FallbackReservation:
    """Reserve in the largest steady pool of the same site, or else of any site. The job must be allowed one."""
    lost = job.loss_on_preemption if job.interruptible else timedelta(0)
    planned = pools.prepare(replace(job, duration=job.duration + lost, data_at=at.site, team=None))
    pool = max(planned.holds, key=lambda each: (pools.all[each][0].name == at.site, pools.all[each][1].gpus))
    candidate = Candidate(pool, planned.deadline - planned.holds[pool] - planned.margin)
    held = pools.placement(planned, candidate)
    holds = [hold_of(planned.job, held)]
    if job.team and at.end < held.end:  # Until then, the run on spot itself counts against the quota.
        holds.append(Hold("", "", max(held.start, at.end), held.end, job.gpus, job.team))
    return FallbackReservation(planned, candidate, holds)


def has_capacity(timeline: CapacityTimeline, reservation: FallbackReservation) -> bool:
    """Whether a reservation that the timeline does not count yet would fit."""
    if not timeline.fits(reservation.planned, reservation.candidate):
        return False
    if len(reservation.holds) == 1 or reservation.holds[1].team not in timeline.pools.snapshot.policy.teams:
        return True
    quota = reservation.holds[1]
    low, high = timeline.slot_of(to_epoch(quota.start)), timeline.end_slot(to_epoch(quota.end))
    return all(
        timeline.free[row, low:high].min(initial=amount) >= amount
        for row, amount in timeline.uses(None, quota.gpus, quota.team)
    )


def has_time(pools: PoolIndex, job: Job, at: Placement, reservation: FallbackReservation) -> bool:
    """Whether this run could be preempted at any moment, and the job still be on time."""
    snapshot, end = pools.snapshot, to_epoch(at.end)
    latest = reservation.candidate.start - seconds(time_to_stop(snapshot))
    if not job.interruptible:
        return end <= latest
    working = end - work_seconds(pools, job, pools.number[at.site, at.pool])
    batch = snapshot.policy.batch
    if batch.margins.pod_startup:  # The node may never come.
        working = max(working, to_epoch(at.start + batch.margins.resume + batch.pending_timeout))
    return working <= latest and end <= latest + work_seconds(pools, job, reservation.candidate.pool)


def safe_spot_bookings(snapshot: PlanningSnapshot, waiting: Sequence[Booking]) -> dict[str, Booking]:
    """The waiting jobs that are booked on spot and could still safely start there now, by id."""
    pools = PoolIndex(snapshot)
    spot_bookings = [booking for booking in waiting if chose_spot(pools, booking)] if has_spot(snapshot) else []
    if not spot_bookings:
        return {}
    timeline, safe = CapacityTimeline(PoolIndex(with_reservations(snapshot))), {}
    for booking in spot_bookings:
        spot_only = on_spot_only(pools, booking.job)
        candidate = pools.candidate(spot_only, booking.placement)
        if candidate and timeline.fits(spot_only, candidate):
            at = pools.placement(
                spot_only, Candidate(candidate.pool, max(candidate.start, pools.now - _allowed_delay(snapshot)))
            )
            reservation = reservation_for(pools, booking.job, at)
            if has_time(pools, booking.job, at, reservation) and has_capacity(timeline, reservation):
                timeline.take(spot_only, candidate)
                timeline.add(reservation.holds)
                safe[booking.job.id] = booking
    return safe


def unchanged(booking: Booking) -> Decision:
    reason = "Run now on spot capacity, as booked: steady capacity is held for it to finish on time if it is preempted."
    return Decision(booking.job.id, booking.placement, True, reason)


def _allowed_delay(snapshot: PlanningSnapshot) -> int:
    """A reservation allows for its task's wake-up."""
    return seconds(snapshot.policy.batch.margins.resume)


def with_reservations(snapshot: PlanningSnapshot, booked: Sequence[Booking] = ()) -> PlanningSnapshot:
    """Add to `running` the spot jobs' fallback reservations, and the runs of the `booked` jobs on spot.

    Spot pools that are down or cooling off are closed.
    """
    if not has_spot(snapshot):
        return snapshot
    pools, holds, limits = PoolIndex(snapshot), list(snapshot.running), list(snapshot.limits)
    for booking in (*snapshot.on_spot, *booked):
        if booking.placement and chose_spot(pools, booking):
            holds += reservation_for(pools, booking.job, booking.placement).holds
    holds += [hold_of(each.job, each.placement) for each in booked if each.placement]
    for (site, pool), market in markets_of(snapshot).items():
        if market.closed_until:
            limits.append(PoolLimit(site, pool, 0, 0, from_epoch(market.closed_until)))
    return replace(snapshot, running=holds, limits=limits)
