"""Stored receipts."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, delete, func, select

from slackwater.batch.receipts.records import REPLAY, Receipt
from slackwater.store import Transaction
from slackwater.store.database import upsert
from slackwater.store.schema import jobs, receipts

IS_REPLAYED = receipts.c.baseline_kind == REPLAY
"""Savings against another baseline are never added to these."""


class ReceiptStatus(NamedTuple):
    closed_at: datetime
    settled: bool
    baseline_kind: str


@dataclass(frozen=True)
class ReceiptTotals:
    jobs: int
    late: int
    generated: int
    saving_usd: float
    saving_kg: float
    unqueued: int
    """The receipts whose baseline knew no queue. Their savings are not in those sums."""
    unqueued_saving_usd: float


def save_receipt(tx: Transaction, receipt: Receipt, settled: bool) -> None:
    names = ("job_id", "closed_at", "on_time", "generated", "estimated", "saving_usd", "saving_kg", "baseline_kind")
    site = receipt.actual.lines[-1].site if receipt.actual.lines else None
    row = {name: getattr(receipt, name) for name in names}
    row |= {"cost_usd": receipt.actual.cost_usd, "carbon_kg": receipt.actual.carbon_kg}
    row["dag_id"], row["team"] = tx.execute(select(jobs.c.dag_id, jobs.c.team).filter_by(id=receipt.job_id)).one()
    upsert(tx, receipts, [row | {"site": site, "settled": settled, "receipt": receipt.model_dump_json()}])


def drop_receipt(tx: Transaction, job_id: str) -> None:
    tx.execute(delete(receipts).where(receipts.c.job_id == job_id))


def receipt_of(tx: Transaction, job_id: str) -> Receipt | None:
    text = tx.scalar(select(receipts.c.receipt).where(receipts.c.job_id == job_id))
    return None if text is None else Receipt.model_validate_json(text)


def latest_receipts(tx: Transaction, most: int) -> list[Receipt]:
    query = select(receipts.c.receipt).order_by(receipts.c.closed_at.desc(), receipts.c.job_id).limit(most)
    return [Receipt.model_validate_json(text) for text in tx.scalars(query)]


def closings(tx: Transaction, ids: Collection[str]) -> dict[str, ReceiptStatus]:
    c = receipts.c
    rows = tx.execute(select(c.job_id, c.closed_at, c.settled, c.baseline_kind).where(c.job_id.in_(ids)))
    return {job_id: ReceiptStatus(*rest) for job_id, *rest in rows}


def count_unsettled(tx: Transaction) -> int:
    return tx.scalar(select(func.count()).where(~receipts.c.settled)) or 0


def totals(tx: Transaction) -> ReceiptTotals:
    c = receipts.c
    sums = [func.coalesce(func.sum(column).filter(IS_REPLAYED), 0) for column in (c.saving_usd, c.saving_kg)]
    earlier = (func.count().filter(~IS_REPLAYED), func.coalesce(func.sum(c.saving_usd).filter(~IS_REPLAYED), 0))
    counts = (func.count(), func.count().filter(~c.on_time), func.count().filter(c.generated))
    figures: list[ColumnElement[Any]] = [*counts, *sums, *earlier]
    return ReceiptTotals(*tx.execute(select(*figures).select_from(receipts)).one())
