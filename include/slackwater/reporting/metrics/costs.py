"""What an endpoint costs for each request, minute by minute. The four components add up to the whole.

While a migration is open, the replicas at its target count only toward the `migration` component.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.billing import rates as pricing
from slackwater.billing.tariffs import with_fees
from slackwater.common.times import from_epoch, to_epoch
from slackwater.config import Pool, Site
from slackwater.config.endpoints import Endpoint
from slackwater.endpoints.autoscaling.demand import MINUTE
from slackwater.endpoints.hardware import fit_in
from slackwater.endpoints.migration.records import Migration, MigrationState
from slackwater.endpoints.store.replicas import known_endpoints
from slackwater.planner.model import Hold
from slackwater.reporting.metrics.endpoints import recent_migrations
from slackwater.reporting.metrics.gauges import WINDOWS, Gauge, Sample
from slackwater.reporting.store.usage import endpoint_usage, request_counts
from slackwater.signals.curve import Floats
from slackwater.signals.events import surcharged
from slackwater.signals.kinds import PRICE, SeriesKey
from slackwater.signals.store.events import surcharges_since
from slackwater.signals.store.series import known_curve

COMPONENTS = ("instance", "energy", "egress", "migration")
_LABELS = ("endpoint", "component", "window")
COST = Gauge("endpoint_cost_usd", "What the endpoint cost in the window's measured minutes.", *_LABELS)
PER_INFERENCE = Gauge(
    "cost_per_inference_usd", "The cost of the window's measured minutes, for each request.", *_LABELS
)


def samples(tx: LedgerTransaction) -> Iterator[Sample]:
    grid = _MinuteGrid(tx)
    for name, endpoint in known_endpoints(tx, tx.config.fleet).items():
        if not (holds := grid.holds(name)):
            continue
        requests, usd = grid.requests(name), grid.usd(endpoint, holds)
        measured = ~np.isnan(requests) & (grid.starts + MINUTE > min(to_epoch(hold.start) for hold in holds))
        for label, window in WINDOWS.items():
            counted = measured & (grid.starts >= grid.end - window.total_seconds())
            if not counted.any():
                continue
            served = float(requests[counted].sum())
            for component in COMPONENTS:
                spent = float(usd[component][counted].sum())
                yield COST(spent, name, component, label)
                yield PER_INFERENCE(spent / served if served >= 1 else None, name, component, label)


class _MinuteGrid:
    """The whole minutes of the longest window. Every array has a value for each, which is NaN where it is unknown."""

    def __init__(self, tx: LedgerTransaction) -> None:
        self._tx, self._prices = tx, dict[tuple[SeriesKey, str], Floats]()
        self.end = to_epoch(tx.now) // MINUTE * MINUTE
        self._since = from_epoch(self.end) - max(WINDOWS.values())
        self.starts = np.arange(to_epoch(self._since), self.end, MINUTE)

    def holds(self, endpoint: str) -> list[Hold]:
        usage = endpoint_usage(self._tx, self._since, endpoint=endpoint)
        return [Hold(one.site, one.pool, one.start, one.end or self._tx.now, one.gpus) for one in usage]

    def requests(self, endpoint: str) -> Floats:
        epochs, counts = request_counts(self._tx, endpoint, self._since, from_epoch(self.end))
        requests = np.full(len(self.starts), np.nan)
        requests[((epochs - self.starts[0]) // MINUTE).astype(np.int64)] = counts
        return requests

    def usd(self, endpoint: Endpoint, holds: list[Hold]) -> dict[str, Floats]:
        fleet, moves = self._tx.config.fleet, recent_migrations(self._tx, endpoint.name)
        usd = {component: np.zeros(len(self.starts)) for component in COMPONENTS}
        for hold in holds:
            start, end = to_epoch(hold.start), to_epoch(hold.end)
            held, moving = self._share(start, end), np.zeros(len(self.starts))
            for move in moves:
                if move.target == hold.site:
                    moving += self._share(max(start, to_epoch(move.started_at)), min(end, self._end_of(move)))
            instance, energy = self._usd_per_gpu_minute(endpoint, fleet.find(hold.site, hold.pool))
            usd["instance"] += _cost_of(hold.gpus * (held - moving), instance)
            usd["energy"] += _cost_of(hold.gpus * (held - moving), energy)
            usd["migration"] += _cost_of(hold.gpus * moving, instance + energy)
        for move in filter(_has_copied, moves):
            data_gb = (move.terms.endpoint if move.terms else endpoint).moving.data_gb
            start = to_epoch(move.started_at)
            seconds = max(self._end_of(move) - start, 1)
            usd["egress"] += pricing.egress_usd(fleet, data_gb) * self._share(start, start + seconds) * MINUTE / seconds
        return usd

    def _end_of(self, move: Migration) -> int:
        return to_epoch(move.ended_at or self._tx.now)

    def _share(self, start: int, end: int) -> Floats:
        """The fraction of each minute that lies between `start` and `end`."""
        seconds: Floats = np.minimum(self.starts + MINUTE, end) - np.maximum(self.starts, start)
        return np.clip(seconds, 0, None) / MINUTE

    def _usd_per_gpu_minute(self, endpoint: Endpoint, place: tuple[Site, Pool] | None) -> tuple[Floats, Floats]:
        """The instance price and the energy price. A pool that has left the fleet has no price."""
        if place is None:
            return np.full(len(self.starts), np.nan), np.full(len(self.starts), np.nan)
        site, pool = place
        fit = fit_in(endpoint, site, pool, 0)
        kw = fit.kw / fit.gpus if fit.gpus else pricing.kw_per_gpu(site, pool)
        instance = pool.usd_per_gpu_hour + self._price(pricing.spot_price_series(pool), site)
        return instance / 60, pricing.energy_usd(kw, self._price(pricing.price_series(site), site)) / 60

    def _price(self, key: SeriesKey | None, site: Site) -> Floats:
        """The price in each minute, or 0 with no series. The last value is carried forward until it is stale."""
        if key is None:
            return np.zeros(len(self.starts))
        if (key, site.name) not in self._prices:
            tx, now, trusted = self._tx, self._tx.now, self._tx.config.policy.stale_after
            curve = known_curve(tx, key, self._since, now, until=now)
            if key.signal == PRICE:
                curve = with_fees(site, surcharged(curve, surcharges_since(tx, self._since), key.zone))
            known = pd.Series(curve.at(self.starts + MINUTE / 2))
            minutes = max(int(trusted.total_seconds()) // MINUTE, 1)
            self._prices[key, site.name] = np.asarray(known.ffill(limit=minutes), float)
        return self._prices[key, site.name]


def _cost_of(amount: Floats, price: Floats) -> Floats:
    """`amount * price`, but 0 for a zero amount even where the price is NaN."""
    return np.where(amount > 0, amount * price, 0)


def _has_copied(move: Migration) -> bool:
    return move.state is MigrationState.MOVED or any(line.step == "provision" for line in move.journal)
