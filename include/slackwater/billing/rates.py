"""What an hour of power or of rent costs at each moment, and which signals say so. NaN is unknown, never 0."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from slackwater.billing.tariffs import with_fees
from slackwater.config import Fleet, Policy, Pool, Site
from slackwater.signals.curve import Curve, Floats
from slackwater.signals.kinds import CARBON, MARGINAL_CARBON, PRICE, SPOT_AVAILABLE, SPOT_PRICE, SeriesKey

_Value = TypeVar("_Value", float, Floats)


def kw_per_gpu(site: Site, pool: Pool, watts: float | None = None) -> float:
    """What one busy GPU adds at the meter to what it draws when idle, cooling included."""
    return max((watts or pool.watts_per_gpu) - pool.idle_watts, 1) / 1000 * site.pue


def known(value: float) -> float | None:
    """Convert NaN to None, which is how records say unknown."""
    return None if math.isnan(value) else float(value)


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


class Rate:
    """A constant plus a curve, with running sums that give its mean over any interval quickly."""

    def __init__(self, curve: Curve | None, constant: float = 0) -> None:
        self.curve, self.constant = curve, constant
        if curve is not None:
            values = np.nan_to_num(curve.values)
            self._sums = np.append(0, np.cumsum(values * np.diff(curve.edges)))
            self._gaps = np.append(0, np.cumsum(np.isnan(curve.values)))
            self._lists = curve.edges.tolist(), values.tolist(), self._sums.tolist(), self._gaps.tolist()

    def mean(self, start: int, end: int) -> float:
        if self.curve is None:
            return self.constant
        edges, values, sums, gaps = self._lists
        low, high = bisect_right(edges, start) - 1, bisect_right(edges, max(end - 1, start)) - 1
        if low < 0 or high >= len(values) or gaps[high + 1] > gaps[low]:
            return np.nan
        if low == high:
            return self.constant + float(values[low])
        before = sums[low] + values[low] * (start - edges[low])
        return self.constant + float(sums[high] + values[high] * (end - edges[high]) - before) / (end - start)

    def means(self, starts: ArrayLike, ends: ArrayLike) -> Floats:
        """The vectorised `mean`, from each start to its end."""
        begin, end = np.asarray(starts), np.asarray(ends)
        if self.curve is None or not len(self.curve.values):
            return np.full(begin.shape, self.constant if self.curve is None else np.nan)
        before, after = np.interp([begin, end], self.curve.edges, self._sums, left=np.nan, right=np.nan)
        if self._gaps[-1]:
            gaps = np.interp([begin, end], self.curve.edges, self._gaps)
            after = np.where(gaps[1] > gaps[0], np.nan, after)
        return np.asarray(self.constant + (after - before) / (end - begin), np.float64)


class Charges(NamedTuple):
    """The lines of a bill, and the carbon."""

    energy_usd: float = 0
    demand_usd: float = 0
    rent_usd: float = 0
    egress_usd: float = 0
    """With the policy's migration penalty."""
    fixed_usd: float = 0
    """What is paid whatever runs. It never enters a choice or a saving."""
    carbon_kg: float = 0

    @property
    def cost_usd(self) -> float:
        """The part that a schedule can change."""
        return self.energy_usd + self.demand_usd + self.rent_usd + self.egress_usd

    @property
    def total_usd(self) -> float:
        return self.cost_usd + self.fixed_usd

    @classmethod
    def sum(cls, parts: "list[Charges]") -> "Charges":
        return cls(*map(sum, zip(*parts, strict=True)))


_UNKNOWN = Curve.empty()


class Rates:
    """The prices and the carbon of a fleet, on one set of signals. Nothing before the instant `since` is asked for."""

    def __init__(self, curves: Mapping[SeriesKey, Curve], policy: Policy, since: int = 0) -> None:
        self._curves, self._policy, self._since = curves, policy, since
        self._power: dict[str, tuple[Site, Rate]] = {}
        self._places: dict[tuple[str, str], tuple[Site, Pool, Rate, Rate, Rate]] = {}

    def power(self, site: Site) -> Rate:
        """USD/MWh, with the site's fees. It is 0 where power is included in the rent."""
        rate = self._rate(price_series(site), 0)
        if rate.curve is None or not site.energy_charges:
            return rate
        if self._power.get(site.name, (None,))[0] is not site:
            self._power[site.name] = site, Rate(with_fees(site, rate.curve))
        return self._power[site.name][1]

    def rent(self, pool: Pool) -> Rate:
        """USD for each GPU-hour that is rented. It is 0 for GPUs that are paid for already."""
        return self._rate(spot_price_series(pool), pool.rent_per_gpu_hour)

    def carbon(self, site: Site) -> Rate:
        """The carbon intensity in g/kWh."""
        return self._rate(carbon_series(site, self._policy), 0 if site.zone else np.nan)

    def price(self, site: Site, pool: Pool, start: int, end: int, kw: float, rented_gpus: float) -> Charges:
        """Price a constant load and its rented GPUs. Zero usage costs nothing, even at an unknown price."""
        hours = (end - start) / 3600
        kwh, gpu_hours = kw * hours, rented_gpus * hours
        found = self._places.get(key := (site.name, pool.name))
        if found is None or found[0] is not site or found[1] is not pool:
            found = self._places[key] = site, pool, self.power(site), self.rent(pool), self.carbon(site)
        power, rent, carbon = found[2:]
        return Charges(
            energy_usd=kwh and energy_usd(kwh, power.mean(start, end)),
            rent_usd=gpu_hours and gpu_hours * rent.mean(start, end),
            carbon_kg=kwh and carbon_kg(kwh, carbon.mean(start, end)),
        )

    def per_gpu_hour(self, site: Site, pool: Pool, starts: ArrayLike, ends: ArrayLike) -> tuple[Floats, Floats]:
        """The mean USD and kg of one GPU at the pool's watts, from each start to its end."""
        kw = kw_per_gpu(site, pool)
        usd = self.rent(pool).means(starts, ends) + energy_usd(kw, self.power(site).means(starts, ends))
        return usd, carbon_kg(kw, self.carbon(site).means(starts, ends))

    def _rate(self, key: SeriesKey | None, constant: float) -> Rate:
        return _rate(self._curves.get(key, _UNKNOWN), self._since, constant) if key else Rate(None, constant)


@lru_cache(maxsize=256)  # Curves never change, and the admissions of one slot usually share them.
def _rate(curve: Curve, since: int, constant: float) -> Rate:
    past = max(int(np.searchsorted(curve.edges, since, side="right")) - 1, 0)
    return Rate(Curve(curve.edges[past:], curve.values[past:]), constant)
