"""Shadow mode's own ledger: where each job would have run, and what that would have saved."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from datetime import datetime

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, bindparam, func, insert, select, update

from slackwater.batch.jobs import Owner
from slackwater.planner.model import Booking, Decision, Job, Placement
from slackwater.store import Transaction
from slackwater.store.schema.review import shadow_jobs

_JOB = TypeAdapter(Job)
_c = shadow_jobs.c
_PLACEMENT = (_c.site, _c.pool, _c.starts_at, _c.ends_at)


@dataclass(frozen=True)
class ShadowSettlement:
    """A job's real run compared with its shadow run, both priced on published signals and rated watts."""

    generated: bool | None = None
    late: bool | None = None
    """None throughout for a job that never ran."""
    would_be_late: bool | None = None
    added_wait_hours: float | None = None
    cost_usd: float | None = None
    carbon_kg: float | None = None
    would_save_usd: float | None = None
    would_save_kg: float | None = None


@dataclass(frozen=True)
class ShadowJob:
    dag_id: str
    run_id: str
    reason: str
    placement: Placement | None
    settlement: ShadowSettlement | None


@dataclass(frozen=True)
class ShadowTotals:
    jobs: int
    settled: int
    generated: int
    would_save_usd: float | None
    would_save_kg: float | None
    """Over the settled jobs for which it is known."""


_SETTLEMENT = [_c[field.name] for field in fields(ShadowSettlement)]
_SHADOW_JOBS = select(_c.dag_id, _c.run_id, _c.reason, _c.settled, *_PLACEMENT, *_SETTLEMENT)


def add_shadow_job(tx: Transaction, job: Job, owner: Owner) -> None:
    row = {"job_id": job.id, "dag_id": owner.dag_id, "run_id": owner.run_id, "submitted_at": job.submitted}
    tx.execute(insert(shadow_jobs).values(**row, job=_JOB.dump_json(job).decode(), reason="", settled=False))


def save_choices(tx: Transaction, made: Sequence[Decision]) -> None:
    rows = []
    for one in made:
        at = one.placement
        where = (at.site, at.pool, at.start, at.end) if at else (None,) * 4
        row = {column.name: value for column, value in zip(_PLACEMENT, where, strict=True)}
        rows.append({"named": one.job_id, "reason": one.reason, **row})
    if rows:
        tx.execute(update(shadow_jobs).where(_c.job_id == bindparam("named")), rows)


def shadow_bookings(tx: Transaction, now: datetime) -> list[Booking]:
    """The shadow jobs that would not have ended yet."""
    query = select(_c.job, *_PLACEMENT).where(_c.ends_at > now).order_by(_c.submitted_at, _c.job_id)
    return [Booking(_JOB.validate_json(job), Placement(*at)) for job, *at in tx.execute(query)]


def shadow_ids(tx: Transaction, among: Sequence[str]) -> set[str]:
    return set(tx.scalars(select(_c.job_id).where(_c.job_id.in_(among))))


def _shadow_jobs(tx: Transaction, condition: ColumnElement[bool], most: int) -> list[ShadowJob]:
    rows = tx.execute(_SHADOW_JOBS.where(condition).order_by(_c.submitted_at.desc()).limit(most))
    return [
        ShadowJob(
            dag, run, why, Placement(*rest[:4]) if rest[0] else None, ShadowSettlement(*rest[4:]) if settled else None
        )
        for dag, run, why, settled, *rest in rows
    ]


def shadow_of(tx: Transaction, job_id: str) -> ShadowJob | None:
    return next(iter(_shadow_jobs(tx, _c.job_id == job_id, 1)), None)


def shadows_between(tx: Transaction, since: datetime, until: datetime, most: int) -> list[ShadowJob]:
    return _shadow_jobs(tx, (_c.submitted_at > since) & (_c.submitted_at <= until), most)


def shadow_totals(tx: Transaction, *conditions: ColumnElement[bool]) -> ShadowTotals:
    """Never add these to real savings. `conditions` are on the columns of `shadow_jobs`."""
    counts = (func.count(), func.count().filter(_c.settled), func.count().filter(_c.generated))
    query = select(*counts, func.sum(_c.would_save_usd), func.sum(_c.would_save_kg)).select_from(shadow_jobs)
    return ShadowTotals(*tx.execute(query.where(*conditions)).one())


def settle_at(tx: Transaction, job_id: str, due_at: datetime | None) -> None:
    """Set when the job is next due to be settled. With None, it waits for the job to close."""
    changes = asdict(ShadowSettlement()) | {"settled": False, "due_at": due_at}
    tx.execute(update(shadow_jobs).where(_c.job_id == job_id).values(changes))


def due_for_settling(tx: Transaction, now: datetime, most: int) -> list[str]:
    return list(tx.scalars(select(_c.job_id).where(_c.due_at <= now).order_by(_c.due_at).limit(most)))


def save_settlement(tx: Transaction, job_id: str, settlement: ShadowSettlement) -> None:
    changes = asdict(settlement) | {"settled": True, "due_at": None}
    tx.execute(update(shadow_jobs).where(_c.job_id == job_id).values(changes))
