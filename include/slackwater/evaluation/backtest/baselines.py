"""The two strategies that a plan is compared with. Both queue at the home site, like a receipt's baseline."""

import heapq
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from slackwater.common.times import from_epoch, to_epoch
from slackwater.config import Pool
from slackwater.evaluation.backtest.hindsight import HindsightBilling, Measure, run_seconds
from slackwater.evaluation.backtest.pipelines import followers
from slackwater.evaluation.backtest.scenario import Scenario
from slackwater.planner.baseline import Baseline
from slackwater.planner.hardware import usual_pools
from slackwater.planner.model import Job, Placement
from slackwater.signals.curve import Ints


def run_now(scenario: Scenario) -> dict[str, list[Placement]]:
    """Each job starts as soon as a pool has room for it."""
    return _queue(scenario, lambda job: to_epoch(job.earliest))


def own_best_window(scenario: Scenario, hindsight: HindsightBilling, measure: Measure) -> dict[str, list[Placement]]:
    """Each job waits for its own best start, known in hindsight, and then queues for GPUs."""
    slot = int(scenario.policy.slot.total_seconds())

    def best_start(job: Job) -> int:
        if not (places := usual_pools(job, scenario.fleet)):
            return to_epoch(job.earliest)
        starts = on_time_starts(job, slot, places[0][1])
        known = np.nan_to_num(hindsight.alone(measure, job, *places[0], starts), nan=1e30)
        return int(starts[(known - known.min() <= 1e-9 * abs(known.min())).argmax()])

    return _queue(scenario, best_start)


def on_time_starts(job: Job, slot: int, pool: Pool) -> Ints:
    """The job's earliest start, even if that is too late, then each slot boundary that is on time."""
    first = to_epoch(job.earliest)
    later = np.arange(first - first % slot + slot, to_epoch(job.deadline) - run_seconds(job, pool) + 1, slot)
    return np.append(first, later)


def _queue(scenario: Scenario, release: Callable[[Job], int]) -> dict[str, list[Placement]]:
    """Jobs queue from the time that `release` gives. It is asked once the jobs that one waits for have ended."""
    queue, ran, jobs = Baseline(), dict[str, list[Placement]](), scenario.real_jobs
    rows, later = {job.id: row for row, job in enumerate(jobs)}, followers(scenario.after)
    ready = sorted((release(job), row) for row, job in enumerate(jobs) if job.id not in scenario.after)
    while ready:
        at, row = heapq.heappop(ready)
        job = jobs[row]
        work, startup = job.duration.total_seconds(), round(job.startup.total_seconds())
        if not (start := queue.start(scenario.fleet, scenario.policy, job, at, work, startup)):
            continue
        run = start.usage
        ran[job.id] = [Placement(run.site, run.pool, from_epoch(run.start), from_epoch(run.end))]
        for follower in (jobs[rows[name]] for name in later.get(job.id, ())):
            if all(before in ran for before in scenario.after[follower.id]):
                free_at = max(follower.earliest, *(ran[before][0].end for before in scenario.after[follower.id]))
                heapq.heappush(ready, (release(replace(follower, not_before=free_at)), rows[follower.id]))
    return ran
