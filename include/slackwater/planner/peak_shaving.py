"""Peak shaving: choose a target for each month's peak load, and move jobs to bring the plan down to it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from slackwater.planner.arrivals import AHEAD
from slackwater.planner.demand import JobDemand, waiting_demand
from slackwater.planner.model import Job
from slackwater.planner.planned_job import Candidate, PlannedJob
from slackwater.planner.repair import ScheduleRepair
from slackwater.planner.schedule import Schedule
from slackwater.signals.curve import Floats, Ints

_HOUR = 3600
_SAMPLE = 400
_GRAIN = 4 * _HOUR
"""Jobs whose windows begin and end in the same spans of this length form one class."""
_UNSERVED = 1e4
"""The penalty for a GPU-hour that finds no capacity, which keeps the linear programme feasible."""
PEAK_SHARE = 0.85
"""The share of the expected flexible load that a peak is raised for. A peak that proves too low can be raised in the
next round, while one that proves too high is paid for all month."""


def shave_peaks(schedule: Schedule, movable: Sequence[PlannedJob], coming: JobDemand) -> None:
    """Set the target peaks, and move jobs that exceed them if that saves more than it costs. No job becomes late."""
    peaks = schedule.peaks
    booked = {planned: schedule.assigned[planned] for planned in movable}
    schedule.unassign(booked)
    peaks.targets = _best_peaks(schedule, [planned.job for planned in booked], coming)
    lowest = np.array([peaks.level_kw(peak) for peak in peaks.all])
    for planned, candidate in booked.items():
        schedule.put(planned, candidate)
    planned_kw = np.array([peaks.level_kw(peak) for peak in peaks.all])
    for share in (0, 0.5) if (planned_kw > lowest).any() else ():
        if _shave(schedule, booked, (lowest + share * (planned_kw - lowest)).tolist()):
            break


def _shave(schedule: Schedule, booked: dict[PlannedJob, Candidate], levels_kw: list[float]) -> bool:
    peaks, repair = schedule.peaks, ScheduleRepair(schedule, pinned=schedule.assigned.keys() - booked.keys())
    before = peaks.planned_usd()
    with peaks.enforcing(levels_kw):
        for planned in sorted(booked, key=schedule.last_start, reverse=True):
            candidate = schedule.assigned[planned]
            schedule.put(planned, None)
            if schedule.timeline.fits(planned, candidate) or not repair.fit_in(planned):
                schedule.put(planned, candidate)
        moved = {planned: candidate for planned, candidate in booked.items() if schedule.assigned[planned] != candidate}
        lost = sum(
            _value(schedule, each, schedule.assigned[each]) - _value(schedule, each, moved[each]) for each in moved
        )
    if (saved := before - peaks.planned_usd()) > 0 and not lost > schedule.scorer.usd_score(saved):
        return True
    for planned, candidate in moved.items():
        schedule.put(planned, candidate)
    return False


def _value(schedule: Schedule, planned: PlannedJob, candidate: Candidate) -> float:
    score = schedule.scorer.option(planned, candidate, schedule.terms_of(planned)).score
    return (score or 0) * planned.job.gpus * planned.run / _HOUR


def _best_peaks(schedule: Schedule, waiting: Sequence[Job], coming: JobDemand) -> dict[str, float]:
    """The peaks of a linear programme over the next two days, in which each job's work may be spread over its window.

    A kW that is paid for serves the whole month. So these days bear only their share of its charge: their work, over
    that and the work that is expected in the rest of the month.
    """
    timeline, peaks, pools = schedule.timeline, schedule.peaks.all, schedule.pools.all
    present, flexible = waiting_demand(schedule, waiting, _SAMPLE), coming.last - coming.first > coming.held
    coming = coming._replace(gpus=coming.gpus * np.where(flexible, PEAK_SHARE, 1))
    end = min(timeline.now + AHEAD, timeline.origin + timeline.slot * schedule.scorer.slots)
    edges = np.unique([timeline.now, *range(timeline.now - timeline.now % _HOUR + _HOUR, end, _HOUR), end])
    work, most, extra = _classes(JobDemand(*map(np.concatenate, zip(present, coming, strict=True))), edges)
    if not work.sum():
        return {}
    slots, hours = (edges[:-1] - timeline.origin) // timeline.slot, np.diff(edges) / _HOUR
    high = timeline.end_slot(end)

    def by_step(by_slot: Floats | Ints) -> Floats:
        return np.asarray(np.add.reduceat(by_slot[..., :high], slots, axis=-1) / np.diff(slots, append=high))

    # The variables are the GPUs of each class in each pool and step, each class's unserved work, and each peak's kW.
    kind, pool, step = np.nonzero(np.isfinite(extra)[:, :, None] & (most > 0)[:, None, :])
    count, steps = len(kind), len(hours)
    width, columns = count + len(work) + len(peaks), np.arange(count)

    def rows(size: int, values: Floats, row: Ints, column: Ints) -> sparse.csr_array:
        return sparse.csr_array((values, (row, column)), (size, width))

    each = np.arange(len(work))
    done = rows(len(work), hours[step], kind, columns) + rows(len(work), np.ones(len(work)), each, count + each)
    limits = [rows(len(pools) * steps, np.ones(count), pool * steps + step, columns)]
    free = [by_step(np.maximum(timeline.free_gpus(0, high), 0)).ravel()]
    an_hour, prices = float(coming.gpus @ coming.held) / AHEAD, []
    for index, peak in enumerate(peaks):
        kw = np.array(
            [timeline.draw_watts(at, 1) / 1000 * (site.name == peak.site) for at, (site, _) in enumerate(pools)]
        )
        counts, own = by_step(peak.slots.astype(np.float64)) > 0, np.full(steps, count + len(work) + index)
        limits.append(
            rows(steps, kw[pool] * counts[step], step, columns)
            - rows(steps, counts.astype(np.float64), np.arange(steps), own)
        )
        free.append(-by_step(timeline.load_kw(peak.site, high)) * counts)
        here = (
            work.sum() * max(min(end, peak.month.end) - max(timeline.now, peak.month.start), 0) / (end - timeline.now)
        )
        later = an_hour * max(peak.month.end - max(end, peak.month.start), 0) / _HOUR
        prices.append(
            schedule.scorer.usd_score(max(peak.charge.usd_per_kw, 0)) * (here / (here + later) if here else 1)
        )
    rates = by_step(schedule.scorer.rates(schedule.scorer.all_terms).values)
    lower = np.append(np.zeros(width - len(peaks)), [max(peak.reached_kw, peak.charge.above_kw) for peak in peaks])
    solved = linprog(  # type: ignore[call-overload]  # The stubs lack sparse matrices.
        np.concatenate([(rates[pool, step] + extra[kind, pool]) * hours[step], np.full(len(work), _UNSERVED), prices]),
        A_ub=sparse.vstack(limits),
        b_ub=np.concatenate(free),
        A_eq=done,
        b_eq=work,
        bounds=np.column_stack([lower, np.append(most[kind, step], np.full(width - count, np.inf))]),
    )
    found = zip(peaks, solved.x[-len(peaks) :].round(3).tolist(), strict=True) if solved.success else ()
    return {peak.name: kw for peak, kw in found}


def _classes(demand: JobDemand, edges: Ints) -> tuple[Floats, Floats, Floats]:
    """For each class of like jobs: its GPU-hours, its most GPUs in each step, and what each pool adds to a GPU-hour.

    Of a job whose window goes on after the last step, the same share of the work is left for then.
    """
    if not len(demand.gpus):
        return np.zeros(0), np.zeros(0), np.zeros(0)
    opens, closes = demand.first, demand.last + demand.held
    inside = np.diff(np.clip(edges, opens[:, None], closes[:, None]), axis=1)
    work = demand.gpus * demand.held / _HOUR * inside.sum(axis=1) / (closes - opens)
    allowed = np.isfinite(demand.extra)
    keys = np.column_stack([np.minimum([opens, closes], edges[-1]).T // _GRAIN, allowed, demand.extra.argmin(axis=1)])
    kind = np.unique(keys, axis=0, return_inverse=True)[1]
    member: Any = sparse.csr_array((np.ones(len(kind)), (kind, np.arange(len(kind)))))
    extra = member @ (np.where(allowed, demand.extra, 0) * demand.gpus[:, None])
    extra /= (member @ (demand.gpus * demand.held / _HOUR))[:, None]
    most = member @ (demand.gpus[:, None] * inside / np.diff(edges))
    return member @ work, most, np.where(member @ allowed > 0, extra, np.inf)
