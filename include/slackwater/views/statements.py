"""Each site's statement for one month, as the page shows it."""

from typing import Any

from slackwater.billing.statement import statement_rows
from slackwater.config.tariffs import USD
from slackwater.jobs import Record
from slackwater.ledger.book import Book
from slackwater.ledger.statements import billed_months, statements
from slackwater.wording import describe_statements


class Statements(Record):
    month: str | None
    months: list[str]
    """Those to choose from, the latest first."""
    rows: list[dict[str, Any]]
    """In USD, like all that the page is sent."""
    findings: list[str]


def month_statements(book: Book, month: str | None, site: str | None) -> Statements:
    """By default, of the latest month."""
    months = billed_months(book)[::-1]
    month = month if month in months else next(iter(months), None)
    found = [one for one in statements(book, [month] if month else []) if site in (None, one.site.name)]
    rows = [row._asdict() for row in statement_rows(found, USD)]
    return Statements(
        month=month, months=months, rows=rows, findings=describe_statements(found, book.config.fleet.currency)
    )
