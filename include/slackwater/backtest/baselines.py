"""The two ways of working that a plan is compared with. Neither moves a job from its home."""

from bisect import bisect_right
from collections.abc import Sequence

import numpy as np

from slackwater.backtest.meter import Measure, Meter, run_seconds
from slackwater.backtest.scenario import Scenario
from slackwater.config import Fleet, Pool, Site
from slackwater.planning.model import Job, Placement
from slackwater.signals.curve import Ints
from slackwater.times import from_epoch, to_epoch


def run_now(scenario: Scenario) -> dict[str, list[Placement]]:
    """Each job starts as soon as its GPUs are free."""
    return _queue(scenario, [to_epoch(job.earliest) for job in scenario.jobs])


def own_best_window(scenario: Scenario, meter: Meter, measure: Measure) -> dict[str, list[Placement]]:
    """Each job waits for its own best start, known in hindsight, and then queues for GPUs."""
    releases = []
    for job in scenario.jobs:
        starts = on_time_starts(job, int(scenario.policy.slot.total_seconds()))
        bills = np.nan_to_num(meter.bill(measure, job, *_usual(scenario.fleet, job), starts), nan=1e30)
        releases.append(int(starts[np.isclose(bills, bills.min(), rtol=1e-9, atol=0).argmax()]))
    return _queue(scenario, releases)


def on_time_starts(job: Job, slot: int) -> Ints:
    """The job's earliest start, even if that is too late, then each slot boundary that is on time."""
    first = to_epoch(job.earliest)
    later = np.arange(first - first % slot + slot, to_epoch(job.deadline) - run_seconds(job) + 1, slot)
    return np.append(first, later)


def _usual(fleet: Fleet, job: Job) -> tuple[Site, Pool]:
    """The job's pool at home or, if none there is large enough, at the first of its sites that has one."""
    places = [(site, site.usual_pool(job.gpus)) for site in map(fleet.site, (job.home, *job.sites))]
    return next((place for place in places if place[1].fits(job.gpus)), places[0])


def _queue(scenario: Scenario, releases: Sequence[int]) -> dict[str, list[Placement]]:
    pools = {(site.name, pool.name): _Usage(pool) for site in scenario.fleet.sites for pool in site.pools}
    ran = {}
    for release, job in sorted(zip(releases, scenario.jobs, strict=True), key=lambda pair: pair[0]):
        site, pool = _usual(scenario.fleet, job)
        if pool.fits(job.gpus):
            start = pools[site.name, pool.name].book(release, run_seconds(job), job.gpus)
            ran[job.id] = [Placement(site.name, pool.name, from_epoch(start), from_epoch(start + run_seconds(job)))]
    return ran


class _Usage:
    """A pool's free GPUs as a step function, exact to the second."""

    def __init__(self, pool: Pool) -> None:
        self._times, self._free = [-(2**62)], [pool.gpus]
        self._hints: dict[int, int] = {}
        """For each size of job, a time before which none can start any more. Releases come in order."""
        for window in pool.maintenance:
            self._take(to_epoch(window.start), to_epoch(window.end), pool.gpus + 1)

    def book(self, release: int, length: int, gpus: int) -> int:
        start = max(release, self._hints.get(gpus, release))
        index, hint = bisect_right(self._times, start) - 1, None
        while index < len(self._times) and self._times[index] < start + length:
            if self._free[index] < gpus:
                start = self._times[index + 1]
            elif hint is None:
                hint = self._hints[gpus] = start
            index += 1
        self._take(start, start + length, gpus)
        return start

    def _take(self, start: int, end: int, gpus: int) -> None:
        for index in range(self._split(start), self._split(end)):
            self._free[index] -= gpus

    def _split(self, instant: int) -> int:
        index = bisect_right(self._times, instant)
        if self._times[index - 1] == instant:
            return index - 1
        self._times.insert(index, instant)
        self._free.insert(index, self._free[index - 1])
        return index
