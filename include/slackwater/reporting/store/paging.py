"""Keyset pagination of jobs and receipts, newest first. A cursor names the last row seen, so inserts shift no page."""

import base64
import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Select, exists, false, literal, select

from slackwater.batch.intake.store.submissions import HAS_NO_JOB, SubmissionStage
from slackwater.batch.receipts.records import Receipt
from slackwater.batch.spec import RUN_TASK, SUBMIT_DAG
from slackwater.common.times import from_epoch, to_epoch
from slackwater.errors import InputError
from slackwater.reporting.scope import DagScope
from slackwater.reporting.store.expressions import in_scope
from slackwater.store import Transaction
from slackwater.store.schema import jobs, receipts, reservations
from slackwater.store.schema.intake import submissions

ApiJobState = Literal["accepted", "waiting", "running", "succeeded", "failed", "vanished", "cancelled"]
_STAGES = {
    "accepted": (SubmissionStage.ACCEPTED, SubmissionStage.TAKEN),
    "cancelled": (SubmissionStage.CANCELLED,),
    "failed": (SubmissionStage.FAILED,),
}


class PageCursor(NamedTuple):
    at: datetime
    id: str

    def encode(self) -> str:
        return base64.urlsafe_b64encode(json.dumps([to_epoch(self.at), self.id]).encode()).decode().rstrip("=")

    @classmethod
    def decode(cls, cursor: str) -> "PageCursor":
        try:
            seconds, name = json.loads(base64.urlsafe_b64decode(cursor + "=="))
            if not name.isprintable():
                raise ValueError(name)
            return cls(from_epoch(seconds), name)
        except (ValueError, TypeError, AttributeError, OverflowError, OSError):
            raise InputError("cursor: this is not the `next_cursor` of an earlier page.") from None


@dataclass(frozen=True)
class PageQuery:
    """The filters, cursor and size of one page of the API."""

    scope: DagScope
    limit: int
    cursor: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    dag_id: str | None = None
    task_id: str | None = None
    site: str | None = None
    state: tuple[ApiJobState, ...] = ()

    def page_of(self, query: Select[Any], at: ColumnElement[datetime], name: ColumnElement[str]) -> Select[Any]:
        """Limit `query` to this page, plus one row that shows whether there is a next page."""
        if self.since:
            query = query.where(at >= self.since)
        if self.until:
            query = query.where(at < self.until)
        if self.cursor:
            last = PageCursor.decode(self.cursor)
            query = query.where(at <= last.at, (at < last.at) | (name < last.id))
        return query.order_by(at.desc(), name.desc()).limit(self.limit + 1)

    def owners(self, dag_id: ColumnElement[str], task_id: ColumnElement[str]) -> list[ColumnElement[bool]]:
        asked = ((dag_id, self.dag_id), (task_id, self.task_id))
        return [in_scope(self.scope, dag_id), *(column == value for column, value in asked if value is not None)]

    def next_cursor(self, positions: list[PageCursor]) -> str | None:
        return positions[self.limit - 1].encode() if len(positions) > self.limit else None


def job_ids(tx: Transaction, search: PageQuery) -> tuple[list[str], str | None]:
    """A page of ids of jobs, and of submissions that have no job, by submission time; and the next cursor."""
    both = _in_ledger(search).subquery().select().union_all(_not_in_ledger(search).subquery().select()).subquery()
    at, name = both.c
    positions = [PageCursor(*row) for row in tx.execute(select(both).order_by(at.desc(), name.desc()))]
    return [position.id for position in positions[: search.limit]], search.next_cursor(positions)


def _in_ledger(search: PageQuery) -> Select[Any]:
    c = jobs.c
    query: Select[Any] = select(c.submitted_at, c.id).where(*search.owners(c.dag_id, c.task_id))
    if search.state:
        query = query.where(c.state.in_(search.state))
    if search.site is not None:
        open_there, ended_there = (
            exists().where(table.c.job_id == c.id, table.c.site == search.site) for table in (reservations, receipts)
        )
        query = query.where(open_there | ended_there)
    return search.page_of(query, c.submitted_at, c.id)


def _not_in_ledger(search: PageQuery) -> Select[Any]:
    c = submissions.c
    stages = [stage for state in search.state or _STAGES for stage in _STAGES.get(state, ())]
    query: Select[Any] = select(c.accepted_at, c.id).where(c.stage.in_(stages), HAS_NO_JOB)
    query = query.where(*search.owners(literal(SUBMIT_DAG), literal(RUN_TASK)))
    return search.page_of(query if search.site is None else query.where(false()), c.accepted_at, c.id)


def receipt_page(tx: Transaction, search: PageQuery) -> tuple[list[tuple[Receipt, str, str]], str | None]:
    """A page of receipts with their DAG and task ids, by closing time; and the next cursor."""
    c = receipts.c
    query: Select[Any] = select(c.closed_at, c.job_id, c.receipt, jobs.c.dag_id, jobs.c.task_id).join_from(
        receipts, jobs
    )
    query = query.where(*search.owners(jobs.c.dag_id, jobs.c.task_id))
    if search.site is not None:
        query = query.where(c.site == search.site)
    rows = tx.execute(search.page_of(query, c.closed_at, c.job_id)).all()
    found = [(Receipt.model_validate_json(row.receipt), row.dag_id, row.task_id) for row in rows[: search.limit]]
    return found, search.next_cursor([PageCursor(row.closed_at, row.job_id) for row in rows])
