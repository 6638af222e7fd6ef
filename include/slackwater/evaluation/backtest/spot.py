"""Actual spot outages, and the cheapest-spot-first baseline."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import chain

import numpy as np

from slackwater.billing import rates as pricing
from slackwater.common.times import from_epoch, to_epoch
from slackwater.config import Pool, Site
from slackwater.evaluation.backtest.hindsight import HindsightBilling
from slackwater.evaluation.backtest.scenario import Scenario
from slackwater.planner.hardware import misfit
from slackwater.planner.model import Job, Placement
from slackwater.signals.curve import Curve

_NEVER = 2**62


class SpotOutages:
    """When each spot pool was down. A gap in the signal keeps the previous value; outside it, a pool is up."""

    def __init__(self, scenario: Scenario) -> None:
        self.pools: dict[tuple[str, str], tuple[list[int], list[int]]] = {}
        """For each spot pool, the starts and the ends of its outages."""
        for site in scenario.fleet.sites:
            for pool in site.pools:
                if key := pricing.spot_available_series(pool):
                    start, end, value = Curve.from_table(scenario.rows(key)).intervals()
                    changes = np.append(start, end[-1:])[np.flatnonzero(np.diff(value <= 0, prepend=0, append=0))]
                    self.pools[site.name, pool.name] = [*changes[::2].tolist(), _NEVER], changes[1::2].tolist()

    def next_down(self, site: str, pool: str, instant: int) -> int:
        """The first instant from this one on at which the pool is down."""
        starts, ends = self.pools.get((site, pool), ([_NEVER], []))
        return max(starts[bisect_right(ends, instant)], instant)

    def ends(self, run: Placement) -> datetime | None:
        """When the run is preempted, if it is."""
        if (run.site, run.pool) not in self.pools:
            return None
        down = self.next_down(run.site, run.pool, to_epoch(run.start))
        return from_epoch(down) if down < to_epoch(run.end) else None


def spot_first(
    scenario: Scenario, hindsight: HindsightBilling, at_once: Mapping[str, Sequence[Placement]]
) -> dict[str, Sequence[Placement]]:
    """Take the cheapest spot pool that is up, stay until preempted, and end on steady capacity when time is short.

    Pools are taken to have room. A job that cannot do this runs as in `at_once`.
    """
    outages, ran = SpotOutages(scenario), dict(at_once)
    linked = {*scenario.after, *chain(*scenario.after.values())}
    for job in scenario.real_jobs:
        places = [
            (site, pool)
            for site in map(scenario.fleet.site, job.sites)
            for pool in site.pools
            if not misfit(job, site, pool)
        ]
        if (
            job.interruptible
            and not (job.speeds or job.id in linked)
            and {pool.purchase == "spot" for _, pool in places} == {True, False}
        ):
            ran[job.id] = _spot_first(job, places, outages, hindsight, int(scenario.policy.slot.total_seconds()))
    return ran


def _spot_first(
    job: Job, places: list[tuple[Site, Pool]], outages: SpotOutages, hindsight: HindsightBilling, slot: int
) -> list[Placement]:
    now, where, runs = to_epoch(job.earliest), job.home, []
    left, startup = round(job.duration.total_seconds()), round(job.startup.total_seconds())
    while left:
        up = [
            (site, pool)
            for site, pool in places
            if pool.purchase == "spot" and outages.next_down(site.name, pool.name, now) > now
        ]
        if to_epoch(job.deadline) - now - left <= startup + max(startup, slot):
            site, pool = min(places, key=lambda place: (place[1].purchase == "spot", place[0].name != where))
        elif up:
            prices = [hindsight.use("cost", *place, now, now + 1) for place in up]
            site, pool = up[int(np.nan_to_num(prices, nan=np.inf).argmin())]
        else:
            now += slot - now % slot
            continue
        end = min(outages.next_down(site.name, pool.name, now), now + startup + left)
        runs.append(Placement(site.name, pool.name, from_epoch(now), from_epoch(end)))
        now, where, left = end, site.name, left - max(end - now - startup, 0)
    return runs
