"""Each site's monthly statement, from the store."""

from collections.abc import Sequence
from datetime import datetime

from slackwater.batch.ledger.configuration import stored_configuration
from slackwater.batch.ledger.store import billing, loads
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.billing.calendar import Month, month_at, months_between
from slackwater.billing.meter import hindsight
from slackwater.billing.rates import Rates, series_of
from slackwater.billing.statement import Statement, statement
from slackwater.common.times import from_epoch, to_epoch
from slackwater.config import Site
from slackwater.signals.events import surcharged
from slackwater.signals.kinds import CARBON, MARGINAL_CARBON, PRICE
from slackwater.signals.store.events import surcharges_since
from slackwater.signals.store.series import known_curve


def billed_months(tx: LedgerTransaction, since: datetime | None = None, until: datetime | None = None) -> list[str]:
    """The months, such as 2026-03, that this time touches by any site's clock, from the first one with a job."""
    first, end = billing.first_run(tx), to_epoch(min(until or tx.now, tx.now))
    if first is None or first > end:
        return []
    start, zones = max(first - 1, to_epoch(since) if since else 0), {site.timezone for site in tx.config.fleet.sites}
    return sorted({month.name for zone in zones for month in months_between(zone, start, end)})


def statements(tx: LedgerTransaction, months: Sequence[str], shadow: bool = False) -> list[Statement]:
    """Each site's statements. With `shadow`, what ran is the baseline, beside what shadow mode would have run."""
    middles = [to_epoch(datetime.fromisoformat(f"{name}-15T00:00Z")) for name in months]
    own = ((site, month_at(site.timezone, middle)) for site in tx.config.fleet.sites for middle in middles)
    return [_statement(tx, site, month, shadow) for site, month in own if month.start < to_epoch(tx.now)]


def _statement(tx: LedgerTransaction, site: Site, month: Month, shadow: bool) -> Statement:
    """A month that is over keeps the tariff under which it ended."""
    config, start, end = tx.config, from_epoch(month.start), from_epoch(month.end)
    if end <= tx.now and (then := billing.config_before(tx, end)):
        config = stored_configuration(tx, then)
        site = next((one for one in config.fleet.sites if one.name == site.name), site)
    fleet, curves = config.fleet.model_copy(update={"sites": (site,)}), {}
    for key in series_of(fleet, config.policy):
        if key.signal not in (CARBON, MARGINAL_CARBON):
            curve = hindsight(known_curve(tx, key, start - config.policy.stale_after, tx.now, end), month.end)
            curves[key] = surcharged(curve, surcharges_since(tx, start), key.zone) if key.signal == PRICE else curve
    baseline, actual, unclaimed = billing.billed_runs(tx, site.name, month.start, month.end, shadow)
    others = [*loads.other_loads(tx, fleet, start, min(end, tx.now)), *unclaimed]
    period = month.start, to_epoch(tx.now)
    return statement(site, month, period, Rates(curves, config.policy), baseline, actual, others)
