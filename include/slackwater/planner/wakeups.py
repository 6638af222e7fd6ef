"""Stagger task wake-ups. Airflow resumes only so many tasks a second, so jobs that start together queue for it.

Each waiting job has a wake-up time, and no span of time has more than Airflow can serve in it. A job's hold covers the
wait for its wake-up, so a plan that is on time is also woken on time. docs/design/planning.md describes the method.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from slackwater.common.times import to_epoch
from slackwater.planner.model import Booking, Decision, Job, Placement, Plan, PlanningSnapshot
from slackwater.planner.pipelines.windows import plan_pipelines
from slackwater.planner.planned_job import seconds
from slackwater.planner.planner import hold_time, replan

_MAX_ADMISSIONS = 6
_MAX_PLANS = 3
_SHORTEST_SPAN = 10


@dataclass(frozen=True, slots=True)
class WakeupRate:
    """How fast Airflow is assumed to resume deferred tasks."""

    each: float
    """The seconds from one resumed task to the next, while others queue."""
    margin: int
    """The policy's `margins.resume`, in seconds."""
    beyond: int = 0
    """The seconds by which a task takes longer than that to resume."""


class WakeupSchedule:
    """The booked wake-ups, in buckets of half the margin, so that two adjacent buckets are served within it."""

    def __init__(self, rate: WakeupRate, now: int, taken: Iterable[tuple[int, int]] = ()) -> None:
        """`taken` has instants, each with its number of wake-ups. Those that are overdue come first."""
        self._now = now
        self._span = max(rate.margin // 2, math.ceil(rate.each), _SHORTEST_SPAN)
        self._size = int(self._span / rate.each)
        self._taken: Counter[int] = Counter()
        for at, count in taken:
            self.take(at, count)

    def first_free(self, start: int) -> int:
        """The first free wake-up time at or after `start`."""
        first = span = max(start, self._now) // self._span
        while self._taken[span] >= self._size:
            span += 1
        return start if span == first else span * self._span

    def last_free(self, end: int) -> int:
        """The last free wake-up time at or before `end`, which may be in the past."""
        span = end // self._span
        while self._taken[span] >= self._size:
            span -= 1
        return min(end, (span + 1) * self._span - 1)

    def take(self, at: int, count: int = 1) -> None:
        span = max(at, self._now) // self._span
        while count:
            share = min(count, self._size - self._taken[span])
            self._taken[span] += share
            count, span = count - share, span + 1


def without_stagger(job: Job) -> Job:
    """The job with no stagger, and no margin beyond the policy's."""
    return replace(job, stagger_seconds=0, queue_seconds=0)


def wakeup_time(job: Job, at: Placement) -> int:
    return to_epoch(at.start) + job.stagger_seconds


def latest_wakeup(snapshot: PlanningSnapshot, job: Job, at: Placement) -> int:
    """The latest that the job can be woken, and still keep the policy's margins."""
    return to_epoch(job.latest_end) - seconds(hold_time(snapshot, job, at.site, at.pool)) + job.queue_seconds


def assign_wakeup(
    snapshot: PlanningSnapshot,
    job: Job,
    made: list[Decision],
    rate: WakeupRate,
    wakeups: WakeupSchedule,
    admit: Callable[[Job], list[Decision]],
    push_in: Callable[[int, int], int | None],
) -> tuple[Job, list[Decision]]:
    """Give a wake-up time to a job for which `admit` has `made` these decisions, admitting it again if need be.

    When no time between two instants is free, `push_in` is asked to take one from another job.
    """
    for _ in range(_MAX_ADMISSIONS):
        at = made[0].placement
        if at is None or at.start <= snapshot.now:  # Its task is awake, and goes straight on.
            return job, made
        start, last = to_epoch(at.start), latest_wakeup(snapshot, job, at)
        wakeup, slack = wakeups.first_free(start), last - max(to_epoch(snapshot.now), to_epoch(job.earliest))
        needs = wakeup - start + rate.beyond
        if not made[0].on_time or needs <= job.queue_seconds:
            break
        if start + needs <= last:
            wanted = needs
        elif (wanted := min(last - wakeups.last_free(last - rate.beyond), slack)) <= job.queue_seconds:
            if job.queue_seconds < slack:
                wanted = min(needs, slack)
            elif (taken := push_in(start, last - rate.beyond)) is not None:
                return replace(job, stagger_seconds=taken - start), made
            else:
                wanted = needs
        job, shorter = replace(job, queue_seconds=wanted), job
        longer = _stretched(snapshot, shorter, job, at)
        made = [replace(made[0], placement=longer), *made[1:]] if longer else admit(job)
    at = made[0].placement
    if at is None:
        return job, made
    job = replace(job, stagger_seconds=wakeups.first_free(to_epoch(at.start)) - to_epoch(at.start))
    return job, [_warned(snapshot, job, made[0], rate), *made[1:]]


def _stretched(snapshot: PlanningSnapshot, shorter: Job, job: Job, at: Placement) -> Placement | None:
    """The placement with the job's longer hold, if that is on time and takes no further slot: it then needs no plan."""
    found, slot = snapshot.fleet.find(at.site, at.pool), seconds(snapshot.policy.slot)
    was, end = (at.start + hold_time(snapshot, each, at.site, at.pool) for each in (shorter, job))
    if found is None or found[1].purchase == "spot" or at.end != was or end > job.latest_end:
        return None
    return replace(at, end=end) if math.ceil(to_epoch(end) / slot) == math.ceil(to_epoch(was) / slot) else None


def postpone_wakeup(
    snapshot: PlanningSnapshot,
    waiting: Iterable[Booking],
    rate: WakeupRate,
    wakeups: WakeupSchedule,
    first: int,
    last: int,
) -> tuple[int, Job] | None:
    """Postpone the job with most slack of those woken from `first` to `last`. Returns the freed time and the job."""
    there = [(one.job, at) for one in waiting if (at := one.placement) and first <= wakeup_time(one.job, at) <= last]
    if not there:
        return None
    job, at = max(there, key=lambda pair: latest_wakeup(snapshot, *pair))
    start = to_epoch(at.start)
    if (later := wakeups.first_free(start)) + rate.beyond > latest_wakeup(snapshot, job, at):
        return None
    return wakeup_time(job, at), replace(job, stagger_seconds=later - start)


def assign_wakeups(snapshot: PlanningSnapshot, waiting: Sequence[Booking], rate: WakeupRate) -> list[Booking]:
    """Assign all wake-up times anew, least slack first, which is on time if any order is."""
    wakeups, staggered = WakeupSchedule(rate, to_epoch(snapshot.now)), {}
    placed = [(one.job, one.placement) for one in waiting if one.placement]
    for job, at in sorted(placed, key=lambda pair: (latest_wakeup(snapshot, *pair), pair[0].queue_seconds, pair[0].id)):
        wakeups.take(wakeup := wakeups.first_free(to_epoch(at.start)))
        stagger = wakeup - to_epoch(at.start)
        staggered[job.id] = job if stagger == job.stagger_seconds else replace(job, stagger_seconds=stagger)
    return [Booking(staggered.get(one.job.id, one.job), one.placement) for one in waiting]


def replan_with_wakeups(
    snapshot: PlanningSnapshot, waiting: Sequence[Booking], arrivals: Sequence[Job], rate: WakeupRate | None
) -> tuple[Plan, list[Job]]:
    """Replan while holds are too short for their wake-ups. Returns the plan with fewest jobs at risk, and its jobs."""
    waiting = plan_pipelines(snapshot, waiting).bookings
    if rate is None:
        return replan(snapshot, waiting, arrivals), [one.job for one in waiting]
    tried, waiting = [], [_shortened(snapshot, one, rate) for one in waiting]
    plan: Plan | None = None
    for _ in range(_MAX_PLANS):
        plan = replan(snapshot, waiting, arrivals, earlier=plan)
        planned = [Booking(one.job, made.placement) for one, made in zip(waiting, plan.decisions, strict=True)]
        planned = assign_wakeups(snapshot, planned, rate)
        decisions = [_warned(snapshot, one.job, made, rate) for one, made in zip(planned, plan.decisions, strict=True)]
        tried.append((replace(plan, decisions=decisions), [one.job for one in planned]))
        waiting = [_lengthened(snapshot, one, rate) for one in planned]
        if waiting == planned:
            break
    return min(reversed(tried), key=lambda each: sum(not made.on_time for made in each[0].decisions))


def _wait_left(snapshot: PlanningSnapshot, job: Job, at: Placement) -> int:
    return wakeup_time(job, at) - to_epoch(max(at.start, snapshot.now))


def _shortened(snapshot: PlanningSnapshot, one: Booking, rate: WakeupRate) -> Booking:
    """The planner counts a hold that has begun from now, so the wait that is over must come off it."""
    job, at = one.job, one.placement
    if at is None or at.start >= snapshot.now or not job.queue_seconds:
        return one
    left = max(_wait_left(snapshot, job, at), 0) + rate.beyond
    return Booking(replace(job, queue_seconds=min(job.queue_seconds, left)), at)


def _lengthened(snapshot: PlanningSnapshot, one: Booking, rate: WakeupRate) -> Booking:
    """Extend the hold to cover the wake-up, as far as slack allows. A job that is already due stays as it is."""
    job, at = one.job, one.placement
    if at is None or wakeup_time(job, at) <= to_epoch(snapshot.now):
        return one
    if (needs := _wait_left(snapshot, job, at) + rate.beyond) <= job.queue_seconds:
        return one
    slack = latest_wakeup(snapshot, job, at) - to_epoch(max(snapshot.now, job.earliest))
    return Booking(replace(job, queue_seconds=max(job.queue_seconds, min(needs, slack))), at)


def _warned(snapshot: PlanningSnapshot, job: Job, made: Decision, rate: WakeupRate) -> Decision:
    at = made.placement
    if at is None or (wakeup := wakeup_time(job, at)) <= to_epoch(snapshot.now):
        return made
    if not (job.stagger_seconds or rate.beyond) or wakeup + rate.beyond <= latest_wakeup(snapshot, job, at):
        return made
    why = "So many tasks are due before it that Airflow" if job.stagger_seconds else "Airflow has been so slow that it"
    return replace(made, on_time=False, reason=f"{made.reason} {why} may not wake this one in time.")
