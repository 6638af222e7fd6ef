"""A file of requests: a count for each step, or a row for each request."""

import unicodedata
from dataclasses import dataclass
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from slackwater.endpoints.autoscaling.demand import DAY, HOUR, MINUTE, Floats, Ints, RequestSeries
from slackwater.errors import InputError, suggest
from slackwater.signals.tables.instants import instants
from slackwater.signals.tables.numbers import numbers
from slackwater.signals.tables.reader import header_with, read_table
from slackwater.signals.tables.source import SourceFile
from slackwater.signals.tables.table import Column, Table, show

MAX_STEPS = 600_000
MAX_TRACES = 50
MONDAY = 4 * DAY
"""Where `offset_s` counts from, in epoch seconds."""
_TIMES = ("start", "timestamp", "time")
_COLUMNS = ("trace", "offset_s", "step_s", "requests", *_TIMES)
_EXPECTED = "A request trace has the columns start and requests, or offset_s and requests."


@dataclass(frozen=True)
class RequestTrace:
    name: str
    demand: RequestSeries
    dated: bool
    """False if its times are offsets."""


def read_traces(path: Path, timezone: str | None = None, only: str | None = None) -> list[RequestTrace]:
    """Read the traces. `timezone` sets the daily cycle, and applies to times that have no offset."""
    finders = [header_with(_COLUMNS, at_least=2), header_with(_TIMES[1:], at_least=1)]
    table = read_table(SourceFile.read(path), finders, _EXPECTED)
    table.refuse_misspelt(_COLUMNS[:4])
    if not len(table):
        raise table.header_error("there is no row below the header.")
    names = _names(table)
    found = list(dict.fromkeys(names))
    if only is not None and only not in found:
        raise InputError(f"{table.file}: has no trace {show(only)}. {suggest(only, filter(None, found))}")
    if only is None and len(found) > MAX_TRACES:
        raise InputError(f"{table.file}: has more than the limit of {MAX_TRACES} traces. Pick one with --trace.")
    traces = [
        _trace(table.where(names == name), name or "requests", timezone) for name in found if only in (None, name)
    ]
    if sum(len(trace.demand) for trace in traces) > MAX_STEPS:
        raise InputError(f"{table.file}: has more than the limit of {MAX_STEPS:,} steps. Pick one trace with --trace.")
    return sorted(traces, key=lambda trace: trace.name)


def _names(table: Table) -> NDArray[np.object_]:
    """Each row's trace name. Near-duplicates are rejected, since a typo would drop a row from its trace."""
    column, first = table.optional("trace"), dict[str, str]()
    for name in column.distinct():
        if (other := first.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)) != name:
            column.refuse(column.parse(name.__eq__, bool), f"looks like {show(other)} in other rows. Spell them alike.")
    return column.labels(required=table.find("trace") is not None)


def _trace(table: Table, name: str, timezone: str | None) -> RequestTrace:
    offsets = table.find("offset_s")
    clock = offsets or table.column(*_TIMES)
    times = MONDAY + _seconds(offsets) if offsets else instants(clock, zone=ZoneInfo(timezone) if timezone else None)
    counted = table.find("requests")
    if counted is None and (offsets or table.find("start", "step_s") or _whole_minutes(times)):
        table.column("requests")
    counts, step = (_counts(counted), _step(table, clock, times)) if counted else (np.ones(len(table)), MINUTE)
    start = int(times.min() if counted and step >= MINUTE else times.min() // MINUTE * MINUTE)
    step = max(step, MINUTE)
    index = (times - start) // step
    clock.refuse(index >= MAX_STEPS, f"is more than the limit of {MAX_STEPS:,} steps after the first.")
    requests = np.bincount(index, counts).astype(np.float64)
    if counted:
        requests[np.bincount(index) == 0] = np.nan
    if not np.nansum(requests):
        raise InputError(f"{table.file}: the trace {show(name)} has no request.")
    return RequestTrace(
        name, RequestSeries(start, step, requests, "UTC" if offsets else timezone or "UTC"), offsets is None
    )


def _whole_minutes(times: Ints) -> bool:
    """Whether the times are distinct whole minutes, which suggests steps with a misnamed count column."""
    return len(times) > 2 and not (times % MINUTE).any() and len(np.unique(times)) == len(times)


def _counts(column: Column) -> Floats:
    counts = numbers(column)
    column.refuse((counts < 0) | (counts > 1e12), "is not between 0 and 1,000,000,000,000.")
    return counts


def _seconds(column: Column) -> Ints:
    values = numbers(column)
    column.refuse(~((values >= 0) & (values < 7e9) & (values % 1 == 0)), "is not a whole number of seconds, from 0 up.")
    return values.astype(np.int64)


def _step(table: Table, clock: Column, times: Ints) -> int:
    """The step in seconds: from `step_s`, or else the usual spacing of the rows."""
    distinct, first = np.unique(times, return_index=True)
    clock.refuse(~np.isin(np.arange(len(times)), first), "is there twice. Give each step of a trace one row.")
    if stated := table.find("step_s"):
        steps = _seconds(stated)
        stated.refuse(steps != steps[0], f"differs from {steps[0]} in the trace's first row.")
        step = int(steps[0])
    else:
        gaps, seen = np.unique(np.diff(distinct), return_counts=True)
        commonest = gaps[seen.argmax()] if len(gaps) else MINUTE
        step = int(gaps[0] if len(gaps) and commonest % gaps[0] == 0 else commonest)
    if not step or (HOUR if step >= MINUTE else MINUTE) % step:
        raise (stated or clock).error(0, f"the steps are {step} seconds long, and must divide a minute or an hour.")
    clock.refuse((times - distinct[0]) % step != 0, f"is not a whole number of {step}-second steps after the first.")
    return step
