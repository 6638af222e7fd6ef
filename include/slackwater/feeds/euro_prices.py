"""What the feeds of Europe's day-ahead auction share, and the step from euros to dollars."""

from datetime import UTC, date, datetime, timedelta
from typing import Annotated, TypeVar
from zoneinfo import ZoneInfo

from pydantic import Field

from slackwater.common.fields import Text
from slackwater.common.times import from_epoch
from slackwater.feeds.base import Feed, Fetch, Harvest, Point, SeriesOptions, Url
from slackwater.feeds.ecb import RATE, SERVICE, URL, published_rates, rate_points
from slackwater.feeds.http import FeedError
from slackwater.feeds.parsing import DAY, HOUR, auction_result, midnight
from slackwater.signals.kinds import PRICE, SeriesKey

MARKET_CLOCK = ZoneInfo("Europe/Brussels")
_LAG = 2 * DAY
"""A delivery day takes the last rate that was out before its auction, so its dollar prices never change."""
_OLDEST_DAYS = 5
_BIDDING_ZONES = {"DE": "DE-LU", "LU": "DE-LU", "IT-NO": "IT-North", "IE": "IE(SEM)", "GB-NIR": "IE(SEM)"}


class EuroOptions(SeriesOptions):
    bidding_zone: Text | None = None
    """Such as DE-LU. Default: the one that `zone` names."""
    usd_per_eur: Annotated[float, Field(gt=0, le=100)] | None = None
    """The rate for days on which the ECB's is not to be had."""
    ecb_url: Url = URL

    @property
    def area(self) -> str:
        """The bidding zone, from its own name or that of Electricity Maps, such as SE-SE3."""
        name = self.bidding_zone or self.zone
        if name[:2] in ("SE", "NO", "DK") and name[2:5] == f"-{name[:2]}":
            return name[3:]
        return _BIDDING_ZONES.get(name, name)


Options = TypeVar("Options", bound=EuroOptions)


class EuroFeed(Feed[Options]):
    @property
    def day_ahead(self) -> bool:
        return True

    @property
    def every(self) -> timedelta:
        return HOUR / 2

    def known_at(self, point: Point) -> datetime:
        return auction_result(point.start, MARKET_CLOCK)


def in_dollars(request: Fetch, options: EuroOptions, euros: list[Point]) -> Harvest:
    """Convert euro prices to dollars. The result includes any exchange rates that had to be fetched."""
    key, days = SeriesKey(options.zone, PRICE), [point.start.astimezone(MARKET_CLOCK).date() - _LAG for point in euros]
    if not euros:
        return Harvest({key: []})
    first, harvest = min(days) - _OLDEST_DAYS * DAY, Harvest()
    starts, _, values = request.known(RATE, midnight(first, UTC)).intervals()
    rates = {from_epoch(start).date(): value for start, value in zip(starts.tolist(), values.tolist(), strict=True)}
    if any(day - max(day.weekday() - 4, 0) * DAY not in rates for day in days):
        try:
            fetched = published_rates(request.http.to(SERVICE, within_seconds=20), options.ecb_url, first, request.now)
            rates, harvest.values[RATE] = rates | fetched, rate_points(fetched)
        except FeedError as error:
            harvest.notes.append(f"The euro rate could not be brought up to date. {error}")
    by_day = {day: _rate_on(day, rates) or options.usd_per_eur for day in set(days)}
    if not any(by_day.values()):
        raise FeedError(" ".join(["There is no recent euro rate. Set options.usd_per_eur.", *harvest.notes]))
    if unknown := [day for day, rate in by_day.items() if rate is None]:
        harvest.notes.append(f"Prices of {len(unknown)} days are left out for want of a rate. Set options.usd_per_eur.")
    harvest.values[key] = [
        point._replace(value=round(point.value * rate, 4))
        for point, day in zip(euros, days, strict=True)
        if point.value is not None and (rate := by_day[day])
    ]
    return harvest


def _rate_on(day: date, rates: dict[date, float]) -> float | None:
    return next((rates[day - age * DAY] for age in range(_OLDEST_DAYS + 1) if day - age * DAY in rates), None)
