"""Tables as CSV. A name stays text in a spreadsheet, and a figure that is not known stays empty."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from datetime import datetime

from slackwater.billing.statement import Statement, StatementRow, statement_rows
from slackwater.common.times import format_instant
from slackwater.config.tariffs import Currency

_FORMULA = re.compile(r"[\t\r\n]|['\s]*[-=+@]")


def statement_csv(statements: Sequence[Statement], currency: Currency) -> str:
    return as_csv(StatementRow._fields, statement_rows(statements, currency))


def as_csv(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    # Quoted, so that a spreadsheet which splits on semicolons or tabs finds no formula inside a name either.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(header)
    writer.writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    if isinstance(value, float):
        return round(value, 9) + 0.0
    if isinstance(value, bool):
        return str(value).lower()
    return format_instant(value) if isinstance(value, datetime) else value
