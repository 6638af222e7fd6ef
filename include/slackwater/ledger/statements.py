"""Each site's monthly statement, from the store."""

from collections.abc import Sequence
from datetime import datetime

from slackwater.billing.calendar import Month, month_at, months_between
from slackwater.billing.meter import hindsight
from slackwater.billing.rates import Rates, series_of
from slackwater.billing.statement import Statement, statement
from slackwater.config import Site
from slackwater.ledger.book import Book
from slackwater.ledger.configuration import stored_configuration
from slackwater.signals.events import surcharged
from slackwater.signals.kinds import CARBON, MARGINAL_CARBON, PRICE
from slackwater.store import billing, loads
from slackwater.store.events import surcharges_since
from slackwater.store.signals import known_curve
from slackwater.times import from_epoch, to_epoch


def billed_months(book: Book, since: datetime | None = None, until: datetime | None = None) -> list[str]:
    """The months, such as 2026-03, that this time touches by any site's clock, from the first one with a job."""
    first, end = billing.first_run(book.connection), to_epoch(min(until or book.now, book.now))
    if first is None or first > end:
        return []
    start, zones = max(first - 1, to_epoch(since) if since else 0), {site.timezone for site in book.config.fleet.sites}
    return sorted({month.name for zone in zones for month in months_between(zone, start, end)})


def statements(book: Book, months: Sequence[str], shadow: bool = False) -> list[Statement]:
    """With `shadow`, what ran stands as the baseline, beside what shadow mode would have run."""
    middles = [to_epoch(datetime.fromisoformat(f"{name}-15T00:00Z")) for name in months]
    own = ((site, month_at(site.timezone, middle)) for site in book.config.fleet.sites for middle in middles)
    return [_statement(book, site, month, shadow) for site, month in own if month.start < to_epoch(book.now)]


def _statement(book: Book, site: Site, month: Month, shadow: bool) -> Statement:
    """A month that is over keeps the tariff under which it ended."""
    connection, config, start, end = book.connection, book.config, from_epoch(month.start), from_epoch(month.end)
    if end <= book.now and (then := billing.config_before(connection, end)):
        config = stored_configuration(connection, then)
        site = next((one for one in config.fleet.sites if one.name == site.name), site)
    fleet, curves = config.fleet.model_copy(update={"sites": (site,)}), {}
    for key in series_of(fleet, config.policy):
        if key.signal not in (CARBON, MARGINAL_CARBON):
            curve = hindsight(known_curve(connection, key, start - config.policy.stale_after, book.now, end), month.end)
            curves[key] = (
                surcharged(curve, surcharges_since(connection, start), key.zone) if key.signal == PRICE else curve
            )
    baseline, actual, unclaimed = billing.billed_runs(connection, site.name, month.start, month.end, shadow)
    others = [*loads.other_loads(connection, fleet, start, min(end, book.now)), *unclaimed]
    period = month.start, to_epoch(book.now)
    return statement(site, month, period, Rates(curves, config.policy), baseline, actual, others)
