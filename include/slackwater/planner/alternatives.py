"""What a job could have had instead of its reservation, and what keeps it from that. Nothing here changes a plan.

Every function takes a job whose own reservation has been taken off the timeline.
"""

from copy import copy
from typing import NamedTuple

import numpy as np

from slackwater.common.times import from_epoch, to_epoch
from slackwater.planner.model import Obstacle, PowerLimit
from slackwater.planner.planned_job import Candidate, PlannedJob, Timeliness
from slackwater.planner.power import limit_watts, other_watts, standing_limits
from slackwater.planner.schedule import SOON, TIE, TRIVIAL, TRIVIAL_LATER, Schedule
from slackwater.signals.curve import Floats, Ints

_MOST_TELLING = (Obstacle.POWER_LIMIT, Obstacle.QUOTA, Obstacle.MAINTENANCE, Obstacle.CAPACITY)


class Alternatives(NamedTuple):
    """On-time candidates, compared by score alone."""

    runner_up: Candidate | None = None
    """The best other that is free. Unless it beats the reservation, it does not overlap that."""
    taken: Candidate | None = None
    """The best of all, if that is not free and would be worth a change."""


class Blocker(NamedTuple):
    obstacle: Obstacle
    limit: PowerLimit | None = None


def alternatives(schedule: Schedule, planned: PlannedJob, chosen: Candidate) -> Alternatives:
    starts = schedule.timeline.starts(planned, schedule.last_start(planned))
    if not len(starts) or schedule.ignores_signals(planned):
        return Alternatives()
    scores = _values_alone(schedule, planned, starts) - schedule.risk(planned, starts)
    row, column = schedule.cell(planned, chosen)
    own = scores[row, column] if column < len(starts) else np.inf
    scores[row, column : column + 1] = np.inf
    scores[planned.held + starts > planned.deadline] = np.inf
    free = np.where(schedule.timeline.feasible(planned, starts, planned.deadline), scores, np.inf)
    is_taken = scores.min() < min(free.min(), own - schedule.min_gain(planned, TRIVIAL))
    if not free.min() + 3 * TIE * planned.run / 3600 < own:
        run = planned.run_in(chosen.pool)
        free[row, slice(*starts.searchsorted([chosen.start - run + 1, chosen.start + run]))] = np.inf
    return Alternatives(_lowest(planned, starts, free), _lowest(planned, starts, scores) if is_taken else None)


def why_left_free(
    schedule: Schedule, planned: PlannedJob, chosen: Candidate, better: Candidate, gain: float
) -> Obstacle:
    """Why the job does not take a free candidate whose score is lower by `gain`."""
    both_later = min(chosen.start, better.start) > schedule.pools.now + SOON
    surplus = gain * planned.run / 3600 - schedule.min_gain(planned, TRIVIAL_LATER if both_later else TRIVIAL)
    if surplus <= 0:
        return Obstacle.SMALL_GAIN
    if schedule.is_frozen(chosen):
        return Obstacle.ABOUT_TO_START
    if planned.timeliness(chosen) is not Timeliness.ON_TIME:  # A stage that has left its window.
        return Obstacle.NEXT_ROUND
    starts = schedule.timeline.starts(planned, max(chosen.start, better.start))

    def extra(values: Floats) -> float:
        return float(values[schedule.cell(planned, better)] - values[schedule.cell(planned, chosen)])

    risk = extra(schedule.risk(planned, starts))
    bare = guarded = risk - gain * planned.run / 3600
    if schedule.headroom.losses:
        guarded = extra(_values_alone(schedule, planned, starts, headroom=True))
    is_priced = schedule.shadow[better.pool, slice(*schedule.timeline.span(better.start, planned.run))].any()
    charges = {
        Obstacle.RISK: risk,
        Obstacle.URGENT_JOBS: guarded - bare,
        Obstacle.OTHER_JOBS: extra(schedule.values(planned, starts)) - guarded if is_priced else 0,
    }
    largest = max(charges, key=charges.__getitem__)
    return largest if charges[largest] > surplus / 2 or sum(charges.values()) >= surplus else Obstacle.NEXT_ROUND


def blocker(schedule: Schedule, planned: PlannedJob, candidate: Candidate) -> Blocker | None:
    """Why the job does not fit there, or None if it does."""
    timeline, job, (site, pool) = schedule.timeline, planned.job, schedule.pools.all[candidate.pool]
    if timeline.fits(planned, candidate):
        return None
    span = timeline.span(candidate.start, planned.holds[candidate.pool])
    start, end = (from_epoch(timeline.origin + timeline.slot * slot) for slot in span)
    if any(window.start < end and start < window.end for window in pool.maintenance):
        return Blocker(Obstacle.MAINTENANCE)
    short = {
        row for row, amount in timeline.draws(job, candidate.pool) if timeline.free[row, slice(*span)].min() < amount
    }
    if timeline.limit_rows.get(site.name) in short:
        snapshot = schedule.pools.snapshot
        limits = [*snapshot.power_limits, *standing_limits(snapshot.fleet, snapshot.now)]
        there = (one for one in limits if one.site == site.name and one.start < end and start < one.end)
        limit = min(there, key=lambda one: one.kw)
        alone = timeline.draw_watts(candidate.pool, job.gpus, job.watts) + other_watts(snapshot, site.name)
        if candidate.pool not in short or alone > limit_watts(limit):  # Otherwise, free GPUs would free the power too.
            return Blocker(Obstacle.POWER_LIMIT, limit)
    if any(row in short for row, _ in timeline.uses(None, job.gpus, job.team)):
        return Blocker(Obstacle.QUOTA)
    return Blocker(Obstacle.CAPACITY)


def why_not_on_time(schedule: Schedule, planned: PlannedJob) -> Blocker:
    """What blocks the job's first and last on-time starts in its pools. Of several causes, the most specific."""
    if not planned.holds:
        return Blocker(Obstacle.HARDWARE)
    end = planned.deadline + planned.grace
    tries = [
        Candidate(pool, start)
        for pool, held in planned.holds.items()
        if planned.first + planned.run_in(pool) <= end
        for start in {planned.first, max(planned.first, end - held)}
    ]
    found = [one for candidate in tries if (one := blocker(schedule, planned, candidate))]
    return min(found, key=lambda one: _MOST_TELLING.index(one.obstacle), default=Blocker(Obstacle.DEADLINE))


def limit_avoided(schedule: Schedule, planned: PlannedJob, chosen: Candidate) -> PowerLimit | None:
    """The first grid event's limit that the job's reservation lies outside of, and under which it would not fit."""
    pools = schedule.pools
    at = pools.placement(planned, chosen)
    for limit in pools.snapshot.power_limits:
        within = at.site == limit.site and at.start < limit.end and limit.start < at.end
        start = max(to_epoch(limit.start), planned.first)
        if not within and start < min(to_epoch(limit.end), planned.deadline):
            there = (Candidate(pool, start) for pool in planned.holds if pools.all[pool][0].name == limit.site)
            if any(blocker(schedule, planned, one) == (Obstacle.POWER_LIMIT, limit) for one in there):
                return limit
    return None


def _values_alone(schedule: Schedule, planned: PlannedJob, starts: Ints, headroom: bool = False) -> Floats:
    """The job's values without shadow prices and, unless asked for, without the price of headroom."""
    alone = copy(schedule)
    alone.shadow = alone.crowding = np.broadcast_to(0.0, schedule.shadow.shape)
    alone.headroom = schedule.headroom if headroom else schedule.headroom._replace(losses={})
    return alone.values(planned, starts)


def _lowest(planned: PlannedJob, starts: Ints, scores: Floats) -> Candidate | None:
    row, column = divmod(int(scores.argmin()), len(starts))
    return Candidate(int(planned.pools[row]), int(starts[column])) if scores[row, column] < np.inf else None
