"""The baseline of every saving: the same jobs started at once at home, in the order in which they became ready."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from slackwater.billing.meter import Usage
from slackwater.billing.steps import StepFunction
from slackwater.common.times import to_epoch
from slackwater.config import Fleet, Policy, Pool, Site
from slackwater.planner.hardware import node_parts, usual_pools
from slackwater.planner.model import Job


class BaselineStart(NamedTuple):
    """Where and when the baseline runs a job."""

    site: Site
    pool: Pool
    usage: Usage


class _Limit(NamedTuple):
    key: tuple[object, ...]
    size: int
    taken_by: Callable[[Usage], int]
    closed: Iterable[tuple[int, int, int]] = ()


class Baseline:
    """A first-come, first-served queue. A later job may fill a gap, but never delays one that came before it."""

    def __init__(self) -> None:
        self._runs: list[Usage] = []
        self._in_use: dict[object, tuple[int, StepFunction]] = {}
        """By limit: how many of `_runs` have been counted, and their usage over time."""

    def note(self, usages: Iterable[Usage]) -> None:
        """Add runs whose pool and times are already fixed."""
        self._runs += usages

    def start(
        self, fleet: Fleet, policy: Policy, job: Job, ready: int, work: float, startup: int = 0
    ) -> BaselineStart | None:
        """Book the earliest capacity from `ready` on, in the cheapest pool that has it. None if no pool fits the job.

        `work` is in seconds at a speed of 1.
        """
        best = None
        for site, pool in usual_pools(job, fleet):
            length = startup + round(work / (job.speed_on(pool.gpu) or 1))
            usage = job.usage(site, pool, ready, ready + length)
            start = self._first_fit(list(_limits(policy, site, pool, job.team)), usage)
            if best is None or start < best.usage.start:
                best = BaselineStart(site, pool, replace(usage, start=start, end=start + length))
            if start == ready:
                break
        self.note([best.usage] if best else [])
        return best

    def _first_fit(self, limits: list[_Limit], usage: Usage) -> int:
        needs = [(self._steps(limit), max(limit.size - limit.taken_by(usage), 0)) for limit in limits]
        start, before = usage.start, None
        while start != before:
            before = start
            for steps, most in needs:
                start = steps.first_gap(start, max(usage.end - usage.start, 1), most)
        return start

    def _steps(self, limit: _Limit) -> StepFunction:
        seen, steps = self._in_use.get(limit.key, (0, None))
        new = [(run.start, run.end, amount) for run in self._runs[seen:] if (amount := limit.taken_by(run))]
        if steps is None:
            steps = StepFunction([*limit.closed, *new])
        else:
            for interval in new:
                steps.add(*interval)
        self._in_use[limit.key] = len(self._runs), steps
        return steps


def _limits(policy: Policy, site: Site, pool: Pool, team: str | None) -> Iterator[_Limit]:
    """The permanent limits that the planner obeys too. Demand-response limits are not among them."""
    where, node = (site.name, pool.name), pool.gpus_per_node or 1
    closed = [(to_epoch(window.start), to_epoch(window.end), pool.gpus + 1) for window in pool.maintenance]
    yield _Limit((where, pool.maintenance), pool.gpus, lambda run: run.width * ((run.site, run.pool) == where), closed)
    if 1 < node < pool.gpus:
        parts = pool.gpus * node_parts(node, node) // node
        yield _Limit((where, node), parts, lambda run: _parts(node, run) * ((run.site, run.pool) == where))
    if pool.purchase in site.max_gpus:
        alike = frozenset((site.name, other.name) for other in site.pools if other.purchase == pool.purchase)
        yield _Limit((alike,), site.max_gpus[pool.purchase], lambda run: run.gpus * ((run.site, run.pool) in alike))
    if site.max_kw is not None:
        watts = round(1000 * (site.max_kw - site.standing_kw))
        yield _Limit(("watts", site.name), watts, lambda run: round(1000 * run.kw) * (run.site == site.name))
    if team in policy.teams:
        yield _Limit(("team", team), policy.teams[team].max_gpus, lambda run: run.gpus * (run.team == team))


def _parts(node: int, run: Usage) -> int:
    return run.nodes * node_parts(node, run.width // run.nodes)
