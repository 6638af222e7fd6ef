"""The power limits file of a backtest: one demand-response limit a row."""

from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from slackwater.common.times import from_epoch
from slackwater.config import Fleet
from slackwater.errors import InputError
from slackwater.evaluation.backtest.columns import site_named, within
from slackwater.planner.compliance import MAX_MINUTES, minutes_under
from slackwater.planner.model import MAX_HORIZON, PowerLimit
from slackwater.signals.tables.instants import ABSENT, instants
from slackwater.signals.tables.reader import header_with, read_table
from slackwater.signals.tables.source import SourceFile

REQUIRED = ("site", "start", "end", "limit_kw")
COLUMNS = (*REQUIRED, "known_at")
MAX_LIMITS = 1_000
MAX_KW = 1e9


class AnnouncedLimit(NamedTuple):
    known_at: datetime
    limit: PowerLimit


def read_limits(path: Path | str, fleet: Fleet) -> list[AnnouncedLimit]:
    """Read the file. A limit with no `known_at` becomes known when it starts."""
    expected = f"A power limits file starts with {','.join(COLUMNS)}."
    table = read_table(SourceFile.read(path), [header_with(COLUMNS)], expected)
    table.refuse_misspelt(COLUMNS)
    for name in REQUIRED:
        table.column(name)
    start, end = instants(table.column("start")), instants(table.column("end"))
    if len(start) > MAX_LIMITS:
        raise InputError(f"{path}: has {len(start):,} limits, and a backtest takes at most {MAX_LIMITS:,}.")
    table.column("end").refuse(end <= start, "is not after the start.")
    table.column("end").refuse(
        end - start > MAX_HORIZON.total_seconds(), f"is more than {MAX_HORIZON.days} days after the start."
    )
    known = instants(table.optional("known_at"), required=False)
    table.optional("known_at").refuse(known >= end, "is not before the end of the limit.")
    known = np.where(known == ABSENT, start, known)
    sites = table.column("site").parse(lambda text: site_named(text, fleet))
    kw = within(table.column("limit_kw"), 0, MAX_KW).tolist()
    limits = list(map(PowerLimit, sites, map(from_epoch, start), map(from_epoch, end), kw))
    if (minutes := minutes_under(limits)) > MAX_MINUTES:
        raise InputError(f"{path}: its limits last {minutes:,.0f} minutes, and may last at most {MAX_MINUTES:,}.")
    return list(map(AnnouncedLimit, map(from_epoch, known), limits))
