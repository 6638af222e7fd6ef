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
    SavingsFilter,
    SavingsTotal,
    savings_by_job,
    sums,
    total,
    would_have_saved,
)


class SavingsView(Record):
    first_day: date
    last_day: date
    total: SavingsTotal
    shadow: ShadowTotals | None
    by_day: list[SavingsTotal]
    by_site: list[SavingsTotal]
    by_dag: list[SavingsTotal]


def savings(tx: LedgerTransaction, selection: SavingsFilter) -> SavingsView:
    return SavingsView(
        first_day=selection.since(tx).date(),
        last_day=tx.now.date(),
        total=total(tx, selection),
        shadow=would_have_saved(tx, selection),
        by_day=sums(tx, selection, "day"),
        by_site=sums(tx, selection, "site"),
        by_dag=sums(tx, selection, "dag"),
    )


def savings_csv(tx: LedgerTransaction, selection: SavingsFilter, by: Grouping | Literal["job"]) -> str:
    if by == "job":
        return as_csv(*savings_by_job(tx, selection))
    return as_csv((by, *FIGURES), map(astuple, sums(tx, selection, by)))
