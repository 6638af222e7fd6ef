"""The jobs file of a backtest: one job a row."""

import re
from collections.abc import Iterable
from dataclasses import fields
from datetime import timedelta
from functools import partial
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from slackwater.batch.spec import TaskSpec
from slackwater.common.times import from_epoch
from slackwater.config import Fleet
from slackwater.errors import InputError
from slackwater.evaluation.backtest.columns import site_named, within
from slackwater.planner.hardware import why_nowhere
from slackwater.planner.model import MAX_HORIZON, Job
from slackwater.signals.tables.instants import ABSENT, Seconds, instants
from slackwater.signals.tables.reader import header_with, read_table
from slackwater.signals.tables.source import SourceFile
from slackwater.signals.tables.table import CellError, Column, Table

REQUIRED = ("id", "submitted", "deadline", "duration_minutes", "gpus", "home")
_SPEC_FIELDS = [field.name for field in fields(Job) if field.name in TaskSpec.model_fields]
_TIMES_AND_SITES = ("deadline", "not_before", "duration", "home", "sites")
OPTIONAL = (
    *(name for name in _SPEC_FIELDS if name not in (*REQUIRED, "duration")),
    "startup_minutes",
    "actual_minutes",
    "after",
)

_HORIZON_SECONDS = MAX_HORIZON.total_seconds()


class JobsFile(NamedTuple):
    jobs: list[Job]
    actual: dict[str, timedelta]
    """The real durations, where the file gives them."""
    after: dict[str, tuple[str, ...]]
    """By id, the jobs that a job waits for."""


def read_jobs(path: Path | str, fleet: Fleet) -> JobsFile:
    """The jobs in the file's order. One that cannot be on time is kept, since a replay must count it."""
    expected = f"A jobs file starts with {','.join(REQUIRED)}."
    table = read_table(SourceFile.read(path), [header_with(REQUIRED + OPTIONAL)], expected)
    table.refuse_misspelt(REQUIRED + OPTIONAL)
    for name in REQUIRED:
        table.column(name)
    submitted, deadline, not_before = _times(table)
    duration = _seconds(table.column("duration_minutes"))
    table.column("duration_minutes").refuse(duration == 0, "must be more than 0.")
    home = table.column("home").parse(lambda text: site_named(text, fleet))
    sites = table.optional("sites").parse(lambda text: _sites(text, fleet))
    columns = {
        "id": _ids(table.column("id")),
        "submitted": map(from_epoch, submitted),
        "deadline": map(from_epoch, deadline),
        "not_before": (None if seconds == ABSENT else from_epoch(seconds) for seconds in not_before),
        "duration": (timedelta(seconds=seconds) for seconds in duration.tolist()),
        "startup": (timedelta(seconds=seconds) for seconds in _seconds(table.optional("startup_minutes"), 0).tolist()),
        "home": home,
        "sites": (allowed or (own,) for allowed, own in zip(sites, home, strict=True)),
        **{name: _spec_column(table, name) for name in _SPEC_FIELDS if name not in _TIMES_AND_SITES},
    }
    jobs = [Job(**dict(zip(columns, values, strict=True))) for values in zip(*columns.values(), strict=True)]
    _refuse_unplaceable(jobs, table.column("gpus"), fleet)
    column = table.optional("actual_minutes")
    actual, blank = _seconds(column, 0), column.is_one_of([""])
    column.refuse((actual == 0) & ~blank, "must be more than 0. Leave it empty if the job took its duration.")
    real = {job.id: timedelta(seconds=real) for job, real in zip(jobs, actual.tolist(), strict=True) if real}
    return JobsFile(jobs, real, _after(table.optional("after"), jobs))


def _after(column: Column, jobs: list[Job]) -> dict[str, tuple[str, ...]]:
    rows, after = {job.id: row for row, job in enumerate(jobs)}, dict[str, tuple[str, ...]]()

    def ids(text: str) -> tuple[str, ...]:
        return (text,) if text in rows else tuple(dict.fromkeys(re.findall(r"[^\s,;|]+", text)))

    for row, (job, earlier) in enumerate(zip(jobs, column.parse(ids), strict=True)):
        for name in earlier:
            if name not in rows:
                raise column.error(row, f"{job.id!r} waits for {name!r}, which is not the id of a job in this file.")
            if jobs[rows[name]].submitted > job.submitted:
                raise column.error(row, f"{job.id!r} waits for {name!r}, which is submitted after it.")
        after |= {job.id: earlier} if earlier else {}
    try:
        TopologicalSorter(after).prepare()
    except CycleError as error:
        cycle = error.args[1]
        shown = " -> ".join(cycle if len(cycle) <= 10 else [*cycle[:5], "...", *cycle[-2:]])
        raise column.error(rows[cycle[0]], f"these jobs wait for each other: {shown}.") from None
    return after


def _spec_column(table: Table, name: str) -> Iterable[Any]:
    """The values of a `TaskSpec` field, read by its type and within its bounds."""
    column, field = table.optional(name), TaskSpec.model_fields[name]
    if field.annotation is bool:
        return list(column.flags().tolist())
    if field.annotation is str:
        return (text or None for text in column.labels(required=False))
    if field.annotation in (int, float):
        low, high = (next(getattr(rule, end) for rule in field.metadata if hasattr(rule, end)) for end in ("ge", "le"))
        values = within(column, low, high, None if name in REQUIRED else field.default)
        column.refuse((values % 1 != 0) & (field.annotation is int), "is not a whole number.")
        return map(int if field.annotation is int else float, values)
    return column.parse(partial(_pairs, name))


def _pairs(name: str, text: str) -> tuple[tuple[str, Any], ...]:
    """A mapping, written like `H100=1 L4=0.2`."""
    pairs = [pair.partition("=") for pair in re.findall(r"[^\s;|]+", re.sub(r"\s*=\s*", "=", text).replace(", ", " "))]
    if not all(key and value for key, _, value in pairs):
        raise CellError(f"{text!r} is not a list such as H100=1 L4=0.2.")
    given = {name: {key: value.replace(",", ".") for key, _, value in pairs}}
    try:
        return tuple(getattr(TaskSpec.read({"duration": "1h", "deadline": "1h"} | given), name).items())
    except InputError as error:
        raise CellError(str(error)) from None


def _ids(column: Column) -> list[str]:
    first: dict[str, int] = {}
    for row, name in enumerate(column.labels()):
        if first.setdefault(name, row) != row:
            raise column.error(row, f"{name!r} is also used at {column.table.place(first[name])}. Ids must differ.")
    return list(first)


def _times(table: Table) -> tuple[Seconds, Seconds, Seconds]:
    submitted, deadline = instants(table.column("submitted")), instants(table.column("deadline"))
    table.column("deadline").refuse(deadline <= submitted, "is not after the job was submitted.")
    table.column("deadline").refuse(
        deadline - submitted > _HORIZON_SECONDS, f"is more than {MAX_HORIZON.days} days after the job was submitted."
    )
    not_before = instants(table.optional("not_before"), required=False)
    table.optional("not_before").refuse(not_before >= deadline, "is not before the deadline.")
    return submitted, deadline, not_before


def _seconds(minutes: Column, default: int | None = None) -> Seconds:
    """Rounded up, but not for the last digit of a fraction such as 0.3333334."""
    return np.ceil(np.round(60 * within(minutes, 0, _HORIZON_SECONDS / 60, default), 3)).astype(np.int64)


def _sites(text: str, fleet: Fleet) -> tuple[str, ...]:
    return tuple(dict.fromkeys(site_named(name, fleet) for name in re.findall(r"[^\s,;|]+", text)))


def _refuse_unplaceable(jobs: list[Job], column: Column, fleet: Fleet) -> None:
    largest = {site.name: max(map(site.most_gpus, site.pools)) for site in fleet.sites}
    for row, job in enumerate(jobs):
        if job.nodes > 1 and (job.gpus % job.nodes or not job.gpus):
            raise column.error(row, f"is the total, and {job.gpus} cannot be shared equally by {job.nodes} nodes.")
        if job.nodes == 1 and job.gpus > (most := max(largest[site] for site in job.sites)):
            raise column.error(
                row, f"no pool at {' or '.join(job.sites)} can hold {job.gpus} GPUs. The most for one job is {most}."
            )
        if (job.nodes > 1 or job.speeds or job.gpu_memory_gb or job.memory_gb) and (
            causes := why_nowhere(job, fleet.sites)
        ):
            raise column.error(row, f"no pool can hold the job. {causes}")
