"""Feed past jobs and signals to the live planner in the order in which they became known."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from itertools import takewhile

import numpy as np

from slackwater.billing import rates as pricing
from slackwater.billing.calendar import month_at
from slackwater.billing.meter import Meter, Usage
from slackwater.common.times import from_epoch, parse_duration, to_epoch
from slackwater.config import Fleet, Policy
from slackwater.evaluation.backtest.pipelines import PipelineProgress, as_stages, started_stages
from slackwater.evaluation.backtest.scenario import Scenario
from slackwater.evaluation.backtest.signals import ForecastCache, ReplayedSignals
from slackwater.evaluation.backtest.spot import SpotOutages
from slackwater.planner.arrivals import LOOKBACK, Arrivals
from slackwater.planner.memo import Memo
from slackwater.planner.model import (
    Booking,
    Decision,
    Hold,
    Job,
    Placement,
    PlanningSnapshot,
    PowerLimit,
    Preemption,
    Risk,
    hold_of,
)
from slackwater.planner.pipelines.graph import stage_of, with_critical_path
from slackwater.planner.pipelines.windows import plan_pipelines
from slackwater.planner.planned_job import PoolIndex, run_time
from slackwater.planner.planner import admit, admit_together, fits, hold_time, preempt, replan, review
from slackwater.planner.risk import REMEMBERED_JOBS, Experience, learn, time_to_go
from slackwater.signals.curve import Curve
from slackwater.signals.kinds import SeriesKey

ROUND, SPOT_ROUND = timedelta(minutes=15), timedelta(minutes=5)
"""The least time between planning rounds, which fall on slot boundaries: without and with spot pools."""
QUIET_ROUND = timedelta(hours=1)
"""The time between rounds while no signal changes, runs keep to the plan, and every new job is admitted on time."""
_PREEMPTIONS_SINCE = timedelta(days=7)
_SECOND = timedelta(seconds=1)

Runs = dict[str, list[Placement]]
"""Each job's runs, in order."""


def replay(
    scenario: Scenario, advance: Callable[[int], None] = lambda count: None, forecasts: ForecastCache | None = None
) -> Runs:
    """Each job's runs, without jobs that never finished. `advance` is called with 1 at a job's first start, else 0."""
    return _Replay(_with_margins_in_deadlines(scenario), advance, forecasts).run()


def _with_margins_in_deadlines(scenario: Scenario) -> Scenario:
    """Move the safety margins into earlier deadlines. They reserve no GPUs, since a replay's pods start at once."""
    fleet, policy = scenario.fleet, scenario.policy
    pools, jobs = PoolIndex(PlanningSnapshot(scenario.jobs[0].submitted, fleet, policy, {})), []
    for job in as_stages(scenario.jobs, scenario.after):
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
    """The job's remaining work when the run began, as the planner knew it."""
    held: Placement
    ends_at: datetime
    """When the work really finishes. Only the simulation's clock may read it, never a decision."""
    is_segment: bool
    """Whether it pauses at the end of its reservation, for a power limit."""

    @cached_property
    def hold(self) -> Hold:
        return hold_of(self.job, self.held)


class _Replay:
    """A discrete-event simulation of the ledger, and the planner's queue. Tasks wake and pods start with no delay."""

    def __init__(self, scenario: Scenario, advance: Callable[[int], None], forecasts: ForecastCache | None) -> None:
        self._fleet, self._policy, self._advance = scenario.fleet, scenario.policy, advance
        keys = weighed_series(self._fleet, self._policy)
        self._signals, self._outages = ReplayedSignals(scenario, keys, forecasts), SpotOutages(scenario)
        self._future_jobs = deque(sorted(scenario.jobs, key=lambda job: job.submitted))
        self._work_left = {job.id: job.duration for job in scenario.real_jobs}
        """Like `_Run.ends_at`, it is hidden from every decision."""
        self._experience = {job.id: Experience(job.duration.total_seconds(), 0) for job in scenario.jobs}
        self._ended: deque[Experience] = deque(maxlen=REMEMBERED_JOBS)
        self._learned: Risk | None = None
        self._arrivals, self._newly_arrived = Arrivals.of([]), list[Job]()
        self._memo = Memo()
        self._planned_at: datetime | None = None
        """The time of the last round, or None if something that it did not foresee has happened since."""
        self._planned_on: dict[SeriesKey, Curve] = {}
        self._preemptions: deque[Preemption] = deque()
        self._waiting: dict[str, Booking] = {}
        self._running: dict[str, _Run] = {}
        self._ran: Runs = {}
        self._warm_start: str | None = None
        self._jobs = {job.id: job for job in scenario.jobs}
        self._progress, self._has_pipelines = PipelineProgress(scenario.after), bool(scenario.after)
        self._rents = any(not pool.is_paid_for for site in scenario.fleet.sites for pool in site.pools)
        self._released: list[str] = []
        """The jobs whose predecessors have ended at this instant."""
        self._limits = scenario.power_limits
        moments = {moment for known_at, limit in self._limits for moment in (known_at, max(known_at, limit.start))}
        self._limit_changes = deque(sorted(moments))
        """The times at which a power limit becomes known or begins."""
        self._meter = Meter()
        """The runs that have ended, at the sites that have a demand charge."""

    @property
    def _risk(self) -> Risk:
        self._learned = self._learned or learn(self._ended)
        return self._learned

    def holds(self) -> list[Hold]:
        return [hold for each in self._waiting.values() if (hold := each.hold)]

    def bookings(self) -> list[Booking]:
        return list(self._waiting.values())

    def run(self) -> Runs:
        """Goes from one event to the next. At each, runs end, jobs arrive, a round may come, and then runs start."""
        period = self._policy.slot * -(-(SPOT_ROUND if self._outages.pools else ROUND) // self._policy.slot)
        now = next_round = self._future_jobs[0].submitted
        while self._future_jobs or self._is_busy():
            if not self._is_busy():
                first = to_epoch(self._future_jobs[0].submitted)
                next_round = max(next_round, from_epoch(first - first % period.total_seconds()))
            now = max(now, min(next_round, *self._events()))
            freed = self._end_runs(now)
            limit_changed = bool(self._limit_changes) and self._limit_changes[0] <= now
            while self._limit_changes and self._limit_changes[0] <= now:
                self._limit_changes.popleft()
            self._release(now)
            self._take_arrivals(now)
            if now >= next_round:
                self._preempt(now)
                self._review(now)
                has_work = self._waiting or (self._future_jobs and self._future_jobs[0].submitted < now + period)
                if has_work and (limit_changed or not self._is_quiet(now)):
                    self._plan(now)
                next_round = from_epoch(to_epoch(now) - to_epoch(now) % period.total_seconds()) + period
            elif (limit_changed and not self._preempt(now) and self._waiting) or (freed and self._any_at_risk()):
                self._plan(now)
            self._start_runs(now)
        return {name: runs for name, runs in self._ran.items() if name not in self._waiting}

    def _is_quiet(self, now: datetime) -> bool:
        """Whether the last round's plan and prices still stand, so that this round can be skipped."""
        return (
            self._planned_at is not None
            and not (self._has_pipelines or self._rents)
            and now < self._planned_at + QUIET_ROUND
            and self._signals.at(now)[0] == self._planned_on
            and all(now < run.held.end for run in self._running.values())
            and not self._any_at_risk()
        )

    def _is_busy(self) -> bool:
        return bool(self._running) or bool(self._startable())

    def _startable(self) -> list[tuple[Job, Placement]]:
        """The booked jobs that wait for no other."""
        booked = [(one.job, one.placement) for one in self._waiting.values()]
        return [(job, at) for job, at in booked if at and not (job.stage and job.stage.advance)]

    def _events(self) -> list[datetime]:
        starts = [at.start for _, at in self._startable()]
        coming = [
            *([self._future_jobs[0].submitted] if self._future_jobs else []),
            *([self._limit_changes[0]] if self._limit_changes else []),
        ]
        return [*starts, *coming, *map(self._end_of, self._running.values())]

    def _end_of(self, run: _Run) -> datetime:
        """When the run finishes, pauses or is preempted. A run that never gets its spot node ends after a second."""
        end = min(run.ends_at, run.held.end) if run.is_segment else run.ends_at
        lost_at = self._outages.ends(replace(run.held, end=end)) if self._outages.pools else None
        return max(lost_at, run.held.start + _SECOND) if lost_at else end

    def _any_at_risk(self) -> bool:
        return any(not each.placement or each.placement.end > each.job.latest_end for each in self._waiting.values())

    def _end_runs(self, now: datetime) -> bool:
        """End the runs that are due, requeue their remaining work, and return whether any ended."""
        ending = [run for run in self._running.values() if self._end_of(run) <= now]
        for run in ending:
            if self._outages.ends(replace(run.held, end=min(run.ends_at, now + _SECOND))):
                self._preemptions.append(Preemption(run.held.site, run.held.pool, now, now - run.held.start))
        remainders = [remainder for run in ending if (remainder := self._end(run, now))]
        if remainders and self._known_limits(now):
            self._plan(now)  # As in production, waiting jobs get the freed power first.
        for job in remainders:
            self._admit(job, now)
        return bool(ending)

    def _end(self, run: _Run, now: datetime) -> Job | None:
        """End a run now. Returns the job's remaining work, if any."""
        job, at = run.job, replace(run.held, end=now)
        del self._running[job.id]
        if now != run.held.end:
            self._planned_at = None
        if self._outages.ends(at) == at.start:
            return replace(job, not_before=now)
        self._ran[job.id].append(at)
        self._meter.note(self._charged(job, at))
        done = self._done(run, now) if job.interruptible or now >= run.ends_at else timedelta(0)
        self._work_left[job.id] = max(self._work_left[job.id] - done, _SECOND)
        so_far = self._experience[job.id]
        self._experience[job.id] = so_far._replace(real_seconds=so_far.real_seconds + done.total_seconds())
        if now < run.ends_at:
            return replace(self._remaining(run, now), not_before=now)
        self._released += self._progress.finish(job.id, at.site)
        self._ended.append(self._experience[job.id])
        self._learned = None
        return None

    def _done(self, run: _Run, now: datetime) -> timedelta:
        work = max(now - run.held.start - run.job.startup, timedelta(0)).total_seconds()
        return timedelta(seconds=round(work * (run.job.speed_on(self._gpu(run.held)) or 1)))

    def _remaining(self, run: _Run, now: datetime) -> Job:
        """The planner's estimate of a job's remaining work if its run ended now."""
        job = run.job
        left = (job.duration - self._done(run, now) if job.interruptible else job.duration).total_seconds()
        left = left if left > 0 else time_to_go(self._risk, self._experience[job.id].planned_seconds, -left)
        return replace(job, duration=timedelta(seconds=round(left)), data_at=run.held.site)

    def _held(self, run: _Run, now: datetime) -> Placement:
        """The run's reservation, extended by the expected overrun once it is overdue."""
        if now < run.held.end:
            return run.held
        planned, overdue = run.held.end - run.held.start, now - run.held.end
        to_go = time_to_go(self._risk, planned.total_seconds(), overdue.total_seconds())
        return replace(run.held, end=now + timedelta(seconds=round(to_go)))

    def _hold(self, run: _Run, now: datetime) -> Hold:
        return run.hold if now < run.held.end else hold_of(run.job, self._held(run, now))

    def _take_arrivals(self, now: datetime) -> None:
        self._admit_plain_arrivals(now)
        while self._future_jobs and self._future_jobs[0].submitted <= now:
            job = self._future_jobs.popleft()
            if job.stage:
                on_time = self._admit_pipeline(job, now)
            else:
                self._newly_arrived.append(job)
                on_time = self._admit(job, now)
            if not on_time or job.priority:
                self._preempt(now)

    def _admit_plain_arrivals(self, now: datetime) -> None:
        """Book the first of this instant's jobs together. It is quicker than one by one, with the same result."""
        jobs = list(takewhile(lambda job: job.submitted <= now and not (job.stage or job.priority), self._future_jobs))
        for decision in admit_together(self._snapshot(now), jobs, self) if len(jobs) > 1 else ():
            self._newly_arrived.append(job := self._future_jobs.popleft())
            self._waiting[job.id] = Booking(job, decision.placement)

    def _admit_pipeline(self, first: Job, now: datetime) -> bool:
        """Book this job with all of its pipeline that come at the same time, and return whether they are on time."""
        pipeline = stage_of(first).pipeline
        arrived = [
            self._future_jobs.popleft() for _ in list(takewhile(lambda j: j.submitted <= now, self._future_jobs))
        ]
        own = [first, *(job for job in arrived if job.stage and job.stage.pipeline == pipeline)]
        self._future_jobs.extendleft(job for job in arrived[::-1] if not (job.stage and job.stage.pipeline == pipeline))
        own = with_critical_path(PoolIndex(self._snapshot(now)), list(map(self._progress.released, own)))
        self._newly_arrived += own
        self._waiting |= {job.id: Booking(job, None) for job in own}
        self._plan_pipelines(now, pipeline)
        return all((at := self._waiting[job.id].placement) and at.end <= job.deadline for job in own)

    def _release(self, now: datetime) -> None:
        """As in production, a pipeline is planned again when a stage becomes ready."""
        pipelines = {}
        for booking in (self._waiting[name] for name in self._released if name in self._waiting):
            if (job := self._progress.released(booking.job)) is not booking.job:
                self._waiting[job.id] = Booking(replace(job, not_before=max(job.earliest, now)), booking.placement)
                pipelines[stage_of(job).pipeline] = True
        self._released.clear()
        for pipeline in pipelines:
            self._plan_pipelines(now, pipeline)

    def _plan_pipelines(self, now: datetime, only: str | None = None) -> None:
        if self._has_pipelines and any(one.job.stage for one in self._waiting.values()):
            plan = plan_pipelines(self._snapshot(now), self.bookings(), only)
            self._waiting = {one.job.id: one for one in plan.bookings}

    def _interruptible(self, now: datetime) -> list[Booking]:
        runs = (run for run in self._running.values() if run.job.interruptible)
        return [Booking(self._remaining(run, now), self._held(run, now)) for run in runs]

    def _review(self, now: datetime) -> None:
        running = self._interruptible(now)
        for stop in review(self._snapshot(now), running, self) if running else ():
            if remainder := self._end(self._running[stop.job_id], now):
                self._admit(remainder, now)

    def _preempt(self, now: datetime) -> bool:
        """Preempt jobs where needed, replan them with the waiting ones, and return whether any was requeued."""
        running = self._interruptible(now) if self._waiting or self._known_limits(now) else []
        stops = preempt(self._snapshot(now), running, self.bookings(), timedelta(0)) if running else []
        remainders = [remainder for stop in stops if (remainder := self._end(self._running[stop.job_id], now))]
        if remainders:
            self._plan(now)  # As in production, waiting jobs get the freed capacity first.
        for job in remainders:
            self._admit(job, now)
        return bool(remainders)

    def _known_limits(self, now: datetime) -> list[PowerLimit]:
        return [limit for known_at, limit in self._limits if known_at <= now < limit.end]

    def _admit(self, job: Job, now: datetime) -> bool:
        """Book the job, and return whether it is planned to be on time."""
        if job.stage:
            self._waiting[job.id] = Booking(job, None)
            self._plan_pipelines(now, job.stage.pipeline)
            job = self._waiting[job.id].job
        self._waiting.pop(job.id, None)
        decisions = admit(self._snapshot(now), job, self, reasons=False)
        self._waiting[job.id] = Booking(job, None)
        self._book(decisions)
        return decisions[0].on_time

    def _plan(self, now: datetime) -> None:
        self._arrivals, self._newly_arrived = self._arrivals.then(self._newly_arrived, to_epoch(now) - LOOKBACK), []
        self._plan_pipelines(now)
        snapshot = self._snapshot(now)
        plan = replan(snapshot, self.bookings(), self._arrivals, reasons=False)
        self._warm_start, self._planned_at, self._planned_on = plan.warm_start, now, dict(snapshot.curves)
        self._book(plan.decisions)

    def _book(self, decisions: Sequence[Decision]) -> None:
        for decision in decisions:
            if decision.placement != (booking := self._waiting[decision.job_id]).placement:
                self._waiting[decision.job_id] = Booking(booking.job, decision.placement)

    def _start_runs(self, now: datetime) -> None:
        """Start the jobs that are due. As in production, one whose GPUs an overrunning job holds is replanned."""
        overrun = any(run.held.end <= now for run in self._running.values())
        while due := [Booking(job, at) for job, at in self._startable() if at.start <= now]:
            booking = min(due, key=lambda each: each.job.latest_end)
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
        self._running[job.id] = _Run(job, at, at.start + real, is_segment=at.end - at.start < whole)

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

    def _stage_runs(self, now: datetime) -> list[tuple[Job, Placement]]:
        """The running stages, and the finished jobs that hold the input of a waiting one."""
        if not self._has_pipelines:
            return []
        runs = [(run.job, self._held(run, now)) for run in self._running.values() if run.job.stage]
        inputs = {job.stage.after[0] for one in self._waiting.values() if (job := one.job).stage and job.stage.advance}
        return runs + [(self._jobs[name], self._ran[name][-1]) for name in inputs if self._progress.has_ended(name)]

    def _snapshot(self, now: datetime) -> PlanningSnapshot:
        while self._preemptions and self._preemptions[0].at < now - _PREEMPTIONS_SINCE:
            self._preemptions.popleft()
        curves, typical = self._signals.at(now)
        on_spot = [run for run in self._running.values() if (run.held.site, run.held.pool) in self._outages.pools]
        return PlanningSnapshot(
            now,
            self._fleet,
            self._policy,
            curves,
            typical,
            running=[self._hold(run, now) for run in self._running.values()],
            warm_start=self._warm_start,
            risk=self._risk,
            preemptions=list(self._preemptions),
            on_spot=[Booking(self._remaining(run, now), self._held(run, now)) for run in on_spot],
            spells=self._signals.spells(),
            power_limits=self._known_limits(now),
            peaks_kw=self._peaks(now),
            started=started_stages(self._stage_runs(now)),
            memo=self._memo,
        )
