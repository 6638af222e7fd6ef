"""A tariff's prices, and a site's fees, as curves in USD/MWh."""

import math
from collections.abc import Iterable, Sequence
from datetime import date, datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from slackwater.billing.calendar import WallClock
from slackwater.config import Site
from slackwater.config.tariffs import EnergyCharge, Tariff, TimeOfUse
from slackwater.signals.curve import Curve, Ints

_DAY = 86400


def tariff_prices(tariff: Tariff, start: int, end: int) -> Curve:
    edges = _edges(tariff.periods, tariff.timezone, start, end)
    clock, prices = (
        WallClock(edges[:-1], tariff.timezone, tariff.holidays),
        np.full(len(edges) - 1, tariff.price_per_kwh),
    )
    for period in reversed(tariff.periods):
        prices[clock.within(period)] = period.price_per_kwh
    return Curve(edges, np.round(1000 * prices * tariff.usd_rate, 4))


def with_fees(site: Site, price: Curve) -> Curve:
    """What the site pays: its zone's price plus its `energy_charges`. An unknown price stays so."""
    if not site.energy_charges or not len(price.values):
        return price
    first, last = int(price.edges[0]) // _DAY * _DAY, -(-int(price.edges[-1]) // _DAY) * _DAY
    return price.plus(_fees(site.energy_charges, site.timezone, site.holidays, first, last))


def mean_fee(site: Site) -> float:
    """The site's mean fee over one year in USD/MWh, used to scale scores."""
    if not site.energy_charges:
        return 0
    return float(_fees(site.energy_charges, site.timezone, (), 0, 365 * _DAY).means([0, 365 * _DAY])[0])


@lru_cache(maxsize=32)
def _fees(charges: Sequence[EnergyCharge], timezone: str, holidays: tuple[date, ...], start: int, end: int) -> Curve:
    edges = _edges(charges, timezone, start, end)
    clock = WallClock(edges[:-1], timezone, holidays)
    fees = np.sum([1000 * charge.usd_per_kwh * clock.within(charge) for charge in charges], axis=0)
    changes = np.flatnonzero(np.append(True, fees[1:] != fees[:-1]))
    return Curve(np.append(edges[changes], end), fees[changes])


def _edges(periods: Iterable[TimeOfUse], timezone: str, start: int, end: int) -> Ints:
    """Equal steps, as long as they can be while every period begins and ends on one."""
    offsets = {datetime.fromtimestamp(at, ZoneInfo(timezone)).utcoffset() for at in range(start, end, _DAY)}
    minutes = [offset.seconds // 60 for offset in offsets if offset]
    step = 60 * math.gcd(60, *minutes, *(edge for period in periods for edge in (period.start, period.end)))
    return np.arange(start - start % step, end + step, step)
