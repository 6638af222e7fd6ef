"""Each site's statement for one month, as the page shows it."""

from typing import Any

from slackwater.batch.jobs import Record
from slackwater.batch.ledger.statements import billed_months, statements
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.batch.receipts.wording import describe_statements
from slackwater.billing.statement import statement_rows
from slackwater.config.tariffs import USD


class Statements(Record):
    month: str | None
    months: list[str]
    """Those to choose from, the latest first."""
    rows: list[dict[str, Any]]
    """In USD, like all that the page is sent."""
    findings: list[str]


def month_statements(tx: LedgerTransaction, month: str | None, site: str | None) -> Statements:
    """By default, of the latest month."""
    months = billed_months(tx)[::-1]
    month = month if month in months else next(iter(months), None)
    found = [one for one in statements(tx, [month] if month else []) if site in (None, one.site.name)]
    rows = [row._asdict() for row in statement_rows(found, USD)]
    return Statements(
        month=month, months=months, rows=rows, findings=describe_statements(found, tx.config.fleet.currency)
    )
