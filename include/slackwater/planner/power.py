"""Power draw at a site's meter, compared with the site's power limits."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from itertools import pairwise

from slackwater.billing.rates import kw_per_gpu
from slackwater.common.times import format_instant
from slackwater.config import Fleet, Pool, Site
from slackwater.planner.model import MAX_HORIZON, Hold, PlanningSnapshot, PowerLimit, by_gpu

JobWatts = tuple[tuple[str, float], ...]
"""As `Job.watts`."""


def draw_watts(snapshot: PlanningSnapshot, site: Site, pool: Pool, gpus: int, watts: JobWatts = ()) -> int:
    """What busy GPUs add at the meter. Each is rounded up to a whole watt, so that sums are exact."""
    each = by_gpu(watts, pool.gpu) or snapshot.rated_watts.get((site.name, pool.name))
    return gpus * math.ceil(1000 * kw_per_gpu(site, pool, each) - 1e-6)


def other_watts(snapshot: PlanningSnapshot, name: str) -> int:
    """What a site draws apart from our jobs and endpoints: its base load, its idle GPUs and other people's pods."""
    site = snapshot.fleet.site(name)
    foreign = (draw_watts(snapshot, site, pool, snapshot.foreign_gpus.get((name, pool.name), 0)) for pool in site.pools)
    return math.ceil(1000 * site.standing_kw - 1e-6) + sum(foreign)


def standing_limits(fleet: Fleet, now: datetime) -> list[PowerLimit]:
    """Each site's `max_kw`, as far ahead as any hold can reach."""
    limited = ((site.name, site.max_kw) for site in fleet.sites)
    return [PowerLimit(name, now, now + 3 * MAX_HORIZON, kw, standing=True) for name, kw in limited if kw is not None]


def limit_watts(limit: PowerLimit) -> int:
    return math.floor(min(limit.kw, 1e15) * 1000 + 1e-6)


def hold_watts(snapshot: PlanningSnapshot, hold: Hold) -> int:
    found = snapshot.fleet.find(hold.site, hold.pool)
    return hold.count * draw_watts(snapshot, *found, hold.gpus, hold.watts) if found else 0


def batch_watts(snapshot: PlanningSnapshot, site: str, at: datetime) -> int:
    there = (hold for hold in snapshot.running if hold.site == site and hold.start <= at < hold.end)
    return sum(hold_watts(snapshot, hold) for hold in there)


def endpoint_watts(snapshot: PlanningSnapshot, site: str) -> int:
    there = ((snapshot.fleet.find(site, one.pool), one) for one in snapshot.endpoints if one.site == site)
    return sum(draw_watts(snapshot, *found, one.gpus * one.count) for found, one in there if found)


def site_watts(snapshot: PlanningSnapshot, site: str, at: datetime) -> int:
    return batch_watts(snapshot, site, at) + endpoint_watts(snapshot, site) + other_watts(snapshot, site)


def excess_watts(snapshot: PlanningSnapshot, limit: PowerLimit, at: datetime) -> int:
    """By how much the site is over a limit at that moment. Negative if it is under."""
    return site_watts(snapshot, limit.site, at) - limit_watts(limit)


def strictest(limits: Iterable[PowerLimit], cuts: Iterable[datetime] = ()) -> Iterator[PowerLimit]:
    """The limits in force, by site and time, as pieces that do not overlap and do not span any of `cuts`."""
    limits, cuts = list(limits), set(cuts)
    for site in sorted({limit.site for limit in limits}):
        own = [limit for limit in limits if limit.site == site]
        for start, end in pairwise(sorted(cuts.union(*((limit.start, limit.end) for limit in own)))):
            if in_force := [limit for limit in own if limit.start <= start < limit.end]:
                yield replace(min(in_force, key=lambda limit: limit.kw), start=start, end=end)


def describe(limit: PowerLimit) -> str:
    window = "its max_kw" if limit.standing else f"from {format_instant(limit.start)} to {format_instant(limit.end)}"
    return f"the power limit of {limit.kw:,.6g} kW at {limit.site}, {window}"
