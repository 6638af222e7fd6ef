"""Render the HTML reports of backtests and reviews."""

from importlib.resources import files
from typing import Any

import jinja2

from slackwater.batch.receipts.wording import in_currency


def render_html(package: str, filters: dict[str, Any] | None = None, **context: Any) -> str:
    """Render a package's report.html.j2, with `filters` added to the shared ones."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters.update(filters or {}, amount=amount, percent=percent, in_currency=in_currency)
    return environment.from_string((files(package) / "report.html.j2").read_text(encoding="utf-8")).render(context)


def amount(value: float | None) -> str:
    if value is None:
        return "unknown"
    return f"{value:,.{0 if abs(value) >= 1000 else 4 if 0 < abs(value) < 0.1 else 2}f}"


def percent(share: float | None) -> str:
    return "unknown" if share is None else f"{round(share, 3) + 0.0:.1%}"
