"""Time decisions through the API's route, with 100,000 generated receipts and 5,000 planned jobs stored.

python benchmarks/api.py [--postgres]

The fleet and jobs are those of `planner.py`: 10 pools, filled to 70% for 48 hours. Requests go through the app and
Airflow's login, in this process and one after the other. `--postgres` starts the tests' PostgreSQL server. The exit
code is 1 if an unbooked decision takes more than 100 ms at p95.
"""

import os
import random
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np
import pandas as pd
from planner import SITES, make_job, make_snapshot

from benchmarks.page import database_of, new_project, vacuum
from slackwater.batch.jobs import JobRequest, JobState, Owner
from slackwater.batch.ledger.store import jobs
from slackwater.billing.rates import series_of
from slackwater.common.times import format_duration, utcnow
from slackwater.planner.model import Job
from slackwater.signals.store.forecasts import OWN, save_forecast
from testkit.crowd import add_ended
from testkit.projects import HOUR, Project

RECEIPTS, WAITING, REQUESTS = 100_000, 5_000, 200
TARGET_MS = 100
_STEP = HOUR / 4


def request(job: Job) -> JobRequest:
    return JobRequest(job=job, owner=Owner(dag_id="bench", run_id="run", task_id=job.id))


def add_signals(project: Project) -> None:
    """Each series is known for two days back and 12 hours ahead, and forecast for 72 more, by the quarter hour."""
    config, rng = project.ledger.config, np.random.default_rng(1)
    start = project.clock().replace(minute=0, second=0) - 48 * HOUR
    for key in series_of(config.fleet, config.policy):
        values = 100 + 50 * np.sin((np.arange(528) / 4 + rng.uniform(0, 24)) * np.pi / 12) + rng.normal(0, 10, 528)
        project.signal(*key, values[:240], start, _STEP)
        starts = pd.date_range(start + 240 * _STEP, periods=288, freq=_STEP)
        frame = pd.DataFrame({"start": starts, "end": starts + _STEP, "mean": values[240:]})
        with project.store.write() as tx:
            save_forecast(tx, key, OWN, project.clock(), frame)


def fill(project: Project, rng: random.Random) -> None:
    waiting = [make_job(rng, f"job-{number}", project.now) for number in range(WAITING)]
    fleet = make_snapshot(waiting, "15m", seed=1).fleet.model_dump(mode="json", exclude_defaults=True)
    project.write_fleet(*fleet["sites"])
    project.settings.policy_path.write_text("version: 1\n")
    add_signals(project)
    project.submit("ended", slack=timedelta(0), home=SITES[0], sites=SITES[:1])
    project.start("ended")
    project.finish("ended", HOUR)
    project.now = None
    add_ended(project.ledger, "ended", RECEIPTS - 1, days=29)
    with project.store.write() as tx:
        for job in waiting:
            jobs.save_job(tx, request(job), job, JobState.WAITING)
    project.ledger.replan()
    vacuum(project)


def question(rng: random.Random) -> dict[str, object]:
    job = make_job(rng, "asked")
    spans = {"duration": format_duration(job.duration), "deadline": format_duration(job.deadline - job.submitted)}
    return {"gpus": job.gpus, "home": job.home, "sites": job.sites, "data_gb": job.data_gb, **spans}


def timed(step: Callable[[], object]) -> tuple[float, float]:
    """Milliseconds on the clock, and of this process's CPU."""
    began = time.perf_counter(), time.process_time()
    step()
    return 1000 * (time.perf_counter() - began[0]), 1000 * (time.process_time() - began[1])


def report(name: str, times: list[tuple[float, float]]) -> float:
    wall, cpu = (np.percentile(column, 95) for column in zip(*times, strict=True))
    middle = statistics.median(one for one, _ in times)
    print(f"{name:44}median {middle:5.0f} ms, p95 {wall:5.0f} ms ({cpu:.0f} ms of CPU), n = {len(times)}")
    return wall


def measure(project: Project, rng: random.Random) -> bool:
    from testkit.web import client_of

    os.environ |= {"SLACKWATER_HOME": str(project.settings.home), "SLACKWATER_STORE_URL": project.settings.store_url}
    ledger = project.ledger
    with client_of("viewer") as client:

        def ask(**more: object) -> tuple[float, float]:
            body = question(rng) | more
            return timed(lambda: client.post("/api/v1/decisions", json=body).raise_for_status())

        def submit(number: int) -> tuple[float, float]:
            return timed(lambda: ledger.submit(request(make_job(rng, f"new-{number}", utcnow()))))

        def read(path: str) -> tuple[float, float]:
            return timed(lambda: client.get(f"/api/v1/{path}").raise_for_status())

        ask()
        quiet = report("decision, ledger quiet", [ask() for _ in range(REQUESTS)])
        submissions, changed = zip(*((submit(number), ask()) for number in range(REQUESTS)), strict=True)
        busy = report("decision, each just after a submission", list(changed))
        report("those submissions", list(submissions))
        urgent = {"gpus": 8, "duration": "8h", "deadline": "9h", "sites": SITES[:1], "home": SITES[0]}
        report("decision, urgent and large", [ask(**urgent) for _ in range(10)])
        for path in ("jobs", "jobs?state=waiting", "receipts", "signals", "forecasts"):
            report(f"GET {path}", [read(path) for _ in range(10)])
    return max(quiet, busy) <= TARGET_MS


def main() -> int:
    with ExitStack() as stack:
        project, rng = new_project(stack), random.Random(WAITING)
        fill(project, rng)
        print(f"{RECEIPTS:,} receipts and {WAITING:,} waiting jobs in {database_of(project)}:")
        return 0 if measure(project, rng) else 1


if __name__ == "__main__":
    sys.exit(main())
