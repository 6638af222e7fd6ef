"""Keyset pagination of jobs and receipts, newest first. A cursor names the last row seen, so inserts shift no page."""

import base64
import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, select

from slackwater.batch.receipts.records import Receipt
from slackwater.common.times import from_epoch, to_epoch
from slackwater.errors import InputError
from slackwater.reporting.store.job_filter import JobFilter
from slackwater.store import Transaction
from slackwater.store.schema import jobs, receipts
from slackwater.store.schema.intake import submissions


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
    """The filters, cursor and size of one page."""

    wanted: JobFilter
    limit: int
    cursor: str | None = None
    since: datetime | None = None
    until: datetime | None = None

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
    return search.page_of(select(c.submitted_at, c.id).where(*search.wanted.on_jobs()), c.submitted_at, c.id)


def _not_in_ledger(search: PageQuery) -> Select[Any]:
    c = submissions.c
    return search.page_of(select(c.accepted_at, c.id).where(*search.wanted.on_submissions()), c.accepted_at, c.id)


def receipt_page(tx: Transaction, search: PageQuery) -> tuple[list[Receipt], str | None]:
    """A page of receipts, by closing time; and the next cursor."""
    c = receipts.c
    query: Select[Any] = select(c.closed_at, c.job_id, c.receipt).join_from(receipts, jobs)
    rows = tx.execute(search.page_of(query.where(*search.wanted.on_jobs()), c.closed_at, c.job_id)).all()
    found = [Receipt.model_validate_json(row.receipt) for row in rows[: search.limit]]
    return found, search.next_cursor([PageCursor(row.closed_at, row.job_id) for row in rows])
