"""Each site's statement for one month, as the page shows it."""

from typing import Any

from slackwater.batch.jobs import Record
from slackwater.batch.ledger.statements import billed_months, statements
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.batch.receipts.wording import describe_statements
from slackwater.billing.statement import statement_rows
from slackwater.config.tariffs import USD


class StatementsView(Record):
    month: str | None
    months: list[str]
    """The months that have a statement, newest first."""
    rows: list[dict[str, Any]]
    """Amounts are in USD, like all money that is sent to the page."""
    findings: list[str]


def month_statements(tx: LedgerTransaction, month: str | None, site: str | None) -> StatementsView:
    """The statements of `month`, or of the latest month if that has none."""
    months = billed_months(tx)[::-1]
    month = month if month in months else next(iter(months), None)
    found = [one for one in statements(tx, [month] if month else []) if site in (None, one.site.name)]
    rows = [row._asdict() for row in statement_rows(found, USD)]
    return StatementsView(
        month=month, months=months, rows=rows, findings=describe_statements(found, tx.config.fleet.currency)
    )
