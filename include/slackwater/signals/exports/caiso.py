"""CAISO OASIS locational marginal prices, of any market."""

from collections.abc import Sequence
from datetime import UTC
from zoneinfo import ZoneInfo

from slackwater.errors import InputError
from slackwater.signals.exports.request import ConvertRequest, PublishedSeries, day_ahead_known_at
from slackwater.signals.exports.units import USD_PER_MWH
from slackwater.signals.tables.instants import candidates
from slackwater.signals.tables.table import Table, key

NAME = "caiso"
_CLOCK = ZoneInfo("America/Los_Angeles")


def recognises(names: Sequence[str]) -> bool:
    return "intervalstarttimegmt" in map(key, names)


def read(table: Table, request: ConvertRequest) -> PublishedSeries:
    # The other rows are the price's components: energy, congestion, losses and greenhouse gas.
    table = table.where(table.column("LMP_TYPE").is_one_of(["LMP"]))
    if not len(table):
        raise InputError(f"{table.file}: has no row of LMP_TYPE 'LMP', only components of the price.")
    table = request.narrow(table, "nodes", "NODE", "NODE_ID")
    table = request.narrow(table, "markets", "MARKET_RUN_ID")
    start, end = (
        candidates(request.read_times(table.column(name), "mdy"), UTC)[0]
        for name in ("INTERVALSTARTTIME_GMT", "INTERVALENDTIME_GMT")
    )
    day_ahead = table.column("MARKET_RUN_ID").is_one_of(["DAM"]).all()
    known_at = day_ahead_known_at(start, _CLOCK) if day_ahead else None
    # Whatever the column's name, it holds USD/MWh.
    return PublishedSeries(table.column("MW", "PRC", "VALUE"), start, end, USD_PER_MWH, known_at, decimal=".")
