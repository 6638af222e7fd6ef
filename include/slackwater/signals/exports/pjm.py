"""PJM Data Miner locational marginal prices: day-ahead, and real-time by the hour or by five minutes."""

from collections.abc import Sequence
from datetime import UTC
from zoneinfo import ZoneInfo

from slackwater.signals.exports.request import ConvertRequest, PublishedSeries, day_ahead_known_at, spaced_lengths
from slackwater.signals.exports.units import USD_PER_MWH
from slackwater.signals.tables.clock import HOUR
from slackwater.signals.tables.instants import says_utc
from slackwater.signals.tables.table import Table, key

NAME = "pjm"
_CLOCK = ZoneInfo("America/New_York")
_TIMES = ("datetime_beginning_utc", "datetime_beginning_ept")
_PRICES = ("total_lmp_da", "total_lmp_rt")


def recognises(names: Sequence[str]) -> bool:
    keys = set(map(key, names))
    return all(keys.intersection(map(key, wanted)) for wanted in (_TIMES, _PRICES))


def read(table: Table, request: ConvertRequest) -> PublishedSeries:
    if current := table.find("row_is_current"):
        table = table.where(current.flags() | current.is_one_of([""]))
    ids = dict(zip(table.optional("pnode_id").parse(str), table.optional("pnode_name").parse(str), strict=True))
    table = request.narrow(table, "nodes", "pnode_name", aliases=ids)
    table = request.narrow(table, "node ids", "pnode_id")
    name = request.choose(table, "prices", [name for name in _PRICES if table.find(name)])
    price, time = table.column(name), table.column(*_TIMES)
    start = request.instants(time, request.read_times(time, "mdy"), UTC if says_utc(time) else _CLOCK, price)
    known_at = day_ahead_known_at(start, _CLOCK) if name == "total_lmp_da" else None
    return PublishedSeries(price, start, start + spaced_lengths(time, start, HOUR), USD_PER_MWH, known_at, decimal=".")
