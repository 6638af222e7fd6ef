"""A time-of-use tariff, written out in fleet.yaml or read from a URDB file."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from slackwater.billing.tariffs import tariff_prices
from slackwater.common.times import from_epoch, to_epoch
from slackwater.config.tariffs import Tariff
from slackwater.feeds.base import Feed, Fetch, Harvest, Point, SeriesOptions
from slackwater.feeds.parsing import DAY, HOUR, midnight
from slackwater.signals.kinds import PRICE, SeriesKey

AHEAD = 14 * DAY


class TariffOptions(Tariff, SeriesOptions):
    pass


class TariffFeed(Feed[TariffOptions]):
    options_model = TariffOptions

    @property
    def day_ahead(self) -> bool:
        return True

    @property
    def every(self) -> timedelta:
        return HOUR

    def known_at(self, point: Point) -> datetime:
        return point.start - AHEAD

    def fetch(self, request: Fetch) -> Harvest:
        options, key = self.options, SeriesKey(self.options.zone, PRICE)
        clock, start = ZoneInfo(options.timezone), request.since(options.history, revised_within=timedelta(0))
        if known_until := request.known(key, start).end:
            # An edited tariff must not change what past hours cost.
            start = max(start, min(known_until, request.now.replace(minute=0, second=0, microsecond=0)))
        end = midnight((request.now + AHEAD).date(), clock)
        steps = zip(*tariff_prices(options, to_epoch(start), to_epoch(end)).intervals(), strict=True)
        return Harvest({key: [Point(from_epoch(at), from_epoch(until), float(price)) for at, until, price in steps]})
