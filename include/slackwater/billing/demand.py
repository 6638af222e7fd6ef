"""A site's load through one month, its peaks, and the demand charges on them."""

import copy
from collections.abc import Sequence
from datetime import date
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from slackwater.billing.calendar import Month, WallClock
from slackwater.config import Site
from slackwater.config.tariffs import DemandCharge
from slackwater.signals.curve import Bools, Floats

INTERVAL = 900
"""Utilities take the peak from the mean load in each quarter-hour of the clock."""


def charged_intervals(site: Site, month: Month) -> Bools:
    """For each of the site's demand charges, the quarter-hours of the month that count towards its peak."""
    return _charged(site.demand_charges or (), site.timezone, site.holidays, month)


@lru_cache(maxsize=64)
def _charged(charges: Sequence[DemandCharge], timezone: str, holidays: tuple[date, ...], month: Month) -> Bools:
    starts = np.arange(month.start, month.end, INTERVAL)
    if not charges:
        return np.zeros((0, len(starts)), bool)
    clock = WallClock(starts + INTERVAL // 2, timezone, holidays)
    return np.array([np.any([clock.within(times) for times in (one, *one.also)], axis=0) for one in charges])


class MonthlyLoad:
    """A site's mean load in each quarter-hour of one month. It begins as the site's constant load."""

    def __init__(self, site: Site, month: Month) -> None:
        self.site, self.month = site, month
        self._kw = np.full((month.end - month.start) // INTERVAL, float(site.standing_kw))
        self._charged = charged_intervals(site, month)

    def add(self, starts: ArrayLike, ends: ArrayLike, kw: ArrayLike) -> None:
        """Add constant loads, each from its start to its end. What lies outside the month is left out."""
        times = (np.clip(np.append(starts, ends), self.month.start, self.month.end) - self.month.start) / INTERVAL
        changes, index = np.append(kw, np.negative(kw)), times.astype(np.int64)
        size, part = len(self._kw) + 2, (times - index) * changes
        self._kw += (np.bincount(index, changes - part, size) + np.bincount(index + 1, part, size)).cumsum()[:-2]

    def copy(self) -> "MonthlyLoad":
        other = copy.copy(self)
        other._kw = self._kw.copy()
        return other

    def peaks(self) -> Floats:
        """The peak kW for each demand charge."""
        return np.asarray((self._kw * self._charged).max(axis=1, initial=0))

    def peak_kw(self) -> float:
        """The month's highest load, whatever the time of use."""
        return round(float(self._kw.max()), 6)

    def demand_usd(self) -> float:
        peaks = np.round(self.peaks(), 9).tolist()
        return sum(charge.usd(peak) for charge, peak in zip(self.site.demand_charges or (), peaks, strict=True))
