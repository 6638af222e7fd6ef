"""Locational prices from CAISO's OASIS, which needs no key."""

import csv
import io
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC
from typing import Literal
from zoneinfo import ZoneInfo

from slackwater.common.fields import Text
from slackwater.feeds.base import Fetch, Harvest, Point, Url
from slackwater.feeds.http import MAX_REPLY_BYTES, FeedError, FeedResponse, Service
from slackwater.feeds.markets import MarketFeed, MarketOptions
from slackwater.feeds.parsing import DAY, instant, market_days, number, spans, within
from slackwater.signals.kinds import PRICE, SeriesKey

_CLOCK = ZoneInfo("America/Los_Angeles")
_QUERIES = {
    "day-ahead": {"queryname": "PRC_LMP", "version": 12, "market_run_id": "DAM"},
    "fifteen-minute": {"queryname": "PRC_RTPD_LMP", "version": 3, "market_run_id": "RTPD"},
    "real-time": {"queryname": "PRC_INTVL_LMP", "version": 3, "market_run_id": "RTM"},
}
_PRICE_COLUMNS = ("MW", "PRC", "VALUE")
"""Each report has one of these. All hold USD/MWh."""
_NO_DATA = "1000"


class CaisoOptions(MarketOptions):
    market: Literal["day-ahead", "fifteen-minute", "real-time"] = "day-ahead"
    node: Text | None = None
    """Such as TH_NP15_GEN-APND."""
    base_url: Url = "https://oasis.caiso.com/oasisapi"


class CaisoFeed(MarketFeed[CaisoOptions]):
    options_model = CaisoOptions
    market_clock = _CLOCK
    service = Service("CAISO", gap_seconds=5.5)

    def fetch(self, request: Fetch) -> Harvest:
        zone, points = self.options.zone, []
        node = self.options.node or request.of_region(zone, "node", "node")
        days = market_days(request.since(self.options.history), request.now, _CLOCK)
        # Cut on the market's clock, so that each request holds whole trading days.
        for local in spans(days[0].astimezone(_CLOCK), days[1].astimezone(_CLOCK), 28 * DAY):
            start, end = (moment.astimezone(UTC) for moment in local)
            query = _QUERIES[self.options.market] | {"node": node, "resultformat": 6}
            query |= {"startdatetime": f"{start:%Y%m%dT%H:%M}-0000", "enddatetime": f"{end:%Y%m%dT%H:%M}-0000"}
            reply = request.http.get(f"{self.options.base_url}/SingleZip", query)
            points += within((point for member in _members(reply) for point in _prices(member, node)), start, end)
        return Harvest({SeriesKey(zone, PRICE): points})


def _members(reply: FeedResponse) -> Iterator[FeedResponse]:
    room = MAX_REPLY_BYTES
    try:
        with zipfile.ZipFile(io.BytesIO(reply.body)) as archive:
            for info in archive.infolist():
                # Only these two methods unpack in bounded steps.
                if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise zipfile.BadZipFile
                with archive.open(info) as member:
                    body = member.read(room + 1)
                if (room := room - len(body)) < 0:
                    raise FeedError(f"CAISO's reply unpacks to more than the limit of {MAX_REPLY_BYTES:,} bytes.")
                yield replace(reply, body=body)
    except zipfile.BadZipFile:
        raise reply.unexpected("a zip file") from None


def _prices(member: FeedResponse, node: str) -> Iterator[Point]:
    if member.body.lstrip().startswith(b"<"):
        if member.xml().findtext(".//ERR_CODE", "").strip() != _NO_DATA:
            raise member.unexpected("prices")
        return
    rows = csv.DictReader(io.StringIO(member.body.decode("utf-8-sig")))
    column = next((name for name in _PRICE_COLUMNS if name in (rows.fieldnames or ())), None)
    if column is None:
        raise member.unexpected("prices")
    for row in rows:
        if row["LMP_TYPE"] == "LMP" and row["NODE"].upper() == node.upper():
            yield Point(instant(row["INTERVALSTARTTIME_GMT"]), instant(row["INTERVALENDTIME_GMT"]), number(row[column]))
