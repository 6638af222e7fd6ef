"""WattTime emission rates, as CSV or as a saved reply of its API. They are marginal unless the file says otherwise."""

from collections.abc import Sequence
from datetime import UTC

import numpy as np

from slackwater.signals import kinds
from slackwater.signals.exports.request import ConvertRequest, PublishedSeries, spaced_lengths
from slackwater.signals.exports.units import parse_unit
from slackwater.signals.tables.numbers import numbers
from slackwater.signals.tables.table import Table, key, show

_SIGNALS = {"co2_moer": kinds.MARGINAL_CARBON, "co2_aoer": kinds.CARBON}


def recognises(names: Sequence[str]) -> bool:
    keys = set(map(key, names))
    return bool("pointtime" in keys and keys & {"moer", "value"}) or {"timestamp", "moer"} <= keys


def read(table: Table, request: ConvertRequest) -> PublishedSeries:
    table = request.narrow(table, "regions", "region", "ba", default=request.hints.zone)
    table = request.narrow(table, "signal types", "signal_type", "datatype")
    table = request.narrow(table, "model versions", "version", "MOER version")
    kind, units = table.optional("signal_type"), table.optional("units")
    kind.refuse(~kind.is_one_of(["", *_SIGNALS]), "is not an emission rate. Download co2_moer or co2_aoer.")
    unit = parse_unit(units.sole())
    if units.sole() and unit is None:
        raise units.error(0, f"{show(units.sole())} is not the unit of an emission rate.")
    rate, time = table.column("moer", "value"), table.column("point_time", "timestamp")
    start = request.instants(time, request.read_times(time), UTC, rate)
    if period := table.find("freq", "frequency", "data_point_period_seconds"):
        seconds = np.nan_to_num(numbers(period, "."), nan=300)
        period.refuse((seconds < 1) | (seconds > 86400), "is not a number of seconds from 1 to 86,400.")
        lengths = seconds.astype(np.int64)
    else:
        lengths = spaced_lengths(time, start, 300 if len(table) < 3 else None)
    signal = _SIGNALS.get(kind.sole().lower(), kinds.MARGINAL_CARBON)
    return PublishedSeries(rate, start, start + lengths, unit, signal=signal, decimal=".")
