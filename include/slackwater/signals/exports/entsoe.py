"""Day-ahead prices from the ENTSO-E Transparency Platform, where one cell holds an interval's start and end."""

import re
from collections.abc import Sequence
from datetime import UTC, tzinfo
from zoneinfo import ZoneInfo

from slackwater.signals.exports.request import CENTRAL_EUROPE, ConvertRequest, PublishedSeries, day_ahead_known_at
from slackwater.signals.exports.units import parse_unit
from slackwater.signals.tables.clock import stated_ends
from slackwater.signals.tables.table import CellError, Table, key, show

_CLOCKS: dict[str, tzinfo] = {
    "mtuutc": UTC,
    "mtucetcest": CENTRAL_EUROPE,
    "mtucet": CENTRAL_EUROPE,
    "mtueeteest": ZoneInfo("Europe/Helsinki"),
    "mtuwetwest": ZoneInfo("Europe/Lisbon"),
}


def recognises(names: Sequence[str]) -> bool:
    keys = list(map(key, names))
    return any(name.startswith("mtu") for name in keys) and any(name.startswith("dayaheadprice") for name in keys)


def read(table: Table, request: ConvertRequest) -> PublishedSeries:
    table = request.narrow(table, "areas", "Area", default=f"BZN|{request.hints.zone}")
    # Germany and Austria list a second, smaller auction.
    main = next((name for name in table.optional("Sequence").distinct() if name.endswith("1")), None)
    table = request.narrow(table, "auctions", "Sequence", default=main)
    unit_of_time = next(column for column in table.columns if key(column.name).startswith("mtu"))
    price = next(column for column in table.columns if key(column.name).startswith("dayaheadprice"))
    starts = request.read_times(unit_of_time.mapped(lambda text: _halves(text)[0]), "dmy")
    ends = request.read_times(unit_of_time.mapped(lambda text: _halves(text)[1]), "dmy")
    zone = _CLOCKS.get(key(unit_of_time.name)) or request.clock_of(unit_of_time, starts)
    start = request.instants(unit_of_time, starts, zone, price)
    currency = table.optional("Currency").sole()
    unit = parse_unit(f"{currency}/MWh") or parse_unit(price.name)
    end = stated_ends(start, starts, ends, zone)
    return PublishedSeries(price, start, end, unit, day_ahead_known_at(start, CENTRAL_EUROPE), decimal=".")


def _halves(text: str) -> list[str]:
    if len(halves := re.split(r" [-\N{EN DASH}] ", text)) != 2:
        raise CellError(f"{show(text)} is not an interval such as 01.03.2026 18:00 - 01.03.2026 19:00.")
    return halves
