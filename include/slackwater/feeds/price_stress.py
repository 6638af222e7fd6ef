"""Grid stress from a zone's stored prices and two thresholds."""

from datetime import datetime
from typing import Self

from pydantic import model_validator

from slackwater.common.fields import NestedError, Section, Text
from slackwater.common.times import from_epoch, to_epoch
from slackwater.feeds.base import Feed, Fetch, Harvest
from slackwater.signals.events import GridEvent, Stress
from slackwater.signals.kinds import PRICE, SeriesKey


class PriceStressOptions(Section):
    zone: Text
    medium_usd_per_mwh: float
    high_usd_per_mwh: float

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.high_usd_per_mwh < self.medium_usd_per_mwh:
            raise NestedError((("high_usd_per_mwh",), "may not be below medium_usd_per_mwh."))
        return self


class PriceStressFeed(Feed[PriceStressOptions]):
    options_model = PriceStressOptions

    def fetch(self, request: Fetch) -> Harvest:
        key, now = SeriesKey(self.options.zone, PRICE), request.now
        runs: list[tuple[datetime, datetime, Stress]] = []
        for first, last, price in zip(*request.known(key, now).intervals(), strict=True):
            start, end, level = max(from_epoch(first), now), from_epoch(last), self._level(price)
            if runs and runs[-1][1:] == (start, level):
                start = runs.pop()[0]
            runs.append((start, end, level))
        events = [self._event(f"until {to_epoch(end)}", start, end, level) for start, end, level in runs if start < end]
        # A real-time price comes out after its interval, so the latest one speaks for the present.
        if (latest := request.latest_reported(key)) and latest.value is not None:
            events.append(self._event("latest", now, latest.end + request.holds_for, self._level(latest.value)))
        return Harvest(events=events, notes=[] if events else [f"{key} has no recent value, so stress is unknown."])

    def _level(self, price: float) -> Stress:
        if price >= self.options.high_usd_per_mwh:
            return "high"
        return "medium" if price >= self.options.medium_usd_per_mwh else "low"

    def _event(self, name: str, start: datetime, end: datetime, stress: Stress) -> GridEvent:
        threshold = self.options.high_usd_per_mwh if stress == "high" else self.options.medium_usd_per_mwh
        reason = f"The price is {'below' if stress == 'low' else 'at least'} {threshold:g} USD/MWh"
        return GridEvent(id=name, zone=self.options.zone, start=start, end=end, stress=stress, reason=reason)
