"""The jobs file of a backtest: one job a row."""

import re
from datetime import timedelta
from pathlib import Path

import numpy as np

from slackwater.common.times import from_epoch
from slackwater.config import Fleet
from slackwater.config.fleet import MAX_GPUS
from slackwater.evaluation.backtest.columns import site_named, within
from slackwater.planner.model import MAX_HORIZON, Job
from slackwater.signals.tables.instants import ABSENT, Seconds, instants
from slackwater.signals.tables.reader import header_with, read_table
from slackwater.signals.tables.source import Source
from slackwater.signals.tables.table import Column, Table

REQUIRED = ("id", "submitted", "deadline", "duration_minutes", "gpus", "home")
OPTIONAL = ("sites", "data_gb", "interruptible", "startup_minutes", "priority", "team", "not_before", "actual_minutes")
MAX_DATA_GB = 1e9
MAX_PRIORITY = 1_000_000_000

_HORIZON_SECONDS = MAX_HORIZON.total_seconds()


def read_jobs(path: Path | str, fleet: Fleet) -> tuple[list[Job], dict[str, timedelta]]:
    """The jobs in the file's order and, apart from them, the real durations that it gives.

    A job that cannot be on time is kept, since a replay must count it.
    """
    expected = f"A jobs file starts with {','.join(REQUIRED)}."
    table = read_table(Source.read(path), [header_with(REQUIRED + OPTIONAL)], expected)
    table.refuse_misspelt(REQUIRED + OPTIONAL)
    for name in REQUIRED:
        table.column(name)
    submitted, deadline, not_before = _times(table)
    duration = _seconds(table.column("duration_minutes"))
    table.column("duration_minutes").refuse(duration == 0, "must be more than 0.")
    home = table.column("home").parse(lambda text: site_named(text, fleet))
    sites = table.optional("sites").parse(lambda text: _sites(text, fleet))
    fields = {
        "id": _ids(table.column("id")),
        "submitted": map(from_epoch, submitted),
        "deadline": map(from_epoch, deadline),
        "not_before": (None if seconds == ABSENT else from_epoch(seconds) for seconds in not_before),
        "duration": (timedelta(seconds=seconds) for seconds in duration.tolist()),
        "startup": (timedelta(seconds=seconds) for seconds in _seconds(table.optional("startup_minutes"), 0).tolist()),
        "gpus": _whole(table.column("gpus"), 0, MAX_GPUS),
        "home": home,
        "sites": (allowed or (own,) for allowed, own in zip(sites, home, strict=True)),
        "data_gb": within(table.optional("data_gb"), 0, MAX_DATA_GB, 0).tolist(),
        "interruptible": table.optional("interruptible").flags().tolist(),
        "priority": _whole(table.optional("priority"), -MAX_PRIORITY, MAX_PRIORITY, 0),
        "team": (team or None for team in table.optional("team").labels(required=False)),
    }
    jobs = [Job(**dict(zip(fields, values, strict=True))) for values in zip(*fields.values(), strict=True)]
    _refuse_unplaceable(jobs, table.column("gpus"), fleet)
    column = table.optional("actual_minutes")
    actual, blank = _seconds(column, 0), column.is_one_of([""])
    column.refuse((actual == 0) & ~blank, "must be more than 0. Leave it empty if the job took its duration.")
    return jobs, {job.id: timedelta(seconds=real) for job, real in zip(jobs, actual.tolist(), strict=True) if real}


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


def _whole(column: Column, low: int, high: int, default: int | None = None) -> list[int]:
    values = within(column, low, high, default)
    column.refuse(values % 1 != 0, "is not a whole number.")
    return [int(value) for value in values]


def _seconds(minutes: Column, default: int | None = None) -> Seconds:
    """Rounded up, but not for the last digit of a fraction such as 0.3333334."""
    return np.ceil(np.round(60 * within(minutes, 0, _HORIZON_SECONDS / 60, default), 3)).astype(np.int64)


def _sites(text: str, fleet: Fleet) -> tuple[str, ...]:
    return tuple(dict.fromkeys(site_named(name, fleet) for name in re.findall(r"[^\s,;|]+", text)))


def _refuse_unplaceable(jobs: list[Job], column: Column, fleet: Fleet) -> None:
    largest = {site.name: max(map(site.most_gpus, site.pools)) for site in fleet.sites}
    for row, job in enumerate(jobs):
        if job.gpus > (most := max(largest[site] for site in job.sites)):
            raise column.error(
                row, f"no pool at {' or '.join(job.sites)} can hold {job.gpus} GPUs. The most for one job is {most}."
            )
