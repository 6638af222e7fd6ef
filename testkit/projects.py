"""A small project on disk, with a store and a clock that tests can move."""

import sqlite3
import tempfile
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

import pandas as pd
import yaml

from slackwater.batch.jobs import JobRequest, Owner, RunOutcome
from slackwater.batch.ledger import Ledger
from slackwater.batch.ledger.configuration import load_configuration
from slackwater.batch.ledger.store import jobs
from slackwater.common.settings import Settings
from slackwater.planner.model import Job
from slackwater.signals.kinds import CARBON, PRICE
from slackwater.signals.store.series import SignalStore
from slackwater.store import Database

T0 = datetime(2030, 1, 7, tzinfo=UTC)
HOUR, MINUTE, SECOND = timedelta(hours=1), timedelta(minutes=1), timedelta(seconds=1)
NO_MARGINS = {"resume": "0s", "pod_startup": "0s", "node_startup": "0s"}


def site(name, gpus=8, pool=None, **more):
    """One GPU draws exactly 1 kW here, so that sums are easy."""
    pools = [{"name": "h100", "gpu": "H100", "gpus": gpus, "watts_per_gpu": 800, "purchase": "owned", **(pool or {})}]
    return {"name": name, "zone": name.upper(), "energy": "metered", "pue": 1.25, "pools": pools, **more}


@cache
def _empty_store():
    """Copying it is much quicker than creating the tables."""
    with tempfile.TemporaryDirectory() as folder:
        store = Database(f"sqlite:///{folder}/empty.db")
        with store.read(), closing(sqlite3.connect(store.name)) as database:
            return database.serialize()


class Project:
    def __init__(self, home, store_url=None, now=T0):
        """With `now` None, the clock is the real one."""
        self.settings, self.now = Settings.load(home, store_url), now
        self.settings.fleet_path.parent.mkdir(parents=True, exist_ok=True)
        self.store = Database(self.settings.store_url)
        if self.store.is_sqlite and not Path(self.store.name).exists():
            Path(self.store.name).write_bytes(_empty_store())
        self.write_fleet(site("texas"), site("virginia"))
        self.write_policy()

    def clock(self):
        return self.now or datetime.now(UTC).replace(microsecond=0)

    def write_fleet(self, *sites, **more):
        fleet = {"version": 1, "egress_usd_per_gb": 0.02, "transfer_gb_per_minute": 1e6, "sites": list(sites), **more}
        self.settings.fleet_path.write_text(yaml.safe_dump(fleet))

    def write_policy(self, slot="15m", batch=None, **more):
        batch = {"weights": {"cost": 1}, "margins": NO_MARGINS, "late_penalty": 0, **(batch or {})}
        self.settings.policy_path.write_text(yaml.safe_dump({"version": 1, "slot": slot, "batch": batch, **more}))

    @property
    def ledger(self):
        return Ledger(self.store, load_configuration(self.settings, self.store), self.clock)

    def prices(self, zone, values, **more):
        return self.signal(zone, PRICE, values, **more)

    def carbon(self, zone, values, **more):
        self.signal(zone, CARBON, values, **more)

    def signal(self, zone, signal, values, start=None, step=HOUR, known_at=None, source=""):
        starts = pd.date_range(start or self.clock(), periods=len(values), freq=step)
        table = {"start": starts, "end": starts + step, "zone": zone, "signal": signal, "value": values}
        return SignalStore(self.store).add(
            pd.DataFrame(table | {"known_at": known_at or self.clock(), "source": source})
        )

    def request(self, name, duration=HOUR, slack=12 * HOUR, max_runtime=None, release=None, task=None, **job):
        now = self.clock()
        job = {"gpus": 8, "home": "texas", "sites": ("texas",), **job}
        owner = Owner(dag_id="dag", run_id="run", task_id=task or name, release_task_id=release)
        return JobRequest(
            job=Job(name, now, now + duration + slack, duration, **job), owner=owner, max_runtime=max_runtime
        )

    def submit(self, name, **more):
        return self.ledger.submit(self.request(name, **more))

    def start(self, name):
        """Move the clock to the job's reservation if that is later, and start it."""
        self.now = max(self.now, self.ledger.entry(name).placement.start)
        entry = self.ledger.claim(name)
        return self.ledger.report(entry.request, entry.open_run.model_copy(update={"started_at": self.now}))

    def finish(self, name, after=timedelta(0), outcome=RunOutcome.SUCCEEDED, retry=False):
        self.now += after
        entry = self.ledger.entry(name)
        again = replace(entry.remaining, not_before=self.now) if retry else None
        self.ledger.report(entry.request, entry.open_run.ended(outcome, self.now), again)
        return self.ledger.receipt(name)

    def curves(self):
        with self.ledger.reading() as tx:
            return tx.curves

    def placement(self, name):
        return self.ledger.entry(name).placement

    def find(self, name):
        with self.store.read() as tx:
            return jobs.find(tx, name)

    def decisions(self, job_id):
        with self.store.read() as tx:
            return jobs.decisions_of(tx, job_id)

    def fallbacks(self, job_id):
        return {made.fallback for made in self.decisions(job_id)} - {None}


def add_two_teams(project):
    """`vision` saves 0.64 USD on 31 January and `speech` 0.32 on 1 February. Each has a DAG, and a job that waits."""

    def submit(name, team, **more):
        request = project.request(name, team=team, **more)
        owner = request.owner.model_copy(update={"dag_id": f"{team}_dag"})
        project.ledger.submit(request.model_copy(update={"owner": owner}))

    project.now = datetime(2030, 1, 31, 21, tzinfo=UTC)
    project.prices("TEXAS", [90, 10, 90, 10, 90, 90, 10, 10, 90] + [90] * 12)
    for team, gpus in (("vision", 8), ("speech", 4)):
        submit(f"{team}-ended", team, gpus=gpus, slack=HOUR)
        project.start(f"{team}-ended")
        project.finish(f"{team}-ended", HOUR)
    for team in ("vision", "speech"):
        submit(f"{team}-waits", team, gpus=2)
    project.ledger.settle()


def busiest(entries):
    """The most GPUs reserved at once in any one pool."""
    events = sorted(
        (entry.placement.site, entry.placement.pool, at, change)
        for entry in entries
        if entry.placement
        for at, change in ((entry.placement.start, entry.remaining.gpus), (entry.placement.end, -entry.remaining.gpus))
    )
    in_use = most = 0
    for *_, change in events:
        in_use += change
        most = max(most, in_use)
    return most


@contextmanager
def store_down(project):
    """Takes a SQLite store away, as an unmounted volume would."""
    path = project.settings.home / "slackwater.db"
    hidden = path.rename(path.with_suffix(".hidden"))
    path.mkdir()
    try:
        yield
    finally:
        path.rmdir()
        hidden.rename(path)
