"""The jobs of a backtest, from Slackwater's own file of one job a row, or from a scheduler's history."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import timedelta, tzinfo
from functools import partial
from graphlib import CycleError, TopologicalSorter
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slackwater.batch.spec import TaskSpec
from slackwater.common.times import from_epoch
from slackwater.config import Fleet
from slackwater.errors import InputError
from slackwater.evaluation.backtest.columns import site_named, whole, within
from slackwater.evaluation.backtest.history import sacct, task_instances
from slackwater.evaluation.backtest.history.jobs import as_jobs
from slackwater.evaluation.backtest.history.runs import History
from slackwater.planner.hardware import why_nowhere
from slackwater.planner.model import MAX_HORIZON, Job
from slackwater.signals.tables.instants import ABSENT, Seconds, instants
from slackwater.signals.tables.reader import header_with, read_table
from slackwater.signals.tables.records import read_records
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
_KNOWN = (*REQUIRED, *OPTIONAL, *sacct.FIELDS, *sacct.JOB_ID, *task_instances.FIELDS)
_EXPECTED = (
    f"A jobs file starts with {','.join(REQUIRED)}. For a history, give Airflow's task instances as CSV or JSON, or "
    f"the output of {sacct.COMMAND}."
)


@dataclass(frozen=True)
class JobOptions:
    """What the user adds where the file is silent."""

    slacks: Sequence[timedelta] = ()
    zone: tzinfo | None = None
    sites: Sequence[str] = ()
    gpus: Sequence[task_instances.TaskGpus] = ()


class JobsFile(NamedTuple):
    jobs: list[Job]
    actual: dict[str, timedelta]
    """The real durations, where the file gives them."""
    after: dict[str, tuple[str, ...]]
    """By id, the jobs that a job waits for."""
    undated: frozenset[str] = frozenset()
    """The jobs that have no deadline. Until a slack is applied, they have the latest that there can be."""
    left_out: Mapping[str, int] = {}
    """By cause, the rows of a history that are not among the jobs."""
    notes: Sequence[str] = ()


def read_jobs(path: Path | str, fleet: Fleet, options: JobOptions | None = None) -> JobsFile:
    """The header shows which kind of file it is."""
    table, options = _table(SourceFile.read(path)), options or JobOptions()
    own = table.find("submitted", "duration_minutes") or not table.find("task_id", *sacct.JOB_ID)
    from_airflow = not own and table.find("task_id")
    if options.gpus and not from_airflow:
        raise InputError(f"{path}: states each job's GPUs. --gpus is for Airflow's task instances.")
    if own:
        return _read_own(table, fleet, options)
    if not options.slacks:
        raise InputError(f"{path}: a history has no deadlines. Say how long a job may wait, as in --slack 12h.")
    try:
        sites = [fleet.site(name).name for name in options.sites]
    except InputError as error:
        raise InputError(f"--site: {error}") from None
    history = History(table, options.zone)
    runs = task_instances.read_task_instances(history, options.gpus) if from_airflow else sacct.read_sacct(history)
    jobs = as_jobs(history, runs, fleet, sites)
    left_out = {reason.name.lower(): count for reason, count in history.left_out.items() if count}
    return JobsFile(jobs, {}, {}, frozenset(job.id for job in jobs), left_out, history.notes)


def _table(source: SourceFile) -> Table:
    return read_records(source)[1] if source.is_json else read_table(source, [header_with(_KNOWN)], _EXPECTED)


def _read_own(table: Table, fleet: Fleet, options: JobOptions) -> JobsFile:
    """The jobs in the file's order. One that cannot be on time is kept, since a replay must count it."""
    if options.sites:
        raise InputError(f"{table.file}: states each job's home. --site is for a history.")
    table.refuse_misspelt(REQUIRED + OPTIONAL)
    for name in REQUIRED:
        if name != "deadline":
            table.column(name)
    undated = _undated(table, options)
    submitted, deadline, not_before = _times(table, options.zone)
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
    ids = frozenset(job.id for job in compress(jobs, undated))
    return JobsFile(jobs, real, _after(table.optional("after"), jobs), ids)


def _undated(table: Table, options: JobOptions) -> NDArray[np.bool_]:
    undated = table.optional("deadline").is_one_of([""])
    if options.slacks and len(table) and not undated.any():
        raise InputError(f"{table.file}: every job has a deadline, so --slack has none to set. Remove the column.")
    if not options.slacks and not table.find("deadline"):
        raise table.header_error("the column 'deadline' is missing. Add it, or give --slack.")
    if not options.slacks and undated.any():
        raise table.column("deadline").error(int(undated.argmax()), "is empty. Fill it in, or give --slack.")
    return undated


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
        read = whole if field.annotation is int else within
        return list(read(column, low, high, None if name in REQUIRED else field.default).tolist())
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


def _times(table: Table, zone: tzinfo | None) -> tuple[Seconds, Seconds, Seconds]:
    submitted, column = instants(table.column("submitted"), zone=zone), table.optional("deadline")
    deadline = instants(column, required=False, zone=zone)
    deadline = np.where(deadline == ABSENT, submitted + int(_HORIZON_SECONDS), deadline)
    column.refuse(deadline <= submitted, "is not after the job was submitted.")
    column.refuse(
        deadline - submitted > _HORIZON_SECONDS, f"is more than {MAX_HORIZON.days} days after the job was submitted."
    )
    not_before = instants(table.optional("not_before"), required=False, zone=zone)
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
