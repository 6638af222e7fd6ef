"""What each closed job cost and emitted, beside the same work done at once at home."""

from datetime import datetime
from typing import Self

from fastapi import HTTPException

from slackwater.batch.intake.advice import ApiModel
from slackwater.batch.jobs import JobState
from slackwater.batch.ledger.store import jobs
from slackwater.batch.receipts import records
from slackwater.batch.receipts.store import receipt_of
from slackwater.reporting.store.paging import receipt_page
from slackwater_airflow.web.api.conventions import Page, PageQueryDep, problems, routes
from slackwater_airflow.web.api.jobs import visible_job
from slackwater_airflow.web.guards import Reader
from slackwater_airflow.web.ledgers import OpenLedger

router = routes("receipts")


class BillResponse(ApiModel):
    """A figure is null where a signal is unknown."""

    cost_usd: float | None
    carbon_kg: float | None
    egress_usd: float
    migration_penalty_usd: float
    demand_usd: float
    """The demand charges on what it added to the month's peak. They are part of `cost_usd`."""


class ReceiptResponse(ApiModel):
    job_id: str
    dag_id: str
    task_id: str
    state: JobState
    closed_at: datetime
    deadline: datetime
    on_time: bool | None
    """Null unless it succeeded."""
    gpus: int
    site: str | None
    """Where it last ran."""
    actual: BillResponse
    baseline: BillResponse
    """Its run had all jobs started at once at home, without the interruptions that Slackwater added."""
    baseline_kind: str
    """`replay`, or `unqueued` for a baseline that knew no queue. Do not add the savings of the two kinds."""
    saving_usd: float | None
    saving_kg: float | None
    carbon_kind: str
    """`average` or `marginal`."""
    energy_basis: str
    """`measured`, `partly measured` or `modelled`."""
    estimated: bool
    """A signal was not published yet, or a job ahead of it has not ended, so the figures may still change."""
    verified: bool
    """The end was seen, not assumed."""
    generated: bool
    """Some signal was made up."""

    @classmethod
    def of(cls, receipt: records.Receipt, dag_id: str, task_id: str, **more: object) -> Self:
        site = receipt.actual.lines[-1].site if receipt.actual.lines else None
        given = {"dag_id": dag_id, "task_id": task_id, "site": site, **more}
        own = {name: getattr(receipt, name) for name in cls.model_fields if name not in given}
        return cls.model_validate(own | given, from_attributes=True)


class ItemisedReceipt(ReceiptResponse):
    actual_lines: list[records.Line]
    baseline_lines: list[records.Line]


@router.get("/receipts")
def list_receipts(ledger: OpenLedger, search: PageQueryDep) -> Page[ReceiptResponse]:
    """The latest first. `since` and `until` go by when the job closed."""
    with ledger.reading() as tx:
        found, cursor = receipt_page(tx, search)
    return Page(items=[ReceiptResponse.of(*one) for one in found], next_cursor=cursor)


@router.get("/receipts/{job_id}", responses=problems(404))
def get_receipt(caller: Reader, ledger: OpenLedger, job_id: str) -> ItemisedReceipt:
    """With a line for each stretch in which no signal changed."""
    with ledger.reading() as tx:
        job = visible_job(tx, caller, job_id)
        receipt, entry = receipt_of(tx, job_id), jobs.entry(tx, job_id)
    if receipt is None or entry is None:
        raise HTTPException(404, f"The job has no receipt. Its state is {job.state}.")
    owner, lines = entry.request.owner, {"actual_lines": receipt.actual.lines, "baseline_lines": receipt.baseline.lines}
    return ItemisedReceipt.of(receipt, owner.dag_id, owner.task_id, **lines)
