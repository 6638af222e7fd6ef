"""Grid events: stress, demand-response power limits and surcharges, each over a window of time."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from slackwater.common.fields import Amount, Name, Text
from slackwater.common.times import to_epoch
from slackwater.config import Site
from slackwater.config.fleet import TimeWindow
from slackwater.errors import InputError
from slackwater.signals.curve import Curve

Stress = Literal["low", "medium", "high"]
STRESS_LEVELS: tuple[Stress, ...] = ("low", "medium", "high")
MAX_REASON = 300


class GridEvent(TimeWindow):
    id: Text
    """Unique within its source, and the same in every poll."""
    zone: Text | None = None
    site: Name | None = None
    """Narrows the stress and the limit to one site. A surcharge, like a price, is always the whole zone's."""
    stress: Stress | None = None
    limit_kw: Amount | None = None
    """The most that the site may draw. 0 is a limit."""
    surcharge_usd_per_mwh: Amount | None = None
    reason: Annotated[str, Field(max_length=MAX_REASON)] = ""
    source: str = ""
    """Filled in by the store."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.stress is None and self.limit_kw is None and self.surcharge_usd_per_mwh is None:
            raise InputError("an event needs a stress level, a power limit or a surcharge.")
        if self.site is None and self.limit_kw is not None:
            raise InputError("a power limit needs the site that it applies to.")
        if self.zone is None and (self.site is None or self.surcharge_usd_per_mwh is not None):
            raise InputError("an event needs a zone, or a site that has one.")
        return self

    def applies_to(self, site: Site) -> bool:
        return self.site == site.name if self.site else self.zone == site.zone


class GridCondition(NamedTuple):
    """The strictest of the events in force. A stress of None is unknown, which is not the same as low."""

    stress: Stress | None
    limit_kw: float | None
    events: tuple[GridEvent, ...]


def condition(events: Iterable[GridEvent], site: Site, at: datetime) -> GridCondition:
    active = tuple(event for event in events if event.applies_to(site) and event.start <= at < event.end)
    levels = [event.stress for event in active if event.stress]
    limits = [event.limit_kw for event in active if event.limit_kw is not None]
    return GridCondition(max(levels, key=STRESS_LEVELS.index) if levels else None, min(limits, default=None), active)


def surcharged(price: Curve, events: Iterable[GridEvent], zone: str) -> Curve:
    """The price plus the zone's surcharge. Of several at once the highest counts, and an unknown price stays so."""
    extras = sorted(
        (event.surcharge_usd_per_mwh, to_epoch(event.start), to_epoch(event.end))
        for event in events
        if event.zone == zone and event.surcharge_usd_per_mwh
    )
    if not extras or not len(price.values):
        return price
    amounts, starts, ends = zip(*extras, strict=True)
    return price.plus(Curve.from_intervals(starts, ends, amounts))
