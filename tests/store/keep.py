"""Writes the kept store of the schema version that is imported. Run it by scripts/keep-store.sh."""

import json
import shutil
import sqlite3
import tempfile
from contextlib import closing
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
from sqlalchemy import Boolean, create_mock_engine

from slackwater.batch.forecasting import refresh_forecasts
from slackwater.batch.intake.store import queues
from slackwater.batch.intake.submitting import accept
from slackwater.batch.jobs import JobState, RunOutcome, WorkloadRef
from slackwater.batch.ledger.store import jobs
from slackwater.batch.receipts import store as receipts
from slackwater.batch.spec import Submission
from slackwater.common.files import shipped_root
from slackwater.config.migration import MigrationPolicy
from slackwater.endpoints.autoscaling import store as demand
from slackwater.endpoints.autoscaling.records import ColdStart, ScalingState, TrafficMinute, Wake
from slackwater.endpoints.bookings import book_endpoint
from slackwater.endpoints.migration import store as moves
from slackwater.endpoints.migration.records import JournalLine, Migration, MigrationSettings
from slackwater.endpoints.placement import store as watch
from slackwater.endpoints.placement.messages import MoveOrder, UnshedLoad
from slackwater.endpoints.records import EndpointDecision
from slackwater.endpoints.store import replicas
from slackwater.evaluation.review import store as reviews
from slackwater.feeds.ingest import ingest
from slackwater.kube.state import NodeState, PoolState
from slackwater.signals.events import GridEvent
from slackwater.signals.kinds import PRICE, SeriesKey
from slackwater.signals.power.readings import PodName, PoolReadings, PowerReading
from slackwater.signals.store.events import replace_events
from slackwater.signals.store.forecasts import save_forecast
from slackwater.signals.store.power import save_power
from slackwater.store import schema
from slackwater.store.backup import back_up
from slackwater.store.rate_limits import RateLimiter
from slackwater_airflow.execution.task_state import PendingReport, TaskState
from slackwater_airflow.triggers.pod import PodTrigger, WatchedWorkload
from slackwater_airflow.triggers.reservation import AwaitedReservation, ReservationTrigger
from testkit.projects import HOUR, MINUTE, Project, site

START = datetime(2026, 1, 5, tzinfo=UTC)
DAY = 24 * HOUR
TARIFF = {"zone": "VIRGINIA", "timezone": "UTC", "price_per_kwh": 0.2, "history": "2h"}
CHAT = {"name": "chat", "home": "virginia", "sites": ["ohio"], "slo": {"p95_ms": 500}}


def signals(project):
    project.prices("TEXAS", [90 + hour % 7 for hour in range(30)], start=START - 26 * HOUR, known_at=START - DAY)
    project.prices("TEXAS", [300.5, 20.25])
    project.carbon("TEXAS", [400, 350.5, 380, 390])
    ingest(project.settings, "tariff", project.now)
    RateLimiter(project.store).acquire("retention", START.timestamp(), 3600, max_wait=0)
    hours = pd.date_range(START, periods=3, freq="h")
    terms = {"zone": "TEXAS", "stress": "high", "surcharge_usd_per_mwh": 40, "reason": 'It\'s 45 °C;\n100% "hot"'}
    with project.store.write() as tx:
        vendor = pd.DataFrame({"start": hours, "end": hours + HOUR, "mean": 0.1 + 0.2})
        save_forecast(tx, SeriesKey("TEXAS", PRICE), "vendor", START, vendor)
        replace_events(tx, "operator", [GridEvent(id="heat", start=START, end=START + HOUR, **terms)], START)
    refresh_forecasts(project.store, project.ledger.config, project.now)


def start(project, name, **job):
    project.submit(name, **{"gpus": 2, "slack": HOUR, "starts_pod": True} | job)
    entry, pod = project.start(name), WorkloadRef(conn_id="k8s", namespace="batch", name=name, uid="u")
    project.ledger.report(entry.request, entry.open_run.model_copy(update={"pod": pod}))


def closed_jobs(project):
    start(project, "shifted")
    at, pod = project.now, PodName("batch", "shifted")
    readings = [
        PowerReading(at + n * MINUTE, at + (n + 1) * MINUTE, card, 612.5, 1, pod) for n in (0, 1) for card in "ab"
    ]
    with project.store.write() as tx:
        save_power(tx, "dcgm/power", PoolReadings("texas", "h100", "H100", readings, at + 2 * HOUR))
    project.finish("shifted", HOUR)
    project.write_policy(slot="5m")
    start(project, "failed", sites=("virginia",), data_gb=50)
    project.finish("failed", 10 * MINUTE, RunOutcome.PREEMPTED, retry=True)
    project.start("failed")
    project.finish("failed", 10 * MINUTE, RunOutcome.FAILED)
    start(project, "vanished", home="ohio", sites=("ohio",))
    project.finish("vanished", 10 * MINUTE, RunOutcome.VANISHED)
    project.submit("cancelled")
    project.ledger.close("cancelled", "The task was cleared.")
    project.submit("unsettled", gpus=2, slack=5 * MINUTE)
    project.start("unsettled")
    project.finish("unsettled", 2 * HOUR)  # Late, and past the last published price.


def open_jobs(project):
    start(project, "running", slack=5 * MINUTE)
    project.submit("waiting", gpus=2, not_before=project.now + HOUR)
    project.submit("at-risk", slack=5 * MINUTE)
    node = NodeState(name="node-1", gpus=8, usable=True, foreign=0, jobs={"running": 2})
    project.ledger.observe("texas", {"h100": PoolState(nodes=[node])})
    refresh_forecasts(project.store, project.ledger.config, project.now)
    project.ledger.replan()


def moving_endpoints(project):
    ledger, now = project.ledger, project.now
    chat, move = ledger.config.fleet.endpoints[0], {"endpoint": "chat", "source": "virginia", "target": "ohio"}
    order = MoveOrder(**move, reason="Dear.", made_at=now)
    ledger.pause_shifting("operator", "A test.")
    ledger.resume_shifting("operator")
    with ledger.locked() as tx:
        book_endpoint(tx, chat, "ohio", 1)
    with project.store.write() as tx:
        replicas.save_found(tx, [chat.model_copy(update={"name": "found"})], now)
        said = EndpointDecision(endpoint="chat", topic="watch", action="move", made_at=now, reason="Dear.")
        replicas.save_decision(tx, said)
        journal = (JournalLine(step="warm", site="ohio", started_at=now, ended_at=now, ok=True),)
        moved = {"move_class": "safe", "reason": "Dear.", "steps": (10, 100), "state": "moved", "journal": journal}
        moved |= {
            "started_at": now,
            "ended_at": now,
            "terms": MigrationSettings(endpoint=chat, policy=MigrationPolicy()),
        }
        moves.save_migration(tx, Migration(id="m1", run_id=order.run_id, **move, **moved))
        watch.save_order(tx, order)
        load = {"site": "ohio", "cause": "stress", "reason": "Hot", "kw": 1, "endpoints": {"chat": 1}}
        watch.save_load(tx, UnshedLoad(id="l1", start=now, end=now + HOUR, **load), now)
        demand.save_minutes(tx, "chat", [TrafficMinute(now - MINUTE, 12, p95_ms=310.5)])
        demand.add_cold_start(tx, ColdStart("chat", "ohio", "chat-0", now, 41.5))
        demand.save_wake(tx, Wake("chat", now, now + HOUR))
        demand.save_state(tx, "chat", ScalingState(site="ohio", replicas=1))


def intake_and_rollout(project):
    for rollout in ("shadow", "50%"):
        project.write_policy(slot="5m", rollout=rollout)
        project.submit(f"under-{rollout.strip('%')}", gpus=1)
        project.ledger.close(f"under-{rollout.strip('%')}", "The task was cleared.")
    allow = {"images": ["example/embed:1"], "namespaces": ["batch"], "service_accounts": ["default"]}
    project.write_policy(slot="5m", allow=allow | {"sites": ["texas"], "max_gpu_hours": 8})
    body = Submission(image="example/embed:1", gpus=1, duration="1h", deadline="24h", home="texas")
    accept(project.ledger, body, key="first", source="api", sender="operator")
    with project.store.write() as tx:
        queues.save_state(tx, queues.QueueState("broker", project.now, 3, 0))
        reviews.save_review(tx, reviews.StoredReview("r1", project.now, "keep", None), "Generated.")


def facts(project):
    """What this version's own code says of the store."""
    figures = ("saving_usd", "saving_kg", "estimated", "on_time")
    with project.store.read() as tx:
        entries, issued = jobs.entries(tx, *JobState), receipts.latest_receipts(tx, 100)
        return {
            "now": project.now.isoformat(),
            "states": {entry.id: entry.state for entry in entries},
            "reasons": {one.id: [made.reason for made in jobs.decisions_of(tx, one.id)] for one in entries},
            "totals": asdict(receipts.totals(tx)),
            "receipts": {
                one.job_id: {name: getattr(one, name) for name in figures}
                | {"cost_usd": one.actual.cost_usd, "carbon_kg": one.actual.carbon_kg}
                for one in issued
            },
        }


def tasks(project):
    """What Airflow's own database holds of the waiting job and of the running one."""
    waits, runs = map(project.ledger.entry, ("waiting", "running"))
    report = PendingReport(
        request=runs.request, run=runs.open_run, again=replace(runs.remaining, not_before=project.now)
    )
    waiting = AwaitedReservation(
        job_id=waits.id, owner=waits.request.owner, placement=waits.placement, booked=True, told_at_risk=False
    )
    watch = WatchedWorkload(
        job_id=runs.id, owner=runs.request.owner, pod=runs.open_run.pod, poll_seconds=2, wake_at=project.now
    )
    kept = {}
    for entry, trigger, more in (
        (waits, ReservationTrigger(waiting.model_dump(mode="json")), {}),
        (runs, PodTrigger(watch.model_dump(mode="json")), {"run": runs.open_run, "next_run": 2, "unsent": [report]}),
    ):
        more |= {"remaining": entry.remaining, "whole": HOUR, "placement": entry.placement, "booked": True}
        ticket = TaskState(request=entry.request, max_tries=0, **more)
        kept[entry.id] = {"ticket": ticket.model_dump(mode="json"), "trigger": trigger.serialize()}
    return kept


def literal(column, value):
    if value is None:
        return "NULL"
    if isinstance(column.type, Boolean):
        return "TRUE" if value else "FALSE"
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else repr(value)


def dump(project, folder):
    """Plain SQL: rows.sql suits both databases, and goes where each one's own script says so."""
    rows, empty = [f"INSERT INTO slackwater_version VALUES ('{schema.REVISION}');"], []
    with closing(sqlite3.connect(project.store.name)) as database:
        sqlite = [f"{sql};" for (sql,) in database.execute("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL")]
        for table in schema.metadata.sorted_tables:
            names = ", ".join(f'"{column.name}"' for column in table.columns)
            found = database.execute(f"SELECT {names} FROM {table.name}").fetchall()
            values = ",\n".join(f"({', '.join(map(literal, table.columns, row))})" for row in found)
            rows += [f"INSERT INTO {table.name} ({names}) VALUES\n{values};"] if found else []
            empty += [] if found else [table.name]
    postgres = ["CREATE TABLE slackwater_version (version_num VARCHAR(32) PRIMARY KEY);"]
    engine = create_mock_engine("postgresql://", lambda ddl, _: postgres.append(f"{ddl.compile(engine)}".strip() + ";"))
    schema.metadata.create_all(engine, checkfirst=False)
    counted = {table.name: table.autoincrement_column for table in schema.metadata.sorted_tables}
    counted = [(table, column.name) for table, column in counted.items() if column is not None]
    postgres += ["-- rows.sql", *(f"SELECT setval('{one}_{key}_seq', max({key})) FROM {one};" for one, key in counted)]
    sqlite += ["-- rows.sql", "PRAGMA journal_mode = WAL;"]
    for name, lines in (("rows", rows), ("sqlite", sqlite), ("postgresql", postgres)):
        (folder / f"{name}.sql").write_text("\n".join(["-- Generated data.", *lines, ""]), "utf-8")
    return empty


def keep(home, folder):
    project = Project(home, f"sqlite:///{home}/slackwater.db", START)
    more = {"feeds": [{"name": "tariff", "type": "tariff", "options": TARIFF}], "endpoints": [CHAT]}
    project.write_fleet(site("texas"), site("virginia"), site("ohio"), **more)
    for step in (signals, closed_jobs, open_jobs, moving_endpoints, intake_and_rollout):
        step(project)
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(project.settings.fleet_path.parent, folder / "config")
    (folder / "shipped").mkdir()
    for pattern in ("fleet.yaml", "policy.yaml", "instances.yaml", "examples/fleet*.yaml"):
        for path in (shipped_root() / "include/config").glob(pattern):
            shutil.copy(path, folder / "shipped")
    for name, content in (("facts", facts(project)), ("tasks", tasks(project))):
        (folder / f"{name}.json").write_text(json.dumps(content, indent=1) + "\n")
    back_up(project.store, folder / "backup.gz", project.now)
    print(
        f"Wrote {folder} with the code in {shipped_root()}. Empty tables: {', '.join(dump(project, folder)) or 'none'}."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        keep(Path(scratch), Path(__file__).parent / "kept" / schema.REVISION)
