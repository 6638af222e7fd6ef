"""Pause running interruptible jobs, so that a job that would be late, or one of a higher priority, gets their GPUs."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from slackwater.common.times import format_instant, to_epoch
from slackwater.planner.capacity import CapacityTimeline
from slackwater.planner.model import Booking, Hold, Stop
from slackwater.planner.power import hold_watts
from slackwater.planner.repair import Repair
from slackwater.planner.request import Candidate, PlannedJob, Pools, Timeliness
from slackwater.planner.schedule import Schedule
from slackwater.planner.spot.fallback import hold_of, time_to_stop

_MAX_RESCUES = 20
"""For how many waiting jobs one round tries to make room."""
_SECOND = timedelta(seconds=1)


class Runner(NamedTuple):
    """A running job that may be stopped."""

    hold: Hold
    watts: int
    rest: PlannedJob
    """What would then be left of it."""

    @property
    def slack(self) -> int:
        return self.rest.deadline - self.rest.first - self.rest.run


def runners_of(pools: Pools, running: Sequence[Booking]) -> list[Runner]:
    snapshot, found = pools.snapshot, []
    for job, at in ((each.job, each.placement) for each in running):
        if at and job.interruptible and (watts := hold_watts(snapshot, hold_of(job, at))):
            deadline = job.deadline - time_to_stop(snapshot) - job.loss_on_preemption
            rest = replace(job, duration=max(job.duration, _SECOND), deadline=deadline, not_before=snapshot.now)
            found.append(Runner(hold_of(job, at), watts, pools.request(rest)))
    return found


class Preemptor:
    """What is left of each job that is stopped takes its place on the plan, so that no two count on the same room."""

    def __init__(self, schedule: Schedule, runners: Sequence[Runner]) -> None:
        self.schedule, self.repair, self._runners = schedule, Repair(schedule), runners
        self.stopped: dict[PlannedJob, tuple[Runner, str]] = {}

    @property
    def running(self) -> list[Runner]:
        return [runner for runner in self._runners if runner.rest not in self.stopped]

    def stops(self) -> list[Stop]:
        """The most urgent first."""
        ordered = sorted(self.stopped.values(), key=lambda pair: (-pair[0].rest.job.priority, pair[0].slack))
        return [Stop(runner.rest.job.id, f"{why} {self._outlook(runner.rest)}") for runner, why in ordered]

    def resume(self, runner: Runner) -> None:
        self.schedule.put(runner.rest, None)
        self.repair.release(replace(runner.hold, count=-1))

    def rescue(self, waiting: Sequence[PlannedJob], ahead: timedelta) -> None:
        """For the jobs that could start within `ahead`, the most urgent first."""
        schedule = self.schedule
        soon = to_epoch(schedule.pools.snapshot.now + ahead)
        in_need = [one for one in waiting if one.first <= soon and self._able(one)]
        if not in_need:
            return
        emptied = CapacityTimeline(schedule.pools)
        emptied.add(replace(runner.hold, count=-1) for runner in self._runners)
        for request in in_need[:_MAX_RESCUES]:
            first = emptied.earliest(request, min(schedule.last_start(request), soon), request.deadline)
            if first and (first.start < schedule.spots[request].start if request in schedule.spots else True):
                self._make_room(request)

    def _able(self, request: PlannedJob) -> list[Runner]:
        """Those that may give way to it, the lowest priority first and then the most slack.

        Any may for a job that is late. For one that is only short of its margin, those of a lower priority may.
        """
        spot = self.schedule.spots.get(request)
        late = request.standing(spot) is not Timeliness.ON_TIME
        if spot and not late and not request.is_exposed(spot):
            return []
        able = [
            runner
            for runner in self.running
            if (runner.hold.site in request.job.sites or (request.job.team and runner.hold.team == request.job.team))
            and (late or runner.rest.job.priority < request.job.priority)
        ]
        return sorted(able, key=lambda runner: (runner.rest.job.priority, -runner.slack))

    def _make_room(self, request: PlannedJob) -> None:
        """Nobody loses if that can be done. Failing that, a job that would be late outranks lower priorities."""
        late = self.schedule.standing(request) < Timeliness.TIGHT
        for outrank in (False, True)[: 1 + late]:
            able = self._able(request)
            while able:
                before = dict(self.schedule.spots)
                lifted = self._lift_for(request, able)
                fitted = request in self.schedule.spots
                stuck = next((one for one in lifted if not (fitted and self._resettle(one, request, outrank))), None)
                if stuck is None and fitted:
                    why = f"Stop so that job {request.job.id} can be on time."
                    self.stopped |= {runner.rest: (runner, why) for runner in lifted}
                    return
                for runner in lifted:
                    self.resume(runner)
                self._put_back(before)
                able = [runner for runner in able if runner is not stuck] if stuck and fitted else []

    def _resettle(self, runner: Runner, request: PlannedJob, outrank: bool) -> bool:
        if self.repair.fit_in(runner.rest):
            return True
        if gives_way := outrank and runner.rest.job.priority < request.job.priority:
            self.schedule.put(runner.rest, self.schedule.timeline.earliest(runner.rest))
        return gives_way

    def _lift_for(self, request: PlannedJob, able: Sequence[Runner]) -> list[Runner]:
        """Take running jobs off the board in turn, until this one is on time and earlier. Its blockers stay off."""
        schedule, lifted, was = self.schedule, [], self.schedule.spots.get(request)
        before = was.start if was and request.standing(was) is Timeliness.ON_TIME else None
        for runner in able:
            self.repair.release(runner.hold)
            lifted.append(runner)
            schedule.put(request, None)
            if self.repair.fit_in(request):
                self.repair.hasten(request, by_force=True)
                if before is None or schedule.spots[request].start < before:
                    return [each for each in reversed(lifted) if not self._may_stay(each, request)]
        schedule.put(request, None)
        return lifted

    def _may_stay(self, runner: Runner, request: PlannedJob) -> bool:
        """Put a running job back, if that leaves the waiting one its room."""
        schedule = self.schedule
        spot = schedule.spots[request]
        schedule.put(request, None)
        self.resume(runner)
        if not (stays := schedule.timeline.fits(request, spot)):
            self.repair.release(runner.hold)
        schedule.put(request, spot)
        return stays

    def _put_back(self, spots: dict[PlannedJob, Candidate]) -> None:
        for request in dict.fromkeys([*self.schedule.spots, *spots]):
            if self.schedule.spots.get(request) != spots.get(request):
                self.schedule.put(request, spots.get(request))

    def _outlook(self, rest: PlannedJob) -> str:
        spot = self.schedule.spots.get(rest)
        if spot is None or rest.standing(spot) is not Timeliness.ON_TIME:
            return "That outranks its deadline, which it may now miss."
        at = self.schedule.pools.placement(rest, spot)
        return f"It should resume on {at.site}/{at.pool} at {format_instant(at.start)}, and be on time."
