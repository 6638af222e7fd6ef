"""Savings for the page, and as CSV."""

from dataclasses import astuple
from datetime import date
from typing import Literal

from slackwater.batch.jobs import Record
from slackwater.batch.ledger.store.shadow import ShadowTotals
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.billing.export import as_csv
from slackwater.reporting.store.savings import (
    FIGURES,
    Grouping,
    Selection,
    Sum,
    savings_by_job,
    sums,
    total,
    would_have_saved,
)


class Savings(Record):
    first_day: date
    last_day: date
    total: Sum
    shadow: ShadowTotals | None
    by_day: list[Sum]
    by_site: list[Sum]
    by_dag: list[Sum]


def savings(tx: LedgerTransaction, selection: Selection) -> Savings:
    return Savings(
        first_day=selection.since(tx).date(),
        last_day=tx.now.date(),
        total=total(tx, selection),
        shadow=would_have_saved(tx, selection),
        by_day=sums(tx, selection, "day"),
        by_site=sums(tx, selection, "site"),
        by_dag=sums(tx, selection, "dag"),
    )


def savings_csv(tx: LedgerTransaction, selection: Selection, by: Grouping | Literal["job"]) -> str:
    if by == "job":
        return as_csv(*savings_by_job(tx, selection))
    return as_csv((by, *FIGURES), map(astuple, sums(tx, selection, by)))
