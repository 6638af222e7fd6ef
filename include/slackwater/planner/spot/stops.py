"""Find the running jobs that would gain by stopping and being admitted again."""

from dataclasses import replace
from datetime import timedelta

import numpy as np

from slackwater.common.times import format_instant, from_epoch, to_epoch
from slackwater.planner.model import Job, Placement, Stop, hold_of
from slackwater.planner.planned_job import Candidate, PlannedJob, Timeliness, seconds
from slackwater.planner.schedule import TRIVIAL_LATER, Schedule
from slackwater.planner.score import slack
from slackwater.planner.spot import fallback
from slackwater.planner.spot.booking import book
from slackwater.planner.spot.policy import SpotAction, SpotAdvice, SpotAdviser, SpotOptions

TIE = 0.02
"""Stopping must beat going on for one more step by this share of a step's usual score."""
CLEARLY = 0.05
"""A job does not leave one spot pool for another that is cheaper by less than this share."""


class StopReview:
    """Decides on voluntary stops. Each stopped job is planned again, so that no two count on the same capacity."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._pools, self._adviser = schedule, schedule.pools, SpotAdviser(schedule)

    def of(self, job: Job, at: Placement) -> Stop | None:
        pools, timeline = self._pools, self._schedule.timeline
        pool = pools.number.get((at.site, at.pool))
        if pool is None or job.duration <= timedelta(0) or not fallback.has_steady(pools, job):
            return None
        reservation = fallback.reservation_for(pools, job, at) if pool in self._adviser.markets else None
        if reservation and self._should_stay(job, pool, reservation):
            return None
        holds = [hold_of(job, at), *(reservation.holds if reservation else ())]
        timeline.add(replace(hold, count=-1) for hold in holds)
        reason = self._rescue(job, reservation) if reservation else None
        reason = reason or self._saving(job, at, pool)
        if reason is None:
            timeline.add(holds)
        return Stop(job.id, reason) if reason else None

    def _should_stay(self, job: Job, pool: int, reservation: fallback.FallbackReservation) -> bool:
        """A quick test for the usual case: the job is safe on spot, and nothing is clearly cheaper at any time."""
        schedule, planned, candidate = self._schedule, reservation.planned, reservation.candidate
        span = schedule.timeline.span(candidate.start, planned.holds[candidate.pool])
        if not self._in_time(reservation) or not schedule.timeline.has_capacity(
            candidate.pool, job.gpus, None, span, True, job.memory_gb, job.watts, job.nodes
        ):
            return False
        rates = schedule.scorer.rates(schedule.scorer.all_terms).values[:, : span[1]]
        up = [each for each, market in self._adviser.markets.items() if market.up]
        means, lowest = rates.mean(axis=1), rates[planned.pools].min()
        plain = not (job.speeds or job.watts or schedule.timeline.billed)
        return plain and bool(means[pool] <= min(lowest, means[up].min(initial=np.inf) * (1 + CLEARLY)))

    def _in_time(self, reservation: fallback.FallbackReservation) -> bool:
        return self._pools.now + seconds(fallback.time_to_stop(self._pools.snapshot)) <= reservation.candidate.start

    def _rescue(self, job: Job, reservation: fallback.FallbackReservation) -> str | None:
        """Leave spot if a later preemption could make the job late."""
        schedule, pools = self._schedule, self._pools
        in_time = self._in_time(reservation)
        if in_time and fallback.has_capacity(schedule.timeline, reservation):
            return None
        planned = pools.prepare(job)
        candidate = schedule.best(planned, schedule.choices(planned))
        if candidate is None:
            return None
        schedule.put(planned, candidate)
        lack = "the room that it would fall back to is gone" if in_time else "it has no slack left for a preemption"
        return f"Leave spot for {self._name(candidate.pool)} while it can still be on time: {lack}."

    def _saving(self, job: Job, at: Placement, pool: int) -> str | None:
        schedule, pools = self._schedule, self._pools
        working_from = to_epoch(at.start + job.startup + fallback.time_to_stop(pools.snapshot))
        if pools.now < working_from:
            return None
        spare = fallback.time_to_stop(pools.snapshot) + job.loss_on_preemption
        planned = pools.prepare(replace(job, deadline=job.deadline - spare, not_before=pools.snapshot.now))
        choices = schedule.choices(planned)
        if choices is None or schedule.ignores_signals(planned):
            return None
        steady = schedule.best(planned, choices)
        if steady is None:
            return None
        options = self._adviser.options_for(planned, choices) if self._adviser.markets else None
        advice = options.best() if options else None
        if options and advice and advice.action is not SpotAction.STEADY:
            reason = self._for_spot(options, advice, pool)
            if reason:
                book(self._adviser, options, advice, steady)
            return reason
        if pools.now < working_from + schedule.timeline.slot or not self._pause_pays(planned, pool, steady):
            return None
        schedule.put(planned, steady)
        if steady.pool == pool:
            return f"Pause until {format_instant(from_epoch(steady.start))}, to wait out a dear or dirty stretch."
        when = "" if steady.start <= pools.now else f" at {format_instant(from_epoch(steady.start))}"
        return f"Resume on {self._name(steady.pool)}{when}: it has room, and saves more than the change costs."

    def _for_spot(self, options: SpotOptions, advice: SpotAdvice, pool: int) -> str | None:
        if advice.pool == pool:
            return None
        stay, usual = options.staying(pool), self._schedule.scorer.usual(self._schedule.terms_of(options.planned))
        least = self._pools.snapshot.policy.batch.min_saving
        on_spot = pool in self._adviser.markets
        if stay is None:
            if not options.is_priced(pool):
                return None
        elif on_spot:
            if stay.value - advice.value <= usual * max(TIE, least * stay.life / options.step):
                return None
        elif stay.value - advice.value <= usual * TIE or options.saves(advice, pool) <= least:
            return None
        if advice.action is SpotAction.WAIT:
            return "Stop and wait for cheaper spot capacity: there is slack enough, and a fallback that is on time."
        return f"Move to {self._name(advice.pool)}: spot capacity is up there, and should repay the restart."

    def _pause_pays(self, planned: PlannedJob, pool: int, resume: Candidate) -> bool:
        """Whether stopping now beats both running to the end and stopping later. Shadow prices count for nothing."""
        schedule, pools, job = self._schedule, self._pools, planned.job
        left = fallback.work_seconds(pools, job, pool)
        stopping = self._resumed(planned, planned, resume)
        if not self._score(planned, pool, pools.now, left) - stopping > schedule.min_gain(planned, TRIVIAL_LATER):
            return False
        ran = schedule.timeline.origin + schedule.timeline.slot - pools.now
        while ran < left:
            rest = replace(job, duration=job.duration * (1 - ran / left), not_before=from_epoch(pools.now + ran))
            later = pools.prepare(rest)
            candidate = schedule.best(later, schedule.choices(later))
            if candidate and later.timeliness(candidate) is Timeliness.ON_TIME:
                going_on = self._score(planned, pool, pools.now, ran) + self._resumed(planned, later, candidate)
                if going_on <= stopping + 1e-9:
                    return False
            ran += max(ran // 2 // schedule.timeline.slot, 1) * schedule.timeline.slot
        return True

    def _resumed(self, whole: PlannedJob, rest: PlannedJob, candidate: Candidate) -> float:
        """The score of the rest of the work: restart and margins, lost work, the move and the delay included."""
        pools, scorer, job = self._pools, self._schedule.scorer, rest.job
        work = fallback.work_seconds(pools, job, candidate.pool)
        run, wasted = work + seconds(job.startup), job.loss_on_preemption + fallback.time_to_stop(pools.snapshot)
        value = self._score(whole, candidate.pool, candidate.start, run)
        value += abs(value) * seconds(wasted) / run
        if pools.all[candidate.pool][0].name != (job.data_at or job.home):
            value += scorer.usd_score(rest.move_usd) / max(job.gpus, 1)
        value += float(
            self._schedule.risk(rest, np.array([candidate.start]))[list(rest.holds).index(candidate.pool), 0]
        )
        return value + scorer.latency * work / 3600 * (candidate.start - rest.first) / slack(whole)

    def _score(self, planned: PlannedJob, pool: int, start: int, length: float) -> float:
        """The score of one GPU for `length` seconds. NaN where a signal is unknown, so that no comparison holds."""
        timeline, rates = self._schedule.timeline, self._schedule.scorer.rates(self._schedule.terms_of(planned))
        if rates.known_until[pool, timeline.slot_of(start)] < start + length:
            return np.nan
        sums = (
            np.append(0, self._adviser.rates(planned, pool, self._schedule.scorer.slots).cumsum())
            * timeline.slot
            / 3600
        )
        before, after = np.interp([start, start + length], timeline.origin + timeline.slot * np.arange(len(sums)), sums)
        return float(after - before)

    def _name(self, pool: int) -> str:
        site, settings = self._pools.all[pool]
        return f"{site.name}/{settings.name}"
