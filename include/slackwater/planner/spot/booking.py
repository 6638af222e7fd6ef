"""Book a job that may use spot: on spot now, or in the steady pool that it falls back to while it waits."""

from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from slackwater.common.times import format_duration, format_instant, from_epoch
from slackwater.planner.explain import explain, unexplained
from slackwater.planner.model import Decision
from slackwater.planner.planned_job import Candidate, PlannedJob
from slackwater.planner.schedule import CandidateGrid
from slackwater.planner.spot.fallback import reservation_for
from slackwater.planner.spot.policy import SpotAction, SpotAdvice, SpotAdviser, SpotOptions


class SpotBooking(NamedTuple):
    """The outcome of considering spot for one job."""

    planned: PlannedJob
    """What the schedule holds for the job."""
    note: str
    steady: tuple[PlannedJob, Candidate] | None = None
    """For a job on spot, what it would otherwise have had."""
    waits: bool = False


def consider(adviser: SpotAdviser, planned: PlannedJob, choices: CandidateGrid | None) -> SpotBooking | None:
    """Book an unassigned job, if spot is worth considering for it."""
    options = adviser.options_for(planned, choices) if adviser.may_use_spot(planned.job) else None
    steady = adviser.schedule.best(planned, choices) if options else None
    return book(adviser, options, options.best(), steady) if options and steady else None


def book(adviser: SpotAdviser, options: SpotOptions, advice: SpotAdvice, steady: Candidate) -> SpotBooking:
    """Assign a job as advised. `steady` is its best candidate in a steady pool."""
    schedule, planned = adviser.schedule, options.planned
    if advice.action is SpotAction.STEADY:
        schedule.put(planned, steady)
        return SpotBooking(
            planned, f"{_state(adviser, options, 'spot is up')}, and its slack is not worth risking on spot"
        )
    if advice.action is SpotAction.WAIT:
        schedule.put(planned, options.fallback())
        state = _state(adviser, options, "no spot pool is worth taking yet")
        note = f"{state}, so it waits for spot; this is its fallback, the last room that is on time"
        return SpotBooking(planned, note, waits=True)
    candidate = Candidate(advice.pool, schedule.pools.now)
    reservation = reservation_for(schedule.pools, planned.job, schedule.pools.placement(options.spot_only, candidate))
    schedule.put(options.spot_only, candidate)
    schedule.timeline.add(reservation.holds)
    held, life = reservation.holds[0], format_duration(timedelta(minutes=max(round(advice.life / 60), 1)))
    note = (
        f"spot capacity, expected to last for {life} of the work; if it is preempted, "
        f"{held.site}/{held.pool} is held for it to finish on time"
    )
    return SpotBooking(options.spot_only, note, (planned, steady))


def decision(adviser: SpotAdviser, booked: SpotBooking, reasons: bool) -> Decision:
    schedule = adviser.schedule
    if not reasons:
        return unexplained(schedule, booked.planned)
    made = explain(schedule, booked.planned, note=booked.note, compare=not (booked.steady or booked.waits))
    if booked.steady is None:
        # The saving of a fallback is not what the job waits for.
        return replace(made, reason=made.reason.partition(" Expected saving")[0]) if booked.waits else made
    return replace(made, runner_up=schedule.scorer.option(*booked.steady, schedule.terms_of(booked.steady[0])))


def _state(adviser: SpotAdviser, options: SpotOptions, otherwise: str) -> str:
    markets = {pool: adviser.markets[pool] for pool in options.spot_rates}
    if any(market.up for market in markets.values()):
        return otherwise
    for pool, market in markets.items():
        if market.cooling:
            site, settings = adviser.pools.all[pool]
            until = format_instant(from_epoch(market.closed_until))
            return f"{site.name}/{settings.name} preempted us and cools off until {until}"
    return "no spot pool is known to be up"
