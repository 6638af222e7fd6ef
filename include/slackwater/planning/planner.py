"""Admit one job, or improve the plan of all waiting jobs together. docs/planning.md describes the method."""

from collections.abc import Sequence
from datetime import timedelta

from slackwater.planning.board import Board
from slackwater.planning.explain import bare, explain
from slackwater.planning.improve import improve
from slackwater.planning.model import Booking, Decision, Hold, Job, Plan, Queue, Situation
from slackwater.planning.prices import REACH
from slackwater.planning.repair import Repair
from slackwater.planning.request import Pools, Request, Spot, Standing, held_seconds
from slackwater.planning.schedule import Schedule
from slackwater.times import to_epoch

__all__ = ["admit", "fits", "hold_time", "replan"]


def admit(situation: Situation, job: Job, queue: Queue, *, reasons: bool = True) -> list[Decision]:
    """The decision for a job that is not yet in `queue`, then one for each waiting job that had to move for it."""
    pools = Pools(situation)
    request = pools.request(job)
    schedule = Schedule(pools, [request])
    schedule.board.add(queue.holds(), waiting=True)
    spot = schedule.best(request, schedule.choices(request)) or schedule.board.earliest(request)
    if request.standing(spot) is Standing.ON_TIME or request.standing(spot) >= _at_best(schedule, request):
        schedule.put(request, spot)
        return [explain(schedule, request) if reasons else bare(schedule, request)]

    waiting = queue.bookings()
    requests = [pools.request(booking.job) for booking in waiting]
    schedule = Schedule(pools, [request, *requests])
    booked = _restore(schedule, requests, waiting)
    _repair(schedule, [other for other in requests if other not in schedule.spots])
    repaired = dict(schedule.spots)
    Repair(schedule).place(request)
    decisions = [explain(schedule, request)]
    for other, booking in zip(requests, waiting, strict=True):
        if bare(schedule, other).placement != booking.placement:
            note = f"moved to make room for {job.id}" if schedule.spots.get(other) != repaired.get(other) else None
            decisions.append(explain(schedule, other, booked[other], note))
    return decisions


def replan(
    situation: Situation, waiting: Sequence[Booking], arrivals: Sequence[Job] = (), *, reasons: bool = True
) -> Plan:
    """Repair and improve the plan. `arrivals` are the last week's jobs, from which coming load is foreseen.

    Without `reasons`, decisions carry only the placement and whether it is on time.
    """
    pools = Pools(situation)
    requests = [pools.request(booking.job) for booking in waiting]
    schedule = Schedule(pools, requests, REACH if arrivals else 0)
    booked = _restore(schedule, requests, waiting)
    _repair(schedule, requests)
    movable = [
        request
        for request in requests
        if schedule.standing(request) is Standing.ON_TIME and not schedule.is_frozen(schedule.spots[request])
    ]
    memory = improve(schedule, movable, arrivals, reasons)
    if not reasons:
        return Plan([bare(schedule, request) for request in requests], memory)
    return Plan([explain(schedule, request, booked[request]) for request in requests], memory)


def fits(situation: Situation, waiting: Sequence[Booking]) -> bool:
    """Whether these placements keep within capacity, limits, maintenance and quotas, beside the running jobs."""
    pools = Pools(situation)
    board = Board(pools)
    placed = [(booking.job, booking.placement) for booking in waiting if booking.placement]
    board.add((Hold(at.site, at.pool, at.start, at.end, job.gpus, job.team) for job, at in placed), waiting=True)
    for job, at in placed:
        pool, start = pools.number.get((at.site, at.pool)), to_epoch(at.start)
        if pool is None or not pools.all[pool][1].fits(job.gpus):
            return False
        if not board.has_room(
            pool, job.gpus, job.team, board.span(start, max(to_epoch(at.end) - start, 1)), taken=True
        ):
            return False
    return True


def hold_time(situation: Situation, job: Job, site: str, pool: str) -> timedelta:
    """How long a job's GPUs are held there: its run, and its margins."""
    found = situation.fleet.find(site, pool)
    return timedelta(seconds=held_seconds(situation, job, site != job.home, found is not None and found[1].grows))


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
