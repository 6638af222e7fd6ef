"""NYISO prices, in Eastern time. Hours are stamped with their start and shorter intervals with their end."""

from collections.abc import Sequence
from zoneinfo import ZoneInfo

from slackwater.signals.exports.request import ConvertRequest, PublishedSeries, day_ahead_known_at, ending_at
from slackwater.signals.exports.units import USD_PER_MWH
from slackwater.signals.tables.clock import HOUR
from slackwater.signals.tables.table import Table, key

NAME = "nyiso"
_CLOCK = ZoneInfo("America/New_York")
_PRICE = "LBMP ($/MWHr)"


def recognises(names: Sequence[str]) -> bool:
    return {"timestamp", key(_PRICE)} <= set(map(key, names))


def read(table: Table, request: ConvertRequest) -> PublishedSeries:
    table = request.narrow(table, "zones or generators", "Name", default=request.hints.zone)
    price = table.column(request.choose(table, "prices", [_PRICE], aliases={"LBMP": _PRICE}))
    time = table.column("Time Stamp")
    stamps = request.read_times(time, "mdy")
    if (stamps.wall % HOUR).any():
        start, end = ending_at(time, stamps, _CLOCK, price, request)
        return PublishedSeries(price, start, end, USD_PER_MWH, decimal=".")
    start = request.instants(time, stamps, _CLOCK, price)
    known_at = day_ahead_known_at(start, _CLOCK) if request.hints.day_ahead else None
    return PublishedSeries(price, start, start + HOUR, USD_PER_MWH, known_at, decimal=".", shows_market=False)
