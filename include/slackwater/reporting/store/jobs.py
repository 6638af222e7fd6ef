"""Counts and look-ups of jobs and submissions."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import ColumnElement, distinct, func, select

from slackwater.batch.intake.store.submissions import StoredSubmission, SubmissionStage, matching
from slackwater.batch.jobs import JobRequest, JobState, Owner
from slackwater.batch.pipelines.store import ADVANCE_IDS
from slackwater.batch.receipts.store import IS_REPLAYED
from slackwater.errors import InputError
from slackwater.reporting.scope import DagScope
from slackwater.reporting.store.expressions import IS_OPEN, in_scope
from slackwater.store import Transaction
from slackwater.store.schema import decisions, jobs, ledger, receipts, reservations
from slackwater.store.schema.intake import submissions

MAX_DECISIONS = 20_000
_j, _r = jobs.c, reservations.c
_AWAITS_TASK = ~_r.claimed & _j.id.not_in(ADVANCE_IDS)
"""The reservation has a task that should start on it."""


class OpenJobCount(NamedTuple):
    state: str
    site: str | None
    jobs: int
    gpus: int
    first_start: datetime | None
    """The earliest reservation that a waiting task has not claimed yet."""


def last_planned_at(tx: Transaction) -> datetime | None:
    found: datetime | None = tx.scalar(select(ledger.c.planned_at))
    return found


def open_job_counts(tx: Transaction, scope: DagScope) -> list[OpenJobCount]:
    """Waiting and running jobs, grouped by state and by the site of their reservation."""
    figures = func.count(), func.coalesce(func.sum(_r.gpus), 0), func.min(_r.starts_at).filter(_AWAITS_TASK)
    query = select(_j.state, _r.site, *figures).select_from(jobs.outerjoin(reservations))
    query = query.where(IS_OPEN, in_scope(scope, _j.dag_id)).group_by(_j.state, _r.site)
    return [OpenJobCount(*row) for row in tx.execute(query)]


def at_risk_by_task(tx: Transaction, scope: DagScope) -> list[tuple[int, str, str]]:
    """The count, DAG id and task id, with the largest count first."""
    task = (_j.dag_id, _j.task_id)
    query = select(func.count(), *task).where(IS_OPEN, _j.at_risk, in_scope(scope, _j.dag_id))
    rows = tx.execute(query.group_by(*task).order_by(func.count().desc(), *task))
    return [(count, dag_id, task_id) for count, dag_id, task_id in rows]


def problem_counts(tx: Transaction, scope: DagScope, due_before: datetime, submitted_before: datetime) -> list[int]:
    """Three counts: jobs at risk, waiting jobs due before `due_before`, and those from before `submitted_before`."""
    waits = _j.state == JobState.WAITING
    conditions: list[ColumnElement[bool]] = [
        _j.at_risk,
        waits & _AWAITS_TASK & (_r.starts_at < due_before),
        waits & (_j.submitted_at < submitted_before),
    ]
    query = select(*(func.count().filter(one) for one in conditions)).select_from(jobs.outerjoin(reservations))
    return list(tx.execute(query.where(IS_OPEN, in_scope(scope, _j.dag_id))).one())


def next_start(tx: Transaction, scope: DagScope) -> datetime | None:
    """The earliest reserved start of a waiting job."""
    query = select(func.min(_r.starts_at)).join_from(reservations, jobs)
    found: datetime | None = tx.scalar(query.where(_j.state == JobState.WAITING, in_scope(scope, _j.dag_id)))
    return found


def jobs_by_fallback(tx: Transaction, scope: DagScope, since: datetime) -> dict[str, int]:
    """How many jobs took each fallback. Decisions have no index by time, so only the latest are scanned."""
    d = decisions.c
    last = tx.scalar(select(func.max(d.id))) or 0
    query = select(d.fallback, func.count(distinct(d.job_id))).join_from(decisions, jobs)
    recent = d.id > last - MAX_DECISIONS, d.made_at > since, d.fallback.is_not(None)
    rows = tx.execute(query.where(*recent, in_scope(scope, _j.dag_id)).group_by(d.fallback))
    return {name: count for name, count in rows}  # noqa: C416


def ended_by_site(tx: Transaction, scope: DagScope, since: datetime) -> dict[str | None, list[float | None]]:
    """For each site: the jobs that ended, were late and are unpriced, and the savings in USD and in grams of CO2."""
    c = receipts.c
    counts = func.count(), func.count().filter(~c.on_time), func.count().filter(c.saving_usd.is_(None) | ~IS_REPLAYED)
    usd, kg = (func.sum(figure).filter(IS_REPLAYED) for figure in (c.saving_usd, c.saving_kg))
    query = select(c.site, *counts, usd, kg * 1000).where(c.closed_at > since, in_scope(scope, c.dag_id))
    return {site: figures for site, *figures in tx.execute(query.group_by(c.site))}


def job_of_task(tx: Transaction, task: Owner) -> str | None:
    """The id of a task instance's latest job."""
    instance = {"run_id", "task_id", "map_index"}
    # The run id and map index are only in the JSON. Matching its text avoids parsing every job of the task.
    hint = task.model_dump_json(include=instance).strip("{}")
    query = select(_j.id, _j.request).where(_j.dag_id == task.dag_id, _j.task_id == task.task_id)
    query = query.where(_j.request.contains(hint, autoescape=True)).order_by(_j.submitted_at.desc())
    for job_id, text in tx.execute(query):
        if JobRequest.model_validate_json(text).owner.model_dump(include=instance) == task.model_dump(include=instance):
            return str(job_id)
    return None


class JobNames(NamedTuple):
    """What a job is called, and whose it is. The last three are None for the job of a DAG's own task."""

    dag_id: str
    task_id: str
    team: str | None
    name: str | None
    image: str | None
    submitter: str | None


def names_of(tx: Transaction, ids: Sequence[str]) -> dict[str, JobNames]:
    query = select(_j.id, *(_j[name] for name in JobNames._fields)).where(_j.id.in_(ids))
    return {job_id: JobNames(*rest) for job_id, *rest in tx.execute(query)}


def job_called(tx: Transaction, text: str) -> str:
    """The id of the one job or submission whose id begins so, or of the one open job with this name or task."""
    is_called = IS_OPEN & ((_j.name == text) | (_j.task_id == text) | (_j.dag_id + "." + _j.task_id == text))
    own = select(_j.id).where(_j.id.startswith(text, autoescape=True) | is_called)
    submitted = select(submissions.c.id).where(submissions.c.id.startswith(text, autoescape=True))
    ids: list[str] = list(tx.scalars(own.union(submitted).order_by("id"))) if text else []
    if not ids:
        raise InputError(f"No job has the id {text!r}, and no open job that name. `slackwater jobs list` shows them.")
    if text not in ids and len(ids) > 1:
        raise InputError(f"{text!r} could be any of {len(ids):,} jobs, such as {', '.join(ids[:3])}. Give one's id.")
    return text if text in ids else ids[0]


def submissions_with(tx: Transaction, ids: Sequence[str]) -> list[StoredSubmission]:
    return matching(tx, submissions.c.id.in_(ids))


def oldest_untaken_at(tx: Transaction) -> datetime | None:
    """When the oldest submission that no DAG run has taken was accepted."""
    c = submissions.c
    found: datetime | None = tx.scalar(select(func.min(c.accepted_at)).where(c.stage == SubmissionStage.ACCEPTED))
    return found
