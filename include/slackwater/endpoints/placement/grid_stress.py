"""When a site's grid is stressed, and for how long that is expected to last, from what is known now."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import Literal, NamedTuple, get_args

import numpy as np

from slackwater.common.times import format_instant, from_epoch, to_epoch
from slackwater.config import Site
from slackwater.config.moving import WatchPolicy
from slackwater.endpoints.hardware import USUAL_USD_PER_MWH
from slackwater.endpoints.migration.records import Fault
from slackwater.signals.curve import Curve, Floats
from slackwater.signals.events import GridEvent, surcharged

Cause = Literal["price", "stress", "demand-response", "limit"]
DRILL = "drill"
"""The `source` of a drill's event, whose id is the drill's name."""
MEMORY = timedelta(days=30)
"""How far back earlier events are learnt from."""
AHEAD = timedelta(hours=48)
_PRESENT = 5 * 60
"""For this many seconds ahead, the latest price counts for more than a forecast."""
_MIN_PERIODS = 3
_Period = tuple[int, int]


@dataclass(frozen=True)
class SiteGrid:
    """What is known of one site's grid."""

    site: Site
    price: Curve | None = None
    """Past and published prices, then the forecast. None where the site pays none, or has none."""
    known_until: datetime | None = None
    """Where the published prices end."""
    carbon: Curve | None = None
    events: Sequence[GridEvent] = ()
    """Past and future events of the site or its zone."""
    silent: str | None = None
    """A message that names an event feed which has stopped reporting."""
    spot_prices: Mapping[str, float] = field(default_factory=dict)
    """USD per GPU-hour, by pool."""
    generated: bool = False
    """Whether its prices are synthetic."""


class GridStress(NamedTuple):
    """A period in which load should leave a site: a price spike, grid stress, demand response or a power limit."""

    cause: Cause
    start: datetime
    end: datetime
    """The announced end, or else the expected one."""
    reason: str
    drill: str | None = None

    @property
    def sentence(self) -> str:
        return f"{self.reason}, from {format_instant(self.start)} to {format_instant(self.end)}."


@dataclass(frozen=True)
class GridOutlook:
    """One site's grid as it looks at `now`."""

    grid: SiteGrid
    watch: WatchPolicy
    threshold: float
    now: datetime

    @cached_property
    def has_price(self) -> bool:
        until = self.grid.known_until
        return self.grid.price is not None and until is not None and until >= self.now - self.watch.price_stale_after

    @property
    def unknown_reason(self) -> str | None:
        """Why the grid's state is unknown: a stale price or a silent feed. Signals it never had do not count."""
        if self.grid.known_until and not self.has_price:
            return f"{self.grid.site.name} has had no price since {format_instant(self.grid.known_until)}."
        return self.grid.silent

    @cached_property
    def usual_price(self) -> float:
        return (self.grid.price and self.grid.price.typical(self.now)) or USUAL_USD_PER_MWH

    @cached_property
    def price(self) -> Curve:
        """The prices, with the latest one held over the present and, in a spike, for a typical spike's length."""
        curve, known_until = self.grid.price, self.grid.known_until
        if curve is None or known_until is None or not self.has_price:
            return Curve.empty()
        now, until = to_epoch(self.now), to_epoch(known_until)
        latest = float(curve.at(until - 1))
        held = now + _PRESENT if until <= now else until
        if latest > self.threshold:
            *earlier, (began, _) = [(start, min(end, until)) for start, end in self._above(curve) if start < until]
            held = max(held, until + self._remainder(earlier, until - began))
        return Curve.from_intervals([until], [held], [latest]).over(curve) if held > until else curve

    @cached_property
    def stress_periods(self) -> list[GridStress]:
        """The recent, current and expected periods of stress, in order of start."""
        found = [*self._spikes(), *self._stresses(), *self._windows()]
        return sorted(
            (one for one in found if self._is_relevant(one.cause, one.start, one.end)), key=lambda one: one.start
        )

    def between(self, start: datetime, end: datetime) -> list[GridStress]:
        """The periods of stress that overlap the time from `start` up to and including `end`."""
        return [one for one in self.stress_periods if one.end > start and one.start <= end]

    @cached_property
    def event(self) -> GridStress | None:
        """The current or imminent period of stress, extended over those that follow closely."""
        if not (near := self.between(self.now, self.now + self.watch.look_ahead)):
            return None
        first, end = min(near, key=lambda one: (one.drill is not None, one.cause == "price")), near[0].end
        for one in self.stress_periods:
            if one in near or one.start < end + self.watch.calm_ahead:
                end = max(end, one.end)
        return GridStress(first.cause, near[0].start, end, first.reason, first.drill)

    def usd_per_mwh(self, seconds: Floats) -> Floats:
        """The effective power price: the price paid or, under high stress, the value of shedding load."""
        site, paid = self.grid.site, np.zeros(len(seconds))
        if site.energy == "metered":
            base = np.nan_to_num(self.price.at(seconds), nan=self.usual_price)
            flat = Curve(np.array([0, 2**40]), np.zeros(1))
            paid = base + surcharged(flat, self.grid.events, site.zone or "").at(seconds)
        for one in self.stress_periods:
            if one.cause == "stress":
                inside = (seconds >= to_epoch(one.start)) & (seconds < to_epoch(one.end))
                paid = np.where(inside, np.maximum(paid, self.watch.stress_usd_per_mwh), paid)
        return paid

    def _is_relevant(self, cause: Cause, start: datetime, end: datetime) -> bool:
        """Whether a period still matters. A spike does for `calm_ahead`, unless prices are known that far ahead."""
        settling, until = self.watch.home_after, self.grid.known_until
        if cause == "price" and until and until < self.now + self.watch.calm_ahead:
            settling = max(settling, self.watch.calm_ahead)
        return end > self.now - settling and start < self.now + AHEAD

    def _above(self, curve: Curve) -> list[_Period]:
        turns = np.flatnonzero(np.diff(curve.values > self.threshold, prepend=False, append=False))
        return [(start, end) for start, end in curve.edges[turns].reshape(-1, 2).tolist()]

    def _remainder(self, earlier: Iterable[_Period], elapsed: int) -> int:
        """The mean remaining seconds of the earlier periods that lasted at least `elapsed`."""
        since = to_epoch(self.now - MEMORY)
        left = [end - start - elapsed for start, end in earlier if end > since and end - start >= elapsed]
        return round(sum(left) / len(left) if len(left) >= _MIN_PERIODS else self.watch.usual_event.total_seconds())

    def _spikes(self) -> Iterable[GridStress]:
        curve, now = self.price, to_epoch(self.now)
        since = to_epoch(self.now - max(self.watch.home_after, self.watch.calm_ahead))
        for start, end in self._above(curve):
            if end <= since or self.grid.known_until is None:
                continue
            if start >= to_epoch(self.grid.known_until) and end <= now + _PRESENT:
                continue  # A forecast of the past.
            peak = curve.values[curve.edges.searchsorted(start) : curve.edges.searchsorted(end)].max()
            verb = "is forecast to reach" if start >= to_epoch(self.grid.known_until) else "reaches"
            price = "GENERATED price" if self.grid.generated else "price"
            reason = f"The {price} at {self.grid.site.name} {verb} {peak:,.0f} USD/MWh, over {self.threshold:g}"
            yield GridStress("price", from_epoch(start), from_epoch(end), reason)

    def _stresses(self) -> Iterable[GridStress]:
        own = [event for event in self.grid.events if event.applies_to(self.grid.site)]
        high = [event for event in own if event.stress == "high"]
        for event in high:
            end = event.end
            if event.start <= self.now < end and _is_open_ended(event, own):
                now = to_epoch(self.now)
                begun = [one for one in high if one.source == event.source and one.start <= self.now]
                *earlier, (began, _) = _merged((to_epoch(one.start), to_epoch(one.end)) for one in begun)
                end = max(end, from_epoch(now + self._remainder(earlier, now - began)))
            yield stress_of(event, "stress", f"The grid at {self.grid.site.name} is under high stress", end)

    def _windows(self) -> Iterable[GridStress]:
        site = self.grid.site
        for event in self.grid.events:
            if event.surcharge_usd_per_mwh and event.zone == site.zone and site.energy == "metered":
                what = f"A demand-response window adds {event.surcharge_usd_per_mwh:g} USD/MWh at {site.name}"
                yield stress_of(event, "demand-response", what, event.end)


def stress_of(event: GridEvent, cause: Cause, what: str, end: datetime) -> GridStress:
    if event.source == DRILL:
        return GridStress(cause, event.start, end, f"{what} (a drill)", event.id)
    return GridStress(cause, event.start, end, f"{what} ({event.reason})" if event.reason else what)


def canary_drill_id(name: str, fault: Fault, endpoint: str) -> str:
    """The id of the event by which a drill asks for a bad canary."""
    return f"{name} {fault} {endpoint}"


def canary_drill(event: GridEvent, endpoint: str) -> tuple[str, Fault] | None:
    """The drill's name and its fault, if the event asks for a bad canary of this endpoint."""
    name = event.id.partition(" ")[0]
    faults: tuple[Fault, ...] = get_args(Fault) if event.source == DRILL else ()
    return next(((name, fault) for fault in faults if event.id == canary_drill_id(name, fault, endpoint)), None)


def _is_open_ended(event: GridEvent, others: Iterable[GridEvent]) -> bool:
    """Whether a feed extends the event at each poll. Its end is real only if the feed also covers later times."""
    return "/" in event.source and not any(one.source == event.source and one.end > event.end for one in others)


def _merged(periods: Iterable[_Period]) -> list[_Period]:
    merged: list[_Period] = []
    for start, end in sorted(periods):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged
