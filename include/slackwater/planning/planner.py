"""Admit one job, or improve the plan of all waiting jobs together. docs/design/planning.md describes the method."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from slackwater.planning import legs
from slackwater.planning.arrivals import Arrivals
from slackwater.planning.board import Board
from slackwater.planning.curtailment import due_limits, keep_limit
from slackwater.planning.demand import expected_demand
from slackwater.planning.explain import bare, explain
from slackwater.planning.hardware import misfit
from slackwater.planning.headroom import headroom_for
from slackwater.planning.improve import improve
from slackwater.planning.memory import remember
from slackwater.planning.model import Booking, Decision, Hold, Holds, Job, Plan, Queue, Situation, Stop, StoredQueue
from slackwater.planning.peak_shaving import shave_peaks
from slackwater.planning.preemption import Preemptor, runners_of
from slackwater.planning.prices import MOST_EXPECTED, REACH
from slackwater.planning.repair import Repair
from slackwater.planning.request import Pools, Request, Spot, Standing, held_seconds
from slackwater.planning.schedule import Schedule
from slackwater.planning.spot import standby
from slackwater.planning.spot.advice import Adviser
from slackwater.planning.spot.booking import Booked, consider, decision
from slackwater.planning.spot.stops import Review
from slackwater.times import to_epoch

__all__ = ["admit", "fits", "hold_time", "preempt", "replan", "review"]
LONG_QUEUE = 500
"""With this many waiting, an admission first tries to move only the jobs that are in its way."""
_NEAR_SPOTS = 8


def admit(situation: Situation, job: Job, queue: Queue | StoredQueue, *, reasons: bool = True) -> list[Decision]:
    """The decision for a job that is not yet in `queue`, then one for each waiting job that had to move for it."""
    holds, riders = _holds_and_riders(situation, queue)
    pools = Pools(standby.guarded(situation, riders))
    request = pools.request(job)
    schedule = Schedule(pools, [request])
    schedule.board.add(holds, waiting=True)
    choices, adviser = schedule.choices(request), Adviser(schedule)
    if for_spot := consider(adviser, request, choices):
        return [decision(adviser, for_spot, reasons)]
    spot = schedule.best(request, choices) or schedule.board.earliest(request)
    long_queue = sum(len(each.starts) if isinstance(each, Holds) else each.count for each in holds) >= LONG_QUEUE
    if not (_others_may_help(schedule, request, spot) or (not long_queue and schedule.must_raise_peak(request))):
        schedule.put(request, spot)
        return [explain(schedule, request) if reasons else bare(schedule, request)]
    if long_queue and isinstance(queue, StoredQueue) and (nearby := _among_neighbours(schedule, request, holds, queue)):
        return nearby

    waiting = [booking for booking in queue.bookings() if not standby.rides(pools, booking)]
    requests = [pools.request(booking.job) for booking in waiting]
    schedule = Schedule(pools, [request, *requests])
    booked = _restore(schedule, requests, waiting)
    _repair(schedule, [other for other in requests if other not in schedule.spots])
    repaired = dict(schedule.spots)
    repair = Repair(schedule)
    repair.place(request)
    repair.protect(request)
    _hasten(schedule, [request])
    split = legs.split_late_jobs(schedule, [request, *requests])
    decisions = [legs.decision(schedule, split[request]) if request in split else explain(schedule, request)]
    for other, booking in zip(requests, waiting, strict=True):
        if other in split:
            if (made := legs.decision(schedule, split[other])).placement != booking.placement:
                decisions.append(made)
        elif bare(schedule, other).placement != booking.placement:
            note = f"moved to make room for {job.id}" if schedule.spots.get(other) != repaired.get(other) else None
            decisions.append(explain(schedule, other, booked[other], note))
    return decisions


def replan(
    situation: Situation,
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
    riders = standby.still_riding(situation, waiting)
    pools = Pools(standby.guarded(situation, list(riders.values())))
    others = [booking for booking in waiting if booking.job.id not in riders]
    requests = [pools.request(booking.job) for booking in others]
    schedule = Schedule(pools, requests, REACH if arrivals else 0)
    booked = _restore(schedule, requests, others)
    _repair(schedule, requests)
    split = legs.split_late_jobs(schedule, requests)
    _hasten(schedule, requests)
    movable = [
        request
        for request in requests
        if schedule.standing(request) is Standing.ON_TIME and not schedule.is_frozen(schedule.spots[request])
    ]
    adviser = Adviser(schedule)
    for_spot = _offer_spot(adviser, movable)
    settled = _settled(adviser, booked, earlier) if earlier else {}
    free = [request for request in movable if request not in for_spot and request not in settled]
    memory = _improve(schedule, free, Arrivals.of(arrivals), reasons)
    made = {name: standby.kept(booking) for name, booking in riders.items()}
    for request in requests:
        if request in split:
            made[request.job.id] = legs.decision(schedule, split[request])
        elif request in for_spot:
            made[request.job.id] = decision(adviser, for_spot[request], reasons)
        elif request in settled:
            made[request.job.id] = settled[request]
        else:
            made[request.job.id] = explain(schedule, request, booked[request]) if reasons else bare(schedule, request)
    return Plan([made[booking.job.id] for booking in waiting], earlier.memory if earlier else memory)


def _improve(schedule: Schedule, free: list[Request], past: Arrivals, reasons: bool) -> str:
    """Place these jobs anew around the load to come, and return the round's memory."""
    pools, board = schedule.pools, schedule.board
    schedule.headroom, before = headroom_for(pools, past), dict(schedule.spots)
    coming = expected_demand(schedule, past, MOST_EXPECTED)
    shave_peaks(schedule, [request for request in free if not schedule.is_blind(request)], coming)
    with schedule.peaks.enforcing():
        prices = improve(schedule, free, coming, reasons)
    if schedule.replanned and schedule.spots == before and pools.situation.memory:
        return pools.situation.memory  # With the same inputs, the next round is this one again: the plan has settled.
    step = prices.step or board.slot
    shadow = prices.shadow[:, :: step // board.slot]
    return remember(pools, board.origin, step, shadow, schedule.peaks.targets, schedule.headroom)


def review(situation: Situation, running: Sequence[Booking], queue: Queue | StoredQueue) -> list[Stop]:
    """The running interruptible jobs that should stop and be admitted again. Each `duration` is the work left."""
    running = [booking for booking in running if booking.job.interruptible and booking.placement]
    if not running:
        return []
    names = {booking.job.id for booking in running}
    situation = replace(situation, on_spot=[*running, *(one for one in situation.on_spot if one.job.id not in names)])
    holds, riders = _holds_and_riders(situation, queue)
    pools = Pools(standby.guarded(situation, riders))
    schedule = Schedule(pools, [pools.request(booking.job) for booking in running])
    schedule.board.add(holds, waiting=True)
    reviewer = Review(schedule)
    running.sort(key=lambda booking: (-booking.job.priority, booking.job.deadline - booking.job.duration))
    return [stop for each in running if each.placement and (stop := reviewer.of(each.job, each.placement))]


def preempt(
    situation: Situation, running: Sequence[Booking], waiting: Sequence[Booking], ahead: timedelta
) -> list[Stop]:
    """The running interruptible jobs that must stop within `ahead`: for a power limit, or for an urgent job.

    Each `duration` is the work left, and each placement is what the job holds in `situation.running`.
    """
    riders = standby.still_riding(situation, waiting)
    limited = {limit.site for limit in situation.power_limits}
    elsewhere = [each for each in situation.on_spot if each.placement and each.placement.site not in limited]
    pools = Pools(standby.guarded(replace(situation, on_spot=elsewhere), list(riders.values())))
    runners = runners_of(pools, running)
    if not runners:
        return []
    others = [booking for booking in waiting if booking.job.id not in riders]
    requests = [pools.request(booking.job) for booking in others]
    schedule = Schedule(pools, [*requests, *(runner.rest for runner in runners)])
    _restore(schedule, requests, others)
    _repair(schedule, requests)
    split = legs.split_late_jobs(schedule, requests)
    preemptor = Preemptor(schedule, runners)
    for limit, at in due_limits(situation, ahead):
        keep_limit(situation, preemptor, limit, at)
    preemptor.rescue(_by_urgency(schedule, [request for request in requests if request not in split]), ahead)
    return preemptor.stops()


def fits(situation: Situation, waiting: Sequence[Booking]) -> bool:
    """Whether these placements keep within capacity, limits, maintenance and quotas, beside the running jobs.

    One on spot must also leave its job the room and the time to finish on steady capacity.
    """
    pools = Pools(situation)
    riders = [booking for booking in waiting if standby.rides(pools, booking)]
    if len(standby.still_riding(situation, riders)) < len(riders):
        return False
    waiting = [booking for booking in waiting if not standby.rides(pools, booking)]
    pools = Pools(standby.guarded(situation, riders))
    board = Board(pools)
    placed = [(booking.job, booking.placement) for booking in waiting if booking.placement]
    board.add((standby.hold_of(job, at) for job, at in placed), waiting=True)
    for job, at in placed:
        pool, start = pools.number.get((at.site, at.pool)), to_epoch(at.start)
        if pool is None or misfit(job, *pools.all[pool]):
            return False
        if not board.has_room(
            pool,
            job.gpus,
            job.team,
            board.span(start, max(to_epoch(at.end) - start, 1)),
            taken=True,
            memory_gb=job.memory_gb,
            watts=job.watts,
        ):
            return False
    return True


def hold_time(situation: Situation, job: Job, site: str, pool: str) -> timedelta:
    """How long a job's GPUs are held there: its run, and its margins."""
    found, away = situation.fleet.find(site, pool), site != (job.data_at or job.home)
    grows, gpu = (found[1].grows, found[1].gpu) if found else (False, None)
    return timedelta(seconds=held_seconds(situation, job, away, grows, gpu))


def _holds_and_riders(situation: Situation, queue: Queue | StoredQueue) -> tuple[Sequence[Hold | Holds], list[Booking]]:
    """The waiting jobs' holds and, apart from those, the jobs that are about to start on spot."""
    pools = Pools(situation)
    if isinstance(queue, StoredQueue):
        spot = [(site.name, pool.name) for site, pool in pools.all if pool.purchase == "spot"]
        bulk, rest = queue.in_bulk(spot, watts=_counts_watts(situation))
        single, riders = _apart(pools, rest)
        return [*bulk, *single], riders
    if _counts_watts(situation):  # The queue's own holds need not tell a job's watts.
        holds: Sequence[Hold] = [standby.hold_of(one.job, one.placement) for one in queue.bookings() if one.placement]
    else:
        holds = queue.holds()
    if not standby.has_spot(situation) or not any(standby.is_spot(pools, hold.site, hold.pool) for hold in holds):
        return holds, []
    return _apart(pools, queue.bookings())


def _counts_watts(situation: Situation) -> bool:
    return bool(situation.power_limits) or any(site.demand_charges or site.max_kw for site in situation.fleet.sites)


def _apart(pools: Pools, waiting: Sequence[Booking]) -> tuple[list[Hold], list[Booking]]:
    riders = [booking for booking in waiting if standby.rides(pools, booking)]
    others = [each for each in waiting if not standby.rides(pools, each)]
    return [standby.hold_of(each.job, each.placement) for each in others if each.placement], riders


def _among_neighbours(
    full: Schedule, request: Request, holds: Sequence[Hold | Holds], queue: StoredQueue
) -> list[Decision] | None:
    """Put a job on time without reading the whole queue, if moving those at a little blocked spot is enough."""
    if request.at_once:
        return None
    spots = Repair(full).least_blocked(request, _NEAR_SPOTS)
    return next(filter(None, (_move_neighbours(full.pools, request, spot, holds, queue) for spot in spots)), None)


def _move_neighbours(
    pools: Pools, request: Request, spot: Spot, holds: Sequence[Hold | Holds], queue: StoredQueue
) -> list[Decision] | None:
    near = [each for each in queue.overlapping(pools.placement(request, spot)) if not standby.rides(pools, each)]
    requests = [pools.request(each.job) for each in near]
    schedule = Schedule(pools, [request, *requests])
    lifted = (standby.hold_of(each.job, each.placement, -1) for each in near if each.placement)
    schedule.board.add([*holds, *lifted], waiting=True)
    booked = _restore(schedule, requests, near)
    if len(schedule.spots) < len(requests) or not Repair(schedule).fit_at(request, spot):
        return None
    note = f"moved to make room for {request.job.id}"
    moved = [other for other in requests if schedule.spots.get(other) != booked[other]]
    return [explain(schedule, request), *(explain(schedule, other, booked[other], note) for other in moved)]


def _settled(adviser: Adviser, booked: dict[Request, Spot | None], earlier: Plan) -> dict[Request, Decision]:
    """The earlier decisions that still hold, with the holds as they are now. Spot and splits are weighed again."""
    schedule, before = adviser.schedule, {made.job_id: made for made in earlier.decisions}
    return {
        request: replace(made, placement=schedule.pools.placement(request, spot))
        for request, spot in schedule.spots.items()
        if spot == booked[request]
        and (made := before[request.job.id]).on_time
        and request.standing(spot) is Standing.ON_TIME
        and not (adviser.may_ride(request.job) or legs.limits_ahead(schedule.pools, request.job))
    }


def _offer_spot(adviser: Adviser, movable: list[Request]) -> dict[Request, Booked]:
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


def _others_may_help(schedule: Schedule, request: Request, spot: Spot | None) -> bool:
    """Whether moving the waiting jobs, or splitting this one, might do better than `spot`, its best free room."""
    if request.standing(spot) is not Standing.ON_TIME:
        return bool(legs.limits_ahead(schedule.pools, request.job)) or request.standing(spot) < _at_best(
            schedule, request
        )
    if spot is None or not (_may_push_in(schedule, request) or _is_crowded_out(schedule, request, spot)):
        return False
    return Board(schedule.pools).earliest(request, spot.start - 1, request.deadline) is not None


def _is_crowded_out(schedule: Schedule, request: Request, spot: Spot) -> bool:
    return schedule.is_held_back(request, spot) and schedule.board.earliest(request, spot.start - 1) is None


def _may_push_in(schedule: Schedule, request: Request) -> bool:
    """While every job runs at once, none waits by choice, and so none is to be moved aside."""
    return bool(request.at_once) and not schedule.pools.situation.at_once


def _hasten(schedule: Schedule, requests: list[Request]) -> None:
    """Bring forward the jobs that are to run at once, in the order of their starts, so that each leaves no gap."""
    hurried = [
        request
        for request in requests
        if request.at_once
        and schedule.standing(request) is Standing.ON_TIME
        and not schedule.is_frozen(schedule.spots[request])
    ]
    if hurried:
        repair = Repair(schedule)
        for request in sorted(hurried, key=lambda request: (-request.job.priority, schedule.spots[request].start)):
            repair.hasten(request, by_force=_may_push_in(schedule, request))


def _at_best(schedule: Schedule, request: Request) -> Standing:
    """What moving the waiting jobs could at most do for a job's deadline."""
    board = Board(schedule.pools)
    spot = board.earliest(request, schedule.last_start(request), request.deadline)
    return request.standing(spot or board.earliest(request, request.deadline - request.run))


def _restore(schedule: Schedule, requests: list[Request], waiting: Sequence[Booking]) -> dict[Request, Spot | None]:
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
        if schedule.board.fits(request, spot):
            schedule.put(request, spot)
            schedule.terms_of(request, spot)
    return booked


def _by_urgency(schedule: Schedule, requests: list[Request]) -> list[Request]:
    return sorted(requests, key=lambda request: (-request.job.priority, schedule.last_start(request)))


def _repair(schedule: Schedule, requests: list[Request]) -> None:
    """Find a spot for each job that has none, and a better one for each that is not on time."""
    repair = Repair(schedule)
    for request in _by_urgency(schedule, [r for r in requests if schedule.standing(r) is not Standing.ON_TIME]):
        old = schedule.spots.get(request)
        schedule.put(request, None)
        repair.place(request)
        if old and schedule.is_frozen(old) and schedule.standing(request) <= request.standing(old):
            new = schedule.spots.get(request)
            schedule.put(request, None)
            schedule.put(request, old if schedule.board.fits(request, old) else new)
    for request in _by_urgency(
        schedule, [r for r in requests if r in schedule.spots and r.is_exposed(schedule.spots[r])]
    ):
        repair.protect(request)
