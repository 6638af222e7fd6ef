"""The baseline's queue, and the stored runs of each schedule."""

import json
import math
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Select,
    and_,
    delete,
    exists,
    func,
    insert,
    or_,
    select,
    tuple_,
    update,
)

from slackwater.batch.jobs import JobState
from slackwater.batch.receipts.records import REPLAY, AwaitedValue
from slackwater.billing.calendar import month_at
from slackwater.billing.meter import Usage
from slackwater.billing.rates import Charges, known
from slackwater.common.times import to_epoch
from slackwater.config import Fleet
from slackwater.planner.model import Job
from slackwater.store import Transaction
from slackwater.store.database import insert_into
from slackwater.store.schema import jobs, receipts, runs
from slackwater.store.schema.billing import baseline_queue, usages
from slackwater.store.schema.review import shadow_jobs

Schedule = Literal["actual", "baseline", "shadow"]
Rank = tuple[int, int]
"""A place in the queue: when the job became ready, and a number that breaks ties."""

_q, _u = baseline_queue.c, usages.c
_RANK = (_q.ready_at, _q.sequence)
_USAGE = (_u.site, _u.pool, _u.starts_at, _u.ends_at, _u.gpus, _u.width, _u.kw, _u.team, _u.nodes)
_CHARGES = ("energy_usd", "demand_usd", "rent_usd", "egress_usd", "carbon_kg")
_OPEN = jobs.c.state.in_([JobState.WAITING, JobState.RUNNING])


class BaselineEntry(NamedTuple):
    """A job's entry in the baseline's queue."""

    rank: Rank
    job_id: str
    shifted: bool
    """False for a job that was to run at once from start to end."""


class StoredUsage(NamedTuple):
    job: BaselineEntry
    schedule: Schedule
    usage: Usage


def enqueue(tx: Transaction, job: Job, shifted: bool, lead_seconds: int = 0) -> bool:
    """Add a job to the queue, and return whether it is new. One that is already there is marked to be priced again.

    `lead_seconds` is how much earlier it would have been ready had its pipeline run at once.
    """
    ready_at = to_epoch(job.earliest) - lead_seconds
    row = {"job_id": job.id, "ready_at": ready_at, "shifted": shifted, "stale": True, "final": False}
    again = update(baseline_queue).where(_q.job_id == job.id).values(stale=True, final=False, awaits=None, due_at=None)
    if tx.execute(again.values(shifted=True) if shifted else again).rowcount:
        return False
    tx.execute(insert_into(tx, baseline_queue).values(row))
    return True


def mark_open_jobs_shifted(tx: Transaction) -> None:
    tx.execute(update(baseline_queue).where(_q.job_id.in_(select(jobs.c.id).where(_OPEN))).values(shifted=True))


def mark_priced(
    tx: Transaction, job_id: str, final: bool, awaits: Sequence[AwaitedValue] = (), due_at: datetime | None = None
) -> None:
    waiting = {"awaits": json.dumps(awaits), "due_at": due_at} if awaits else {"awaits": None, "due_at": None}
    tx.execute(update(baseline_queue).where(_q.job_id == job_id).values(stale=False, final=final, **waiting))


def _queued(tx: Transaction, *conditions: ColumnElement[bool], most: int | None = None) -> list[BaselineEntry]:
    query = select(*_RANK, _q.job_id, _q.shifted).where(*conditions).order_by(*_RANK).limit(most)
    return [BaselineEntry((ready, number), job, shifted) for ready, number, job, shifted in tx.execute(query)]


def places(tx: Transaction, ids: Collection[str]) -> list[BaselineEntry]:
    return _queued(tx, _q.job_id.in_(ids))


def stale(tx: Transaction, most: int, ahead_of: Rank | None = None) -> list[str]:
    """The jobs whose runs have changed since they were last priced."""
    ahead = [tuple_(*_RANK) < ahead_of] if ahead_of else []
    return [one.job_id for one in _queued(tx, _q.stale, *ahead, most=most)]


def first_not_final(tx: Transaction, but: Collection[str]) -> Rank | None:
    return next((one.rank for one in _queued(tx, ~_q.final, _q.job_id.not_in(but), most=1)), None)


def ready_to_finalise(tx: Transaction, given_up_before: int, most: int) -> list[str]:
    """The closed jobs at the head of the queue. An open job that was ready before that instant is not waited for."""
    blocks = _OPEN & (_q.ready_at >= given_up_before)
    query = select(_q.job_id, blocks).join_from(baseline_queue, jobs).where(~_q.final).order_by(*_RANK).limit(most)
    rows = tx.execute(query).all()
    return [row.job_id for row in rows[: next((index for index, row in enumerate(rows) if row[1]), most)]]


def awaiting(tx: Transaction) -> list[tuple[str, list[AwaitedValue], datetime]]:
    rows = tx.execute(select(_q.job_id, _q.awaits, _q.due_at).where(_q.due_at.is_not(None)).order_by(*_RANK))
    return [(job_id, [AwaitedValue(*one) for one in json.loads(text)], due_at) for job_id, text, due_at in rows]


def save_usages(tx: Transaction, job_id: str, schedule: Schedule, pieces: Sequence[Usage]) -> None:
    tx.execute(delete(usages).where(_u.job_id == job_id, _u.schedule == schedule))
    rows = [
        {"job_id": job_id, "schedule": schedule, "number": number, "starts_at": one.start, "ends_at": one.end}
        | {name: getattr(one, name) for name in ("site", "pool", "gpus", "width", "kw", "team", "nodes")}
        | {name: known(getattr(one.charges, name)) for name in _CHARGES}
        for number, one in enumerate(pieces)
    ]
    if rows:
        tx.execute(insert(usages), rows)


def _bearing_on(fleet: Fleet, since: int) -> ColumnElement[bool]:
    """What the charges of a run from `since` on depend on: all that overlaps it, and the month so far of each peak."""
    months = {site.name: month_at(site.timezone, since).start for site in fleet.sites if site.demand_charges}
    each = [and_(_u.site == name, _u.ends_at > start) for name, start in months.items()]
    return and_(_u.ends_at > min([since, *months.values()]), or_(_u.ends_at > since, *each))


def _usages(tx: Transaction, query: Select[*tuple[Any, ...]]) -> list[Usage]:
    return [Usage(*row) for row in tx.execute(query)]


def runs_ahead(tx: Transaction, fleet: Fleet, since: int, of: Rank, but: Collection[str]) -> list[StoredUsage]:
    """Both schedules' runs of the jobs ahead of that place, in the queue's order."""
    query = select(*_RANK, _q.job_id, _q.shifted, _u.schedule, *_USAGE).join(baseline_queue, _q.job_id == _u.job_id)
    query = query.where(_bearing_on(fleet, since), tuple_(*_RANK) < of, _u.job_id.not_in(but), _u.schedule != "shadow")
    rows: Iterable[Sequence[Any]] = tx.execute(query.select_from(usages))
    found = [StoredUsage(BaselineEntry((row[0], row[1]), row[2], row[3]), row[4], Usage(*row[5:])) for row in rows]
    return sorted(found, key=lambda one: one.job.rank)


def baseline_runs(tx: Transaction, fleet: Fleet, job: Job) -> list[Usage]:
    """The baseline runs that a new job would queue behind."""
    related = _u.site.in_([job.home, *job.sites]) | (_u.team == job.team if job.team else False)
    query = select(*_USAGE).where(_u.schedule == "baseline", _bearing_on(fleet, to_epoch(job.earliest)), related)
    return _usages(tx, query)


def past_runs(tx: Transaction, site: str, since: int) -> list[Usage]:
    """What really ran, apart from the jobs that run now."""
    running = select(jobs.c.id).where(jobs.c.state == JobState.RUNNING)
    there = (_u.schedule == "actual", _u.site == site, _u.ends_at > since, _u.job_id.not_in(running))
    return _usages(tx, select(*_USAGE).where(*there))


def shadow_context(tx: Transaction, fleet: Fleet, since: int, but: str) -> tuple[list[Usage], list[Usage]]:
    """What ran, and what would have, without the jobs of shadow mode that are not yet priced."""
    query = select(*_USAGE).where(_bearing_on(fleet, since), _u.job_id != but)
    is_shadow = exists().where(shadow_jobs.c.job_id == _u.job_id)
    common = _usages(tx, query.where(_u.schedule == "actual", ~is_shadow))
    ran = _usages(tx, query.where(_u.schedule == "actual", _has_shadow_runs()))
    return [*common, *ran], [*common, *_usages(tx, query.where(_u.schedule == "shadow"))]


def _has_shadow_runs() -> ColumnElement[bool]:
    other = usages.alias()
    return exists().where(other.c.job_id == _u.job_id, other.c.schedule == "shadow")


def billed_runs(
    tx: Transaction, site: str, start: int, end: int, shadow: bool
) -> tuple[list[Usage], list[Usage], list[Usage]]:
    """The closed jobs' runs that begin in that time: without shifting, with it, and those that claim no saving."""
    r = receipts.c
    counted = _has_shadow_runs() if shadow else (r.baseline_kind == REPLAY) & r.saving_usd.is_not(None)
    query = select(_u.schedule, counted, *_USAGE, *(_u[name] for name in _CHARGES)).select_from(usages)
    query = query.join(receipts, r.job_id == _u.job_id)
    query = query.where(_u.site == site, _u.ends_at >= start, _u.starts_at >= start, _u.starts_at < end)
    found: dict[tuple[str, bool], list[Usage]] = {}
    for schedule, claims, *row in tx.execute(query):
        charges = {name: math.nan if usd is None else usd for name, usd in zip(_CHARGES, row[9:], strict=True)}
        found.setdefault((schedule, bool(claims)), []).append(Usage(*row[:9], 0, Charges(**charges)))  # type: ignore[call-arg]
    before, after = ("actual", "shadow") if shadow else ("baseline", "actual")
    return found.get((before, True), []), found.get((after, True), []), found.get(("actual", False), [])


def first_run(tx: Transaction) -> int | None:
    """When the first stored run ended."""
    first: int | None = tx.scalar(select(func.min(_u.ends_at)))
    return first


def config_before(tx: Transaction, end: datetime) -> str | None:
    """The configuration of the last run that had ended by then."""
    query = select(runs.c.config_id).where(runs.c.ended_at <= end).order_by(runs.c.ended_at.desc())
    found: str | None = tx.scalar(query.limit(1))
    return found
