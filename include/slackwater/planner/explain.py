"""Turn a job's chosen candidate into a decision, with the options compared and the reason in plain words."""

import math
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from slackwater.common.times import format_duration, format_instant, from_epoch
from slackwater.planner.alternatives import (
    Alternatives,
    Blocker,
    alternatives,
    blocker,
    limit_avoided,
    why_left_free,
    why_not_on_time,
)
from slackwater.planner.hardware import why_nowhere
from slackwater.planner.model import Decision, Fallback, Obstacle, Option
from slackwater.planner.planned_job import Candidate, PlannedJob, Timeliness
from slackwater.planner.power import describe
from slackwater.planner.schedule import Schedule

_AT_ONCE = timedelta(minutes=1)
_MISSING = {
    Fallback.NO_PRICE: "carbon alone, as the price is unknown",
    Fallback.NO_CARBON: "cost alone, as carbon is unknown",
}
_BECAUSE = {
    Obstacle.CAPACITY: "too few GPUs are free then, on nodes that can hold it",
    Obstacle.MAINTENANCE: "the pool is closed for maintenance then",
    Obstacle.QUOTA: "its team's quota is used up then",
    Obstacle.OTHER_JOBS: "that room is left for other jobs, waiting or expected, that would gain more from it",
    Obstacle.URGENT_JOBS: "those GPUs are kept free for urgent jobs, like those of the last week",
    Obstacle.RISK: "that leaves too little time for an overrun or a retry",
    Obstacle.SMALL_GAIN: "that is too little to be worth a change",
    Obstacle.ABOUT_TO_START: "its reservation is about to start, and no longer moves for a saving",
    Obstacle.NEXT_ROUND: "this plan did not take it, and the next round looks again",
}


class _Comparison(NamedTuple):
    """The chosen option beside the others."""

    runner_up: Option | None = None
    is_best: bool = True
    """No free option has a better score."""
    passed_over: Option | None = None
    cause: Blocker | None = None


def unexplained(schedule: Schedule, planned: PlannedJob) -> Decision:
    """A decision without its explanation."""
    candidate = schedule.assigned.get(planned)
    placement = schedule.pools.placement(planned, candidate) if candidate else None
    return Decision(planned.job.id, placement, planned.timeliness(candidate, planned.grace) is Timeliness.ON_TIME, "")


def explain(
    schedule: Schedule,
    planned: PlannedJob,
    booked: Candidate | None = None,
    note: str | None = None,
    compare: bool = True,
) -> Decision:
    """The decision for a job that was at `booked`. `note` says why it was moved, if not for its own sake.

    Without `compare`, the reason names no better start, because the job is not placed by its score.
    """
    if (candidate := schedule.assigned.get(planned)) is None:
        cause = why_not_on_time(schedule, planned)
        reason = _why_unplaced(schedule, planned) + _in_the_way(cause) + _remarks(planned)
        return Decision(
            planned.job.id, None, False, reason, baseline=_baseline(schedule, planned), obstacle=cause.obstacle
        )
    fallback = None if planned.at_once else schedule.scorer.fallback(schedule.terms_of(planned))
    if fallback is Fallback.NO_SIGNAL and candidate == booked:
        fallback = Fallback.LAST_RESERVATION
    timeliness = planned.timeliness(candidate, planned.grace)
    on_time = timeliness is Timeliness.ON_TIME

    # Without a comparison, its own hold matters only to what depends on the load.
    lifts = compare or not on_time or schedule.timeline.billed or schedule.timeline.counts_watts
    if lifts:
        schedule.timeline.take(planned, candidate, -1)
    chosen, baseline = _option(schedule, planned, candidate), _baseline(schedule, planned)
    if on_time:
        found = alternatives(schedule, planned, candidate) if compare else Alternatives()
        others = _compare(schedule, planned, candidate, chosen, found)
    else:
        others = _Comparison(cause=why_not_on_time(schedule, planned))
    avoided = None if others.cause and others.cause.limit else limit_avoided(schedule, planned, candidate)
    if lifts:
        schedule.timeline.take(planned, candidate)

    if on_time:
        why = note or ("the earliest room" if planned.at_once else _why(schedule, planned, chosen, others, fallback))
    else:
        why = f"{note}, to " * bool(note) + _how_late(planned, candidate, timeliness)
    reason = f"{_what(schedule, planned, candidate)}: {why}."
    if others.cause:
        reason += (
            _passed_over(chosen, others.passed_over, others.cause) if others.passed_over else _in_the_way(others.cause)
        )
    reason += _remarks(planned) + (f" It keeps clear of {describe(avoided)}." if avoided else "")
    reason += "" if planned.at_once else _saving(planned, chosen, baseline)
    return Decision(
        job_id=planned.job.id,
        placement=schedule.pools.placement(planned, candidate),
        on_time=on_time,
        reason=reason,
        chosen=chosen,
        baseline=baseline,
        runner_up=others.runner_up,
        fallback=fallback,
        passed_over=others.passed_over,
        obstacle=others.cause.obstacle if others.cause else None,
    )


def _compare(
    schedule: Schedule, planned: PlannedJob, candidate: Candidate, chosen: Option, found: Alternatives
) -> _Comparison:
    """A better start that is free is named before one that is taken, unless it gains next to nothing."""
    others = _Comparison(_option(schedule, planned, found.runner_up) if found.runner_up else None)
    if found.runner_up and (gain := _gain(chosen, others.runner_up)):
        cause = Blocker(why_left_free(schedule, planned, candidate, found.runner_up, gain))
        others = _Comparison(others.runner_up, False, others.runner_up, cause)
        if cause.obstacle is not Obstacle.SMALL_GAIN:
            return others
    if found.taken and _gain(chosen, taken := _option(schedule, planned, found.taken)):
        return others._replace(passed_over=taken, cause=blocker(schedule, planned, found.taken))
    return others


def _gain(chosen: Option, other: Option | None) -> float:
    """By how much the other's score is better. 0 if it is not, or if either is unknown."""
    if other is None or other.score is None or chosen.score is None or other.score > chosen.score - 1e-9:
        return 0
    return chosen.score - other.score


def _option(schedule: Schedule, planned: PlannedJob, candidate: Candidate) -> Option:
    """Price a candidate for an unassigned job, including the demand charges that it adds."""
    option, peaks = schedule.scorer.option(planned, candidate, schedule.terms_of(planned)), schedule.peaks
    if not peaks.all or option.cost_usd is None or option.score is None:
        return option
    billed, expected = (
        float(peaks.added_usd(planned, candidate.pool, [candidate.start], each)[0]) for each in (False, True)
    )
    score = option.score + schedule.scorer.usd_score(expected) / (max(planned.job.gpus, 1) * planned.run / 3600)
    return replace(option, cost_usd=option.cost_usd + billed, score=score)


def _baseline(schedule: Schedule, planned: PlannedJob) -> Option | None:
    if planned.job.baseline:
        return planned.job.baseline
    usual, stage = schedule.pools.usual(planned.job), planned.job.stage
    if usual is not None and stage and stage.ready:  # Its window and its data's site are results of the plan.
        at_once = replace(stage, opens=stage.ready, site=None)
        planned = schedule.pools.prepare(replace(planned.job, stage=at_once, data_at=None))
    return None if usual is None else _option(schedule, planned, Candidate(usual, planned.first))


def _what(schedule: Schedule, planned: PlannedJob, candidate: Candidate) -> str:
    site, pool = schedule.pools.all[candidate.pool]
    where = f"{site.name}/{pool.name}" + (f", away from {planned.job.home}" if site.name != planned.job.home else "")
    if candidate.start <= schedule.pools.now:
        return f"Run now on {where}"
    return f"Wait until {format_instant(from_epoch(candidate.start))} and run on {where}"


def _why(
    schedule: Schedule, planned: PlannedJob, chosen: Option, others: _Comparison, fallback: Fallback | None
) -> str:
    if fallback is Fallback.LAST_RESERVATION:
        return "no usable signal covers the run, so it keeps its last reservation"
    if fallback is Fallback.NO_SIGNAL or chosen.score is None:
        return "no usable signal covers the run, so it takes the earliest room"
    scorer = schedule.scorer
    weights = zip(("cost", "carbon", "waiting time"), (*scorer.all_terms, scorer.latency), strict=True)
    *first, last = [name for name, used in weights if used]
    basis = _MISSING[fallback] if fallback else " and ".join(filter(None, [", ".join(first), last]))
    within = "in the window that its pipeline's plan gives it" if planned.job.stage else "before the deadline"
    if others.is_best:
        return f"the best free room {within}, judged on {basis}"
    if others.passed_over is not others.runner_up or others.cause == Blocker(Obstacle.SMALL_GAIN):
        return f"nearly the best free room {within}, judged on {basis}"
    return f"on time, though not the best free room by {basis}"


def _how_late(planned: PlannedJob, candidate: Candidate, timeliness: Timeliness) -> str:
    if timeliness is Timeliness.TIGHT:
        return "the earliest room; the run can end by the deadline, but without its full safety margin"
    over = from_epoch(max(candidate.start, planned.first) + planned.run_in(candidate.pool)) - planned.job.latest_end
    who = "it" if planned.job.latest_end == planned.job.deadline else "its pipeline"
    return f"the earliest room; {who} cannot be on time, and should end {format_duration(over)} after its deadline"


def _because(cause: Blocker) -> str:
    return f"it does not fit under {describe(cause.limit)}" if cause.limit else _BECAUSE[cause.obstacle]


def _in_the_way(cause: Blocker) -> str:
    if cause.obstacle in (Obstacle.HARDWARE, Obstacle.DEADLINE):  # The rest of the reason says so.
        return ""
    return f" To be on time it needs an earlier start, but {_because(cause)}."


def _passed_over(chosen: Option, other: Option, cause: Blocker) -> str:
    """What the better option would change in money, carbon and time, and why the job does not get it."""
    changes = [
        (before - after, f"{_amount(abs(before - after))} {unit}")
        for unit, before, after in (
            ("USD", chosen.cost_usd, other.cost_usd),
            ("kg CO2", chosen.carbon_kg, other.carbon_kg),
        )
        if before is not None and after is not None and abs(before - after) >= 1e-9
    ]
    saved, added = (" and ".join(text for change, text in changes if sign * change > 0) for sign in (1, -1))
    shift = timedelta(minutes=round((other.start - chosen.start) / timedelta(minutes=1)))
    effects = [
        saved and f"save {saved}",
        added and f"add {added}",
        f"start {format_duration(abs(shift))} {'later' if other.start > chosen.start else 'sooner'}" if shift else "",
    ]
    effect = ", and ".join(filter(None, effects)) or "score better"
    return (
        f" A run on {other.site}/{other.pool} at {format_instant(other.start)} would {effect}, but {_because(cause)}."
    )


def _remarks(planned: PlannedJob) -> str:
    """Sentences on an order to run at once, and on the job's pipeline."""
    remarks = f" {planned.at_once}" if planned.at_once else ""
    if (stage := planned.job.stage) and stage.advance:
        remarks += f" It is booked in advance, to follow {', '.join(stage.after)}."
    if stage and stage.tail:
        remarks += f" The later stages of its pipeline need it to end by {format_instant(planned.job.latest_end)}."
    return remarks


def _saving(planned: PlannedJob, chosen: Option, baseline: Option | None) -> str:
    if baseline is None or (
        (chosen.site, chosen.pool) == (baseline.site, baseline.pool) and abs(chosen.start - baseline.start) < _AT_ONCE
    ):
        return ""
    parts = [
        f"{_amount(before - after)} {unit}" + (f" ({(before - after) / before:.0%})" if before > 0 else "")
        for unit, before, after in (
            ("USD", baseline.cost_usd, chosen.cost_usd),
            ("kg CO2", baseline.carbon_kg, chosen.carbon_kg),
        )
        if before is not None and after is not None
    ]
    return f" Expected saving against starting at once in {planned.job.home}: {' and '.join(parts)}." if parts else ""


def _amount(value: float) -> str:
    """Format with two decimals, or with two significant digits if the amount is small."""
    if abs(value) < 1e-9:
        return "0.00"
    return f"{value:,.{max(2, 1 - math.floor(math.log10(abs(value))))}f}"


def _why_unplaced(schedule: Schedule, planned: PlannedJob) -> str:
    job = planned.job
    if not planned.holds:
        causes = why_nowhere(job, schedule.pools.snapshot.fleet.sites) or "Those that could are ruled out for now."
        return f"No room: no pool that it may use in {', '.join(job.sites) or 'any site'} can hold it. {causes}"
    team = schedule.pools.snapshot.policy.teams.get(job.team or "")
    if team and team.max_gpus < job.gpus:
        return f"No room: it needs {job.gpus} GPUs, and the quota of team {job.team} is {team.max_gpus}."
    return f"No room: none of its pools has {job.gpus} GPUs free for long enough, as far ahead as plans reach."
