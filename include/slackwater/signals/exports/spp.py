"""SPP locational marginal prices. Both of a row's times are the interval's end: one local, one in UTC."""

from collections.abc import Sequence
from datetime import UTC
from zoneinfo import ZoneInfo

from slackwater.signals.exports.request import ConvertRequest, PublishedSeries, day_ahead_known_at, ending_at
from slackwater.signals.exports.units import USD_PER_MWH
from slackwater.signals.tables.table import Table, key

NAME = "spp"
_CLOCK = ZoneInfo("America/Chicago")


def recognises(names: Sequence[str]) -> bool:
    return {"gmtintervalend", "lmp"} <= set(map(key, names))


def read(table: Table, request: ConvertRequest) -> PublishedSeries:
    table = request.narrow(
        table, "locations", "Settlement Location", "Settlement Location Name", "Pnode", default=request.hints.zone
    )
    price, time = table.column(request.choose(table, "prices", ["LMP"])), table.column("GMTIntervalEnd")
    start, end = ending_at(time, request.read_times(time, "mdy"), UTC, price, request)
    known_at = day_ahead_known_at(start, _CLOCK) if request.hints.day_ahead else None
    return PublishedSeries(price, start, end, USD_PER_MWH, known_at, decimal=".", shows_market=False)
