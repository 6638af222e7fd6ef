"""The way out: steady capacity that is held, just before its deadline, for each job on spot.

A standby follows from the job and its spot pool alone, so nothing is stored. It shrinks as the work gets done, and
whenever the job is preempted, what is left of the work fits in it.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from slackwater.common.times import from_epoch, to_epoch
from slackwater.planner.capacity import CapacityTimeline
from slackwater.planner.model import Booking, Decision, Hold, Job, Limit, Placement, PlanningSnapshot
from slackwater.planner.request import Candidate, PlannedJob, Pools, seconds
from slackwater.planner.spot.markets import markets_of


class Standby(NamedTuple):
    request: PlannedJob
    """The job as it would be after a preemption, without its team."""
    spot: Candidate
    holds: list[Hold]


def has_spot(snapshot: PlanningSnapshot) -> bool:
    return any(pool.purchase == "spot" for site in snapshot.fleet.sites for pool in site.pools)


def is_spot(pools: Pools, site: str, pool: str) -> bool:
    return (site, pool) in pools.number and pools.all[pools.number[site, pool]][1].purchase == "spot"


def has_steady(pools: Pools, job: Job) -> bool:
    """A job that may use nothing but spot pools has no way out, and is planned on them like any other."""
    allowed = pools.allowed(job).pools
    return bool(len(allowed)) and pools.all[allowed[0]][1].purchase != "spot"


def rides(pools: Pools, booking: Booking) -> bool:
    """Whether the job is on spot by choice."""
    at = booking.placement
    return at is not None and is_spot(pools, at.site, at.pool) and has_steady(pools, booking.job)


def on_spot_only(pools: Pools, job: Job) -> PlannedJob:
    steady = {(site.name, pool.name) for site, pool in pools.all if pool.purchase != "spot"}
    return pools.request(replace(job, avoid=job.avoid | steady))


def work_seconds(pools: Pools, job: Job, pool: int) -> float:
    return job.duration.total_seconds() / (job.speed_on(pools.all[pool][1].gpu) or 1)


def time_to_stop(snapshot: PlanningSnapshot) -> timedelta:
    """Kept in hand for noticing that a run must end, and for ending it."""
    margins = snapshot.policy.batch.margins
    return margins.resume + margins.pod_startup


def hold_of(job: Job, at: Placement, count: int = 1) -> Hold:
    return Hold(at.site, at.pool, at.start, at.end, job.gpus, job.team, count, job.memory_gb, job.watts)


def standby_for(pools: Pools, job: Job, at: Placement) -> Standby:
    """In the largest steady pool of the same site, or else of any site. The job must have one."""
    lost = job.loss_on_preemption if job.interruptible else timedelta(0)
    request = pools.request(replace(job, duration=job.duration + lost, data_at=at.site, team=None))
    pool = max(request.holds, key=lambda each: (pools.all[each][0].name == at.site, pools.all[each][1].gpus))
    spot = Candidate(pool, request.deadline - request.holds[pool] - request.margin)
    held = pools.placement(request, spot)
    holds = [hold_of(request.job, held)]
    if job.team and at.end < held.end:  # Until then, the run on spot itself counts against the quota.
        holds.append(Hold("", "", max(held.start, at.end), held.end, job.gpus, job.team))
    return Standby(request, spot, holds)


def has_room(timeline: CapacityTimeline, standby: Standby) -> bool:
    """For a standby that is not on the board."""
    if not timeline.fits(standby.request, standby.spot):
        return False
    if len(standby.holds) == 1 or standby.holds[1].team not in timeline.pools.snapshot.policy.teams:
        return True
    quota = standby.holds[1]
    low, high = timeline.slot_of(to_epoch(quota.start)), timeline.end_slot(to_epoch(quota.end))
    return all(
        timeline.free[row, low:high].min(initial=amount) >= amount
        for row, amount in timeline.uses(None, quota.gpus, quota.team)
    )


def has_time(pools: Pools, job: Job, at: Placement, standby: Standby) -> bool:
    """Whether this run could be preempted at any moment, and the job still be on time."""
    snapshot, end = pools.snapshot, to_epoch(at.end)
    latest = standby.spot.start - seconds(time_to_stop(snapshot))
    if not job.interruptible:
        return end <= latest
    working = end - work_seconds(pools, job, pools.number[at.site, at.pool])
    batch = snapshot.policy.batch
    if batch.margins.pod_startup:  # The node may never come.
        working = max(working, to_epoch(at.start + batch.margins.resume + batch.pending_timeout))
    return working <= latest and end <= latest + work_seconds(pools, job, standby.spot.pool)


def still_riding(snapshot: PlanningSnapshot, waiting: Sequence[Booking]) -> dict[str, Booking]:
    """The waiting jobs that are booked on spot and could still safely start there now, by id."""
    pools = Pools(snapshot)
    riders = [booking for booking in waiting if rides(pools, booking)] if has_spot(snapshot) else []
    if not riders:
        return {}
    timeline, safe = CapacityTimeline(Pools(guarded(snapshot))), {}
    for booking in riders:
        riding = on_spot_only(pools, booking.job)
        spot = pools.spot(riding, booking.placement)
        if spot and timeline.fits(riding, spot):
            at = pools.placement(riding, Candidate(spot.pool, max(spot.start, pools.now - _allowed_delay(snapshot))))
            standby = standby_for(pools, booking.job, at)
            if has_time(pools, booking.job, at, standby) and has_room(timeline, standby):
                timeline.take(riding, spot)
                timeline.add(standby.holds)
                safe[booking.job.id] = booking
    return safe


def kept(booking: Booking) -> Decision:
    reason = "Run now on spot capacity, as booked: steady capacity is held for it to finish on time if it is preempted."
    return Decision(booking.job.id, booking.placement, True, reason)


def _allowed_delay(snapshot: PlanningSnapshot) -> int:
    """A reservation allows for its task's wake-up."""
    return seconds(snapshot.policy.batch.margins.resume)


def guarded(snapshot: PlanningSnapshot, booked: Sequence[Booking] = ()) -> PlanningSnapshot:
    """With standbys among the running jobs, and with the runs and standbys of the `booked` jobs that ride spot.

    Spot pools that are down or cooling off are closed.
    """
    if not has_spot(snapshot):
        return snapshot
    pools, holds, limits = Pools(snapshot), list(snapshot.running), list(snapshot.limits)
    for booking in (*snapshot.on_spot, *booked):
        if booking.placement and rides(pools, booking):
            holds += standby_for(pools, booking.job, booking.placement).holds
    holds += [hold_of(each.job, each.placement) for each in booked if each.placement]
    for (site, pool), market in markets_of(snapshot).items():
        if market.closed_until:
            limits.append(Limit(site, pool, 0, 0, from_epoch(market.closed_until)))
    return replace(snapshot, running=holds, limits=limits)
