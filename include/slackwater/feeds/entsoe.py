"""Europe's day-ahead auction prices, EPEX's among them, from the ENTSO-E Transparency Platform."""

import re
from collections.abc import Iterator
from datetime import timedelta
from itertools import count
from typing import Annotated, Any
from xml.etree.ElementTree import Element

from pydantic import Field

from slackwater.errors import InputError, suggest
from slackwater.feeds.base import Fetch, Harvest, Point, Url
from slackwater.feeds.euro_prices import MARKET_CLOCK, EuroFeed, EuroOptions, in_dollars
from slackwater.feeds.http import FeedError, Service
from slackwater.feeds.parsing import instant, market_days, number, spans, within

_AREAS = {
    "AT": "10YAT-APG------L",
    "BE": "10YBE----------2",
    "CH": "10YCH-SWISSGRIDZ",
    "CZ": "10YCZ-CEPS-----N",
    "DE-LU": "10Y1001A1001A82H",
    "DK1": "10YDK-1--------W",
    "DK2": "10YDK-2--------M",
    "ES": "10YES-REE------0",
    "FI": "10YFI-1--------U",
    "FR": "10YFR-RTE------C",
    "IE(SEM)": "10Y1001A1001A59C",
    "IT-North": "10Y1001A1001A73I",
    "NL": "10YNL----------L",
    "NO1": "10YNO-1--------2",
    "NO2": "10YNO-2--------T",
    "NO3": "10YNO-3--------J",
    "NO4": "10YNO-4--------9",
    "NO5": "10Y1001A1001A48H",
    "PL": "10YPL-AREA-----S",
    "PT": "10YPT-REN------W",
    "SE1": "10Y1001A1001A44P",
    "SE2": "10Y1001A1001A45N",
    "SE3": "10Y1001A1001A46L",
    "SE4": "10Y1001A1001A47J",
}
_TWO_AUCTIONS = (_AREAS["DE-LU"], _AREAS["AT"])
_AUCTION = "classificationSequence_AttributeInstanceComponent.position"
_STEPS = {f"PT{minutes}M": timedelta(minutes=minutes) for minutes in (5, 15, 30, 60)} | {"PT1H": timedelta(hours=1)}
_PAGE = 100
_LONGEST_PERIOD = timedelta(days=366)


class EntsoeOptions(EuroOptions):
    auction: Annotated[int, Field(ge=1, le=9)] = 1
    """Germany and Austria have two. The first is the coupled European one."""
    base_url: Url = "https://web-api.tp.entsoe.eu/api"


class EntsoeFeed(EuroFeed[EntsoeOptions]):
    options_model = EntsoeOptions
    needs = ("password",)
    service = Service(
        "ENTSO-E",
        gap_seconds=0.2,
        ban_seconds=600,
        hints={401: "Check the connection's token, and that the account has been given API access."},
    )

    def fetch(self, request: Fetch) -> Harvest:
        area = _AREAS.get(self.options.area, self.options.area)
        if not re.fullmatch(r"\d\dY[-\w]{13}", area):
            raise InputError(f"options.bidding_zone: {area!r} is not a known zone or an EIC. {suggest(area, _AREAS)}")
        start, end = market_days(request.since(self.options.history), request.now, MARKET_CLOCK)
        query: dict[str, Any] = {"documentType": "A44", "contract_MarketAgreement.type": "A01"}
        query |= {"in_Domain": area, "out_Domain": area, "securityToken": request.credentials.key}
        query |= {"periodStart": f"{start:%Y%m%d%H%M}", "periodEnd": f"{end:%Y%m%d%H%M}"}
        if area in _TWO_AUCTIONS:
            query[_AUCTION] = self.options.auction
        auction = str(self.options.auction)
        chosen = [series for series in self._series(request, query) if series.findtext(_AUCTION, auction) == auction]
        points = within((point for series in chosen for point in _prices(series, area)), start, end)
        # Where a day is given in both hours and quarters, the quarters count.
        return in_dollars(request, self.options, sorted(points, key=lambda point: point.start - point.end))

    def _series(self, request: Fetch, query: dict[str, Any]) -> Iterator[Element]:
        for offset in count(0, _PAGE):
            reply = request.http.get(self.options.base_url, query | {"offset": offset}, accept=(400,))
            if b"No matching data found" in reply.body:
                return
            if reply.status != 200:
                raise request.http.refusal(reply)
            if (root := reply.xml()).tag != "Publication_MarketDocument":
                raise reply.unexpected("prices")
            yield from (page := root.findall("TimeSeries"))
            if len(page) < _PAGE:
                return


def _prices(series: Element, area: str) -> Iterator[Point]:
    unit = f"{series.findtext('currency_Unit.name')}/{series.findtext('price_Measure_Unit.name')}"
    curve, given_area = series.findtext("curveType", "A01"), series.findtext("in_Domain.mRID", area)
    if unit.upper() != "EUR/MWH" or curve not in ("A01", "A03") or given_area != area:
        raise FeedError(f"ENTSO-E gave {unit} for {given_area} as curve {curve}, not EUR/MWh for {area} as A01 or A03.")
    for period in series.iterfind("Period"):
        start, end = (instant(period.findtext(f"timeInterval/{edge}", "")) for edge in ("start", "end"))
        if (resolution := period.findtext("resolution", "")) not in _STEPS or end - start > _LONGEST_PERIOD:
            raise FeedError(f"ENTSO-E gave a period of {end - start} in steps of {resolution!r}, which is not read.")
        given = {int(p.findtext("position", "")): number(p.findtext("price.amount")) for p in period.iterfind("Point")}
        price = None
        for position, step in enumerate(spans(start, end, _STEPS[resolution]), 1):
            # Curve A03 leaves out each point that repeats the one before. In A01, a point left out is unknown.
            price = given.get(position, price if curve == "A03" else None)
            yield Point(*step, price)
