"""Savings for the page, as a report for the API and the command, and as CSV."""

from dataclasses import astuple
from datetime import date, datetime, timedelta
from typing import Literal

from slackwater.batch.intake.advice import ApiModel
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
    by_team: list[SavingsTotal]
    by_month: list[SavingsTotal]


class SavingsReport(ApiModel):
    by: Grouping
    since: datetime | None
    until: datetime | None
    total: SavingsTotal
    items: list[SavingsTotal]
    """A total for each group, which its `key` names."""


def savings_report(tx: LedgerTransaction, selection: SavingsFilter, by: Grouping) -> SavingsReport:
    whole, groups = total(tx, selection), sums(tx, selection, by)
    return SavingsReport(by=by, since=selection.since, until=selection.until, total=whole, items=groups)


def savings(tx: LedgerTransaction, selection: SavingsFilter) -> SavingsView:
    return SavingsView(
        first_day=(selection.since or tx.now).date(),
        last_day=tx.now.date(),
        total=total(tx, selection),
        shadow=would_have_saved(tx, selection),
        by_day=sums(tx, selection, "day"),
        by_site=sums(tx, selection, "site"),
        by_dag=sums(tx, selection, "dag"),
        by_team=sums(tx, selection, "team"),
        by_month=sums(tx, selection, "month"),
    )


def savings_csv(tx: LedgerTransaction, selection: SavingsFilter, by: Grouping | Literal["job"]) -> str:
    if by == "job":
        return as_csv(*savings_by_job(tx, selection))
    return as_csv((by, *FIGURES), map(astuple, sums(tx, selection, by)))


def csv_name(tx: LedgerTransaction, selection: SavingsFilter, by: Grouping | Literal["job"]) -> str:
    """A name without an extension that says the grouping, each filter, and the first and last day."""
    filters = {"team": selection.team, "site": selection.site, "dag": selection.dag_id}
    words = [f"{name}-{value[:50]}" for name, value in filters.items() if value is not None]
    first = [f"from-{selection.since.date()}"] if selection.since else []
    last = (selection.until - timedelta(seconds=1) if selection.until else tx.now).date()
    return "-".join([f"slackwater-savings-by-{by}", *words, *first, f"to-{last}"])
