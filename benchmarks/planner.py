"""Time a planning round and an admission on generated jobs: 10 pools, 48 hours of 15-minute slots, 70% load.

    python benchmarks/planner.py [SHARED]

It needs no data, so SHARED is ignored. Prints one line of figures a size, and fails if a target is missed.
"""

import argparse
import random
import resource
import statistics
import sys
import time
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
from threadpoolctl import threadpool_limits

from slackwater.billing.rates import series_of
from slackwater.config import Fleet, Policy
from slackwater.planner.model import Booking, Hold, Job, PlanningSnapshot
from slackwater.planner.planner import admit, fits, replan
from slackwater.signals.curve import Curve

NOW = datetime(2026, 3, 2, 0, 7, tzinfo=UTC)
SITES = tuple(f"site-{number}" for number in range(5))


def make_job(rng: random.Random, name: str, submitted: datetime = NOW) -> Job:
    home, duration = rng.choice(SITES), timedelta(minutes=rng.choice([15, 30, 45, 60, 90, 120, 240, 480]))
    deadline = submitted + timedelta(minutes=rng.randint(12 * 60, 48 * 60))
    sites = SITES if rng.random() < 0.6 else (home,)
    return Job(name, submitted, deadline, duration, rng.choice([1, 1, 1, 2, 2, 4, 8]), home, sites, rng.uniform(0, 5))


def make_snapshot(jobs: list[Job], slot: str, seed: int) -> PlanningSnapshot:
    """Prices and carbon that differ with `seed`, on a fleet that the jobs fill to 70%."""
    gpu_hours = sum(job.gpus * (job.duration / timedelta(hours=1) + 0.25) for job in jobs)
    pool = {"gpu": "H100", "gpus": 8 * round(gpu_hours / 0.7 / 48 / 10 / 8), "gpus_per_node": 8, "purchase": "owned"}
    pools = [pool | {"name": f"pool-{watts}", "watts_per_gpu": watts} for watts in (500, 700)]
    sites = [{"name": name, "zone": name, "energy": "metered", "pools": pools} for name in SITES]
    fleet = Fleet.model_validate({"version": 1, "egress_usd_per_gb": 0.02, "sites": sites})
    policy = Policy.model_validate({"version": 1, "slot": slot})
    rng, hours = np.random.default_rng(seed), np.arange(73)
    edges = int(NOW.replace(minute=0).timestamp()) + 3600 * hours
    curves = {
        key: Curve(edges, 100 + 50 * np.sin((hours[1:] + rng.uniform(0, 24)) * np.pi / 12) + rng.normal(0, 10, 72))
        for key in series_of(fleet, policy)
    }
    return PlanningSnapshot(NOW, fleet, policy, curves)


class Queue:
    """Holds are grouped beforehand, as the store groups them; reading the store is not timed here."""

    def __init__(self, waiting: list[Booking]) -> None:
        self._waiting = waiting
        alike = Counter((each.placement, each.job.gpus) for each in waiting if each.placement)
        self._holds = [
            Hold(at.site, at.pool, at.start, at.end, gpus, None, count) for (at, gpus), count in alike.items()
        ]

    def holds(self) -> list[Hold]:
        return self._holds

    def bookings(self) -> list[Booking]:
        return self._waiting


def measure(count: int, slot: str) -> tuple[float, float]:
    """The slower of two rounds, and the median admission, in seconds of CPU."""
    rng = random.Random(count)
    jobs = [make_job(rng, f"job-{number}") for number in range(count)]
    arrivals = [
        make_job(rng, f"past-{n}", NOW - timedelta(seconds=rng.randrange(7 * 86400))) for n in range(count // 2)
    ]
    waiting, memory, rounds = [Booking(job, None) for job in jobs], None, []
    for seed in (1, 2):
        snapshot = replace(make_snapshot(jobs, slot, seed), warm_start=memory)
        began = time.process_time()
        plan = replan(snapshot, waiting, arrivals)
        rounds.append(time.process_time() - began)
        waiting = [Booking(job, decision.placement) for job, decision in zip(jobs, plan.decisions, strict=True)]
        memory, late = plan.warm_start, sum(not decision.on_time for decision in plan.decisions)
        if late or not fits(snapshot, waiting):
            sys.exit(f"{count} jobs: the plan is over capacity, or has late jobs ({late})")
    snapshot, queue, admissions = replace(snapshot, warm_start=memory), Queue(waiting), []
    for number in range(41):
        began = time.process_time()
        admit(snapshot, make_job(rng, f"new-{number}"), queue)
        admissions.append(time.process_time() - began)
    admission = statistics.median(admissions)
    print(
        f"{count:,} jobs, {slot} slots: round with no job placed {rounds[0]:.2f} s, "
        f"round with every signal changed {rounds[1]:.2f} s, admission {admission * 1000:.1f} ms"
    )
    return max(rounds), admission


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shared", nargs="?")
    parser.parse_args()
    with threadpool_limits(1):
        (small, _), (large, admission) = measure(1_000, "15m"), measure(10_000, "15m")
        measure(1_000, "1m")
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(f"ten times the jobs take {large / small:.1f} times as long; peak memory {megabytes:.0f} MB")
    if large > 10 or large > 15 * small or admission > 0.05 or megabytes > 1000:
        sys.exit("short of the targets: 10 s a round, 15 times as long, 50 ms an admission, 1 GB")


if __name__ == "__main__":
    main()
