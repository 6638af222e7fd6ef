"""Split an interruptible job around power limits, where no unbroken run is on time.

Only its first leg is booked, as a placement that is shorter than the job. It is stopped there, and admitted again.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from slackwater.common.times import format_instant, from_epoch, parse_duration, to_epoch
from slackwater.planner.model import Decision, Job, PowerLimit
from slackwater.planner.power import describe
from slackwater.planner.repair import Repair
from slackwater.planner.request import PlannedJob, Pools, Timeliness, seconds
from slackwater.planner.schedule import Schedule
from slackwater.planner.spot.fallback import has_steady, time_to_stop

_SHARES = (1, 0.75, 0.5, 0.25)
"""Of the time before the limit. The longest leg that has room leaves the most in hand afterwards."""
_MAX_TRIES = 200
"""For one admission or round."""


class Segment(NamedTuple):
    request: PlannedJob
    limit: PowerLimit


def limits_ahead(pools: Pools, job: Job) -> list[PowerLimit]:
    """The next limit at each of its sites that the job could be split around."""
    if not (pools.snapshot.power_limits and job.interruptible and job.starts_pod and has_steady(pools, job)):
        return []
    first = max(job.earliest, pools.snapshot.now)
    ahead = [one for one in pools.snapshot.power_limits if one.site in job.sites and first < one.start < job.deadline]
    return list({one.site: one for one in sorted(ahead, key=lambda one: one.start, reverse=True)}.values())


def split_late_jobs(schedule: Schedule, requests: Sequence[PlannedJob]) -> dict[PlannedJob, Segment]:
    """Each job that is returned is off the plan, and its legs are on it."""
    if not schedule.pools.snapshot.power_limits:
        return {}
    splitter, found = _Splitter(schedule), {}
    for request in sorted(requests, key=lambda request: (-request.job.priority, schedule.last_start(request))):
        if schedule.standing(request) < Timeliness.TIGHT and limits_ahead(schedule.pools, request.job):
            old = schedule.spots.get(request)
            schedule.put(request, None)
            if leg := splitter.split(request):
                found[request] = leg
            else:
                fits = old and schedule.timeline.fits(request, old)
                schedule.put(request, old if fits else schedule.timeline.earliest(request))
    return found


def decision(schedule: Schedule, leg: Segment) -> Decision:
    at = schedule.pools.placement(leg.request, schedule.spots[leg.request])
    when = "Run now" if at.start <= schedule.pools.snapshot.now else f"Wait until {format_instant(at.start)} and run"
    reason = (
        f"{when} on {at.site}/{at.pool}, pause by {format_instant(at.end)}, and finish later: no unbroken run is on "
        f"time under {describe(leg.limit)}."
    )
    return Decision(leg.request.job.id, at, True, reason)


class _Splitter:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._pools, self._repair, self._tries = schedule, schedule.pools, Repair(schedule), _MAX_TRIES

    def split(self, request: PlannedJob) -> Segment | None:
        """Put all the legs of a job on the plan and return the first, or put none."""
        for limit in limits_ahead(self._pools, request.job):
            for held in self._lengths(request, limit):
                self._tries -= 1
                parts = self._parts(request.job, limit, held) if self._tries >= 0 else None
                if parts and self._repair.fit_in(parts[0]):
                    leg, rest = parts
                    if self._repair.fit_in(rest) or self.split(rest):
                        return Segment(leg, limit)
                    self._schedule.put(leg, None)
                    break
        return None

    def _until(self, limit: PowerLimit) -> int:
        """The start of its first slot."""
        timeline = self._schedule.timeline
        return timeline.origin + timeline.slot * timeline.slot_of(to_epoch(limit.start))

    def _lengths(self, request: PlannedJob, limit: PowerLimit) -> list[int]:
        """The seconds to try for a leg, longest first: shares of the time there is, and the gaps between limits."""
        timeline, until = self._schedule.timeline, self._until(limit)
        ends = (to_epoch(one.end) for one in self._pools.snapshot.power_limits if one.site == limit.site)
        starts = (timeline.origin + timeline.slot * timeline.end_slot(end) for end in ends)
        gaps = {until - start for start in starts if request.first < start < until}
        return sorted(gaps | {int((until - request.first) * share) for share in _SHARES}, reverse=True)

    def _parts(self, job: Job, limit: PowerLimit, held: int) -> tuple[PlannedJob, PlannedJob] | None:
        """A leg that is held for this long before the limit, and the rest. None unless both have work to do."""
        pools = self._pools
        here = replace(job, sites=(limit.site,), retry_after=None, deadline=from_epoch(self._until(limit)))
        whole, startup = pools.request(here), seconds(job.startup)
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
        return pools.request(replace(here, duration=length)), pools.request(rest)
