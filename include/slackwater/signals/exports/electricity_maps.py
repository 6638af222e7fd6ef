"""Average carbon intensity from the Electricity Maps data portal, or from a saved reply of its API."""

import re
from collections.abc import Sequence
from datetime import UTC

from slackwater.signals.exports.request import ConvertRequest, PublishedSeries, spaced_lengths
from slackwater.signals.exports.units import G_PER_KWH
from slackwater.signals.tables.clock import HOUR
from slackwater.signals.tables.table import Table, key

_LIFE_CYCLE = "life-cycle"


def recognises(names: Sequence[str]) -> bool:
    keys = set(map(key, names))
    portal = "datetimeutc" in keys and any(re.fullmatch(r"carbonintensityg.*(direct|lca|lifecycle)", k) for k in keys)
    return portal or {"datetime", "carbonintensity", "emissionfactortype"} <= keys


def read(table: Table, request: ConvertRequest) -> PublishedSeries:
    table = request.narrow(table, "zones", "Zone Id", "zone", default=request.hints.zone)
    table = request.narrow(table, "emission factors", "emissionFactorType", default="lifecycle")
    columns = {
        "direct" if key(column.name).endswith("direct") else _LIFE_CYCLE: column
        for column in table.columns
        if key(column.name).startswith("carbonintensity")
    }
    aliases = {column.name: name for name, column in columns.items()} | {"LCA": _LIFE_CYCLE}
    carbon = columns[request.choose(table, "carbon columns", list(columns), _LIFE_CYCLE, aliases)]
    time = table.column("Datetime")
    start = request.instants(time, request.read_times(time), UTC, carbon)
    lengths = spaced_lengths(time, start, HOUR if len(table) < 3 else None)
    return PublishedSeries(carbon, start, start + lengths, G_PER_KWH, signal=G_PER_KWH.signal, decimal=".")
