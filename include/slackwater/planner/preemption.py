"""Pause running interruptible jobs, so that a job that would be late, or one of a higher priority, gets their GPUs."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from slackwater.common.times import format_instant, to_epoch
from slackwater.planner.capacity import CapacityTimeline
from slackwater.planner.model import Booking, Hold, Stop, hold_of
from slackwater.planner.planned_job import Candidate, PlannedJob, PoolIndex, Timeliness
from slackwater.planner.power import hold_watts
from slackwater.planner.repair import ScheduleRepair
from slackwater.planner.schedule import Schedule
from slackwater.planner.spot.fallback import time_to_stop

_MAX_RESCUES = 20
"""The most waiting jobs for which one round tries to preempt others."""
_SECOND = timedelta(seconds=1)


class PreemptibleJob(NamedTuple):
    """A running job that may be preempted."""

    hold: Hold
    watts: int
    rest: PlannedJob
    """The work that would remain, as a job to be planned."""

    @property
    def slack(self) -> int:
        return self.rest.deadline - self.rest.first - self.rest.run


def preemptible_jobs(pools: PoolIndex, running: Sequence[Booking]) -> list[PreemptibleJob]:
    snapshot, found = pools.snapshot, []
    for job, at in ((each.job, each.placement) for each in running):
        if at and job.interruptible and (watts := hold_watts(snapshot, hold_of(job, at))):
            deadline = job.deadline - time_to_stop(snapshot) - job.loss_on_preemption
            rest = replace(job, duration=max(job.duration, _SECOND), deadline=deadline, not_before=snapshot.now)
            found.append(PreemptibleJob(hold_of(job, at), watts, pools.prepare(rest)))
    return found


class Preemptor:
    """Chooses preemption victims. Each one's remaining work is planned, so that no two count on the same capacity."""

    def __init__(self, schedule: Schedule, victims: Sequence[PreemptibleJob]) -> None:
        self.schedule, self.repair, self._victims = schedule, ScheduleRepair(schedule), victims
        self.stopped: dict[PlannedJob, tuple[PreemptibleJob, str]] = {}

    @property
    def running(self) -> list[PreemptibleJob]:
        return [victim for victim in self._victims if victim.rest not in self.stopped]

    def stops(self) -> list[Stop]:
        """The stops chosen so far, the most urgent first."""
        ordered = sorted(self.stopped.values(), key=lambda pair: (-pair[0].rest.job.priority, pair[0].slack))
        return [Stop(victim.rest.job.id, f"{why} {self._outlook(victim.rest)}") for victim, why in ordered]

    def resume(self, victim: PreemptibleJob) -> None:
        self.schedule.put(victim.rest, None)
        self.repair.release(replace(victim.hold, count=-1))

    def rescue(self, waiting: Sequence[PlannedJob], ahead: timedelta) -> None:
        """Preempt for the `waiting` jobs, given most urgent first, that could start within `ahead`."""
        schedule = self.schedule
        soon = to_epoch(schedule.pools.snapshot.now + ahead)
        in_need = [one for one in waiting if one.first <= soon and self._possible_victims(one)]
        if not in_need:
            return
        emptied = CapacityTimeline(schedule.pools)
        emptied.add(replace(victim.hold, count=-1) for victim in self._victims)
        for planned in in_need[:_MAX_RESCUES]:
            first = emptied.earliest(planned, min(schedule.last_start(planned), soon), planned.deadline)
            if first and (first.start < schedule.assigned[planned].start if planned in schedule.assigned else True):
                self._preempt_for(planned)

    def _possible_victims(self, planned: PlannedJob) -> list[PreemptibleJob]:
        """The running jobs that this one may preempt, the lowest priority first and then the most slack.

        A late job may preempt any. One that is only short of its margin may preempt lower priorities.
        """
        candidate = self.schedule.assigned.get(planned)
        late = planned.timeliness(candidate) is not Timeliness.ON_TIME
        if candidate and not late and not planned.is_exposed(candidate):
            return []
        possible = [
            victim
            for victim in self.running
            if (victim.hold.site in planned.job.sites or (planned.job.team and victim.hold.team == planned.job.team))
            and (late or victim.rest.job.priority < planned.job.priority)
        ]
        return sorted(possible, key=lambda victim: (victim.rest.job.priority, -victim.slack))

    def _preempt_for(self, planned: PlannedJob) -> None:
        """First try preemptions that make no job late. Failing that, a late job may make lower priorities late."""
        late = self.schedule.timeliness(planned) < Timeliness.TIGHT
        for outrank in (False, True)[: 1 + late]:
            possible = self._possible_victims(planned)
            while possible:
                before = dict(self.schedule.assigned)
                removed = self._release_for(planned, possible)
                fitted = planned in self.schedule.assigned
                stuck = next((one for one in removed if not (fitted and self._resettle(one, planned, outrank))), None)
                if stuck is None and fitted:
                    why = f"Stop so that job {planned.job.id} can be on time."
                    self.stopped |= {victim.rest: (victim, why) for victim in removed}
                    return
                for victim in removed:
                    self.resume(victim)
                self._put_back(before)
                possible = [victim for victim in possible if victim is not stuck] if stuck and fitted else []

    def _resettle(self, victim: PreemptibleJob, planned: PlannedJob, outrank: bool) -> bool:
        if self.repair.fit_in(victim.rest):
            return True
        if gives_way := outrank and victim.rest.job.priority < planned.job.priority:
            self.schedule.put(victim.rest, self.schedule.timeline.earliest(victim.rest))
        return gives_way

    def _release_for(self, planned: PlannedJob, possible: Sequence[PreemptibleJob]) -> list[PreemptibleJob]:
        """Release running jobs one by one, until this job is on time and earlier. Returns those that must stop."""
        schedule, removed, was = self.schedule, [], self.schedule.assigned.get(planned)
        before = was.start if was and planned.timeliness(was) is Timeliness.ON_TIME else None
        for victim in possible:
            self.repair.release(victim.hold)
            removed.append(victim)
            schedule.put(planned, None)
            if self.repair.fit_in(planned):
                self.repair.expedite(planned, by_force=True)
                if before is None or schedule.assigned[planned].start < before:
                    return [each for each in reversed(removed) if not self._may_stay(each, planned)]
        schedule.put(planned, None)
        return removed

    def _may_stay(self, victim: PreemptibleJob, planned: PlannedJob) -> bool:
        """Put a running job back, if the waiting one still fits."""
        schedule = self.schedule
        candidate = schedule.assigned[planned]
        schedule.put(planned, None)
        self.resume(victim)
        if not (stays := schedule.timeline.fits(planned, candidate)):
            self.repair.release(victim.hold)
        schedule.put(planned, candidate)
        return stays

    def _put_back(self, candidates: dict[PlannedJob, Candidate]) -> None:
        for planned in dict.fromkeys([*self.schedule.assigned, *candidates]):
            if self.schedule.assigned.get(planned) != candidates.get(planned):
                self.schedule.put(planned, candidates.get(planned))

    def _outlook(self, rest: PlannedJob) -> str:
        candidate = self.schedule.assigned.get(rest)
        if candidate is None or rest.timeliness(candidate) is not Timeliness.ON_TIME:
            return "That outranks its deadline, which it may now miss."
        at = self.schedule.pools.placement(rest, candidate)
        return f"It should resume on {at.site}/{at.pool} at {format_instant(at.start)}, and be on time."
