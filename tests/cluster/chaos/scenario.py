"""The jobs and faults of a run, drawn from its seed. Times are seconds from the run's start."""

import random
from dataclasses import dataclass, replace
from itertools import cycle, islice

SITES = ("texas", "virginia")
WAVE_JOBS, WAVE_SECONDS = 10, 40
"""That is somewhat more than Airflow keeps up with on two cores, so a backlog of some minutes builds up."""
SPARE_SECONDS = 600
"""A job must be on time if its slack is this much more than the outages it met."""
LONGEST_CUT = 120
STEP_SECONDS = 2
MARGIN_SECONDS = 420
"""The default policy's: a job that waits as long as it dares starts this long before it must."""
RESOURCES = {"hungry": "nvidia.com/gpu", "frugal": "example.com/frugal", "scarce": "example.com/scarce"}
WATTS = {"hungry": 800, "frugal": 1, "scarce": 800}
"""Waiting saves nothing in the frugal pool, so its jobs start at once."""
SCARCE_GPUS = 3
RUNAWAYS, RUNAWAY_SECONDS = 2, MARGIN_SECONDS + 60
"""That many urgent jobs overrun by that much, and so outlast their reservations while others queue behind them."""

KINDS = {"plain": 1, "xcom": 2, "followed": 2, "gated": 2, "urgent": 4, "evicted": 2, "deleted": 1, "flaky": 1}
KINDS |= {"doomed": 1, "overrun": 2, "ranks": 1, "ranks-evicted": 1}
"""How many of each in 20 jobs. The last two run on two nodes."""
FAULTS = (
    *("black-hole", "kill-worker", "restart-database", "kill-triggerer", "kill-scheduler"),
    *("feed-lies", "refuse", "feed-hangs", "kill-worker", "kill-triggerer"),
)
"""A run takes as many as it needs from the front, going round."""


@dataclass(frozen=True)
class Job:
    name: str
    kind: str
    wave: int
    seconds: int
    slack: int
    gpus: int
    home: str
    sites: tuple[str, ...]
    pool: str
    overrun: int = 0
    """How many of its `seconds` its task does not declare."""

    @property
    def should_succeed(self):
        return self.kind != "doomed"

    @property
    def nodes(self):
        return 2 if self.kind.startswith("ranks") else 1

    @property
    def is_evicted(self):
        return self.kind.endswith("evicted")


@dataclass(frozen=True)
class Fault:
    kind: str
    target: str
    start: float
    end: float

    @property
    def is_outage(self):
        """A feed is optional, so its faults excuse nothing."""
        return not self.kind.startswith("feed")


@dataclass(frozen=True)
class Scenario:
    jobs: list[Job]
    faults: list[Fault]
    cheapest_at: int
    """Power gets cheaper until then, so jobs wait as long as they dare."""
    pools: dict[str, int]
    """The GPUs of each pool at each site."""


def outage_seconds(faults, start, end):
    """For how long in that span anything was down."""
    total = 0
    for fault in sorted((fault for fault in faults if fault.is_outage), key=lambda fault: fault.start):
        if (until := min(fault.end, end)) > (since := max(fault.start, start)):
            total, start = total + until - since, until
    return total


def draw(seed, jobs, faults):
    rng = random.Random(seed)
    until = (jobs - 1) // WAVE_JOBS * WAVE_SECONDS + 360
    drawn = _faults(rng, faults, until)
    mix = [kind for turn in range(max(KINDS.values())) for kind, count in KINDS.items() if turn < count]
    kinds = list(islice(cycle(mix), jobs))
    rng.shuffle(kinds)
    made = [_job(rng, number, kind, drawn) for number, kind in enumerate(kinds)]
    for job in [job for job in made if job.kind == "urgent" and job.gpus == 1][:RUNAWAYS]:
        made[made.index(job)] = replace(job, seconds=job.seconds + RUNAWAY_SECONDS, overrun=RUNAWAY_SECONDS)
    last_start = max(job.wave * WAVE_SECONDS + job.slack for job in made) - MARGIN_SECONDS
    wide = max(16, jobs * 2 // 3)
    return Scenario(made, drawn, last_start + 60, {"hungry": wide, "frugal": wide, "scarce": SCARCE_GPUS})


def _job(rng, number, kind, faults):
    wave, home = number // WAVE_JOBS, rng.choice(SITES)
    seconds = STEP_SECONDS * rng.randint(
        *(10, 20) if kind in ("evicted", "ranks-evicted", "deleted", "followed", "overrun") else (2, 12)
    )
    slack = 60 if kind == "urgent" else _least_slack(faults, wave * WAVE_SECONDS, seconds) + rng.randint(15, 60)
    sites = (home,) if kind == "gated" or rng.random() < 0.4 else SITES
    pool = "scarce" if kind == "urgent" else "frugal" if rng.random() < 0.4 else "hungry"
    overrun = round(seconds * rng.uniform(0.3, 0.7)) if kind == "overrun" else 0
    gpus = rng.choice((1, 1, 2)) * (2 if kind.startswith("ranks") else 1)
    return Job(f"{kind}-{number:03}", kind, wave, seconds, slack, gpus, home, sites, pool, overrun)


def _least_slack(faults, submitted, seconds):
    """The least with which the job must be on time."""
    slack = SPARE_SECONDS
    while (needed := SPARE_SECONDS + round(outage_seconds(faults, submitted, submitted + seconds + slack))) > slack:
        slack = needed
    return slack


def _faults(rng, count, until):
    """Faults overlap, but for those of one part, and those of the two clusters."""
    kinds, faults, free_at = list(islice(cycle(FAULTS), count)), [], {}
    rng.shuffle(kinds)
    for number, kind in enumerate(kinds):
        if kind in ("black-hole", "refuse"):
            part, target = "clusters", rng.choice(SITES)
            seconds = LONGEST_CUT if kind == "black-hole" and kind not in kinds[:number] else rng.randint(20, 70)
        elif kind.startswith("feed"):
            part, target, seconds = "feeds", rng.choice(SITES), rng.randint(45, 90)
        else:
            name = kind.partition("-")[2]
            part = target = rng.choice((name, f"{name}-2")) if name in ("worker", "triggerer") else name
            seconds = rng.randint(3, 20)
        start = max(15 + round((number + rng.random()) * (until - 15) / count), free_at.get(part, 0))
        faults.append(Fault(kind, target, start, start + seconds))
        free_at[part] = start + seconds + 10
    return faults
