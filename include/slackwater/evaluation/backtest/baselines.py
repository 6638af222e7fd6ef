"""The two strategies that a plan is compared with. Both queue at the home site, like a receipt's baseline."""

from collections.abc import Sequence

import numpy as np

from slackwater.common.times import from_epoch, to_epoch
from slackwater.evaluation.backtest.hindsight import HindsightBilling, Measure, run_seconds
from slackwater.evaluation.backtest.scenario import Scenario
from slackwater.planner.baseline import Baseline
from slackwater.planner.hardware import usual_pools
from slackwater.planner.model import Job, Placement
from slackwater.signals.curve import Ints


def run_now(scenario: Scenario) -> dict[str, list[Placement]]:
    """Each job starts as soon as a pool has room for it."""
    return _queue(scenario, [to_epoch(job.earliest) for job in scenario.real_jobs])


def own_best_window(scenario: Scenario, hindsight: HindsightBilling, measure: Measure) -> dict[str, list[Placement]]:
    """Each job waits for its own best start, known in hindsight, and then queues for GPUs."""
    releases = []
    for job in scenario.real_jobs:
        starts = on_time_starts(job, int(scenario.policy.slot.total_seconds()))
        bills = [hindsight.alone(measure, job, *place, starts) for place in usual_pools(job, scenario.fleet)[:1]]
        known = np.nan_to_num(bills[0] if bills else np.zeros(1), nan=1e30)
        releases.append(int(starts[np.isclose(known, known.min(), rtol=1e-9, atol=0).argmax()]))
    return _queue(scenario, releases)


def on_time_starts(job: Job, slot: int) -> Ints:
    """The job's earliest start, even if that is too late, then each slot boundary that is on time."""
    first = to_epoch(job.earliest)
    later = np.arange(first - first % slot + slot, to_epoch(job.deadline) - run_seconds(job) + 1, slot)
    return np.append(first, later)


def _queue(scenario: Scenario, releases: Sequence[int]) -> dict[str, list[Placement]]:
    queue, ran = Baseline(), {}
    for release, job in sorted(zip(releases, scenario.real_jobs, strict=True), key=lambda pair: pair[0]):
        work, startup = job.duration.total_seconds(), round(job.startup.total_seconds())
        if start := queue.start(scenario.fleet, scenario.policy, job, release, work, startup):
            run = start.usage
            ran[job.id] = [Placement(run.site, run.pool, from_epoch(run.start), from_epoch(run.end))]
    return ran
