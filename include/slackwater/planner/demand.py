"""The demand that shadow prices are computed for: the waiting jobs, and the forecast arrivals."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from slackwater.planner.arrivals import AHEAD, DAY, Arrivals, repeats
from slackwater.planner.model import Job
from slackwater.planner.planned_job import REAL_RISK, PoolIndex, held_seconds
from slackwater.planner.schedule import Schedule
from slackwater.signals.curve import Floats, Ints

BUSY, HEDGE = (0.7, 0.85), 1.6
"""Between these utilisations, the expected load is raised to this many times itself. In a fleet that is nearly full,
expecting too little makes jobs late, while expecting too much costs next to nothing."""
BESIDE_HEADROOM = 0.7
"""Headroom already leaves GPUs free for arrivals, so beside it only this share of the expected load is priced."""


class JobDemand(NamedTuple):
    """Demand as column arrays, with one entry for each job or group of similar jobs. Times are in epoch seconds."""

    first: Floats
    last: Floats
    """The last start that is on time, with a margin for its own overrun."""
    held: Floats
    gpus: Floats
    """Its GPUs times the number of jobs that it stands for, which may be a fraction."""
    extra: Floats
    """By pool, what a move and the hardware add to its score for each GPU; infinite where it may not run."""
    wait_cost: Floats
    """What each second of waiting adds to its score for each GPU."""


def waiting_demand(schedule: Schedule, jobs: Sequence[Job], most: int) -> JobDemand:
    """The load of these jobs, in at most `most` entries."""
    index = np.arange(len(jobs))
    return _sample(schedule, Arrivals.of(jobs), index, np.zeros(len(jobs)), np.ones(len(jobs)), most)


def expected_demand(schedule: Schedule, past: Arrivals, most: int) -> JobDemand:
    """The forecast demand, scaled down while there is little history."""
    now = schedule.timeline.now
    coming = _sample(schedule, past, *repeats(past, now), most)
    seen = (now - past.submitted.min(initial=now)) / DAY
    if seen < 1 and not schedule.headroom.losses:  # A few hours are weak evidence, and no urgent job is at stake.
        return coming._replace(gpus=coming.gpus * np.sqrt(seen))
    return coming


def hedged(schedule: Schedule, coming: JobDemand) -> JobDemand:
    """The forecast demand as it is priced: inflated where the pools or the month's peak are nearly full."""
    timeline = schedule.timeline
    offered = np.maximum(timeline.free_gpus(0, timeline.end_slot(timeline.now + AHEAD)), 0).sum() * timeline.slot
    utilisation = float(coming.gpus @ coming.held) / max(offered, 1)
    least = BESIDE_HEADROOM if schedule.headroom.losses else 1
    return coming._replace(gpus=coming.gpus * np.interp(utilisation, BUSY, (least, HEDGE)))


def _sample(schedule: Schedule, table: Arrivals, index: Ints, shift: Floats, count: Floats, most: int) -> JobDemand:
    """`count[i]` copies of `jobs[index[i]]`, `shift[i]` seconds later, thinned evenly to `most` entries.

    The GPU-hours stay the same in all, and nearly so for each kind of job and time of arrival.
    """
    jobs, (submitted, deadline, duration, gpus, sites, homes) = table.jobs, (column[index] for column in table[1:])
    size = gpus * np.maximum(duration, 1)
    chosen = np.flatnonzero(size)
    if len(chosen) > most:
        urgency = np.rint(np.log2(np.maximum(deadline - submitted - duration, 60)))
        order = np.lexsort((submitted + shift, urgency, np.where(sites > 1, -1, homes)))
        total = (size * count)[order].cumsum()
        picks, times = np.unique(np.searchsorted(total, (np.arange(most) + 0.5) * total[-1] / most), return_counts=True)
        chosen = order[picks]
        count[chosen] = times * total[-1] / most / size[chosen]
    return _demand(schedule, [jobs[each] for each in index[chosen].tolist()], shift[chosen], count[chosen])


def _demand(schedule: Schedule, jobs: Sequence[Job], shift: Floats, count: Floats) -> JobDemand:
    pools = schedule.pools
    setup = (pools.snapshot.fleet, pools.snapshot.policy)
    rows = [pools.snapshot.memo.get(("demand", job.id), (job, *setup), partial(_row, pools, job)) for job in jobs]
    table = np.array(rows).reshape(len(jobs), 5 + len(pools.all))
    (earliest, deadline, held, gpus, move_usd), away = table[:, :5].T, table[:, 5:]
    extra = np.where(np.isnan(away), np.inf, away * (move_usd / gpus * schedule.scorer.usd_score(1))[:, None])
    for index, job in enumerate(jobs):
        if job.speeds or job.watts:
            held[index] = _on_own_hardware(schedule, job, extra[index]) or held[index]
    wait_cost = schedule.scorer.latency * held / 3600 / np.maximum(deadline - earliest - held, 1)
    risk, penalty = pools.snapshot.risk, pools.snapshot.policy.batch.late_penalty
    margin = held * risk.overrun * np.log(max(risk.overrun_chance * penalty / REAL_RISK, 1))
    first = np.maximum(earliest + shift, pools.now)
    return JobDemand(first, np.maximum(deadline + shift - held - margin, first), held, gpus * count, extra, wait_cost)


def _row(pools: PoolIndex, job: Job) -> Floats:
    """A job's earliest start, latest end, hold at home, GPUs and cost of a move; then `AllowedPools.away`."""
    ready = (job.stage and job.stage.ready) or job.earliest
    held = held_seconds(pools.snapshot, job, away=False, grows=False)
    return np.array(
        [ready.timestamp(), job.latest_end.timestamp(), held, job.gpus, pools.move_usd(job), *pools.allowed(job).away]
    )


def _on_own_hardware(schedule: Schedule, job: Job, extra: Floats) -> int | None:
    """The job's hold time in its cheapest pool. Adds to `extra` the mean effect of its speed and watts in each."""
    pools, scorer = schedule.pools, schedule.scorer
    held, scores = {}, {}
    for pool in pools.allowed(job).pools.tolist():
        held[pool] = held_seconds(pools.snapshot, job, away=False, grows=False, gpu=pools.all[pool][1].gpu)
        scores[pool] = float(scorer.rates_for(job, pool, scorer.all_terms).mean()) * held[pool] / 3600
    if not held:
        return None
    hold = held[min(scores, key=scores.__getitem__)]
    for pool, score in scores.items():
        extra[pool] += score - scorer.rates(scorer.all_terms).values[pool].mean() * hold / 3600
    return hold
