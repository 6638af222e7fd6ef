"""Turn a job's spot into a decision: the figures that were weighed, and the reason in plain words."""

import math
from dataclasses import replace
from datetime import timedelta

from slackwater.common.times import format_duration, format_instant, from_epoch
from slackwater.planner.hardware import why_nowhere
from slackwater.planner.model import Decision, Fallback, Option, Placement
from slackwater.planner.power import describe
from slackwater.planner.request import Candidate, PlannedJob, Timeliness
from slackwater.planner.schedule import Schedule

_AT_ONCE = timedelta(minutes=1)
_MISSING = {
    Fallback.NO_PRICE: "carbon alone, as the price is unknown",
    Fallback.NO_CARBON: "cost alone, as carbon is unknown",
}


def bare(schedule: Schedule, request: PlannedJob) -> Decision:
    """A decision without its explanation."""
    spot = schedule.spots.get(request)
    placement = schedule.pools.placement(request, spot) if spot else None
    return Decision(request.job.id, placement, request.standing(spot) is Timeliness.ON_TIME, "")


def explain(
    schedule: Schedule, request: PlannedJob, booked: Candidate | None = None, note: str | None = None
) -> Decision:
    """The decision for a job that had the spot `booked`. `note` says why it was moved, if not for its own sake."""
    spot, terms, scorer = schedule.spots.get(request), schedule.terms_of(request), schedule.scorer
    if spot is None:
        reason = _no_room(schedule, request) + _remarks(schedule, request, None)
        return Decision(request.job.id, None, False, reason, baseline=_baseline(schedule, request))
    fallback = None if request.at_once else scorer.fallback(terms)
    if fallback is Fallback.NO_SIGNAL and spot == booked:
        fallback = Fallback.LAST_RESERVATION
    other = _runner_up(schedule, request, spot)
    schedule.timeline.take(request, spot, -1)
    chosen, runner_up = _option(schedule, request, spot), _option(schedule, request, other) if other else None
    baseline = _baseline(schedule, request)
    schedule.timeline.take(request, spot)
    placement, standing = schedule.pools.placement(request, spot), request.standing(spot)
    if standing is Timeliness.ON_TIME and request.at_once:
        why = note or "the earliest room"
    elif standing is Timeliness.ON_TIME:
        why = note or _why(schedule, spot == booked and schedule.is_frozen(spot), chosen, runner_up, fallback)
    elif standing is Timeliness.TIGHT:
        why = "the earliest room; the run can end by the deadline, but without its full safety margin"
    else:
        over = from_epoch(max(spot.start, request.first) + request.run_in(spot.pool)) - request.job.deadline
        why = f"the earliest room; it cannot be on time, and should end {format_duration(over)} after its deadline"
    if note and standing is not Timeliness.ON_TIME:
        why = f"{note}, to {why}"
    reason = f"{_what(schedule, request, spot)}: {why}.{_remarks(schedule, request, placement)}"
    reason += "" if request.at_once else _saving(request, chosen, baseline)
    return Decision(
        request.job.id, placement, standing is Timeliness.ON_TIME, reason, chosen, baseline, runner_up, fallback
    )


def _option(schedule: Schedule, request: PlannedJob, spot: Candidate) -> Option:
    """For a job that is off the plan, with the demand charges that it adds."""
    option, peaks = schedule.scorer.option(request, spot, schedule.terms_of(request)), schedule.peaks
    if not peaks.all or option.cost_usd is None or option.score is None:
        return option
    billed, weighed = (float(peaks.added_usd(request, spot.pool, [spot.start], each)[0]) for each in (False, True))
    score = option.score + schedule.scorer.usd_score(weighed) / (max(request.job.gpus, 1) * request.run / 3600)
    return replace(option, cost_usd=option.cost_usd + billed, score=score)


def _baseline(schedule: Schedule, request: PlannedJob) -> Option | None:
    if request.job.baseline:
        return request.job.baseline
    usual = schedule.pools.usual(request.job)
    return None if usual is None else _option(schedule, request, Candidate(usual, request.first))


def _runner_up(schedule: Schedule, request: PlannedJob, spot: Candidate) -> Candidate | None:
    if (request, spot) in schedule.runners_up:
        return schedule.runners_up[request, spot]
    starts = schedule.timeline.starts(request, schedule.last_start(request))
    if not len(starts) or schedule.is_blind(request):
        return None
    schedule.timeline.take(request, spot, -1)
    other = schedule.runner_up(request, spot, starts, schedule.values(request, starts), None)
    schedule.timeline.take(request, spot)
    return other


def _what(schedule: Schedule, request: PlannedJob, spot: Candidate) -> str:
    site, pool = schedule.pools.all[spot.pool]
    where = f"{site.name}/{pool.name}" + (f", away from {request.job.home}" if site.name != request.job.home else "")
    if spot.start <= schedule.pools.now:
        return f"Run now on {where}"
    return f"Wait until {format_instant(from_epoch(spot.start))} and run on {where}"


def _why(schedule: Schedule, frozen: bool, chosen: Option, other: Option | None, fallback: Fallback | None) -> str:
    if fallback is Fallback.LAST_RESERVATION:
        return "no usable signal covers the run, so it keeps its last reservation"
    if fallback is Fallback.NO_SIGNAL or chosen.score is None:
        return "no usable signal covers the run, so it takes the earliest room"
    if frozen:
        return "its reservation is about to start, and no longer moves for a saving"
    weighed = [name for name, used in zip(("cost", "carbon"), schedule.scorer.all_terms, strict=True) if used]
    basis = _MISSING[fallback] if fallback else " and ".join(weighed) or "waiting time"
    if other is None or other.score is None or other.score >= chosen.score - 1e-9:
        return f"the best room before the deadline, judged on {basis}"
    if chosen.score - other.score <= schedule.pools.snapshot.policy.batch.min_saving:
        return f"no other room saves enough to be worth a change, judged on {basis}"
    return f"the best choice that keeps time in hand and leaves room for other jobs, judged on {basis}"


def _remarks(schedule: Schedule, request: PlannedJob, at: Placement | None) -> str:
    """What bound the choice: an order to run at once, and the first power limit that the job keeps clear of."""
    remarks = f" {request.at_once}" if request.at_once else ""
    for limit in schedule.pools.snapshot.power_limits:
        near = limit.site in request.job.sites and limit.start < request.job.deadline
        within = at and at.site == limit.site and at.start < limit.end and limit.start < at.end
        if near and request.job.gpus and request.job.earliest < limit.end and not within:
            return f"{remarks} It keeps clear of {describe(limit)}."
    return remarks


def _saving(request: PlannedJob, chosen: Option, baseline: Option | None) -> str:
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
    return f" Expected saving against starting at once in {request.job.home}: {' and '.join(parts)}." if parts else ""


def _amount(value: float) -> str:
    """With two decimals, or as many as show two digits of a small amount."""
    if abs(value) < 1e-9:
        return "0.00"
    return f"{value:,.{max(2, 1 - math.floor(math.log10(abs(value))))}f}"


def _no_room(schedule: Schedule, request: PlannedJob) -> str:
    job = request.job
    if not request.holds:
        causes = why_nowhere(job, schedule.pools.snapshot.fleet.sites) or "Those that could are ruled out for now."
        return f"No room: no pool that it may use in {', '.join(job.sites) or 'any site'} can hold it. {causes}"
    team = schedule.pools.snapshot.policy.teams.get(job.team or "")
    if team and team.max_gpus < job.gpus:
        return f"No room: it needs {job.gpus} GPUs, and the quota of team {job.team} is {team.max_gpus}."
    return f"No room: none of its pools has {job.gpus} GPUs free for long enough, as far ahead as plans reach."
