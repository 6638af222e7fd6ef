"""Book a job that may use spot: on spot now, or on the steady room that it falls back to while it waits."""

from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from slackwater.common.times import format_duration, format_instant, from_epoch
from slackwater.planner.explain import bare, explain
from slackwater.planner.model import Decision
from slackwater.planner.request import Candidate, PlannedJob
from slackwater.planner.schedule import Choices
from slackwater.planner.spot.fallback import standby_for
from slackwater.planner.spot.policy import SpotAction, SpotAdvice, SpotAdviser, SpotOptions


class Booked(NamedTuple):
    request: PlannedJob
    """What is on the plan for the job."""
    note: str
    steady: tuple[PlannedJob, Candidate] | None = None
    """For a job on spot, what it would otherwise have had."""
    waits: bool = False


def consider(adviser: SpotAdviser, request: PlannedJob, choices: Choices | None) -> Booked | None:
    """Book a job that is off the plan, if spot is worth weighing for it."""
    weighing = adviser.weigh(request, choices) if adviser.may_ride(request.job) else None
    steady = adviser.schedule.best(request, choices) if weighing else None
    return book(adviser, weighing, weighing.best(), steady) if weighing and steady else None


def book(adviser: SpotAdviser, weighing: SpotOptions, advice: SpotAdvice, steady: Candidate) -> Booked:
    """Put a job on the plan as advised. `steady` is its best room on steady capacity."""
    schedule, request = adviser.schedule, weighing.request
    if advice.action is SpotAction.STEADY:
        schedule.put(request, steady)
        return Booked(request, f"{_state(adviser, weighing, 'spot is up')}, and its slack is not worth risking on spot")
    if advice.action is SpotAction.WAIT:
        schedule.put(request, weighing.fallback())
        state = _state(adviser, weighing, "no spot pool is worth taking yet")
        note = f"{state}, so it waits for spot; this is its fallback, the last room that is on time"
        return Booked(request, note, waits=True)
    spot = Candidate(advice.pool, schedule.pools.now)
    standby = standby_for(schedule.pools, request.job, schedule.pools.placement(weighing.riding, spot))
    schedule.put(weighing.riding, spot)
    schedule.timeline.add(standby.holds)
    held, life = standby.holds[0], format_duration(timedelta(minutes=max(round(advice.life / 60), 1)))
    note = (
        f"spot capacity, expected to last for {life} of the work; if it is preempted, "
        f"{held.site}/{held.pool} is held for it to finish on time"
    )
    return Booked(weighing.riding, note, (request, steady))


def decision(adviser: SpotAdviser, booked: Booked, reasons: bool) -> Decision:
    schedule = adviser.schedule
    if not reasons:
        return bare(schedule, booked.request)
    made = explain(schedule, booked.request, note=booked.note)
    if booked.steady is None:
        # The saving of a fallback is not what the job waits for.
        return replace(made, reason=made.reason.partition(" Expected saving")[0]) if booked.waits else made
    return replace(made, runner_up=schedule.scorer.option(*booked.steady, schedule.terms_of(booked.steady[0])))


def _state(adviser: SpotAdviser, weighing: SpotOptions, otherwise: str) -> str:
    markets = {pool: adviser.markets[pool] for pool in weighing.spot_rates}
    if any(market.up for market in markets.values()):
        return otherwise
    for pool, market in markets.items():
        if market.cooling:
            site, settings = adviser.pools.all[pool]
            until = format_instant(from_epoch(market.closed_until))
            return f"{site.name}/{settings.name} preempted us and cools off until {until}"
    return "no spot pool is known to be up"
