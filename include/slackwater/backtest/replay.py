"""Feed past jobs and signals to the live planner in the order in which they became known."""

from collections import deque
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

from slackwater.backtest.scenario import Scenario
from slackwater.backtest.signals import Foresight
from slackwater.config import Fleet, Policy
from slackwater.planning import cost
from slackwater.planning.model import Booking, Decision, Hold, Job, Placement, Situation
from slackwater.planning.planner import admit, replan
from slackwater.signals.kinds import SeriesKey
from slackwater.times import from_epoch, to_epoch

ROUND = timedelta(minutes=15)
"""Planning rounds come at slot boundaries, and no more often than this."""
LOOKBACK = timedelta(days=7)
"""The arrivals that each round is shown."""


def replay(scenario: Scenario, advance: Callable[[int], None] = lambda count: None) -> dict[str, Placement]:
    """Where and when each job ran. One that never found room is left out. `advance` is told of jobs that start."""
    return _Replay(scenario, advance).run()


def weighed_series(fleet: Fleet, policy: Policy) -> list[SeriesKey]:
    """The grid series that can change a plan. The others need no forecast."""
    weights = policy.batch.weights
    keys = {cost.price_series(site) for site in fleet.sites if weights.cost}
    keys |= {cost.carbon_series(site, policy) for site in fleet.sites if weights.carbon}
    return sorted(key for key in keys if key)


class _Replay:
    """The ledger of a replay, which is also the planner's `Queue`."""

    def __init__(self, scenario: Scenario, advance: Callable[[int], None]) -> None:
        self._fleet, self._policy, self._advance = scenario.fleet, scenario.policy, advance
        keys = weighed_series(self._fleet, self._policy)
        self._foresight = Foresight(scenario, keys)
        self._coming = deque(sorted(scenario.jobs, key=lambda job: job.submitted))
        self._arrivals: deque[Job] = deque()
        self._waiting: dict[str, Booking] = {}
        self._running: list[Hold] = []
        self._ran: dict[str, Placement] = {}
        self._memory: str | None = None

    def holds(self) -> list[Hold]:
        return [_hold(each.job, each.placement) for each in self._waiting.values() if each.placement]

    def bookings(self) -> list[Booking]:
        return list(self._waiting.values())

    def run(self) -> dict[str, Placement]:
        period = self._policy.slot * -(-ROUND // self._policy.slot)
        while self._coming or any(each.placement for each in self._waiting.values()):
            if not any(each.placement for each in self._waiting.values()):
                first = to_epoch(self._coming[0].submitted)
                now = from_epoch(first - first % period.total_seconds())
            self._admit_until(now)
            self._plan(now)
            now += period
            self._admit_until(now - timedelta(seconds=1))
            self._start_before(now)
        return self._ran

    def _admit_until(self, last: datetime) -> None:
        while self._coming and self._coming[0].submitted <= last:
            job = self._coming.popleft()
            self._start_before(job.submitted)
            decisions = admit(self._situation(job.submitted), job, self, reasons=False)
            self._waiting[job.id] = Booking(job, None)
            self._arrivals.append(job)
            self._book(decisions)

    def _plan(self, now: datetime) -> None:
        while self._arrivals and self._arrivals[0].submitted < now - LOOKBACK:
            self._arrivals.popleft()
        plan = replan(self._situation(now), self.bookings(), list(self._arrivals), reasons=False)
        self._memory = plan.memory
        self._book(plan.decisions)

    def _book(self, decisions: Sequence[Decision]) -> None:
        for decision in decisions:
            self._waiting[decision.job_id] = Booking(self._waiting[decision.job_id].job, decision.placement)

    def _start_before(self, now: datetime) -> None:
        self._running = [hold for hold in self._running if hold.end > now]
        for booking in self.bookings():
            if booking.placement and booking.placement.start < now:
                del self._waiting[booking.job.id]
                self._ran[booking.job.id] = booking.placement
                self._running.append(_hold(booking.job, booking.placement))
                self._advance(1)

    def _situation(self, now: datetime) -> Situation:
        curves, typical = self._foresight.at(now)
        return Situation(
            now, self._fleet, self._policy, curves, typical, self._running, (), self._memory, margins=False
        )


def _hold(job: Job, placement: Placement) -> Hold:
    return Hold(placement.site, placement.pool, placement.start, placement.end, job.gpus, job.team)
