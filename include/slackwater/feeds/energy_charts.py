"""Europe's day-ahead auction prices from Fraunhofer ISE's Energy-Charts, which needs no key."""

import numpy as np

from slackwater.common.times import from_epoch, to_epoch
from slackwater.feeds.base import Fetch, Harvest, Point, Url
from slackwater.feeds.euro_prices import MARKET_CLOCK, EuroFeed, EuroOptions, in_dollars
from slackwater.feeds.http import Service
from slackwater.feeds.parsing import market_days, number, within
from slackwater.signals.tables.clock import lengths


class EnergyChartsOptions(EuroOptions):
    base_url: Url = "https://api.energy-charts.info"


class EnergyChartsFeed(EuroFeed[EnergyChartsOptions]):
    options_model = EnergyChartsOptions
    service = Service("Energy-Charts", gap_seconds=30, ban_seconds=60, hints={400: "Check options.bidding_zone."})

    def fetch(self, request: Fetch) -> Harvest:
        start, end = market_days(request.since(self.options.history), request.now, MARKET_CLOCK)
        query = {"bzn": self.options.area, "start": to_epoch(start), "end": to_epoch(end)}
        reply = request.http.get(f"{self.options.base_url}/price", query, accept=(404,))
        if reply.status == 404:
            if b"no content" not in reply.body.lower():
                raise request.http.refusal(reply)
            return in_dollars(request, self.options, [])
        found = reply.json("unix_seconds", "price")
        starts = np.array(found["unix_seconds"] or [], np.int64)
        steps = lengths(starts, longest=3600)
        points = [
            Point(from_epoch(at), from_epoch(at + step), number(price))
            for at, step, price in zip(starts, () if steps is None else steps, found["price"] or [], strict=True)
        ]
        return in_dollars(request, self.options, within(points, start, end))
