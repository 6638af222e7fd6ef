"""What has held GPUs, or will: endpoints' replicas, ended runs and reservations. Also endpoints' traffic."""

import json
from datetime import datetime
from itertools import chain
from typing import NamedTuple

import numpy as np
from pydantic_core import from_json
from sqlalchemy import func, select

from slackwater.batch.jobs import JobState
from slackwater.common.times import to_epoch
from slackwater.reporting.store.expressions import epoch
from slackwater.signals.curve import Floats
from slackwater.store import Transaction
from slackwater.store.schema import jobs, reservations, runs
from slackwater.store.schema.controls import endpoint_loads
from slackwater.store.schema.demand import endpoint_minutes

_NAME = func.coalesce(jobs.c.name, jobs.c.task_id)


class EndpointUsage(NamedTuple):
    endpoint: str
    site: str
    pool: str
    start: datetime
    end: datetime | None
    """None while the replicas still hold the GPUs."""
    gpus: int


class JobUsage(NamedTuple):
    """A job's run or reservation. Times are epoch seconds."""

    start: int
    end: int
    gpus: int
    pool: str
    task_id: str
    """Or a submission's name."""
    dag_id: str
    job_id: str
    at_risk: bool = False


def endpoint_usage(tx: Transaction, since: datetime, **equal: str) -> list[EndpointUsage]:
    """The periods that had not ended by `since`, filtered by `endpoint` or `site`."""
    c = endpoint_loads.c
    query = select(c.endpoint, c.site, c.pool, c.starts_at, c.ends_at, c.gpus).filter_by(**equal)
    return [EndpointUsage(*row) for row in tx.execute(query.where(c.ends_at.is_(None) | (c.ends_at > since)))]


def request_counts(tx: Transaction, endpoint: str, start: datetime, end: datetime) -> tuple[Floats, Floats]:
    """The start of each measured minute in epoch seconds, and its number of requests."""
    c = endpoint_minutes.c
    query = select(epoch(c.starts_at), c.requests).where(c.endpoint == endpoint)
    rows = tx.execute(query.where(c.starts_at >= start, c.starts_at < end, c.requests.is_not(None))).all()
    epochs, counts = np.fromiter(chain.from_iterable(rows), np.float64).reshape(-1, 2).T
    return epochs, counts


def ended_runs(tx: Transaction, site: str, since: datetime, limit: int) -> list[JobUsage]:
    """A site's runs that ended after `since`, newest first. One that never started has no length and no GPUs.

    The site is stored only in a run's JSON, so that text is matched in SQL. There may be thousands of runs, so they
    are not validated as models.
    """
    j, r = jobs.c, runs.c
    here = r.run.contains(f'"site":{json.dumps(site, ensure_ascii=False)}', autoescape=True)
    query = select(j.id, j.dag_id, _NAME, j.request, r.run, epoch(r.ended_at)).join_from(runs, jobs)
    query = query.where(r.ended_at > since, here).order_by(r.ended_at.desc()).limit(limit)
    found = []
    for job_id, dag_id, task_id, request, text, end in tx.execute(query).all():
        run, start, gpus = from_json(text), end, 0
        if (began := run.get("started_at")) and run["placement"]["site"] == site:
            start, gpus = to_epoch(datetime.fromisoformat(began)), from_json(request)["job"]["gpus"]
        found.append(JobUsage(start, end, gpus, run["placement"]["pool"], task_id, dag_id, job_id))
    return found


def planned_runs(tx: Transaction, site: str, before: datetime) -> list[JobUsage]:
    """The reservations of a site's waiting jobs that start before `before`."""
    j, c = jobs.c, reservations.c
    query = select(epoch(c.starts_at), epoch(c.ends_at), c.gpus, c.pool, _NAME, j.dag_id, j.id, j.at_risk)
    query = query.join_from(reservations, jobs).where(j.state == JobState.WAITING, c.site == site, c.starts_at < before)
    return [JobUsage(*row) for row in tx.execute(query.order_by(c.job_id)).all()]
