"""Admit one job, or improve the plan of all waiting jobs together. docs/design/planning.md describes the method."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from slackwater.common.times import to_epoch
from slackwater.planner import segments
from slackwater.planner.arrivals import Arrivals
from slackwater.planner.capacity import CapacityTimeline
from slackwater.planner.curtailment import due_limits, keep_limit
from slackwater.planner.demand import expected_demand, hedged
from slackwater.planner.explain import explain, unexplained
from slackwater.planner.hardware import misfit
from slackwater.planner.headroom import headroom_for
from slackwater.planner.improve import improve
from slackwater.planner.model import (
    Booking,
    BulkHolds,
    Decision,
    Hold,
    Job,
    Plan,
    PlanningSnapshot,
    Queue,
    Stop,
    StoredQueue,
    hold_of,
)
from slackwater.planner.planned_job import Candidate, PlannedJob, PoolIndex, Timeliness, held_seconds
from slackwater.planner.preemption import Preemptor, preemptible_jobs
from slackwater.planner.prices import MAX_EXPECTED, REACH
from slackwater.planner.repair import ScheduleRepair
from slackwater.planner.schedule import SOON, Schedule
from slackwater.planner.spot import fallback
from slackwater.planner.spot.booking import SpotBooking, consider, decision
from slackwater.planner.spot.policy import SpotAdviser
from slackwater.planner.spot.stops import StopReview
from slackwater.planner.warm_start import dump_warm_start

__all__ = ["admit", "admit_together", "fits", "hold_time", "preempt", "replan", "review"]
LONG_QUEUE = 500
"""With this many waiting, an admission first tries to move only the jobs that are in its way."""
MAX_REPLACED = 4000
"""With more jobs waiting, they take turns at being placed anew, which bounds the time of a round."""
MAX_COMPARED = 500
"""A round compares the other starts of this many jobs: those that start soonest."""
_NOT_COMPARED = f"it is on time there. Its other starts are shown once it is among the next {MAX_COMPARED} to start"
_NEAR_CANDIDATES = 8


def admit(snapshot: PlanningSnapshot, job: Job, queue: Queue | StoredQueue, *, reasons: bool = True) -> list[Decision]:
    """The decision for a job that is not yet in `queue`, then one for each waiting job that had to move for it."""
    holds, spot_bookings = _holds_and_spot_bookings(snapshot, queue)
    pools = PoolIndex(fallback.with_reservations(snapshot, spot_bookings))
    planned = pools.prepare(job)
    schedule = Schedule(pools, [planned])
    schedule.timeline.add(holds, waiting=True)
    choices, adviser = schedule.choices(planned), SpotAdviser(schedule)
    if for_spot := consider(adviser, planned, choices):
        return [decision(adviser, for_spot, reasons)]
    candidate = schedule.best(planned, choices) or schedule.timeline.earliest(planned)
    long_queue = sum(len(each.starts) if isinstance(each, BulkHolds) else each.count for each in holds) >= LONG_QUEUE
    if _stands_alone(schedule, planned, candidate, long_queue):
        schedule.put(planned, candidate)
        return [explain(schedule, planned) if reasons else unexplained(schedule, planned)]
    if long_queue and isinstance(queue, StoredQueue) and (nearby := _among_neighbours(schedule, planned, holds, queue)):
        return nearby

    waiting = [booking for booking in queue.bookings() if not fallback.chose_spot(pools, booking)]
    planned_jobs = [pools.prepare(booking.job) for booking in waiting]
    schedule = Schedule(pools, [planned, *planned_jobs])
    booked = schedule.restore(planned_jobs, waiting)
    _repair(schedule, [other for other in planned_jobs if other not in schedule.assigned])
    repaired = dict(schedule.assigned)
    repair = ScheduleRepair(schedule)
    repair.place(planned)
    repair.protect(planned)
    _expedite(schedule, [planned])
    split = segments.split_late_jobs(schedule, [planned, *planned_jobs])
    decisions = [segments.decision(schedule, split[planned]) if planned in split else explain(schedule, planned)]
    for other, booking in zip(planned_jobs, waiting, strict=True):
        if other in split:
            if (made := segments.decision(schedule, split[other])).placement != booking.placement:
                decisions.append(made)
        elif unexplained(schedule, other).placement != booking.placement:
            note = f"moved to make room for {job.id}" if schedule.assigned.get(other) != repaired.get(other) else None
            decisions.append(explain(schedule, other, booked[other], note))
    return decisions


def admit_together(snapshot: PlanningSnapshot, jobs: Sequence[Job], queue: Queue) -> list[Decision]:
    """`admit` without reasons for each job in turn, on one reading of the queue, whose holds must state their watts.

    It stops before the first job that is not simply on time in free capacity, and admits none where there is spot.
    """
    if fallback.has_spot(snapshot):
        return []
    pools, holds, decisions = PoolIndex(snapshot), queue.holds(), list[Decision]()
    planned_jobs = [pools.prepare(job) for job in jobs]
    schedule = Schedule(pools, planned_jobs)
    schedule.timeline.add(holds, waiting=True)
    for waiting, planned in enumerate(planned_jobs, sum(hold.count for hold in holds)):
        candidate = schedule.best(planned, schedule.choices(planned))
        if candidate is None or not _stands_alone(schedule, planned, candidate, waiting >= LONG_QUEUE):
            break
        schedule.put(planned, candidate)
        decisions.append(unexplained(schedule, planned))
    return decisions


def _stands_alone(schedule: Schedule, planned: PlannedJob, candidate: Candidate | None, long_queue: bool) -> bool:
    """Whether a new job takes `candidate`, its best in free capacity, with no attempt to move others."""
    return not (
        _others_may_help(schedule, planned, candidate) or (not long_queue and schedule.must_raise_peak(planned))
    )


def replan(
    snapshot: PlanningSnapshot,
    waiting: Sequence[Booking],
    arrivals: Sequence[Job] | Arrivals = (),
    *,
    reasons: bool = True,
    earlier: Plan | None = None,
) -> Plan:
    """Repair and improve the plan. `arrivals` are the last weeks' jobs, from which coming demand is forecast.

    Without `reasons`, decisions carry only the placement and whether it is on time.
    `earlier` is a plan of this same round, since which holds have grown. The jobs that still fit keep its decisions.
    """
    spot_bookings = fallback.safe_spot_bookings(snapshot, waiting)
    pools = PoolIndex(fallback.with_reservations(snapshot, list(spot_bookings.values())))
    others = [booking for booking in waiting if booking.job.id not in spot_bookings]
    planned_jobs = [pools.prepare(booking.job) for booking in others]
    past = arrivals if isinstance(arrivals, Arrivals) else Arrivals.of(arrivals)
    schedule = Schedule(pools, planned_jobs, REACH if past.jobs else 0)
    booked = schedule.restore(planned_jobs, others)
    _repair(schedule, planned_jobs)
    split = segments.split_late_jobs(schedule, planned_jobs)
    _expedite(schedule, planned_jobs)
    movable = [
        planned
        for planned in planned_jobs
        if schedule.timeliness(planned) is Timeliness.ON_TIME and not schedule.is_frozen(schedule.assigned[planned])
    ]
    adviser = SpotAdviser(schedule)
    for_spot = _offer_spot(adviser, movable)
    settled = _settled(adviser, booked, earlier) if earlier else {}
    free = [planned for planned in movable if planned not in for_spot and planned not in settled]
    warm_start = _improve(schedule, _in_turn(schedule, free), past, reasons)
    far_ahead = _far_ahead(schedule, free) if reasons else set()
    made = {name: fallback.unchanged(booking) for name, booking in spot_bookings.items()}
    for planned in planned_jobs:
        if planned in split:
            made[planned.job.id] = segments.decision(schedule, split[planned])
        elif planned in for_spot:
            made[planned.job.id] = decision(adviser, for_spot[planned], reasons)
        elif planned in settled:
            made[planned.job.id] = settled[planned]
        elif not reasons:
            made[planned.job.id] = unexplained(schedule, planned)
        elif planned in far_ahead:
            made[planned.job.id] = explain(schedule, planned, booked[planned], _NOT_COMPARED, compare=False)
        else:
            made[planned.job.id] = explain(schedule, planned, booked[planned])
    return Plan([made[booking.job.id] for booking in waiting], earlier.warm_start if earlier else warm_start)


def _in_turn(schedule: Schedule, free: list[PlannedJob]) -> list[PlannedJob]:
    """The jobs that this round places anew. In a long queue: those that start soon, and others in rotation by slot."""
    if len(free) <= MAX_REPLACED:
        return free
    soon = [planned for planned in free if schedule.assigned[planned].start <= schedule.pools.now + SOON]
    turns, slot = -(-len(free) // MAX_REPLACED), schedule.timeline.origin // schedule.timeline.slot
    due = (planned for planned in free if zlib.crc32(planned.job.id.encode()) % turns == slot % turns)
    return list(dict.fromkeys([*soon, *due]))


def _far_ahead(schedule: Schedule, free: list[PlannedJob]) -> set[PlannedJob]:
    """The jobs of a long queue whose reasons compare no other start, which takes longer than placing them."""
    scored = (planned for planned in free if schedule.terms_of(planned) == schedule.scorer.all_terms)
    by_start = sorted((one for one in scored if not one.at_once), key=lambda one: schedule.assigned[one].start)
    return set(by_start[MAX_COMPARED:])


def _improve(schedule: Schedule, free: list[PlannedJob], past: Arrivals, reasons: bool) -> str:
    """Place these jobs anew around the forecast demand, and return the warm start for the next round."""
    pools, timeline = schedule.pools, schedule.timeline
    schedule.headroom = headroom_for(pools, past)
    coming = expected_demand(schedule, past, MAX_EXPECTED)
    if schedule.peaks.all:
        from slackwater.planner.peak_shaving import shave_peaks  # It loads scipy's solvers, which is slow.

        shave_peaks(schedule, [planned for planned in free if not schedule.ignores_signals(planned)], coming)
    with schedule.peaks.enforcing():
        prices = improve(schedule, free, hedged(schedule, coming))
    if schedule.replanned and pools.snapshot.warm_start:
        # The later rounds of a slot all improve on the same prices, so the plan settles.
        return pools.snapshot.warm_start
    step = prices.step or timeline.slot
    shadow = prices.shadow[:, :: step // timeline.slot]
    expected = prices.expected if reasons else None
    return dump_warm_start(pools, timeline.origin, step, shadow, schedule.peaks.targets, schedule.headroom, expected)


def review(snapshot: PlanningSnapshot, running: Sequence[Booking], queue: Queue | StoredQueue) -> list[Stop]:
    """The running interruptible jobs that should stop and be admitted again. Each `duration` is the work left."""
    running = [booking for booking in running if booking.job.interruptible and booking.placement]
    if not running:
        return []
    names = {booking.job.id for booking in running}
    snapshot = replace(snapshot, on_spot=[*running, *(one for one in snapshot.on_spot if one.job.id not in names)])
    holds, spot_bookings = _holds_and_spot_bookings(snapshot, queue)
    pools = PoolIndex(fallback.with_reservations(snapshot, spot_bookings))
    schedule = Schedule(pools, [pools.prepare(booking.job) for booking in running])
    schedule.timeline.add(holds, waiting=True)
    reviewer = StopReview(schedule)
    running.sort(key=lambda booking: (-booking.job.priority, booking.job.deadline - booking.job.duration))
    return [stop for each in running if each.placement and (stop := reviewer.of(each.job, each.placement))]


def preempt(
    snapshot: PlanningSnapshot, running: Sequence[Booking], waiting: Sequence[Booking], ahead: timedelta
) -> list[Stop]:
    """The running interruptible jobs that must stop within `ahead`: for a power limit, or for an urgent job.

    Each `duration` is the work left, and each placement is what the job holds in `snapshot.running`.
    """
    spot_bookings = fallback.safe_spot_bookings(snapshot, waiting)
    limited = {limit.site for limit in snapshot.power_limits}
    elsewhere = [each for each in snapshot.on_spot if each.placement and each.placement.site not in limited]
    pools = PoolIndex(fallback.with_reservations(replace(snapshot, on_spot=elsewhere), list(spot_bookings.values())))
    victims = preemptible_jobs(pools, running)
    if not victims:
        return []
    others = [booking for booking in waiting if booking.job.id not in spot_bookings]
    planned_jobs = [pools.prepare(booking.job) for booking in others]
    schedule = Schedule(pools, [*planned_jobs, *(victim.rest for victim in victims)])
    schedule.restore(planned_jobs, others)
    _repair(schedule, planned_jobs)
    split = segments.split_late_jobs(schedule, planned_jobs)
    preemptor = Preemptor(schedule, victims)
    for limit, at in due_limits(snapshot, ahead):
        keep_limit(snapshot, preemptor, limit, at)
    preemptor.rescue(_by_urgency(schedule, [planned for planned in planned_jobs if planned not in split]), ahead)
    return preemptor.stops()


def fits(snapshot: PlanningSnapshot, waiting: Sequence[Booking]) -> bool:
    """Whether these placements keep within capacity, limits, maintenance and quotas, beside the running jobs.

    A placement on spot must also leave its job the capacity and the time to finish in a steady pool.
    """
    pools = PoolIndex(snapshot)
    spot_bookings = [booking for booking in waiting if fallback.chose_spot(pools, booking)]
    if len(fallback.safe_spot_bookings(snapshot, spot_bookings)) < len(spot_bookings):
        return False
    waiting = [booking for booking in waiting if not fallback.chose_spot(pools, booking)]
    pools = PoolIndex(fallback.with_reservations(snapshot, spot_bookings))
    timeline = CapacityTimeline(pools)
    placed = [(booking.job, booking.placement) for booking in waiting if booking.placement]
    timeline.add((hold_of(job, at) for job, at in placed), waiting=True)
    for job, at in placed:
        pool, start = pools.number.get((at.site, at.pool)), to_epoch(at.start)
        if pool is None or misfit(job, *pools.all[pool]):
            return False
        if not timeline.has_capacity(
            pool,
            job.gpus,
            job.team,
            timeline.span(start, max(to_epoch(at.end) - start, 1)),
            taken=True,
            memory_gb=job.memory_gb,
            nodes=job.nodes,
            watts=job.watts,
        ):
            return False
    return True


def hold_time(snapshot: PlanningSnapshot, job: Job, site: str, pool: str) -> timedelta:
    """How long a job's GPUs are held there: its run, and its margins."""
    found, away = snapshot.fleet.find(site, pool), site != (job.data_at or job.home)
    grows, gpu = (found[1].grows, found[1].gpu) if found else (False, None)
    return timedelta(seconds=held_seconds(snapshot, job, away, grows, gpu))


def _holds_and_spot_bookings(
    snapshot: PlanningSnapshot, queue: Queue | StoredQueue
) -> tuple[Sequence[Hold | BulkHolds], list[Booking]]:
    """Return the waiting jobs' holds, and separately the jobs that are about to start on spot."""
    pools = PoolIndex(snapshot)
    if isinstance(queue, StoredQueue):
        spot_pools = [(site.name, pool.name) for site, pool in pools.all if pool.purchase == "spot"]
        bulk, rest = queue.in_bulk(spot_pools, watts=_counts_watts(snapshot))
        single, spot_bookings = _split_off_spot(pools, rest)
        return [*bulk, *single], spot_bookings
    if _counts_watts(snapshot):  # The queue's own holds need not tell a job's watts.
        holds: Sequence[Hold] = [one.hold for one in queue.bookings() if one.hold]
    else:
        holds = queue.holds()
    if not fallback.has_spot(snapshot) or not any(fallback.is_spot(pools, hold.site, hold.pool) for hold in holds):
        return holds, []
    return _split_off_spot(pools, queue.bookings())


def _counts_watts(snapshot: PlanningSnapshot) -> bool:
    return bool(snapshot.power_limits) or any(site.demand_charges or site.max_kw for site in snapshot.fleet.sites)


def _split_off_spot(pools: PoolIndex, waiting: Sequence[Booking]) -> tuple[list[Hold], list[Booking]]:
    spot_bookings = [booking for booking in waiting if fallback.chose_spot(pools, booking)]
    others = [each for each in waiting if not fallback.chose_spot(pools, each)]
    return [each.hold for each in others if each.hold], spot_bookings


def _among_neighbours(
    full: Schedule, planned: PlannedJob, holds: Sequence[Hold | BulkHolds], queue: StoredQueue
) -> list[Decision] | None:
    """Place a job on time without reading the whole queue, if moving the jobs that block one candidate is enough."""
    if planned.at_once:
        return None
    candidates = ScheduleRepair(full).least_blocked(planned, _NEAR_CANDIDATES)
    return next(
        filter(None, (_move_neighbours(full.pools, planned, candidate, holds, queue) for candidate in candidates)), None
    )


def _move_neighbours(
    pools: PoolIndex, planned: PlannedJob, candidate: Candidate, holds: Sequence[Hold | BulkHolds], queue: StoredQueue
) -> list[Decision] | None:
    near = [
        each for each in queue.overlapping(pools.placement(planned, candidate)) if not fallback.chose_spot(pools, each)
    ]
    planned_jobs = [pools.prepare(each.job) for each in near]
    schedule = Schedule(pools, [planned, *planned_jobs])
    removed = (hold_of(each.job, each.placement, -1) for each in near if each.placement)
    schedule.timeline.add([*holds, *removed], waiting=True)
    booked = schedule.restore(planned_jobs, near)
    if len(schedule.assigned) < len(planned_jobs) or not ScheduleRepair(schedule).fit_at(planned, candidate):
        return None
    note = f"moved to make room for {planned.job.id}"
    moved = [other for other in planned_jobs if schedule.assigned.get(other) != booked[other]]
    return [explain(schedule, planned), *(explain(schedule, other, booked[other], note) for other in moved)]


def _settled(
    adviser: SpotAdviser, booked: dict[PlannedJob, Candidate | None], earlier: Plan
) -> dict[PlannedJob, Decision]:
    """The earlier decisions that are still valid with the present holds. Spot use and splits are decided again."""
    schedule, before = adviser.schedule, {made.job_id: made for made in earlier.decisions}
    return {
        planned: replace(made, placement=schedule.pools.placement(planned, candidate))
        for planned, candidate in schedule.assigned.items()
        if candidate == booked[planned]
        and (made := before[planned.job.id]).on_time
        and planned.timeliness(candidate) is Timeliness.ON_TIME
        and not (adviser.may_use_spot(planned.job) or segments.limits_ahead(schedule.pools, planned.job))
    }


def _offer_spot(adviser: SpotAdviser, movable: list[PlannedJob]) -> dict[PlannedJob, SpotBooking]:
    """Book the jobs for which spot is worth considering. The others stay where they are."""
    schedule, found = adviser.schedule, {}
    for planned in _by_urgency(schedule, [planned for planned in movable if adviser.may_use_spot(planned.job)]):
        old = schedule.assigned[planned]
        schedule.put(planned, None)
        if booked := consider(adviser, planned, schedule.choices(planned)):
            found[planned] = booked
        else:
            schedule.put(planned, old)
    return found


def _others_may_help(schedule: Schedule, planned: PlannedJob, candidate: Candidate | None) -> bool:
    """Whether moving waiting jobs, or splitting this one, might beat `candidate`, its best in free capacity."""
    if planned.timeliness(candidate) is not Timeliness.ON_TIME:
        return bool(segments.limits_ahead(schedule.pools, planned.job)) or planned.timeliness(candidate) < _at_best(
            schedule, planned
        )
    if candidate is None or not (_may_push_in(schedule, planned) or _is_crowded_out(schedule, planned, candidate)):
        return False
    return CapacityTimeline(schedule.pools).earliest(planned, candidate.start - 1, planned.deadline) is not None


def _is_crowded_out(schedule: Schedule, planned: PlannedJob, candidate: Candidate) -> bool:
    return (
        schedule.is_held_back(planned, candidate) and schedule.timeline.earliest(planned, candidate.start - 1) is None
    )


def _may_push_in(schedule: Schedule, planned: PlannedJob) -> bool:
    """While every job runs at once, none waits by choice, and so none is to be moved aside."""
    return bool(planned.at_once) and not schedule.pools.snapshot.at_once


def _expedite(schedule: Schedule, planned_jobs: list[PlannedJob]) -> None:
    """Bring forward the jobs that are to run at once, in the order of their starts, so that each leaves no gap."""
    expedited = [
        planned
        for planned in planned_jobs
        if planned.at_once
        and schedule.timeliness(planned) is Timeliness.ON_TIME
        and not schedule.is_frozen(schedule.assigned[planned])
    ]
    if expedited:
        repair = ScheduleRepair(schedule)
        for planned in sorted(expedited, key=lambda planned: (-planned.job.priority, schedule.assigned[planned].start)):
            repair.expedite(planned, by_force=_may_push_in(schedule, planned))


def _at_best(schedule: Schedule, planned: PlannedJob) -> Timeliness:
    """The best timeliness that moving the waiting jobs could give this job."""
    timeline = CapacityTimeline(schedule.pools)
    candidate = timeline.earliest(planned, schedule.last_start(planned), planned.deadline)
    return planned.timeliness(candidate or timeline.earliest(planned, planned.deadline - planned.run))


def _by_urgency(schedule: Schedule, planned_jobs: list[PlannedJob]) -> list[PlannedJob]:
    return sorted(planned_jobs, key=lambda planned: (-planned.job.priority, schedule.last_start(planned)))


def _repair(schedule: Schedule, planned_jobs: list[PlannedJob]) -> None:
    """Place each unassigned job, and find a better candidate for each job that is not on time."""
    repair = ScheduleRepair(schedule)
    for planned in _by_urgency(schedule, [r for r in planned_jobs if schedule.timeliness(r) is not Timeliness.ON_TIME]):
        old = schedule.assigned.get(planned)
        schedule.put(planned, None)
        repair.place(planned)
        if old and schedule.is_frozen(old) and schedule.timeliness(planned) <= planned.timeliness(old):
            new = schedule.assigned.get(planned)
            schedule.put(planned, None)
            schedule.put(planned, old if schedule.timeline.fits(planned, old) else new)
    if schedule.replanned:  # Otherwise this and `improve` could undo each other's moves, round after round.
        return
    for planned in _by_urgency(
        schedule, [r for r in planned_jobs if r in schedule.assigned and r.is_exposed(schedule.assigned[r])]
    ):
        repair.protect(planned)
