"""An export of Airflow's task instances: rows of its database, or a reply of its REST API."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple, Self

import numpy as np

from slackwater.errors import InputError, suggest
from slackwater.evaluation.backtest.columns import whole, within
from slackwater.evaluation.backtest.history.runs import NOTHING, History, LeftOut, PastRun
from slackwater.signals.tables.instants import Seconds
from slackwater.signals.tables.table import Column, Table

FIELDS = ("dag_id", "task_id", "run_id", "map_index", "queued_dttm", "start_date", "end_date", "duration", "state")

_READY = ("scheduled_dttm", "scheduled_when", "queued_dttm", "queued_when")
_NOT_STARTED = (*NOTHING, "scheduled", "queued", "skipped", "upstream_failed", "removed")
_NOT_ENDED = ("running", "deferred", "restarting", "up_for_reschedule", "awaiting_input")
_POD_GPUS = re.compile(r"""\w\.\w+/(?:gpu|mig-[\w.]+)\\?["']: ?\\?["']?(\d{1,6})\b""")
"""A pod's request for GPUs, such as "nvidia.com/gpu": "2", in JSON or as Python prints it."""
_UNKNOWN = -1


class TaskGpus(NamedTuple):
    """One --gpus option."""

    pattern: str
    """Empty for the tasks about which nothing else is known."""
    gpus: int

    @classmethod
    def parse(cls, text: str) -> Self:
        pattern, _, count = (part.strip() for part in text.rpartition("="))
        if not re.fullmatch(r"[0-9]{1,6}", count):
            raise InputError(f"--gpus: write it like 2, train=8 or 'nightly.embed_*=4', not {text!r}.")
        return cls(pattern, int(count))

    def matches(self, dag: str, task: str) -> bool:
        return fnmatchcase(task, self.pattern) or fnmatchcase(f"{dag}.{task}", self.pattern)


def read_task_instances(history: History, options: Sequence[TaskGpus]) -> list[PastRun]:
    """Each try that held GPUs and has ended, however it ended."""
    for names in (("dag_id",), ("task_id",), ("start_date",), ("end_date", "duration")):
        history.table.column(*names)
    if (total := history.table.find("total_entries")) and (count := whole(total, 0, 1e12, 0).max()) > history.rows:
        history.notes.append(f"The file has only {history.rows:,} of the {count:,} task instances that the API found.")
    gpus = _gpus(history, options)
    for reason, states, time in (
        (LeftOut.NEVER_RAN, _NOT_STARTED, "start_date"),
        (LeftOut.NOT_ENDED, _NOT_ENDED, "end_date" if history.table.find("end_date") else "duration"),
    ):
        rows = history.lacks(time) | (state.is_one_of(states) if (state := history.table.find("state")) else False)
        history.leave_out(rows, reason)
        gpus = gpus[~rows]
    history.leave_out(gpus == 0, LeftOut.NO_GPU)

    table, gpus, start = history.table, gpus[gpus > 0], history.times("start_date")
    if end := table.find("end_date"):
        seconds = history.seconds_until(start, end)
    else:
        seconds = within(table.column("duration"), 0, 1e10).round().astype(np.int64)
    nodes = whole(table.optional("nodes"), 1, 10_000, 1)
    ids = _ids(table)
    runs = history.runs(ids, history.times(*_READY), start, seconds, gpus, nodes)
    # Without map_index, a mapped task's shards have one id and differ only in their times, perhaps by microseconds.
    times = (column.labels() for column in (table.column("start_date"), table.column("end_date", "duration")))
    distinct = dict(zip(zip(ids, *times, strict=True), runs, strict=True))
    history.left_out[LeftOut.DUPLICATE] = len(runs) - len(distinct)
    return list(distinct.values())


def _ids(table: Table) -> list[str]:
    run = table.column("run_id", "dag_run_id", "logical_date", "execution_date", "start_date")
    indexes = whole(table.optional("map_index"), -1, 1e9, -1).tolist()
    rows = zip(_tasks(table), run.labels(required=False), indexes, strict=True)
    return [f"{dag}/{task}/{name}" + (f"/{index}" if index >= 0 else "") for (dag, task), name, index in rows]


def _tasks(table: Table) -> list[tuple[str, str]]:
    return list(zip(table.column("dag_id").labels(), table.column("task_id").labels(), strict=True))


def _gpus(history: History, options: Sequence[TaskGpus]) -> Seconds:
    """From the last option that names the task, or else from the export, or else from an option that names none."""
    tasks, stated = _tasks(history.table), _stated_gpus(history.table).tolist()
    # Airflow keeps the rendered fields of a task's latest runs only, so those stand for its other runs.
    of_task = {task: gpus for task, gpus in zip(tasks, stated, strict=True) if gpus != _UNKNOWN}
    named, distinct = dict[tuple[str, str], int](), set(tasks)
    for option in (option for option in options if option.pattern):
        if not (matched := [task for task in distinct if option.matches(*task)]):
            hint = suggest(option.pattern, (".".join(task) if "." in option.pattern else task[1] for task in distinct))
            raise InputError(f"--gpus: no task in {history.table.file} matches {option.pattern!r}. {hint}")
        named |= dict.fromkeys(matched, option.gpus)
    other = next((option.gpus for option in reversed(options) if not option.pattern), 0)
    if not (options or of_task):
        other = 1
        history.notes.append("The export names no GPUs, so every task is taken to use one. Give --gpus TASK=N.")
    own = (of_task.get(task, other) if gpus == _UNKNOWN else gpus for task, gpus in zip(tasks, stated, strict=True))
    return np.array([named.get(task, gpus) for task, gpus in zip(tasks, own, strict=True)], np.int64)


def _stated_gpus(table: Table) -> Seconds:
    """From the column `gpus`, or else from the pod that the DAG asked for."""

    def of_pod(text: str) -> int:
        return max(map(int, _POD_GPUS.findall(text)), default=_UNKNOWN)

    gpus = np.maximum(
        *(table.optional(name).parse(of_pod, np.int64) for name in ("rendered_fields", "executor_config"))
    )
    if column := table.find("gpus"):
        filled = ~column.is_one_of(NOTHING)
        gpus[filled] = whole(Column(table.where(filled), column.index), 0, 1_000_000)
    return np.asarray(gpus)
