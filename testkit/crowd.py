"""Fills a store with generated jobs, far faster than the ledger would, by copying the rows of real ones."""

import json
import random
from datetime import timedelta

from sqlalchemy import insert, select

from slackwater.common.times import format_instant
from slackwater.store.schema import decisions, jobs, receipts, reservations, runs

_BATCH = 2000


def add_ended(ledger, model_id, count, days=30, dags=40):
    """Copies of the ended job `model_id`, spread over the last `days` and over the sites."""
    rng, now, sites = random.Random(1), ledger.clock(), ledger.config.fleet.sites

    def change(rows, number):
        end, site = now - timedelta(days=days) * (1 - (number + 1) / count), rng.choice(sites)
        start, saving = end - timedelta(minutes=rng.randint(1, 8)), rng.gauss(0.4, 0.5)
        run = json.loads(rows[runs]["run"]) | {"started_at": format_instant(start), "ended_at": format_instant(end)}
        run["placement"]["site"] = site.name
        rows[jobs]["submitted_at"] = start
        rows[runs] |= {"ended_at": end, "run": json.dumps(run, separators=(",", ":"))}
        rows[receipts] |= {"closed_at": end, "site": site.name, "dag_id": rows[jobs]["dag_id"]}
        rows[receipts] |= {"saving_usd": saving, "saving_kg": 2 * saving + rng.gauss(0, 1), "on_time": number % 997 > 0}

    _copy(ledger, model_id, (jobs, runs, receipts), "e", count, dags, change)


def add_waiting(ledger, model_id, count, hours=48, dags=40):
    """Copies of the waiting job `model_id`, with reservations spread over the next `hours`, whatever the capacity."""
    rng, now, sites = random.Random(2), ledger.clock(), ledger.config.fleet.sites

    def change(rows, number):
        site, start = rng.choice(sites), now + timedelta(minutes=rng.randint(15, 60 * hours))
        where = {"site": site.name, "pool": site.pools[0].name, "gpus": 1}
        rows[reservations] |= where | {"starts_at": start, "ends_at": start + timedelta(minutes=rng.randint(5, 45))}

    _copy(ledger, model_id, (jobs, reservations), "a", count, dags, change)


def _copy(ledger, model_id, tables, prefix, count, dags, change):
    keys = {table: table.c.id if table is jobs else table.c.job_id for table in tables}
    with ledger.store.read() as tx:
        model = {t: tx.execute(select(t).where(key == model_id)).first()._asdict() for t, key in keys.items()}
        made = tx.execute(select(*(c for c in decisions.c if c.name != "id")).filter_by(job_id=model_id))
        steps = [row._asdict() for row in made]
    request, rng = json.loads(model[jobs]["request"]), random.Random(prefix)
    for first in range(0, count, _BATCH):
        batch = []
        for number in range(first, min(first + _BATCH, count)):
            job_id, names = (
                f"{prefix}{rng.getrandbits(60):015x}",
                {"dag_id": f"team_{number % dags}", "task_id": "embed"},
            )
            owner = request["owner"] | names | {"map_index": number}
            rows = {table: row | {keys[table].name: job_id} for table, row in model.items()}
            copied = request | {"job": request["job"] | {"id": job_id}, "owner": owner}
            rows[jobs] |= names | {"request": json.dumps(copied, separators=(",", ":"))}
            rows[jobs]["remaining"] = json.dumps(copied["job"])
            change(rows, number)
            batch.append(rows)
        with ledger.store.write() as tx:
            for table in tables:
                tx.execute(insert(table), [rows[table] for rows in batch])
            copies = [step | {"job_id": rows[jobs]["id"]} for rows in batch for step in steps]
            tx.execute(insert(decisions), copies)
