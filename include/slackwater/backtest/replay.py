"""Feed past jobs and signals to the live planner in the order in which they became known."""

from bisect import insort
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from slackwater.backtest.scenario import Scenario
from slackwater.backtest.signals import Foresight, Recording
from slackwater.backtest.spot import Outages
from slackwater.billing import rates as pricing
from slackwater.billing.calendar import month_at
from slackwater.billing.meter import Meter
from slackwater.config import Fleet, Policy
from slackwater.planning.model import Booking, Decision, Hold, Job, Placement, PowerLimit, Preemption, Situation
from slackwater.planning.planner import admit, curtail, hold_time, replan, review
from slackwater.planning.spot.standby import hold_of
from slackwater.signals.kinds import SeriesKey
from slackwater.times import from_epoch, to_epoch

ROUND, SPOT_ROUND = timedelta(minutes=15), timedelta(minutes=5)
"""Planning rounds come at slot boundaries, and no more often than this. The second is for a fleet with spot pools."""
LOOKBACK = timedelta(days=7)
"""The arrivals and preemptions that each round is shown."""
_SECOND = timedelta(seconds=1)

Runs = dict[str, list[Placement]]
"""Each job's runs, in order."""


def replay(
    scenario: Scenario, advance: Callable[[int], None] = lambda count: None, recording: Recording | None = None
) -> Runs:
    """Where and when each job ran. One that found no room to finish is left out. `advance` is told of first starts."""
    return _Replay(scenario, advance, recording).run()


def weighed_series(fleet: Fleet, policy: Policy) -> list[SeriesKey]:
    """The grid series that can change a plan. The others need no forecast."""
    weights = policy.batch.weights
    keys = {pricing.price_series(site) for site in fleet.sites if weights.cost}
    keys |= {pricing.carbon_series(site, policy) for site in fleet.sites if weights.carbon}
    return sorted(key for key in keys if key)


class _Replay:
    """The ledger of a replay, which is also the planner's `Queue`."""

    def __init__(self, scenario: Scenario, advance: Callable[[int], None], recording: Recording | None) -> None:
        self._fleet, self._policy, self._advance = scenario.fleet, scenario.policy, advance
        keys = weighed_series(self._fleet, self._policy)
        self._foresight, self._outages = Foresight(scenario, keys, recording), Outages(scenario)
        self._coming = deque(sorted(scenario.jobs, key=lambda job: job.submitted))
        self._arrivals: deque[Job] = deque()
        self._preemptions: deque[Preemption] = deque()
        self._waiting: dict[str, Booking] = {}
        self._running: dict[str, Hold] = {}
        self._breakable: dict[str, tuple[Job, Placement]] = {}
        """The running jobs that may be stopped or preempted."""
        self._ran: Runs = {}
        self._memory: str | None = None
        self._limits = scenario.power_limits
        moments = {moment for known_at, limit in self._limits for moment in (known_at, max(known_at, limit.start))}
        self._alarms = deque(sorted(moments))
        """When a power limit becomes known or begins, or a job is to pause for one."""
        self._meter = Meter()
        """What has run at the sites that have a demand charge, and what the running jobs will have."""
        self._legs: dict[str, datetime] = {}
        """The jobs that are booked or running for only a first part of their work, and when all of it would end."""

    def holds(self) -> list[Hold]:
        return [hold_of(each.job, each.placement) for each in self._waiting.values() if each.placement]

    def bookings(self) -> list[Booking]:
        return list(self._waiting.values())

    def run(self) -> Runs:
        period = self._policy.slot * -(-(SPOT_ROUND if self._outages.pools else ROUND) // self._policy.slot)
        while self._coming or self._is_busy():
            if not self._is_busy():
                first = to_epoch(self._coming[0].submitted)
                now = from_epoch(first - first % period.total_seconds())
            self._pass_time(now)
            self._curtail(now)
            self._review(now)
            if self._waiting or (self._coming and self._coming[0].submitted < now + period):
                self._plan(now)
            now += period
            self._pass_time(now - _SECOND)
            self._start_before(now)
        return {name: runs for name, runs in self._ran.items() if name not in self._waiting}

    def _is_busy(self) -> bool:
        return bool(self._breakable) or any(each.placement for each in self._waiting.values())

    def _pass_time(self, last: datetime) -> None:
        """Take the power limits, preemptions and arrivals up to `last` in their order."""
        while True:
            arrival = self._coming[0].submitted if self._coming else last + _SECOND
            lost_at = min(self._losses().values(), default=last + _SECOND)
            alarm = self._alarms[0] if self._alarms else last + _SECOND
            if (now := min(arrival, lost_at, alarm)) > last:
                return
            self._start_before(now)
            if lost_at == now:
                self._preempt(now)
            elif alarm == now:
                self._alarms.popleft()
                if not self._curtail(now) and self._waiting:
                    self._plan(now)
            else:
                self._arrivals.append(self._coming.popleft())
                if not self._admit(self._arrivals[-1], now):
                    self._curtail(now)

    def _losses(self) -> dict[str, datetime]:
        """When each run, begun or booked, will lose its node. One whose node never comes finds out after a second."""
        if not self._outages.pools:
            return {}
        runs = [*self._breakable.values(), *((each.job, each.placement) for each in self._waiting.values())]
        return {job.id: max(end, at.start + _SECOND) for job, at in runs if at and (end := self._outages.ends(at))}

    def _preempt(self, now: datetime) -> None:
        lost = [name for name, at in self._losses().items() if at == now]
        for _, at in map(self._breakable.__getitem__, lost):
            self._preemptions.append(Preemption(at.site, at.pool, now, now - at.start))
        for name in lost:
            self._interrupt(name, now)

    def _review(self, now: datetime) -> None:
        running = [Booking(self._rest(job, at, now), at) for job, at in self._breakable.values() if job.interruptible]
        for stop in review(self._situation(now), running, self) if running else ():
            self._interrupt(stop.job_id, now)

    def _curtail(self, now: datetime) -> bool:
        """Stop the jobs that must give way to a power limit, if any, and plan them with the waiting ones."""
        ending = [name for name in self._legs if name in self._running and self._running[name].end <= now]
        rests = [self._end_run(name, now) for name in ending]
        if self._breakable and self._known_limits(now):
            running = [Booking(self._rest(job, at, now), at) for job, at in self._breakable.values()]
            stops = curtail(self._situation(now), running, self.bookings(), timedelta(0))
            rests += [self._end_run(stop.job_id, now) for stop in stops]
        if rests:
            self._plan(now)  # As when live, the waiting jobs book the power that is given up.
            for job in rests:
                self._admit(job, now)
        return bool(rests)

    def _known_limits(self, now: datetime) -> list[PowerLimit]:
        return [limit for known_at, limit in self._limits if known_at <= now < limit.end]

    def _interrupt(self, name: str, now: datetime) -> None:
        self._admit(self._end_run(name, now), now)

    def _end_run(self, name: str, now: datetime) -> Job:
        """Returns what is left of the job."""
        job, at = self._breakable.pop(name)
        del self._running[name], self._ran[name][-1]
        self._count(job, replace(at, start=min(now, at.end)), -1)
        if self._outages.ends(at) != at.start:
            self._ran[name].append(replace(at, end=now))
            job = self._rest(job, at, now)
        self._legs.pop(name, None)
        return replace(job, not_before=now)

    def _rest(self, job: Job, at: Placement, now: datetime) -> Job:
        """What is left of a job if its run ends now."""
        end = self._legs.get(job.id, at.end)
        left = min((end - now) / (end - at.start - job.startup), 1) if job.interruptible else 1
        return replace(
            job, duration=timedelta(seconds=round(job.duration.total_seconds() * left) or 1), data_at=at.site
        )

    def _admit(self, job: Job, now: datetime) -> bool:
        """Whether it is on time."""
        decisions = admit(self._situation(now), job, self, reasons=False)
        self._waiting[job.id] = Booking(job, None)
        self._book(decisions)
        return decisions[0].on_time

    def _plan(self, now: datetime) -> None:
        while self._arrivals and self._arrivals[0].submitted < now - LOOKBACK:
            self._arrivals.popleft()
        plan = replan(self._situation(now), self.bookings(), list(self._arrivals), reasons=False)
        self._memory = plan.memory
        self._book(plan.decisions)

    def _book(self, decisions: Sequence[Decision]) -> None:
        for decision in decisions:
            self._waiting[decision.job_id] = Booking(self._waiting[decision.job_id].job, decision.placement)
            if self._limits:
                self._note_leg(self._waiting[decision.job_id])

    def _note_leg(self, booking: Booking) -> None:
        job, at = booking.job, booking.placement
        self._legs.pop(job.id, None)
        if at and job.interruptible:
            plain = Situation(at.start, self._fleet, self._policy, {}, margins=False)
            if at.end < (end := at.start + hold_time(plain, job, at.site, at.pool)):
                self._legs[job.id] = end
                if at.end not in self._alarms:
                    insort(self._alarms, at.end)

    def _start_before(self, now: datetime) -> None:
        for booking in self.bookings():
            job, at = booking.job, booking.placement
            if at and at.start < now:
                del self._waiting[job.id]
                self._advance(job.id not in self._ran)
                self._ran.setdefault(job.id, []).append(at)
                self._running[job.id] = hold_of(job, at)
                self._count(job, at, 1)
                if job.interruptible or (at.site, at.pool) in self._outages.pools:
                    self._breakable[job.id] = job, at
        self._running = {name: hold for name, hold in self._running.items() if hold.end > now or self._is_cut(name)}
        self._breakable = {name: run for name, run in self._breakable.items() if name in self._running}

    def _count(self, job: Job, at: Placement, sign: int) -> None:
        if (place := self._fleet.find(at.site, at.pool)) and place[0].demand_charges:
            usage = job.usage(*place, to_epoch(at.start), to_epoch(at.end))
            self._meter.note([replace(usage, kw=sign * usage.kw)])

    def _peaks(self, now: int) -> dict[tuple[str, str], list[float]]:
        months = ((site, month_at(site.timezone, now)) for site in self._fleet.sites if site.demand_charges)
        return {(site.name, month.name): self._meter.load(site, month).peaks(now).tolist() for site, month in months}

    def _is_cut(self, name: str) -> bool:
        """Whether a run will end before its job does."""
        lost = name in self._breakable and self._outages.ends(self._breakable[name][1]) is not None
        return lost or name in self._legs

    def _situation(self, now: datetime) -> Situation:
        while self._preemptions and self._preemptions[0].at < now - LOOKBACK:
            self._preemptions.popleft()
        curves, typical = self._foresight.at(now)
        on_spot = [(job, at) for job, at in self._breakable.values() if (at.site, at.pool) in self._outages.pools]
        return Situation(
            now,
            self._fleet,
            self._policy,
            curves,
            typical,
            running=list(self._running.values()),
            memory=self._memory,
            margins=False,
            preemptions=list(self._preemptions),
            on_spot=[Booking(self._rest(job, at, now), at) for job, at in on_spot],
            spells=self._foresight.spells(),
            power_limits=self._known_limits(now),
            peaks_kw=self._peaks(to_epoch(now)),
        )
