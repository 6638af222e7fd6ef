"""Day-ahead prices from SMARD (Bundesnetzagentur), in German or English, with a column for each bidding zone."""

import re
from collections.abc import Sequence

import numpy as np

from slackwater.signals.exports.request import CENTRAL_EUROPE, ConvertRequest, PublishedSeries, day_ahead_known_at
from slackwater.signals.exports.units import EUR_PER_MWH, parse_unit
from slackwater.signals.tables.clock import DAY, HOUR, stated_ends
from slackwater.signals.tables.instants import LocalTimes
from slackwater.signals.tables.numbers import is_missing
from slackwater.signals.tables.table import Table, key

_SAME_ZONE = (
    ("Deutschland/Luxemburg", "Germany/Luxembourg", "Deutschland", "Germany", "DE-LU", "DE"),
    ("Belgien", "Belgium", "BE"),
    ("Dänemark 1", "Denmark 1", "DK1"),
    ("Dänemark 2", "Denmark 2", "DK2"),
    ("Frankreich", "France", "FR"),
    ("Italien (Nord)", "Northern Italy", "IT-North"),
    ("Niederlande", "Netherlands", "NL"),
    ("Norwegen 2", "Norway 2", "NO2"),
    ("Österreich", "Austria", "AT"),
    ("Polen", "Poland", "PL"),
    ("Schweden 4", "Sweden 4", "SE4"),
    ("Schweiz", "Switzerland", "CH"),
    ("Slowenien", "Slovenia", "SI"),
    ("Tschechien", "Czech Republic", "CZ"),
    ("Ungarn", "Hungary", "HU"),
)


def recognises(names: Sequence[str]) -> bool:
    keys = set(map(key, names))
    english = {"startdate", "enddate"} <= keys and any(name.endswith("resolutions") for name in keys)
    return english or {"datumvon", "datumbis"} <= keys


def read(table: Table, request: ConvertRequest) -> PublishedSeries:
    prices = {column.name.split("[")[0].strip(): column for column in table.columns if _is_price(column.name)}
    if not prices:
        raise table.header_error("no column is a price in €/MWh. Download the wholesale prices (Großhandelspreise).")
    aliases = {column.name: name for name, column in prices.items()}
    aliases |= {other: name for same in _SAME_ZONE for name in prices if key(name) in map(key, same) for other in same}
    price = prices[request.choose(table, "price columns", list(prices), aliases=aliases)]
    since = table.column("Datum von", "Start date")
    starts, ends = request.read_times(since, "dmy"), request.read_times(table.column("Datum bis", "End date"), "dmy")
    start = request.instants(since, starts, CENTRAL_EUROPE, price)
    # The interval before the spring change ends with the date of the day before.
    slipped = (ends.wall < starts.wall - 2 * HOUR) & (ends.wall % DAY == 2 * HOUR)
    end = stated_ends(start, starts, LocalTimes(ends.wall + DAY * slipped, ends.offset), CENTRAL_EUROPE)
    # Before the market moved to quarters, a quarter-hourly export gives the hour's price once and three dashes.
    day, inside = starts.wall // DAY, starts.wall % HOUR != 0
    hourly = np.isin(day, day[inside]) & ~np.isin(day, day[inside & ~is_missing(price)])
    end = np.where(hourly & ~inside, start + HOUR, end)
    decimal = "," if table.find("Datum von") else "."
    return PublishedSeries(price, start, end, EUR_PER_MWH, day_ahead_known_at(start, CENTRAL_EUROPE), decimal=decimal)


def _is_price(name: str) -> bool:
    return parse_unit(name) == EUR_PER_MWH or re.search(r"\[\?/MWh]", name) is not None
