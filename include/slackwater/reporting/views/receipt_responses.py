"""A receipt as the API and the command show it."""

from collections.abc import Sequence
from datetime import datetime
from typing import Self

from slackwater.batch.intake.advice import ApiModel
from slackwater.batch.jobs import JobState
from slackwater.batch.receipts import records
from slackwater.reporting.store.jobs import JobNames, names_of
from slackwater.store import Transaction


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
    name: str
    """A submission's name, or else the task's id."""
    team: str | None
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
    def of(cls, receipt: records.Receipt, names: JobNames, **more: object) -> Self:
        site = receipt.actual.lines[-1].site if receipt.actual.lines else None
        given = names._asdict() | {"name": names.name or names.task_id, "site": site, **more}
        own = {name: getattr(receipt, name) for name in cls.model_fields if name not in given}
        return cls.model_validate(own | given, from_attributes=True)


class ItemisedReceipt(ReceiptResponse):
    actual_lines: list[records.Line]
    baseline_lines: list[records.Line]


def receipt_responses(tx: Transaction, receipts: Sequence[records.Receipt]) -> list[ReceiptResponse]:
    names = names_of(tx, [one.job_id for one in receipts])
    return [ReceiptResponse.of(one, names[one.job_id]) for one in receipts]


def itemised(tx: Transaction, receipt: records.Receipt) -> ItemisedReceipt:
    names = names_of(tx, [receipt.job_id])[receipt.job_id]
    return ItemisedReceipt.of(receipt, names, actual_lines=receipt.actual.lines, baseline_lines=receipt.baseline.lines)
