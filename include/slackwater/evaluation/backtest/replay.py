"""Feed past jobs and signals to the live planner in the order in which they became known."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import numpy as np

from slackwater.billing import rates as pricing
from slackwater.billing.calendar import month_at
from slackwater.billing.meter import Meter, Usage
from slackwater.common.times import from_epoch, parse_duration, to_epoch
from slackwater.config import Fleet, Policy
from slackwater.evaluation.backtest.scenario import Scenario
from slackwater.evaluation.backtest.signals import Recording, ReplayedSignals
from slackwater.evaluation.backtest.spot import Outages
from slackwater.planner.arrivals import LOOKBACK
from slackwater.planner.model import Booking, Decision, Hold, Job, Placement, PlanningSnapshot, PowerLimit, Preemption
from slackwater.planner.planned_job import PoolIndex, run_time
from slackwater.planner.planner import admit, fits, hold_time, preempt, replan, review
from slackwater.planner.risk import REMEMBERED_JOBS, Experience, learn, time_to_go
from slackwater.planner.spot.fallback import hold_of
from slackwater.signals.kinds import SeriesKey

ROUND, SPOT_ROUND = timedelta(minutes=15), timedelta(minutes=5)
"""Planning rounds come at slot boundaries, and no more often than this. The second is for a fleet with spot pools."""
_PREEMPTIONS_SINCE = timedelta(days=7)
_SECOND = timedelta(seconds=1)

Runs = dict[str, list[Placement]]
"""Each job's runs, in order."""


def replay(
    scenario: Scenario, advance: Callable[[int], None] = lambda count: None, recording: Recording | None = None
) -> Runs:
    """Where and when each job ran. One that found no room to finish is left out. `advance` is told of first starts."""
    return _Replay(_with_margins_in_deadlines(scenario), advance, recording).run()


def _with_margins_in_deadlines(scenario: Scenario) -> Scenario:
    """Each job keeps the time in hand that it would live. It holds no GPU for it, as a replay's pods start at once."""
    fleet, policy = scenario.fleet, scenario.policy
    pools, jobs = PoolIndex(PlanningSnapshot(scenario.jobs[0].submitted, fleet, policy, {})), []
    for job in scenario.jobs:
        request = pools.prepare(job)
        margin = max((held - request.run_in(pool) for pool, held in request.holds.items()), default=0)
        slack = max(request.deadline - request.earliest - request.run, 0)
        jobs.append(replace(job, deadline=job.deadline - timedelta(seconds=min(margin, slack))))
    none = dict.fromkeys(("resume", "pod_startup", "node_startup"), timedelta(0))
    batch = policy.batch.model_copy(update={"margins": policy.batch.margins.model_copy(update=none)})
    fleet = fleet.model_copy(update={"transfer_gb_per_minute": math.inf})
    return replace(scenario, jobs=jobs, fleet=fleet, policy=policy.model_copy(update={"batch": batch}))


def weighed_series(fleet: Fleet, policy: Policy) -> list[SeriesKey]:
    """The grid series that can change a plan. The others need no forecast."""
    weights = policy.batch.weights
    keys = {pricing.price_series(site) for site in fleet.sites if weights.cost}
    keys |= {pricing.carbon_series(site, policy) for site in fleet.sites if weights.carbon}
    return sorted(key for key in keys if key)


@dataclass
class _Run:
    job: Job
    """What was left of it when the run began, as the planner knew it."""
    held: Placement
    ends_at: datetime
    """When its work is really done. Only the clock of the replay may look at it."""
    is_leg: bool
    """Whether it is to pause at the end of its hold, for a power limit."""


class _Replay:
    """The ledger of a replay, which is also the planner's `Queue`. Tasks wake and pods start with no delay."""

    def __init__(self, scenario: Scenario, advance: Callable[[int], None], recording: Recording | None) -> None:
        self._fleet, self._policy, self._advance = scenario.fleet, scenario.policy, advance
        keys = weighed_series(self._fleet, self._policy)
        self._foresight, self._outages = ReplayedSignals(scenario, keys, recording), Outages(scenario)
        self._coming = deque(sorted(scenario.jobs, key=lambda job: job.submitted))
        self._work_left = {job.id: job.duration for job in scenario.real_jobs}
        """Like `_Run.ends_at`, it is hidden from every decision."""
        self._experience = {job.id: Experience(job.duration.total_seconds(), 0) for job in scenario.jobs}
        self._ended: deque[Experience] = deque(maxlen=REMEMBERED_JOBS)
        self._risk = learn([])
        self._arrivals: deque[Job] = deque()
        self._preemptions: deque[Preemption] = deque()
        self._waiting: dict[str, Booking] = {}
        self._running: dict[str, _Run] = {}
        self._ran: Runs = {}
        self._memory: str | None = None
        self._limits = scenario.power_limits
        moments = {moment for known_at, limit in self._limits for moment in (known_at, max(known_at, limit.start))}
        self._alarms = deque(sorted(moments))
        """When a power limit becomes known or begins."""
        self._meter = Meter()
        """The runs that have ended, at the sites that have a demand charge."""

    def holds(self) -> list[Hold]:
        return [hold_of(each.job, each.placement) for each in self._waiting.values() if each.placement]

    def bookings(self) -> list[Booking]:
        return list(self._waiting.values())

    def run(self) -> Runs:
        """Goes from one event to the next. At each, runs end, jobs arrive, a round may come, and then runs start."""
        period = self._policy.slot * -(-(SPOT_ROUND if self._outages.pools else ROUND) // self._policy.slot)
        now = next_round = self._coming[0].submitted
        while self._coming or self._is_busy():
            if not self._is_busy():
                first = to_epoch(self._coming[0].submitted)
                next_round = max(next_round, from_epoch(first - first % period.total_seconds()))
            now = max(now, min(next_round, *self._events()))
            freed = self._end_runs(now)
            alarmed = bool(self._alarms) and self._alarms[0] <= now
            while self._alarms and self._alarms[0] <= now:
                self._alarms.popleft()
            self._take_arrivals(now)
            if now >= next_round:
                self._preempt(now)
                self._review(now)
                if self._waiting or (self._coming and self._coming[0].submitted < now + period):
                    self._plan(now)
                next_round = from_epoch(to_epoch(now) - to_epoch(now) % period.total_seconds()) + period
            elif (alarmed and not self._preempt(now) and self._waiting) or (freed and self._any_at_risk()):
                self._plan(now)
            self._start_runs(now)
        return {name: runs for name, runs in self._ran.items() if name not in self._waiting}

    def _is_busy(self) -> bool:
        return bool(self._running) or any(each.placement for each in self._waiting.values())

    def _events(self) -> list[datetime]:
        starts = [each.placement.start for each in self._waiting.values() if each.placement]
        coming = [*([self._coming[0].submitted] if self._coming else []), *([self._alarms[0]] if self._alarms else [])]
        return [*starts, *coming, *map(self._end_of, self._running.values())]

    def _end_of(self, run: _Run) -> datetime:
        """When it is done, must pause or loses its node. One whose node never comes finds out after a second."""
        end = min(run.ends_at, run.held.end) if run.is_leg else run.ends_at
        lost_at = self._outages.ends(replace(run.held, end=end)) if self._outages.pools else None
        return max(lost_at, run.held.start + _SECOND) if lost_at else end

    def _any_at_risk(self) -> bool:
        return any(not each.placement or each.placement.end > each.job.deadline for each in self._waiting.values())

    def _end_runs(self, now: datetime) -> bool:
        """Whether any has ended."""
        ending = [run for run in self._running.values() if self._end_of(run) <= now]
        for run in ending:
            if self._outages.ends(replace(run.held, end=min(run.ends_at, now + _SECOND))):
                self._preemptions.append(Preemption(run.held.site, run.held.pool, now, now - run.held.start))
        rests = [rest for run in ending if (rest := self._end(run, now))]
        if rests and self._known_limits(now):
            self._plan(now)  # As when live, the waiting jobs book the power that is given up.
        for job in rests:
            self._admit(job, now)
        return bool(ending)

    def _end(self, run: _Run, now: datetime) -> Job | None:
        """Returns what is left of the job, if anything."""
        job, at = run.job, replace(run.held, end=now)
        del self._running[job.id]
        if self._outages.ends(at) == at.start:
            return replace(job, not_before=now)
        self._ran[job.id].append(at)
        self._meter.note(self._charged(job, at))
        done = self._done(run, now) if job.interruptible or now >= run.ends_at else timedelta(0)
        self._work_left[job.id] = max(self._work_left[job.id] - done, _SECOND)
        so_far = self._experience[job.id]
        self._experience[job.id] = so_far._replace(real_seconds=so_far.real_seconds + done.total_seconds())
        if now < run.ends_at:
            return replace(self._rest(run, now), not_before=now)
        self._ended.append(self._experience[job.id])
        self._risk = learn(self._ended)
        return None

    def _done(self, run: _Run, now: datetime) -> timedelta:
        work = max(now - run.held.start - run.job.startup, timedelta(0)).total_seconds()
        return timedelta(seconds=round(work * (run.job.speed_on(self._gpu(run.held)) or 1)))

    def _rest(self, run: _Run, now: datetime) -> Job:
        """What the planner takes to be left of a job if its run ends now."""
        job = run.job
        left = (job.duration - self._done(run, now) if job.interruptible else job.duration).total_seconds()
        left = left if left > 0 else time_to_go(self._risk, self._experience[job.id].planned_seconds, -left)
        return replace(job, duration=timedelta(seconds=round(left)), data_at=run.held.site)

    def _held(self, run: _Run, now: datetime) -> Placement:
        """Until when its GPUs are expected to be in use."""
        if now < run.held.end:
            return run.held
        planned, overdue = run.held.end - run.held.start, now - run.held.end
        to_go = time_to_go(self._risk, planned.total_seconds(), overdue.total_seconds())
        return replace(run.held, end=now + timedelta(seconds=round(to_go)))

    def _take_arrivals(self, now: datetime) -> None:
        while self._coming and self._coming[0].submitted <= now:
            self._arrivals.append(job := self._coming.popleft())
            if not self._admit(job, now) or job.priority:
                self._preempt(now)

    def _interruptible(self, now: datetime) -> list[Booking]:
        runs = (run for run in self._running.values() if run.job.interruptible)
        return [Booking(self._rest(run, now), self._held(run, now)) for run in runs]

    def _review(self, now: datetime) -> None:
        running = self._interruptible(now)
        for stop in review(self._snapshot(now), running, self) if running else ():
            if rest := self._end(self._running[stop.job_id], now):
                self._admit(rest, now)

    def _preempt(self, now: datetime) -> bool:
        """Stop the jobs that must give way, if any, and plan them with the waiting ones."""
        running = self._interruptible(now) if self._waiting or self._known_limits(now) else []
        stops = preempt(self._snapshot(now), running, self.bookings(), timedelta(0)) if running else []
        rests = [rest for stop in stops if (rest := self._end(self._running[stop.job_id], now))]
        if rests:
            self._plan(now)  # As when live, the waiting jobs book what is given up.
        for job in rests:
            self._admit(job, now)
        return bool(rests)

    def _known_limits(self, now: datetime) -> list[PowerLimit]:
        return [limit for known_at, limit in self._limits if known_at <= now < limit.end]

    def _admit(self, job: Job, now: datetime) -> bool:
        """Whether it is on time."""
        self._waiting.pop(job.id, None)
        decisions = admit(self._snapshot(now), job, self, reasons=False)
        self._waiting[job.id] = Booking(job, None)
        self._book(decisions)
        return decisions[0].on_time

    def _plan(self, now: datetime) -> None:
        while self._arrivals and to_epoch(self._arrivals[0].submitted) < to_epoch(now) - LOOKBACK:
            self._arrivals.popleft()
        plan = replan(self._snapshot(now), self.bookings(), list(self._arrivals), reasons=False)
        self._memory = plan.warm_start
        self._book(plan.decisions)

    def _book(self, decisions: Sequence[Decision]) -> None:
        for decision in decisions:
            self._waiting[decision.job_id] = Booking(self._waiting[decision.job_id].job, decision.placement)

    def _start_runs(self, now: datetime) -> None:
        """As when live, a job whose GPUs are still in use by one that overruns is planned again."""
        overrun = any(run.held.end <= now for run in self._running.values())
        while due := [each for each in self._waiting.values() if each.placement and each.placement.start <= now]:
            booking = min(due, key=lambda each: each.job.deadline)
            if overrun and not fits(self._snapshot(now), [booking]):
                self._admit(booking.job, now)
                booking = self._waiting[booking.job.id]
            if (at := booking.placement) and at.start <= now:
                self._start(booking.job, replace(at, start=now, end=now + (at.end - at.start)))

    def _start(self, job: Job, at: Placement) -> None:
        del self._waiting[job.id]
        self._advance(job.id not in self._ran)
        self._ran.setdefault(job.id, [])
        real = parse_duration(run_time(replace(job, duration=self._work_left[job.id]), self._gpu(at)))
        whole = hold_time(PlanningSnapshot(at.start, self._fleet, self._policy, {}), job, at.site, at.pool)
        self._running[job.id] = _Run(job, at, at.start + real, is_leg=at.end - at.start < whole)

    def _gpu(self, at: Placement) -> str:
        place = self._fleet.find(at.site, at.pool)
        return place[1].gpu if place else ""

    def _charged(self, job: Job, at: Placement) -> list[Usage]:
        place = self._fleet.find(at.site, at.pool)
        return [job.usage(*place, to_epoch(at.start), to_epoch(at.end))] if place and place[0].demand_charges else []

    def _peaks(self, now: datetime) -> dict[tuple[str, str], list[float]]:
        peaks = {}
        for site in (site for site in self._fleet.sites if site.demand_charges):
            month, running = month_at(site.timezone, to_epoch(now)), self._running.values()
            so_far = [one for run in running for one in self._charged(run.job, replace(run.held, end=now))]
            load = self._meter.load(site, month).copy()
            load.add(
                *np.array([(one.start, one.end, one.kw) for one in so_far if one.site == site.name]).reshape(-1, 3).T
            )
            peaks[site.name, month.name] = load.peaks().tolist()
        return peaks

    def _snapshot(self, now: datetime) -> PlanningSnapshot:
        while self._preemptions and self._preemptions[0].at < now - _PREEMPTIONS_SINCE:
            self._preemptions.popleft()
        curves, typical = self._foresight.at(now)
        on_spot = [run for run in self._running.values() if (run.held.site, run.held.pool) in self._outages.pools]
        return PlanningSnapshot(
            now,
            self._fleet,
            self._policy,
            curves,
            typical,
            running=[hold_of(run.job, self._held(run, now)) for run in self._running.values()],
            warm_start=self._memory,
            risk=self._risk,
            preemptions=list(self._preemptions),
            on_spot=[Booking(self._rest(run, now), self._held(run, now)) for run in on_spot],
            spells=self._foresight.spells(),
            power_limits=self._known_limits(now),
            peaks_kw=self._peaks(now),
        )
