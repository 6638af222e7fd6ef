"""Time a round and a submission through the ledger, SQLite included, on the jobs of `planner.py`.

python benchmarks/ledger.py
"""

import random
import statistics
import tempfile
import time
from pathlib import Path

import pandas as pd
from planner import NOW, make_job, make_snapshot

from slackwater.batch.jobs import JobRequest, JobState, Owner
from slackwater.batch.ledger import Ledger
from slackwater.batch.ledger.configuration import Configuration
from slackwater.batch.ledger.store import jobs
from slackwater.common.settings import sqlite_url
from slackwater.planner.model import Job, PlanningSnapshot
from slackwater.signals.store.series import SignalStore
from slackwater.store import Database

WAITING = 10_000


def request(job: Job) -> JobRequest:
    return JobRequest(job=job, owner=Owner(dag_id="bench", run_id="run", task_id=job.id))


def fill(store: Database, snapshot: PlanningSnapshot, waiting: list[Job]) -> None:
    for key, curve in snapshot.curves.items():
        start, end, value = curve.intervals()
        times = {"start": pd.to_datetime(start, unit="s", utc=True), "end": pd.to_datetime(end, unit="s", utc=True)}
        SignalStore(store).add(pd.DataFrame(times | key._asdict() | {"value": value, "known_at": NOW, "source": ""}))
    with store.write() as tx:
        for job in waiting:
            jobs.save_job(tx, request(job), job, JobState.WAITING)


def seconds(step, *arguments) -> float:
    began = time.process_time()
    step(*arguments)
    return time.process_time() - began


def main() -> None:
    rng = random.Random(WAITING)
    waiting = [make_job(rng, f"job-{number}") for number in range(WAITING)]
    snapshot = make_snapshot(waiting, "15m", seed=1)
    with tempfile.TemporaryDirectory() as folder:
        store = Database(sqlite_url(Path(folder, "store.db")))
        fill(store, snapshot, waiting)
        ledger = Ledger(store, Configuration(snapshot.fleet, snapshot.policy), lambda: NOW)
        first, second = seconds(ledger.replan), seconds(ledger.replan)
        submission = statistics.median(seconds(ledger.submit, request(make_job(rng, f"new-{n}"))) for n in range(21))
    print(
        f"{WAITING:,} jobs in SQLite, CPU time: round with no job placed {first:.1f} s, next round {second:.1f} s, "
        f"submission {submission * 1000:.0f} ms"
    )


if __name__ == "__main__":
    main()
