"""AEMO regional prices: stamped with the interval's end, in market time, which has no summer time."""

from collections.abc import Sequence
from datetime import timedelta, timezone

from slackwater.signals import kinds
from slackwater.signals.exports.request import ConvertRequest, PublishedSeries, ending_at
from slackwater.signals.exports.units import Unit
from slackwater.signals.tables.table import Table, key

NAME = "aemo"
_CLOCK = timezone(timedelta(hours=10))


def recognises(names: Sequence[str]) -> bool:
    return {"settlementdate", "rrp"} <= set(map(key, names))


def read(table: Table, request: ConvertRequest) -> PublishedSeries:
    table = request.narrow(table, "regions", "REGION", "REGIONID", default=request.hints.zone)
    # While AEMO intervenes, an interval comes twice. Run 0 sets the price.
    table = request.narrow(table, "intervention runs", "INTERVENTION", default="0")
    price, time = table.column(request.choose(table, "prices", ["RRP"])), table.column("SETTLEMENTDATE")
    start, end = ending_at(time, request.read_times(time), _CLOCK, price, request)
    return PublishedSeries(price, start, end, Unit(kinds.PRICE, 1, "AUD"))
