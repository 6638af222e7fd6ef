"""The load to be priced: the jobs that wait, and those expected because others like them came on recent days."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slackwater.planning.model import Job
from slackwater.planning.request import held_seconds
from slackwater.planning.schedule import Schedule
from slackwater.signals.curve import Floats, Ints

DAY = 86400
AHEAD = 2 * DAY
"""How far ahead arrivals are foreseen."""
SHORTEST_PATTERN = 6 * 3600
"""With under a day of history, what has been seen is expected again no sooner than this."""


class Demand(NamedTuple):
    """One entry for each job, or for several like it. Times are in epoch seconds."""

    first: Floats
    last: Floats
    """The last start that is on time."""
    held: Floats
    gpus: Floats
    """Its GPUs times the number of jobs that it stands for, which may be a fraction."""
    extra: Floats
    """By pool, what a move and the hardware add to its score for each GPU; infinite where it may not run."""
    haste: Floats
    """What each second of waiting adds to its score for each GPU."""


def waiting_demand(schedule: Schedule, jobs: Sequence[Job], most: int) -> Demand:
    """The load of these jobs, in at most `most` entries."""
    index = np.arange(len(jobs))
    return _sample(schedule, jobs, _columns(jobs), index, np.zeros(len(jobs)), np.ones(len(jobs)), most)


def expected_demand(schedule: Schedule, arrivals: Sequence[Job], most: int) -> Demand:
    """Each recent job again at the same time of day, counted as one part in the number of days that were seen."""
    columns = _columns(arrivals)
    age = np.maximum(schedule.pools.now - columns[0], 0)
    oldest = age.max(initial=0)
    period = min(max(oldest, SHORTEST_PATTERN), DAY)
    days = np.maximum((oldest - age % period) // period + 1, 1)
    repeats = int(np.ceil(AHEAD / period))
    shift = (age // period + 1 + np.arange(repeats)[:, None]) * period
    index = np.tile(np.arange(len(age)), repeats)
    return _sample(schedule, arrivals, columns, index, shift.ravel(), 1 / days[index], most)


def _columns(jobs: Sequence[Job]) -> Floats:
    rows = [
        (job.submitted.timestamp(), job.deadline.timestamp(), job.duration.total_seconds(), job.gpus, len(job.sites))
        for job in jobs
    ]
    return np.array(rows, np.float64).reshape(-1, 5).T


def _sample(
    schedule: Schedule, jobs: Sequence[Job], columns: Floats, index: Ints, shift: Floats, count: Floats, most: int
) -> Demand:
    """`count[i]` copies of `jobs[index[i]]`, `shift[i]` seconds later, thinned evenly to `most` entries.

    The GPU-hours stay the same in all, and nearly so for each kind of job and time of arrival.
    """
    submitted, deadline, duration, gpus, sites = columns[:, index]
    size = gpus * np.maximum(duration, 1)
    chosen = np.flatnonzero(size)
    if len(chosen) > most:
        homes = np.unique([job.home for job in jobs], return_inverse=True)[1][index]
        urgency = np.rint(np.log2(np.maximum(deadline - submitted - duration, 60)))
        order = np.lexsort((submitted + shift, urgency, np.where(sites > 1, -1, homes)))
        total = (size * count)[order].cumsum()
        picks, times = np.unique(np.searchsorted(total, (np.arange(most) + 0.5) * total[-1] / most), return_counts=True)
        chosen = order[picks]
        count[chosen] = times * total[-1] / most / size[chosen]
    return _demand(schedule, [jobs[each] for each in index[chosen]], shift[chosen], count[chosen])


def _demand(schedule: Schedule, jobs: Sequence[Job], shift: Floats, count: Floats) -> Demand:
    pools = schedule.pools
    rows = [
        (
            job.earliest.timestamp(),
            job.deadline.timestamp(),
            held_seconds(pools.situation, job, away=False, grows=False),
            job.gpus,
            pools.move_usd(job),
        )
        for job in jobs
    ]
    earliest, deadline, held, gpus, move_usd = np.array(rows, np.float64).reshape(-1, 5).T
    away = np.array([pools.allowed(job).away for job in jobs]).reshape(len(jobs), len(pools.all))
    extra = np.where(np.isnan(away), np.inf, away * (move_usd / gpus * schedule.scorer.usd_score(1))[:, None])
    for index, job in enumerate(jobs):
        if job.speeds or job.watts:
            held[index] = _on_own_hardware(schedule, job, extra[index]) or held[index]
    haste = schedule.scorer.latency * held / 3600 / np.maximum(deadline - earliest - held, 1)
    first = np.maximum(earliest + shift, pools.now)
    return Demand(first, np.maximum(deadline + shift - held, first), held, gpus * count, extra, haste)


def _on_own_hardware(schedule: Schedule, job: Job, extra: Floats) -> int | None:
    """The job's hold in its cheapest pool. Adds to `extra` what its speed and watts change in each, at mean rates."""
    pools, scorer = schedule.pools, schedule.scorer
    held, scores = {}, {}
    for pool in pools.allowed(job).pools.tolist():
        held[pool] = held_seconds(pools.situation, job, away=False, grows=False, gpu=pools.all[pool][1].gpu)
        scores[pool] = float(scorer.rates_for(job, pool, scorer.all_terms).mean()) * held[pool] / 3600
    if not held:
        return None
    hold = held[min(scores, key=scores.__getitem__)]
    for pool, score in scores.items():
        extra[pool] += score - scorer.rates(scorer.all_terms).values[pool].mean() * hold / 3600
    return hold
