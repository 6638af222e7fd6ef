"""The cost model: what one GPU costs and emits in an hour, and what a move costs."""

from typing import TypeVar

from slackwater.config import Fleet, Policy, Pool, Site
from slackwater.signals.curve import Floats
from slackwater.signals.kinds import CARBON, MARGINAL_CARBON, PRICE, SPOT_AVAILABLE, SPOT_PRICE, SeriesKey

_Value = TypeVar("_Value", float, Floats)


def kw_per_gpu(site: Site, pool: Pool) -> float:
    """What the grid supplies for one busy GPU, cooling included."""
    return pool.watts_per_gpu / 1000 * site.pue


def energy_usd(kwh: float, usd_per_mwh: _Value) -> _Value:
    return kwh * usd_per_mwh / 1000


def carbon_kg(kwh: float, g_per_kwh: _Value) -> _Value:
    return kwh * g_per_kwh / 1000


def egress_usd(fleet: Fleet, data_gb: float) -> float:
    return data_gb * fleet.egress_usd_per_gb


def move_usd(fleet: Fleet, policy: Policy, data_gb: float) -> float:
    """Egress plus the migration penalty, for one move between sites."""
    return egress_usd(fleet, data_gb) + policy.batch.migration_penalty_usd


def price_series(site: Site) -> SeriesKey | None:
    """The power price that the site pays. A renter pays none."""
    return SeriesKey(site.zone, PRICE) if site.zone and site.energy == "metered" else None


def carbon_series(site: Site, policy: Policy) -> SeriesKey | None:
    signal = MARGINAL_CARBON if policy.carbon == "marginal" else CARBON
    return SeriesKey(site.zone, signal) if site.zone else None


def spot_price_series(pool: Pool) -> SeriesKey | None:
    return SeriesKey(pool.market, SPOT_PRICE) if pool.market and pool.purchase == "spot" else None


def spot_available_series(pool: Pool) -> SeriesKey | None:
    return SeriesKey(pool.market, SPOT_AVAILABLE) if pool.market and pool.purchase == "spot" else None


def series_of(fleet: Fleet, policy: Policy) -> list[SeriesKey]:
    """Every series that bears on the fleet."""
    keys = [key for site in fleet.sites for key in (price_series(site), carbon_series(site, policy))]
    pools = [pool for site in fleet.sites for pool in site.pools]
    keys += [key for pool in pools for key in (spot_price_series(pool), spot_available_series(pool))]
    return sorted({key for key in keys if key})
