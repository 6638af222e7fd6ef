"""A job in the planner's terms: whole seconds, and the pools that it may use."""

import math
from dataclasses import dataclass
from datetime import timedelta
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from slackwater.billing.rates import move_usd
from slackwater.common.times import from_epoch, to_epoch
from slackwater.config import Pool, Site
from slackwater.planner.hardware import cost_order, may_use, usual_pools
from slackwater.planner.model import Job, Placement, PlanningSnapshot
from slackwater.planner.risk import DelayRisk
from slackwater.signals.curve import Floats, Ints

REAL_RISK = 0.2
"""A risk of being late is significant once its expected penalty is this share of the job's usual score."""
SPOT_RISK = 0.6
"""The same for a job that may use spot capacity, where slack saves about this share of its cost."""


class Candidate(NamedTuple):
    """A pool, by its number in the fleet, and a start in epoch seconds."""

    pool: int
    start: int


class Timeliness(IntEnum):
    """How well a candidate meets a job's deadline."""

    NO_CAPACITY = 0
    LATE = 1
    TIGHT = 2
    """The run ends by the deadline, but its margin does not."""
    ON_TIME = 3


@dataclass(slots=True, eq=False)
class PlannedJob:
    """A `Job` prepared for one planning round. Instants are epoch seconds, and instances compare by identity."""

    job: Job
    first: int
    """The earliest start from now on."""
    earliest: int
    deadline: int
    run: int
    """The seconds that are priced, start-up and duration, in the fastest of its pools."""
    pools: Ints
    """The pools that it may use, those at home first, and then the cheapest."""
    away: Floats
    """A column with 1 for each of them that is away from home, and 0 for the others."""
    holds: dict[int, int]
    """The seconds that it would hold each of them for."""
    held: Ints
    """The same as a column."""
    move_usd: float
    exposure: DelayRisk
    margin: int
    """The slack, in seconds, below which the risk of being late is significant."""
    runs: dict[int, int] | None = None
    """The run in each pool that it may use, for a job that states its speeds."""
    at_once: str | None = None
    """If set, why it starts as early as possible whatever that costs."""
    grace: int = 0
    """For a stage of a pipeline, how far it can overrun `deadline`, the end of its window, without making any late."""

    def run_in(self, pool: int) -> int:
        return self.runs.get(pool, self.run) if self.runs else self.run

    def run_column(self) -> Ints:
        """The run in each of its pools."""
        return np.array([self.run_in(pool) for pool in self.holds], np.int64)[:, None]

    @property
    def lacks_slack(self) -> bool:
        """Whether it is short of its margin even if it starts at once."""
        return self.first + self.run + self.margin > self.deadline

    def is_exposed(self, candidate: Candidate) -> bool:
        """Whether this candidate leaves the job less slack than its `margin`."""
        pool, start = candidate
        return (start if start > self.first else self.first) + self.holds[pool] + self.margin > self.deadline

    def timeliness(self, candidate: Candidate | None, grace: int = 0) -> Timeliness:
        if candidate is None:
            return Timeliness.NO_CAPACITY
        deadline = self.deadline + grace
        if max(candidate.start, self.first) + self.run_in(candidate.pool) > deadline:
            return Timeliness.LATE
        return Timeliness.ON_TIME if candidate.start + self.holds[candidate.pool] <= deadline else Timeliness.TIGHT


def seconds(span: timedelta) -> int:
    return math.ceil(span.total_seconds())


def run_time(job: Job, gpu: str | None = None) -> timedelta:
    """Start-up and duration, on a type of GPU if one is given."""
    speed = job.speed_on(gpu) if job.speeds and gpu else None
    return job.startup + (job.duration / speed if speed else job.duration)


def held_seconds(snapshot: PlanningSnapshot, job: Job, away: bool, grows: bool, gpu: str | None = None) -> int:
    held = run = run_time(job, gpu)
    margins = snapshot.policy.batch.margins
    held += margins.resume + timedelta(seconds=job.queue_seconds)
    if job.starts_pod:
        held += margins.pod_startup + (margins.node_startup if grows else timedelta(0))
    if away:
        held += snapshot.fleet.transfer_time(job.data_gb)
    if job.retry_after is not None:
        held += job.retry_after + run
    return seconds(held) or 1


class AllowedPools(NamedTuple):
    """The pools that one kind of job may use."""

    pools: Ints
    kinds: list[tuple[int, tuple[bool, bool]]]
    """Each pool, with whether it is away from home and whether it grows."""
    away: Floats
    """For every pool of the fleet: 0 at home, 1 away, NaN if it is not allowed."""
    away_column: Floats
    """The same for the allowed pools alone."""
    gpus: int
    """The total GPUs of the allowed pools."""


class JobShape(NamedTuple):
    """What follows from a job, the fleet and the policy alone, and so is the same in every round."""

    allowed: AllowedPools
    holds: dict[int, int]
    held: Ints
    runs: dict[int, int] | None
    run: int
    """In the fastest of its pools, where `stated_run` is at a speed of 1."""
    stated_run: int
    earliest: int
    deadline: int
    grace: int
    move_usd: float
    may_use_spot: bool


class PoolIndex:
    """The fleet's pools, numbered in the order of the file."""

    def __init__(self, snapshot: PlanningSnapshot) -> None:
        self.snapshot = snapshot
        self.now = to_epoch(snapshot.now)
        self._setup = (snapshot.fleet, snapshot.policy)
        self.all, self.number, self.site_numbers = snapshot.memo.get("pools", self._setup, self._number)
        self._allowed = snapshot.memo.get("allowed", self._setup, dict[object, AllowedPools])
        self._usual: dict[object, int | None] = {}

    def _number(self) -> tuple[list[tuple[Site, Pool]], dict[tuple[str, str], int], Ints]:
        """Every pool with its site, each one's number by name, and each one's site as a number."""
        sites = self.snapshot.fleet.sites
        places = [(site, pool) for site in sites for pool in site.pools]
        numbers = {(site.name, pool.name): index for index, (site, pool) in enumerate(places)}
        return places, numbers, np.repeat(np.arange(len(sites)), [len(site.pools) for site in sites])

    def move_usd(self, job: Job) -> float:
        return move_usd(self.snapshot.fleet, self.snapshot.policy, job.data_gb)

    def shape(self, job: Job) -> JobShape:
        return self.snapshot.memo.get(("shape", job.id), (job, *self._setup), lambda: self._shape(job))

    def _shape(self, job: Job) -> JobShape:
        allowed, run = self.allowed(job), max(seconds(job.startup + job.duration), 1)
        if job.speeds and allowed.kinds:
            gpus = {pool: self.all[pool][1].gpu for pool, _ in allowed.kinds}
            holds = {pool: held_seconds(self.snapshot, job, *kind, gpus[pool]) for pool, kind in allowed.kinds}
            runs = {pool: max(seconds(run_time(job, gpu)), 1) for pool, gpu in gpus.items()}
        else:
            held = {kind: held_seconds(self.snapshot, job, *kind) for kind in {kind for _, kind in allowed.kinds}}
            holds, runs = {pool: held[kind] for pool, kind in allowed.kinds}, None
        earliest, deadline = map(to_epoch, job.window)
        may_use_spot = (job.interruptible or job.allow_spot) and any(
            pool.purchase == "spot" and site.name in job.sites for site, pool in self.all
        )
        grace, quickest = seconds(job.stage.spare) if job.stage else 0, min(runs.values()) if runs else run
        column = np.fromiter(holds.values(), np.int64)[:, None]
        return JobShape(
            allowed, holds, column, runs, quickest, run, earliest, deadline, grace, self.move_usd(job), may_use_spot
        )

    def prepare(self, job: Job) -> PlannedJob:
        shape, snapshot = self.shape(job), self.snapshot
        share = min(job.gpus / max(shape.allowed.gpus, 1), 1)
        exposure = DelayRisk.of(job, snapshot.risk, shape.stated_run, share, snapshot.policy.batch.margins)
        penalty = snapshot.policy.batch.late_penalty
        margin = exposure.margin((SPOT_RISK if shape.may_use_spot else REAL_RISK) / penalty) if penalty else 0
        return PlannedJob(
            job=job,
            first=max(self.now, shape.earliest),
            earliest=shape.earliest,
            deadline=shape.deadline,
            run=shape.run,
            pools=shape.allowed.pools,
            away=shape.allowed.away_column,
            holds=shape.holds,
            held=shape.held,
            move_usd=shape.move_usd,
            exposure=exposure,
            margin=max(margin - shape.grace, 0),
            runs=shape.runs,
            grace=shape.grace,
            at_once=job.at_once or snapshot.at_once,
        )

    def candidate(self, planned: PlannedJob, placement: Placement | None) -> Candidate | None:
        """Convert a placement to a candidate. None if the job may no longer use that pool or start."""
        if placement is None:
            return None
        pool, start = self.number.get((placement.site, placement.pool), -1), to_epoch(placement.start)
        return Candidate(pool, start) if pool in planned.holds and start >= planned.earliest else None

    def placement(self, planned: PlannedJob, candidate: Candidate) -> Placement:
        site, pool = self.all[candidate.pool]
        return _placement(site.name, pool.name, candidate.start, planned.holds[candidate.pool])

    def usual(self, job: Job) -> int | None:
        """Where the job would run without Slackwater, if its home is still in the fleet and has the hardware."""
        if (key := (job.home, job.sites, _needs(job))) not in self._usual:
            found = usual_pools(job, self.snapshot.fleet)
            is_home = found and found[0][0].name == job.home
            self._usual[key] = self.number[job.home, found[0][1].name] if is_home else None
        return self._usual[key]

    def allowed(self, job: Job) -> AllowedPools:
        origin = job.data_at or job.home
        sites = (job.stage.site,) if job.stage and job.stage.site else job.sites
        key = (origin, sites, _needs(job))
        if key not in self._allowed:
            found = [
                (index, site, pool)
                for index, (site, pool) in enumerate(self.all)
                if site.name in sites and may_use(job, site, pool)
            ]
            found = [entry for entry in found if entry[2].purchase != "spot"] or found
            found.sort(key=lambda entry: (entry[1].name != origin, cost_order(job, entry[2])))
            kinds = [(index, (site.name != origin, pool.grows)) for index, site, pool in found]
            numbers, away = np.array([index for index, _ in kinds], np.int64), np.full(len(self.all), np.nan)
            away[numbers] = [is_away for _, (is_away, _) in kinds]
            self._allowed[key] = AllowedPools(
                numbers, kinds, away, away[numbers, None], sum(pool.gpus for *_, pool in found)
            )
        return self._allowed[key]


@lru_cache(maxsize=4096)  # Most bookings stay as they are from round to round.
def _placement(site: str, pool: str, start: int, held: int) -> Placement:
    return Placement(site, pool, from_epoch(start), from_epoch(start + held))


def _needs(job: Job) -> object:
    """All that decides which pools of a site a job may use, and in what order."""
    memory = (job.gpu_memory_gb, job.memory_gb, job.memory_from_pod)
    return job.gpus, job.nodes, job.avoid, job.watts, memory, job.speeds and (job.speeds, job.duration)
