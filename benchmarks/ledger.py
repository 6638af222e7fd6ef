"""Time a round and a submission through the ledger, SQLite included, on the jobs of `planner.py`.

python benchmarks/ledger.py
"""

import random
import statistics
import tempfile
import time
from pathlib import Path

import pandas as pd
from planner import NOW, make_job, make_situation

from slackwater.jobs import Owner, Request, State
from slackwater.ledger import Ledger
from slackwater.ledger.configuration import Configuration
from slackwater.planning.model import Job, Situation
from slackwater.settings import sqlite_url
from slackwater.store import Store, jobs, open_store

WAITING = 10_000


def request(job: Job) -> Request:
    return Request(job=job, owner=Owner(dag_id="bench", run_id="run", task_id=job.id))


def fill(store: Store, situation: Situation, waiting: list[Job]) -> None:
    for key, curve in situation.curves.items():
        start, end, value = curve.intervals()
        times = {"start": pd.to_datetime(start, unit="s", utc=True), "end": pd.to_datetime(end, unit="s", utc=True)}
        store.signals.add(pd.DataFrame(times | key._asdict() | {"value": value, "known_at": NOW, "source": ""}))
    with store.write() as connection:
        for job in waiting:
            jobs.save_job(connection, request(job), job, State.WAITING)


def seconds(step, *arguments) -> float:
    began = time.process_time()
    step(*arguments)
    return time.process_time() - began


def main() -> None:
    rng = random.Random(WAITING)
    waiting = [make_job(rng, f"job-{number}") for number in range(WAITING)]
    situation = make_situation(waiting, "15m", seed=1)
    with tempfile.TemporaryDirectory() as folder:
        store = open_store(sqlite_url(Path(folder, "store.db")))
        fill(store, situation, waiting)
        ledger = Ledger(store, Configuration(situation.fleet, situation.policy), lambda: NOW)
        first, second = seconds(ledger.replan), seconds(ledger.replan)
        submission = statistics.median(seconds(ledger.submit, request(make_job(rng, f"new-{n}"))) for n in range(21))
    print(
        f"{WAITING:,} jobs in SQLite, CPU time: round with no job placed {first:.1f} s, next round {second:.1f} s, "
        f"submission {submission * 1000:.0f} ms"
    )


if __name__ == "__main__":
    main()
