"""ERCOT settlement point prices, day-ahead and real-time: Central time, stamped with the hour's end."""

from collections.abc import Sequence
from zoneinfo import ZoneInfo

import numpy as np

from slackwater.signals.exports.request import ConvertRequest, PublishedSeries, day_ahead_known_at
from slackwater.signals.exports.units import USD_PER_MWH
from slackwater.signals.tables.clock import HOUR, parse_time_of_day
from slackwater.signals.tables.instants import ABSENT, LocalTimes, candidates
from slackwater.signals.tables.numbers import is_missing, numbers
from slackwater.signals.tables.table import Table, key

_CLOCK = ZoneInfo("America/Chicago")


def recognises(names: Sequence[str]) -> bool:
    return {"deliverydate", "settlementpointprice"} <= set(map(key, names))


def read(table: Table, request: ConvertRequest) -> PublishedSeries:
    table = request.narrow(table, "settlement points", "SettlementPoint", "SettlementPointName")
    # A load zone comes twice in real time: as it is settled, and weighted by energy (LZEW).
    kind = table.optional("SettlementPointType")
    settled = next((name for name in kind.distinct() if not name.endswith("EW")), None)
    table = request.narrow(table, "settlement point types", "SettlementPointType", default=settled)
    price, hour = table.column("SettlementPointPrice"), table.column("HourEnding", "DeliveryHour")
    ending = hour.parse(parse_time_of_day, np.int64)
    hour.refuse((ending < HOUR) | (ending % HOUR != 0), "is not an hour from 1 to 24.")
    wall = request.read_times(table.column("DeliveryDate"), "mdy").wall + ending - HOUR
    length = HOUR
    if table.find("DeliveryInterval") or not table.find("HourEnding"):
        interval = table.column("DeliveryInterval")
        quarter = numbers(interval)
        interval.refuse(~np.isin(quarter, (1, 2, 3, 4)), "is not a quarter from 1 to 4.")
        length = HOUR // 4
        wall += (quarter.astype(np.int64) - 1) * length
    first, second = candidates(LocalTimes(wall, np.full(len(wall), ABSENT)), _CLOCK)
    hour.refuse((first > second) & ~is_missing(price), "does not exist on that day: the clocks went forward.")
    # Either flag marks the second pass of the hour that autumn repeats, not summer time.
    start = np.where((table.find("RepeatedHourFlag") or table.optional("DSTFlag")).flags(), second, first)
    known_at = day_ahead_known_at(start, _CLOCK) if length == HOUR else None
    return PublishedSeries(price, start, start + length, USD_PER_MWH, known_at, decimal=".")
