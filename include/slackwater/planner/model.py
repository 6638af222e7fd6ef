"""The planner's inputs and outputs. Instants are timezone-aware, and intervals half-open."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from functools import cached_property
from typing import Protocol, runtime_checkable

from slackwater.billing.meter import Usage
from slackwater.billing.rates import kw_per_gpu
from slackwater.config import Fleet, Policy, Pool, Site
from slackwater.planner.memo import Memo
from slackwater.signals.curve import Curve, Ints
from slackwater.signals.kinds import SeriesKey

MAX_HORIZON = timedelta(days=31)
"""No deadline, and so no plan, reaches further ahead."""


@dataclass(frozen=True, slots=True)
class Option:
    """A pool and start that the planner considered, with its price. A figure is None where its signal is unknown."""

    site: str
    pool: str
    start: datetime
    cost_usd: float | None
    carbon_kg: float | None
    score: float | None


@dataclass(frozen=True, slots=True)
class Risk:
    """The probabilities that a job overruns or fails."""

    overrun_chance: float
    overrun: float
    """The mean overrun of a job that does, as a share of its duration."""
    failure_chance: float
    usual_seconds: float = 0
    """The mean duration of the jobs that this was learned from."""


CAUTIOUS = Risk(overrun_chance=0.4, overrun=0.5, failure_chance=0.1)
"""The prior for a fleet with no history."""


@dataclass(frozen=True, slots=True)
class Stage:
    """A job's place in a pipeline. Jobs with the same `pipeline` and `name` are the shards of one stage."""

    pipeline: str
    name: str
    since: datetime
    """When the pipeline was submitted."""
    after: tuple[str, ...] = ()
    """The stages that must end before it starts. Its input lies where the first of them ran."""
    gap: timedelta = timedelta(0)
    """The time from their end until it can start, such as that of ordinary tasks in between."""
    advance: bool = False
    """It is booked in advance, and cannot start yet."""
    waits: bool = False
    """Its `not_before` counts from its own submission, and so would have been earlier had that been."""
    ready: datetime | None = None
    """Its start if every stage started at once. This and the following fields are set by `planner.pipelines`."""
    tail: timedelta = timedelta(0)
    """The time before its deadline that the later stages need, along the critical path."""
    opens: datetime | None = None
    """The start of its window. The windows of successive stages do not overlap."""
    spare: timedelta = timedelta(0)
    """The slack beyond its window, which has been given to later stages."""
    site: str | None = None
    """The site that it must keep to, because later stages are planned on its output being there."""


@dataclass(frozen=True, slots=True)
class StartedStage:
    """What a stage's running and finished jobs mean for the stages after it."""

    end: datetime
    """When the last of them ended, or is expected to."""
    site: str | None
    """Where its first job ran, if that has started."""


@dataclass(frozen=True, slots=True)
class Job:
    """A batch job as the planner sees it. It is stored as JSON."""

    id: str
    submitted: datetime
    deadline: datetime
    """Finish-by, margins included."""
    duration: timedelta
    gpus: int
    """0 is allowed: such a job takes no capacity and costs nothing, but is scored as one GPU."""
    home: str
    sites: tuple[str, ...]
    """Where it may run. Home need not be among them."""
    data_gb: float = 0
    not_before: datetime | None = None
    startup: timedelta = timedelta(0)
    """Billed time at the start of a run that does no work."""
    priority: int = 0
    """Higher wins when not all can be on time."""
    team: str | None = None
    interruptible: bool = False
    retry_after: timedelta | None = None
    """If set, capacity is held for one more whole run, this long after the first."""
    starts_pod: bool = True
    """False for a gated task, which needs no margin for pod or node start-up."""
    avoid: frozenset[tuple[str, str]] = frozenset()
    """(site, pool) pairs that are ruled out for now."""
    allow_spot: bool = False
    """Lets a job that is not interruptible use spot, where it has the slack to run again."""
    data_at: str | None = None
    """Where its data is after an earlier run, if that is not home. `duration` is then the work that is left."""
    loss_on_preemption: timedelta = timedelta(0)
    """The work that an interruptible job expects to lose when it is preempted."""
    gpu_memory_gb: float = 0
    """The memory that each of its GPUs must have."""
    memory_gb: float = 0
    """Host memory."""
    speeds: tuple[tuple[str, float], ...] = ()
    """(GPU type, speed). There it takes `duration / speed`. If any is given, it runs on no other type."""
    watts: tuple[tuple[str, float], ...] = ()
    """(GPU type, watts per GPU), where it draws other than the pool's figure."""
    memory_from_pod: bool = False
    """`memory_gb` is only what its pod requests, so a pool that does not state its memory is left to Kubernetes."""
    at_once: str | None = None
    """If set, it starts as early as possible, and never waits, pauses or moves for a saving. The text says why."""
    stagger_seconds: int = 0
    """How long after its reservation's start its task is woken, because other tasks are due then too."""
    queue_seconds: int = 0
    """The time added to its hold for that wait and for a slow Airflow, beyond the policy's margin."""
    retry_delay: timedelta | None = None
    """Set if a failed run would be tried again, that much later."""
    risk: Risk | None = None
    """Learned from its task's earlier jobs. If None, the fleet's risk applies."""
    baseline: Option | None = field(default=None, compare=False)
    """Its expected run had every job started at once at home. Without it, the queue at home is taken to be empty."""
    stage: Stage | None = None
    nodes: int = 1
    """The pods that share its `gpus` equally, and all run in one pool at once. `memory_gb` is that of each."""

    @property
    def gpus_per_pod(self) -> int:
        return self.gpus // self.nodes

    @property
    def latest_end(self) -> datetime:
        """When it must end, for itself and for the later stages of its pipeline to be on time."""
        return self.deadline - self.stage.tail if self.stage else self.deadline

    @property
    def window(self) -> tuple[datetime, datetime]:
        """The interval in which it is planned."""
        if self.stage is None:
            return self.earliest, self.deadline
        return max(self.earliest, self.stage.opens or self.earliest), self.latest_end - self.stage.spare

    @property
    def earliest(self) -> datetime:
        return max(self.submitted, self.not_before or self.submitted)

    def speed_on(self, gpu: str) -> float | None:
        """Its relative speed on a GPU type, or None if it cannot run on that type."""
        return by_gpu(self.speeds, gpu) if self.speeds else 1.0

    def watts_on(self, gpu: str) -> float | None:
        return by_gpu(self.watts, gpu)

    def usage(self, site: Site, pool: Pool, start: int, end: int) -> Usage:
        """The billable usage of one run of this job."""
        kw = self.gpus * kw_per_gpu(site, pool, self.watts_on(pool.gpu))
        width = self.nodes * pool.width(self.gpus_per_pod, self.memory_gb)
        return Usage(site.name, pool.name, start, end, self.gpus, width, kw, self.team, self.nodes)


def by_gpu(figures: tuple[tuple[str, float], ...], gpu: str) -> float | None:
    return next((figure for name, figure in figures if name.casefold() == gpu.casefold()), None)


@dataclass(frozen=True, slots=True)
class Placement:
    """GPUs are held from `start` to `end`, which covers the run and its margins.

    That of an interruptible job may instead end where it must pause for a power limit.
    """

    site: str
    pool: str
    start: datetime
    end: datetime


@dataclass(frozen=True)
class Booking:
    """A waiting job and its reservation, if it has one."""

    job: Job
    placement: Placement | None

    @cached_property
    def hold(self) -> "Hold | None":
        return hold_of(self.job, self.placement) if self.placement else None


@dataclass(frozen=True, slots=True)
class Hold:
    """Capacity that is taken, and that the planner must work around: `count` jobs of `gpus` each."""

    site: str
    pool: str
    start: datetime
    end: datetime
    gpus: int
    team: str | None = None
    count: int = 1
    memory_gb: float = 0
    """The host memory of each."""
    watts: tuple[tuple[str, float], ...] = ()
    """As `Job.watts`."""
    node: str | None = field(default=None, compare=False)
    """As `Run.node`."""
    nodes: int = 1
    """As `Job.nodes`."""

    @property
    def pods(self) -> list[int]:
        """The GPUs of each pod of one job."""
        return [self.gpus // self.nodes] * self.nodes


def hold_of(job: Job, at: Placement, count: int = 1) -> Hold:
    return Hold(
        at.site, at.pool, at.start, at.end, job.gpus, job.team, count, job.memory_gb, job.watts, nodes=job.nodes
    )


@dataclass(frozen=True, slots=True, eq=False)
class BulkHolds:
    """The holds of many waiting jobs that differ only in their times, which are epoch seconds."""

    site: str
    pool: str
    gpus: int
    team: str | None
    memory_gb: float
    starts: Ints
    ends: Ints
    nodes: int = 1


@dataclass(frozen=True, slots=True)
class EndpointHold:
    """An endpoint's `count` replicas of `gpus` each, which stay until further notice."""

    name: str
    site: str
    pool: str
    gpus: int
    count: int


@dataclass(frozen=True, slots=True)
class PoolLimit:
    """What a cluster really offers a pool, from now until `end` (None: until further notice)."""

    site: str
    pool: str
    gpus: int
    """GPUs for Slackwater's jobs, the running ones included."""
    largest: int
    """The largest job that one node can still take."""
    end: datetime | None = None
    places: tuple[tuple[int, int], ...] = ()
    """(size, count): how many jobs of `size` GPUs the nodes can hold, from the end of the pool's previous limit.

    A job takes `gpus // size` places, and running ones are included. Only sizes that are short of places are listed.
    """


@dataclass(frozen=True, slots=True)
class PowerLimit:
    """The most that a site may draw at its meter. Of several at once, the lowest counts."""

    site: str
    start: datetime
    end: datetime
    kw: float
    standing: bool = False
    """True if it is the site's `max_kw`, which never ends."""


@dataclass(frozen=True, slots=True)
class Preemption:
    """A run of ours whose spot node was reclaimed."""

    site: str
    pool: str
    at: datetime
    ran_for: timedelta


@dataclass(frozen=True, slots=True)
class Stop:
    """A running job should save its work, end its run, and be admitted again."""

    job_id: str
    reason: str


@dataclass(frozen=True, slots=True)
class PlanningSnapshot:
    """Everything known at `now`, apart from the waiting jobs."""

    now: datetime
    fleet: Fleet
    policy: Policy
    curves: Mapping[SeriesKey, Curve]
    """Known values, then the forecast. A series that is missing or stale is left out."""
    typical: Mapping[SeriesKey, float] = field(default_factory=dict)
    """`Curve.typical` of each series, where there is history."""
    running: Sequence[Hold] = ()
    limits: Sequence[PoolLimit] = ()
    warm_start: str | None = None
    """The last round's `WarmStart` as JSON, for admissions and the next round. It is ignored if unreadable."""
    risk: Risk = CAUTIOUS
    """Learned from the fleet's earlier jobs."""
    preemptions: Sequence[Preemption] = ()
    """The last week's spot preemptions."""
    on_spot: Sequence[Booking] = ()
    """The jobs that run in spot pools, each with the work that a preemption would leave and a fallback reservation."""
    spells: Mapping[str, Curve] = field(default_factory=dict)
    """By spot market, when it was up and down in the last weeks. Its present state is in `curves`."""
    at_once: str | None = None
    """If set, the default `at_once` for every job."""
    power_limits: Sequence[PowerLimit] = ()
    """The power limits that have not ended."""
    rated_watts: Mapping[tuple[str, str], float] = field(default_factory=dict)
    """By site and pool, what a GPU counts for under a power limit, where that is not its `watts_per_gpu`."""
    endpoints: Sequence[EndpointHold] = ()
    wake_capacity: Sequence[EndpointHold] = ()
    """Capacity reserved for endpoints that are scaled to zero. It takes GPUs, and draws no power."""
    foreign_gpus: Mapping[tuple[str, str], int] = field(default_factory=dict)
    """By site and pool, the GPUs of other people's pods. They draw power; `limits` leave them out already."""
    peaks_kw: Mapping[tuple[str, str], Sequence[float]] = field(default_factory=dict)
    """By site and month, the peak that each of its demand charges has reached."""
    started: Mapping[tuple[str, str], StartedStage] = field(default_factory=dict)
    """By pipeline and name, the stages that have begun, in the pipelines that have waiting jobs."""
    memo: Memo = field(default_factory=Memo, compare=False, repr=False)
    """A caller that plans the same jobs again and again saves time by passing the same one."""


class Fallback(StrEnum):
    """The ways of degrading gracefully when something optional is missing. The values are stored."""

    NO_SIGNAL = "no_signal"
    NO_PRICE = "no_price"
    NO_CARBON = "no_carbon"
    LAST_RESERVATION = "last_reservation"
    PLANNER_ERROR = "planner_error"
    STORE_DOWN = "store_down"
    LAST_GOOD_CONFIG = "last_good_config"


class Obstacle(StrEnum):
    """What keeps a job from a better start, or from being on time. The values are stored."""

    CAPACITY = "capacity"
    POWER_LIMIT = "power_limit"
    MAINTENANCE = "maintenance"
    QUOTA = "quota"
    HARDWARE = "hardware"
    DEADLINE = "deadline"
    OTHER_JOBS = "other_jobs"
    """The start is free, as it is for all that follow, but its shadow price is too high."""
    URGENT_JOBS = "urgent_jobs"
    RISK = "risk"
    SMALL_GAIN = "small_gain"
    ABOUT_TO_START = "about_to_start"
    NEXT_ROUND = "next_round"


@dataclass(frozen=True, slots=True)
class Decision:
    """Where and when one job runs, and why."""

    job_id: str
    placement: Placement | None
    """None if there is no capacity at any time."""
    on_time: bool
    reason: str
    """Plain words: what was chosen, why, and the expected saving."""
    chosen: Option | None = None
    baseline: Option | None = None
    """Its run had every job started at once at home."""
    runner_up: Option | None = None
    fallback: Fallback | None = None
    passed_over: Option | None = None
    """An on-time start with a better score than the chosen one."""
    obstacle: Obstacle | None = None
    """What keeps the job from `passed_over`, or from being on time."""


@dataclass(frozen=True, slots=True)
class Plan:
    """The result of a planning round."""

    decisions: Sequence[Decision]
    """One for each job that was planned, whether or not its placement changed."""
    warm_start: str | None = None


class Queue(Protocol):
    """The waiting jobs. Most admissions need only `holds`, which is far cheaper to read than `bookings`."""

    def holds(self) -> Sequence[Hold]: ...

    def bookings(self) -> Sequence[Booking]: ...


@runtime_checkable
class StoredQueue(Protocol):
    """The waiting jobs in a database, where reading them one by one is slow."""

    def in_bulk(self, but: Collection[tuple[str, str]], watts: bool) -> tuple[Sequence[BulkHolds], Sequence[Booking]]:
        """Holds in bulk, and separately the jobs in the pools `but` and, with `watts`, those that state watts."""
        ...

    def overlapping(self, where: Placement) -> Sequence[Booking]: ...

    def bookings(self) -> Sequence[Booking]: ...
