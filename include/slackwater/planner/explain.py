"""Turn a job's chosen candidate into a decision, with the options compared and the reason in plain words."""

import math
from dataclasses import replace
from datetime import timedelta

from slackwater.common.times import format_duration, format_instant, from_epoch
from slackwater.planner.hardware import why_nowhere
from slackwater.planner.model import Decision, Fallback, Option, Placement
from slackwater.planner.planned_job import Candidate, PlannedJob, Timeliness
from slackwater.planner.power import describe
from slackwater.planner.schedule import Schedule

_AT_ONCE = timedelta(minutes=1)
_MISSING = {
    Fallback.NO_PRICE: "carbon alone, as the price is unknown",
    Fallback.NO_CARBON: "cost alone, as carbon is unknown",
}


def unexplained(schedule: Schedule, planned: PlannedJob) -> Decision:
    """A decision without its explanation."""
    candidate = schedule.assigned.get(planned)
    placement = schedule.pools.placement(planned, candidate) if candidate else None
    return Decision(planned.job.id, placement, planned.timeliness(candidate, planned.grace) is Timeliness.ON_TIME, "")


def explain(
    schedule: Schedule, planned: PlannedJob, booked: Candidate | None = None, note: str | None = None
) -> Decision:
    """The decision for a job that was at `booked`. `note` says why it was moved, if not for its own sake."""
    candidate, terms, scorer = schedule.assigned.get(planned), schedule.terms_of(planned), schedule.scorer
    if candidate is None:
        reason = _why_unplaced(schedule, planned) + _remarks(schedule, planned, None)
        return Decision(planned.job.id, None, False, reason, baseline=_baseline(schedule, planned))
    fallback = None if planned.at_once else scorer.fallback(terms)
    if fallback is Fallback.NO_SIGNAL and candidate == booked:
        fallback = Fallback.LAST_RESERVATION
    other = _runner_up(schedule, planned, candidate)
    schedule.timeline.take(planned, candidate, -1)
    chosen, runner_up = _option(schedule, planned, candidate), _option(schedule, planned, other) if other else None
    baseline = _baseline(schedule, planned)
    schedule.timeline.take(planned, candidate)
    placement, timeliness = schedule.pools.placement(planned, candidate), planned.timeliness(candidate, planned.grace)
    if timeliness is Timeliness.ON_TIME and planned.at_once:
        why = note or "the earliest room"
    elif timeliness is Timeliness.ON_TIME:
        why = note or _why(schedule, candidate == booked and schedule.is_frozen(candidate), chosen, runner_up, fallback)
    elif timeliness is Timeliness.TIGHT:
        why = "the earliest room; the run can end by the deadline, but without its full safety margin"
    else:
        over = from_epoch(max(candidate.start, planned.first) + planned.run_in(candidate.pool)) - planned.job.latest_end
        who = "it" if planned.job.latest_end == planned.job.deadline else "its pipeline"
        why = f"the earliest room; {who} cannot be on time, and should end {format_duration(over)} after its deadline"
    if note and timeliness is not Timeliness.ON_TIME:
        why = f"{note}, to {why}"
    reason = f"{_what(schedule, planned, candidate)}: {why}.{_remarks(schedule, planned, placement)}"
    reason += "" if planned.at_once else _saving(planned, chosen, baseline)
    return Decision(
        planned.job.id, placement, timeliness is Timeliness.ON_TIME, reason, chosen, baseline, runner_up, fallback
    )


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


def _runner_up(schedule: Schedule, planned: PlannedJob, candidate: Candidate) -> Candidate | None:
    if (planned, candidate) in schedule.runners_up:
        return schedule.runners_up[planned, candidate]
    starts = schedule.timeline.starts(planned, schedule.last_start(planned))
    if not len(starts) or schedule.ignores_signals(planned):
        return None
    schedule.timeline.take(planned, candidate, -1)
    other = schedule.runner_up(planned, candidate, starts, schedule.values(planned, starts), None)
    schedule.timeline.take(planned, candidate)
    return other


def _what(schedule: Schedule, planned: PlannedJob, candidate: Candidate) -> str:
    site, pool = schedule.pools.all[candidate.pool]
    where = f"{site.name}/{pool.name}" + (f", away from {planned.job.home}" if site.name != planned.job.home else "")
    if candidate.start <= schedule.pools.now:
        return f"Run now on {where}"
    return f"Wait until {format_instant(from_epoch(candidate.start))} and run on {where}"


def _why(schedule: Schedule, frozen: bool, chosen: Option, other: Option | None, fallback: Fallback | None) -> str:
    if fallback is Fallback.LAST_RESERVATION:
        return "no usable signal covers the run, so it keeps its last reservation"
    if fallback is Fallback.NO_SIGNAL or chosen.score is None:
        return "no usable signal covers the run, so it takes the earliest room"
    if frozen:
        return "its reservation is about to start, and no longer moves for a saving"
    weighted = [name for name, used in zip(("cost", "carbon"), schedule.scorer.all_terms, strict=True) if used]
    basis = _MISSING[fallback] if fallback else " and ".join(weighted) or "waiting time"
    if other is None or other.score is None or other.score >= chosen.score - 1e-9:
        return f"the best room before the deadline, judged on {basis}"
    if chosen.score - other.score <= schedule.pools.snapshot.policy.batch.min_saving:
        return f"no other room saves enough to be worth a change, judged on {basis}"
    return f"the best choice that keeps time in hand and leaves room for other jobs, judged on {basis}"


def _remarks(schedule: Schedule, planned: PlannedJob, at: Placement | None) -> str:
    """Sentences on the constraints: an order to run at once, and the first power limit that the job avoids."""
    remarks = f" {planned.at_once}" if planned.at_once else ""
    if (stage := planned.job.stage) and stage.advance:
        remarks += f" It is booked in advance, to follow {', '.join(stage.after)}."
    if stage and stage.tail:
        remarks += f" The later stages of its pipeline need it to end by {format_instant(planned.job.latest_end)}."
    for limit in schedule.pools.snapshot.power_limits:
        near = limit.site in planned.job.sites and limit.start < planned.job.deadline
        within = at and at.site == limit.site and at.start < limit.end and limit.start < at.end
        if near and planned.job.gpus and planned.job.earliest < limit.end and not within:
            return f"{remarks} It keeps clear of {describe(limit)}."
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
