"""Split an interruptible job around power limits, where no unbroken run is on time.

Only its first segment is booked, as a placement shorter than the job. It is stopped there, and admitted again.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from slackwater.common.times import format_instant, from_epoch, parse_duration, to_epoch
from slackwater.planner.model import Decision, Job, PowerLimit
from slackwater.planner.planned_job import PlannedJob, PoolIndex, Timeliness, seconds
from slackwater.planner.power import describe
from slackwater.planner.repair import ScheduleRepair
from slackwater.planner.schedule import Schedule
from slackwater.planner.spot.fallback import has_steady, time_to_stop

_SHARES = (1, 0.75, 0.5, 0.25)
"""Segment lengths to try, as shares of the time before the limit. The longest that fits leaves the most slack."""
_MAX_TRIES = 200
"""The most segment lengths that one admission or round tries."""


class Segment(NamedTuple):
    """The part of a job that runs before a power limit."""

    planned: PlannedJob
    limit: PowerLimit


def limits_ahead(pools: PoolIndex, job: Job) -> list[PowerLimit]:
    """The next limit at each of its sites that the job could be split around."""
    if not (pools.snapshot.power_limits and job.interruptible and job.starts_pod and has_steady(pools, job)):
        return []
    first = max(job.earliest, pools.snapshot.now)
    ahead = [one for one in pools.snapshot.power_limits if one.site in job.sites and first < one.start < job.deadline]
    return list({one.site: one for one in sorted(ahead, key=lambda one: one.start, reverse=True)}.values())


def split_late_jobs(schedule: Schedule, planned_jobs: Sequence[PlannedJob]) -> dict[PlannedJob, Segment]:
    """Split the jobs that would be late, and return each one's first segment. Its segments are assigned instead."""
    if not schedule.pools.snapshot.power_limits:
        return {}
    splitter, found = _Splitter(schedule), {}
    for planned in sorted(planned_jobs, key=lambda planned: (-planned.job.priority, schedule.last_start(planned))):
        if schedule.timeliness(planned) < Timeliness.TIGHT and limits_ahead(schedule.pools, planned.job):
            old = schedule.assigned.get(planned)
            schedule.put(planned, None)
            if segment := splitter.split(planned):
                found[planned] = segment
            else:
                fits = old and schedule.timeline.fits(planned, old)
                schedule.put(planned, old if fits else schedule.timeline.earliest(planned))
    return found


def decision(schedule: Schedule, segment: Segment) -> Decision:
    at = schedule.pools.placement(segment.planned, schedule.assigned[segment.planned])
    when = "Run now" if at.start <= schedule.pools.snapshot.now else f"Wait until {format_instant(at.start)} and run"
    reason = (
        f"{when} on {at.site}/{at.pool}, pause by {format_instant(at.end)}, and finish later: no unbroken run is on "
        f"time under {describe(segment.limit)}."
    )
    return Decision(segment.planned.job.id, at, True, reason)


class _Splitter:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._pools, self._repair, self._tries = (
            schedule,
            schedule.pools,
            ScheduleRepair(schedule),
            _MAX_TRIES,
        )

    def split(self, planned: PlannedJob) -> Segment | None:
        """Assign all the segments of a job and return the first, or assign none."""
        for limit in limits_ahead(self._pools, planned.job):
            for held in self._lengths(planned, limit):
                self._tries -= 1
                parts = self._parts(planned.job, limit, held) if self._tries >= 0 else None
                if parts and self._repair.fit_in(parts[0]):
                    segment, rest = parts
                    if self._repair.fit_in(rest) or self.split(rest):
                        return Segment(segment, limit)
                    self._schedule.put(segment, None)
                    break
        return None

    def _until(self, limit: PowerLimit) -> int:
        """The start of the first slot that the limit touches."""
        timeline = self._schedule.timeline
        return timeline.origin + timeline.slot * timeline.slot_of(to_epoch(limit.start))

    def _lengths(self, planned: PlannedJob, limit: PowerLimit) -> list[int]:
        """Segment lengths to try, longest first: shares of the time available, and the gaps between limits."""
        timeline, until = self._schedule.timeline, self._until(limit)
        ends = (to_epoch(one.end) for one in self._pools.snapshot.power_limits if one.site == limit.site)
        starts = (timeline.origin + timeline.slot * timeline.end_slot(end) for end in ends)
        gaps = {until - start for start in starts if planned.first < start < until}
        return sorted(gaps | {int((until - planned.first) * share) for share in _SHARES}, reverse=True)

    def _parts(self, job: Job, limit: PowerLimit, held: int) -> tuple[PlannedJob, PlannedJob] | None:
        """A segment that is held for this long before the limit, and the rest. None unless both have work to do."""
        pools = self._pools
        here = replace(job, sites=(limit.site,), retry_after=None, stage=None, deadline=from_epoch(self._until(limit)))
        whole, startup = pools.prepare(here), seconds(job.startup)
        if not has_steady(pools, here):
            return None
        works = {pool: max(whole.run_in(pool) - startup, 1) for pool in whole.holds}
        part = min(max((held - whole.holds[pool] + work) / work for pool, work in works.items()), 1)
        length = timedelta(seconds=int(job.duration.total_seconds() * part + 1e-6))
        # It is told to stop well ahead of its end, and may not have saved the last of its work.
        fastest = max([1, *(speed for _, speed in job.speeds)])
        done = length - 2 * time_to_stop(pools.snapshot) * fastest - job.loss_on_preemption
        if not timedelta(0) < done < job.duration:
            return None
        rest = replace(job, duration=parse_duration(job.duration - done), not_before=limit.start, data_at=limit.site)
        return pools.prepare(replace(here, duration=length)), pools.prepare(rest)
