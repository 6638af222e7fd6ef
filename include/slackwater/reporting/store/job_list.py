"""Jobs as rows of a list: found, counted and paged in SQL."""

from collections import defaultdict
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import ColumnElement, FromClause, Row, func, select, true

from slackwater.batch.jobs import JobRequest, JobState, Owner, Record, Run
from slackwater.batch.ledger.store.jobs import PLACING, WeighedOptions, is_booking, latest_decisions
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.reporting.store.expressions import IS_OPEN
from slackwater.reporting.store.job_filter import JobFilter
from slackwater.store.schema import jobs, receipts, reservations, runs

JobListFilter = Literal["open", "running", "waiting", "at_risk", "ended", "late", "all"]

_j, _r, _b = jobs.c, receipts.c, reservations.c
_CONDITIONS: dict[JobListFilter, ColumnElement[bool]] = {
    "open": IS_OPEN,
    "running": _j.state == JobState.RUNNING,
    "waiting": _j.state == JobState.WAITING,
    "at_risk": IS_OPEN & _j.at_risk,
    "ended": true(),
    "late": ~_r.on_time,
    "all": true(),
}


class JobRow(Record):
    id: str
    owner: Owner
    name: str | None
    """This, `image` and `submitter` are None for the job of a DAG's own task."""
    image: str | None
    submitter: str | None
    team: str | None
    is_booking: bool
    """It holds GPUs for a caller of the API, and has no task."""
    state: JobState
    at_risk: bool
    queued: str | None
    """Why its workload waits in Kueue's queue, while it does."""
    gpus: int
    home: str
    deadline: datetime
    site: str | None
    pool: str | None
    start: datetime | None
    """The start of its reservation, while it is open."""
    started_at: datetime | None
    """The start of its first run."""
    end: datetime | None
    """The end of its reservation, or when the job closed."""
    on_time: bool | None
    saving_usd: float | None
    """The receipt's saving or, while the job is open, the saving that the planner expects."""
    saving_kg: float | None
    estimated: bool
    generated: bool


class JobList(Record):
    total: int
    rows: list[JobRow]


def list_jobs(
    tx: LedgerTransaction,
    wanted: JobFilter,
    shown: JobListFilter,
    offset: int = 0,
    limit: int = 25,
    since: datetime | None = None,
) -> JobList:
    """One page of jobs. Open jobs are ordered by their start, and the other lists newest first.

    `since` narrows the lists of ended and late jobs to those that ended from then on.
    """
    conditions = [_CONDITIONS[shown], *wanted.on_jobs()]
    source: FromClause
    order: list[ColumnElement[Any]]
    if shown in ("ended", "late"):
        source, order = receipts.join(jobs), [_r.closed_at.desc()]
        conditions += [_r.closed_at >= since] if since else []
    elif shown == "all":
        source, order = jobs, [_j.submitted_at.desc()]
    else:
        source, order = jobs.outerjoin(reservations), [_j.state == JobState.WAITING, _b.starts_at.nulls_first()]
    total = tx.scalar(select(func.count()).select_from(source).where(*conditions)) or 0
    chosen = select(_j.id).select_from(source).where(*conditions).order_by(*order, _j.id).offset(offset).limit(limit)
    return JobList(total=total, rows=job_rows(tx, list(tx.scalars(chosen)) if total > offset else []))


def job_rows(tx: LedgerTransaction, ids: list[str]) -> list[JobRow]:
    """A row for each job, in the order of `ids`."""
    columns = (
        *(_j.id, _j.request, _j.state, _j.at_risk, _b.pool, _b.starts_at, _r.on_time, _r.generated),
        *(_r.saving_usd, _r.saving_kg, _r.estimated, _j.name, _j.image, _j.submitter),
        func.coalesce(_b.site, _r.site).label("site"),
        func.coalesce(_b.ends_at, _r.closed_at).label("ends_at"),
    )
    query = select(*columns).select_from(jobs.outerjoin(reservations).outerjoin(receipts)).where(_j.id.in_(ids))
    found = {row.id: row for row in tx.execute(query)}
    still_open = [name for name, row in found.items() if JobState(row.state).is_open]
    weighed = {name: made.options for name, made in latest_decisions(tx, still_open, PLACING).items()}
    ran = defaultdict(list)
    for job_id, text in tx.execute(
        select(runs.c.job_id, runs.c.run).where(runs.c.job_id.in_(ids)).order_by(runs.c.number)
    ):
        ran[job_id].append(Run.model_validate_json(text))
    return [_row(found[name], weighed.get(name), ran[name]) for name in ids]


def _row(row: Row[*tuple[Any, ...]], weighed: WeighedOptions | None, ran: list[Run]) -> JobRow:
    request = JobRequest.model_validate_json(row.request)
    return JobRow(
        id=row.id,
        owner=request.owner,
        name=row.name,
        image=row.image,
        submitter=row.submitter,
        team=request.job.team,
        is_booking=is_booking(request.owner),
        state=row.state,
        at_risk=row.at_risk,
        queued=next((run.queued for run in ran if run.outcome is None), None),
        gpus=request.job.gpus,
        home=request.job.home,
        deadline=request.job.deadline,
        site=row.site,
        pool=row.pool,
        start=row.starts_at,
        started_at=next((run.started_at for run in ran if run.started_at), None),
        end=row.ends_at,
        on_time=row.on_time,
        saving_usd=_expected(weighed, "cost_usd") if weighed else row.saving_usd,
        saving_kg=_expected(weighed, "carbon_kg") if weighed else row.saving_kg,
        estimated=bool(row.estimated),
        generated=bool(row.generated),
    )


def _expected(weighed: WeighedOptions, figure: str) -> float | None:
    before, after = (getattr(option, figure, None) for option in (weighed.baseline, weighed.chosen))
    return None if before is None or after is None else float(before - after)
