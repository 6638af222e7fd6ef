"""Admit one job, or improve the plan of all waiting jobs together. docs/design/planning.md describes the method."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from slackwater.common.times import to_epoch
from slackwater.planner import segments
from slackwater.planner.arrivals import Arrivals
from slackwater.planner.capacity import CapacityTimeline
from slackwater.planner.curtailment import due_limits, keep_limit
from slackwater.planner.demand import expected_demand, hedged
from slackwater.planner.explain import bare, explain
from slackwater.planner.hardware import misfit
from slackwater.planner.headroom import headroom_for
from slackwater.planner.improve import improve
from slackwater.planner.model import (
    Booking,
    Decision,
    Hold,
    Holds,
    Job,
    Plan,
    PlanningSnapshot,
    Queue,
    Stop,
    StoredQueue,
)
from slackwater.planner.peak_shaving import shave_peaks
from slackwater.planner.preemption import Preemptor, runners_of
from slackwater.planner.prices import MAX_EXPECTED, REACH
from slackwater.planner.repair import Repair
from slackwater.planner.request import Candidate, PlannedJob, Pools, Timeliness, held_seconds
from slackwater.planner.schedule import Schedule
from slackwater.planner.spot import fallback
from slackwater.planner.spot.booking import Booked, consider, decision
from slackwater.planner.spot.policy import SpotAdviser
from slackwater.planner.spot.stops import StopReview
from slackwater.planner.warm_start import remember

__all__ = ["admit", "fits", "hold_time", "preempt", "replan", "review"]
LONG_QUEUE = 500
"""With this many waiting, an admission first tries to move only the jobs that are in its way."""
_NEAR_SPOTS = 8


def admit(snapshot: PlanningSnapshot, job: Job, queue: Queue | StoredQueue, *, reasons: bool = True) -> list[Decision]:
    """The decision for a job that is not yet in `queue`, then one for each waiting job that had to move for it."""
    holds, riders = _holds_and_riders(snapshot, queue)
    pools = Pools(fallback.guarded(snapshot, riders))
    request = pools.request(job)
    schedule = Schedule(pools, [request])
    schedule.timeline.add(holds, waiting=True)
    choices, adviser = schedule.choices(request), SpotAdviser(schedule)
    if for_spot := consider(adviser, request, choices):
        return [decision(adviser, for_spot, reasons)]
    spot = schedule.best(request, choices) or schedule.timeline.earliest(request)
    long_queue = sum(len(each.starts) if isinstance(each, Holds) else each.count for each in holds) >= LONG_QUEUE
    if not (_others_may_help(schedule, request, spot) or (not long_queue and schedule.must_raise_peak(request))):
        schedule.put(request, spot)
        return [explain(schedule, request) if reasons else bare(schedule, request)]
    if long_queue and isinstance(queue, StoredQueue) and (nearby := _among_neighbours(schedule, request, holds, queue)):
        return nearby

    waiting = [booking for booking in queue.bookings() if not fallback.rides(pools, booking)]
    requests = [pools.request(booking.job) for booking in waiting]
    schedule = Schedule(pools, [request, *requests])
    booked = _restore(schedule, requests, waiting)
    _repair(schedule, [other for other in requests if other not in schedule.spots])
    repaired = dict(schedule.spots)
    repair = Repair(schedule)
    repair.place(request)
    repair.protect(request)
    _hasten(schedule, [request])
    split = segments.split_late_jobs(schedule, [request, *requests])
    decisions = [segments.decision(schedule, split[request]) if request in split else explain(schedule, request)]
    for other, booking in zip(requests, waiting, strict=True):
        if other in split:
            if (made := segments.decision(schedule, split[other])).placement != booking.placement:
                decisions.append(made)
        elif bare(schedule, other).placement != booking.placement:
            note = f"moved to make room for {job.id}" if schedule.spots.get(other) != repaired.get(other) else None
            decisions.append(explain(schedule, other, booked[other], note))
    return decisions


def replan(
    snapshot: PlanningSnapshot,
    waiting: Sequence[Booking],
    arrivals: Sequence[Job] = (),
    *,
    reasons: bool = True,
    earlier: Plan | None = None,
) -> Plan:
    """Repair and improve the plan. `arrivals` are the jobs of the last weeks, from which coming load is foreseen.

    Without `reasons`, decisions carry only the placement and whether it is on time.
    `earlier` is a plan of this same round, since which holds have grown. The jobs that still fit keep its decisions.
    """
    riders = fallback.still_riding(snapshot, waiting)
    pools = Pools(fallback.guarded(snapshot, list(riders.values())))
    others = [booking for booking in waiting if booking.job.id not in riders]
    requests = [pools.request(booking.job) for booking in others]
    schedule = Schedule(pools, requests, REACH if arrivals else 0)
    booked = _restore(schedule, requests, others)
    _repair(schedule, requests)
    split = segments.split_late_jobs(schedule, requests)
    _hasten(schedule, requests)
    movable = [
        request
        for request in requests
        if schedule.standing(request) is Timeliness.ON_TIME and not schedule.is_frozen(schedule.spots[request])
    ]
    adviser = SpotAdviser(schedule)
    for_spot = _offer_spot(adviser, movable)
    settled = _settled(adviser, booked, earlier) if earlier else {}
    free = [request for request in movable if request not in for_spot and request not in settled]
    memory = _improve(schedule, free, Arrivals.of(arrivals), reasons)
    made = {name: fallback.kept(booking) for name, booking in riders.items()}
    for request in requests:
        if request in split:
            made[request.job.id] = segments.decision(schedule, split[request])
        elif request in for_spot:
            made[request.job.id] = decision(adviser, for_spot[request], reasons)
        elif request in settled:
            made[request.job.id] = settled[request]
        else:
            made[request.job.id] = explain(schedule, request, booked[request]) if reasons else bare(schedule, request)
    return Plan([made[booking.job.id] for booking in waiting], earlier.memory if earlier else memory)


def _improve(schedule: Schedule, free: list[PlannedJob], past: Arrivals, reasons: bool) -> str:
    """Place these jobs anew around the load to come, and return the round's memory."""
    pools, timeline = schedule.pools, schedule.timeline
    schedule.headroom = headroom_for(pools, past)
    coming = expected_demand(schedule, past, MAX_EXPECTED)
    shave_peaks(schedule, [request for request in free if not schedule.is_blind(request)], coming)
    with schedule.peaks.enforcing():
        prices = improve(schedule, free, hedged(schedule, coming), reasons)
    if schedule.replanned and pools.snapshot.memory:
        return pools.snapshot.memory  # All later rounds of a slot then improve on the same prices, so the plan settles.
    step = prices.step or timeline.slot
    shadow = prices.shadow[:, :: step // timeline.slot]
    return remember(pools, timeline.origin, step, shadow, schedule.peaks.targets, schedule.headroom)


def review(snapshot: PlanningSnapshot, running: Sequence[Booking], queue: Queue | StoredQueue) -> list[Stop]:
    """The running interruptible jobs that should stop and be admitted again. Each `duration` is the work left."""
    running = [booking for booking in running if booking.job.interruptible and booking.placement]
    if not running:
        return []
    names = {booking.job.id for booking in running}
    snapshot = replace(snapshot, on_spot=[*running, *(one for one in snapshot.on_spot if one.job.id not in names)])
    holds, riders = _holds_and_riders(snapshot, queue)
    pools = Pools(fallback.guarded(snapshot, riders))
    schedule = Schedule(pools, [pools.request(booking.job) for booking in running])
    schedule.timeline.add(holds, waiting=True)
    reviewer = StopReview(schedule)
    running.sort(key=lambda booking: (-booking.job.priority, booking.job.deadline - booking.job.duration))
    return [stop for each in running if each.placement and (stop := reviewer.of(each.job, each.placement))]


def preempt(
    snapshot: PlanningSnapshot, running: Sequence[Booking], waiting: Sequence[Booking], ahead: timedelta
) -> list[Stop]:
    """The running interruptible jobs that must stop within `ahead`: for a power limit, or for an urgent job.

    Each `duration` is the work left, and each placement is what the job holds in `situation.running`.
    """
    riders = fallback.still_riding(snapshot, waiting)
    limited = {limit.site for limit in snapshot.power_limits}
    elsewhere = [each for each in snapshot.on_spot if each.placement and each.placement.site not in limited]
    pools = Pools(fallback.guarded(replace(snapshot, on_spot=elsewhere), list(riders.values())))
    runners = runners_of(pools, running)
    if not runners:
        return []
    others = [booking for booking in waiting if booking.job.id not in riders]
    requests = [pools.request(booking.job) for booking in others]
    schedule = Schedule(pools, [*requests, *(runner.rest for runner in runners)])
    _restore(schedule, requests, others)
    _repair(schedule, requests)
    split = segments.split_late_jobs(schedule, requests)
    preemptor = Preemptor(schedule, runners)
    for limit, at in due_limits(snapshot, ahead):
        keep_limit(snapshot, preemptor, limit, at)
    preemptor.rescue(_by_urgency(schedule, [request for request in requests if request not in split]), ahead)
    return preemptor.stops()


def fits(snapshot: PlanningSnapshot, waiting: Sequence[Booking]) -> bool:
    """Whether these placements keep within capacity, limits, maintenance and quotas, beside the running jobs.

    One on spot must also leave its job the room and the time to finish on steady capacity.
    """
    pools = Pools(snapshot)
    riders = [booking for booking in waiting if fallback.rides(pools, booking)]
    if len(fallback.still_riding(snapshot, riders)) < len(riders):
        return False
    waiting = [booking for booking in waiting if not fallback.rides(pools, booking)]
    pools = Pools(fallback.guarded(snapshot, riders))
    timeline = CapacityTimeline(pools)
    placed = [(booking.job, booking.placement) for booking in waiting if booking.placement]
    timeline.add((fallback.hold_of(job, at) for job, at in placed), waiting=True)
    for job, at in placed:
        pool, start = pools.number.get((at.site, at.pool)), to_epoch(at.start)
        if pool is None or misfit(job, *pools.all[pool]):
            return False
        if not timeline.has_room(
            pool,
            job.gpus,
            job.team,
            timeline.span(start, max(to_epoch(at.end) - start, 1)),
            taken=True,
            memory_gb=job.memory_gb,
            watts=job.watts,
        ):
            return False
    return True


def hold_time(snapshot: PlanningSnapshot, job: Job, site: str, pool: str) -> timedelta:
    """How long a job's GPUs are held there: its run, and its margins."""
    found, away = snapshot.fleet.find(site, pool), site != (job.data_at or job.home)
    grows, gpu = (found[1].grows, found[1].gpu) if found else (False, None)
    return timedelta(seconds=held_seconds(snapshot, job, away, grows, gpu))


def _holds_and_riders(
    snapshot: PlanningSnapshot, queue: Queue | StoredQueue
) -> tuple[Sequence[Hold | Holds], list[Booking]]:
    """The waiting jobs' holds and, apart from those, the jobs that are about to start on spot."""
    pools = Pools(snapshot)
    if isinstance(queue, StoredQueue):
        spot = [(site.name, pool.name) for site, pool in pools.all if pool.purchase == "spot"]
        bulk, rest = queue.in_bulk(spot, watts=_counts_watts(snapshot))
        single, riders = _apart(pools, rest)
        return [*bulk, *single], riders
    if _counts_watts(snapshot):  # The queue's own holds need not tell a job's watts.
        holds: Sequence[Hold] = [fallback.hold_of(one.job, one.placement) for one in queue.bookings() if one.placement]
    else:
        holds = queue.holds()
    if not fallback.has_spot(snapshot) or not any(fallback.is_spot(pools, hold.site, hold.pool) for hold in holds):
        return holds, []
    return _apart(pools, queue.bookings())


def _counts_watts(snapshot: PlanningSnapshot) -> bool:
    return bool(snapshot.power_limits) or any(site.demand_charges or site.max_kw for site in snapshot.fleet.sites)


def _apart(pools: Pools, waiting: Sequence[Booking]) -> tuple[list[Hold], list[Booking]]:
    riders = [booking for booking in waiting if fallback.rides(pools, booking)]
    others = [each for each in waiting if not fallback.rides(pools, each)]
    return [fallback.hold_of(each.job, each.placement) for each in others if each.placement], riders


def _among_neighbours(
    full: Schedule, request: PlannedJob, holds: Sequence[Hold | Holds], queue: StoredQueue
) -> list[Decision] | None:
    """Put a job on time without reading the whole queue, if moving those at a little blocked spot is enough."""
    if request.at_once:
        return None
    spots = Repair(full).least_blocked(request, _NEAR_SPOTS)
    return next(filter(None, (_move_neighbours(full.pools, request, spot, holds, queue) for spot in spots)), None)


def _move_neighbours(
    pools: Pools, request: PlannedJob, spot: Candidate, holds: Sequence[Hold | Holds], queue: StoredQueue
) -> list[Decision] | None:
    near = [each for each in queue.overlapping(pools.placement(request, spot)) if not fallback.rides(pools, each)]
    requests = [pools.request(each.job) for each in near]
    schedule = Schedule(pools, [request, *requests])
    lifted = (fallback.hold_of(each.job, each.placement, -1) for each in near if each.placement)
    schedule.timeline.add([*holds, *lifted], waiting=True)
    booked = _restore(schedule, requests, near)
    if len(schedule.spots) < len(requests) or not Repair(schedule).fit_at(request, spot):
        return None
    note = f"moved to make room for {request.job.id}"
    moved = [other for other in requests if schedule.spots.get(other) != booked[other]]
    return [explain(schedule, request), *(explain(schedule, other, booked[other], note) for other in moved)]


def _settled(
    adviser: SpotAdviser, booked: dict[PlannedJob, Candidate | None], earlier: Plan
) -> dict[PlannedJob, Decision]:
    """The earlier decisions that still hold, with the holds as they are now. Spot and splits are weighed again."""
    schedule, before = adviser.schedule, {made.job_id: made for made in earlier.decisions}
    return {
        request: replace(made, placement=schedule.pools.placement(request, spot))
        for request, spot in schedule.spots.items()
        if spot == booked[request]
        and (made := before[request.job.id]).on_time
        and request.standing(spot) is Timeliness.ON_TIME
        and not (adviser.may_ride(request.job) or segments.limits_ahead(schedule.pools, request.job))
    }


def _offer_spot(adviser: SpotAdviser, movable: list[PlannedJob]) -> dict[PlannedJob, Booked]:
    """Book the jobs for which spot is worth weighing. The others stay where they are."""
    schedule, found = adviser.schedule, {}
    for request in _by_urgency(schedule, [request for request in movable if adviser.may_ride(request.job)]):
        old = schedule.spots[request]
        schedule.put(request, None)
        if booked := consider(adviser, request, schedule.choices(request)):
            found[request] = booked
        else:
            schedule.put(request, old)
    return found


def _others_may_help(schedule: Schedule, request: PlannedJob, spot: Candidate | None) -> bool:
    """Whether moving the waiting jobs, or splitting this one, might do better than `spot`, its best free room."""
    if request.standing(spot) is not Timeliness.ON_TIME:
        return bool(segments.limits_ahead(schedule.pools, request.job)) or request.standing(spot) < _at_best(
            schedule, request
        )
    if spot is None or not (_may_push_in(schedule, request) or _is_crowded_out(schedule, request, spot)):
        return False
    return CapacityTimeline(schedule.pools).earliest(request, spot.start - 1, request.deadline) is not None


def _is_crowded_out(schedule: Schedule, request: PlannedJob, spot: Candidate) -> bool:
    return schedule.is_held_back(request, spot) and schedule.timeline.earliest(request, spot.start - 1) is None


def _may_push_in(schedule: Schedule, request: PlannedJob) -> bool:
    """While every job runs at once, none waits by choice, and so none is to be moved aside."""
    return bool(request.at_once) and not schedule.pools.snapshot.at_once


def _hasten(schedule: Schedule, requests: list[PlannedJob]) -> None:
    """Bring forward the jobs that are to run at once, in the order of their starts, so that each leaves no gap."""
    hurried = [
        request
        for request in requests
        if request.at_once
        and schedule.standing(request) is Timeliness.ON_TIME
        and not schedule.is_frozen(schedule.spots[request])
    ]
    if hurried:
        repair = Repair(schedule)
        for request in sorted(hurried, key=lambda request: (-request.job.priority, schedule.spots[request].start)):
            repair.hasten(request, by_force=_may_push_in(schedule, request))


def _at_best(schedule: Schedule, request: PlannedJob) -> Timeliness:
    """What moving the waiting jobs could at most do for a job's deadline."""
    timeline = CapacityTimeline(schedule.pools)
    spot = timeline.earliest(request, schedule.last_start(request), request.deadline)
    return request.standing(spot or timeline.earliest(request, request.deadline - request.run))


def _restore(
    schedule: Schedule, requests: list[PlannedJob], waiting: Sequence[Booking]
) -> dict[PlannedJob, Candidate | None]:
    """Put each job where it is booked, if it still may be there and fits. Returns the bookings as spots."""
    booked = {
        request: schedule.pools.spot(request, booking.placement)
        for request, booking in zip(requests, waiting, strict=True)
    }
    spots = [(request, spot) for request, spot in booked.items() if spot]
    spots.sort(
        key=lambda pair: (
            -pair[0].standing(pair[1]),
            not schedule.is_frozen(pair[1]),
            -pair[0].job.priority,
            pair[1].start,
        )
    )
    for request, spot in spots:
        if schedule.timeline.fits(request, spot):
            schedule.put(request, spot)
            schedule.terms_of(request, spot)
    return booked


def _by_urgency(schedule: Schedule, requests: list[PlannedJob]) -> list[PlannedJob]:
    return sorted(requests, key=lambda request: (-request.job.priority, schedule.last_start(request)))


def _repair(schedule: Schedule, requests: list[PlannedJob]) -> None:
    """Find a spot for each job that has none, and a better one for each that is not on time."""
    repair = Repair(schedule)
    for request in _by_urgency(schedule, [r for r in requests if schedule.standing(r) is not Timeliness.ON_TIME]):
        old = schedule.spots.get(request)
        schedule.put(request, None)
        repair.place(request)
        if old and schedule.is_frozen(old) and schedule.standing(request) <= request.standing(old):
            new = schedule.spots.get(request)
            schedule.put(request, None)
            schedule.put(request, old if schedule.timeline.fits(request, old) else new)
    for request in _by_urgency(
        schedule, [r for r in requests if r in schedule.spots and r.is_exposed(schedule.spots[r])]
    ):
        repair.protect(request)
