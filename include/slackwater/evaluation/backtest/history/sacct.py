"""The output of Slurm's `sacct --parsable2`."""

import re
from collections.abc import Iterator

import numpy as np

from slackwater.evaluation.backtest.columns import whole
from slackwater.evaluation.backtest.history.runs import History, LeftOut, PastRun
from slackwater.signals.tables.instants import Seconds
from slackwater.signals.tables.table import CellError, Column, Table, show

JOB_ID = ("JobID", "JobIDRaw")
FIELDS = ("JobID", "Submit", "Eligible", "Start", "End", "Elapsed", "AllocTRES", "NNodes", "State")
COMMAND = f"sacct --parsable2 --format={','.join(FIELDS)}"

_ID = re.compile(r"\d+(?:_\d+|_\[[-\d,:%.]*\]?|\+\d+)?(?P<step>\.[\w+]+)?", re.ASCII)
_ELAPSED = re.compile(r"(?:(?:(\d{1,5})-)?(\d{1,4}):)?([0-5]?\d):([0-5]\d)(?:\.\d+)?", re.ASCII)
_TRES = re.compile(r"([\w/:.+-]+)=(\d{1,20}(?:\.\d+)?)([KMGTP]?)", re.ASCII | re.IGNORECASE)
_GRES_GPU = re.compile(r"(?:^|,)(?:gpu|7696487)(?::[^:,]+)?:(\d{1,6})(?=$|[,(])")
"""AllocGRES, which Slurm had until 20.11. The number is the id that it sometimes printed for "gpu"."""
_NOT_STARTED = ("PENDING", "PD", "REVOKED", "RV")
_NOT_ENDED = ("RUNNING", "R", "SUSPENDED", "S")


def read_sacct(history: History) -> list[PastRun]:
    """Each allocation that held GPUs and has ended, however it ended. An array's tasks are jobs of their own."""
    _require_fields(history.table)
    history.leave_out(history.table.column(*JOB_ID).parse(_is_step, bool), LeftOut.STEP)
    pending = history.table.optional("State").is_one_of(_NOT_STARTED)
    history.leave_out(pending | history.lacks("Start"), LeftOut.NEVER_RAN)
    running = history.table.optional("State").is_one_of(_NOT_ENDED)
    history.leave_out(running | history.lacks("End"), LeftOut.NOT_ENDED)
    if (elapsed := _elapsed(history.table)) is not None:
        history.leave_out(elapsed == 0, LeftOut.NEVER_RAN)
    shares = _resources(history.table).parse(lambda text: bool({"gres/shard", "gres/mps"} & _counts(text).keys()), bool)
    gpus = _gpus(history.table)
    shares &= gpus == 0
    history.leave_out(shares, LeftOut.SHARED_GPU)
    history.leave_out(gpus[~shares] == 0, LeftOut.NO_GPU)

    table = history.table
    if not len(table) and history.left_out[LeftOut.NO_GPU]:
        history.notes.append("Slurm records GPUs only if AccountingStorageTRES in slurm.conf lists gres/gpu.")
    start, elapsed = history.times("Start"), _elapsed(table)
    seconds = history.seconds_until(start, table.column("End")) if elapsed is None else elapsed
    ids = table.column(*JOB_ID).labels().tolist()
    runs = history.runs(ids, history.times("Eligible", "Submit"), start, seconds, gpus[gpus > 0], _nodes(table))
    distinct = list(_without_overlaps(runs))
    history.left_out[LeftOut.DUPLICATE] = len(runs) - len(distinct)
    return distinct


def _without_overlaps(runs: list[PastRun]) -> Iterator[PastRun]:
    """A job never runs twice at once. Such rows come from joined exports, or a spreadsheet that saved 7.0 as 7."""
    ends: dict[tuple[str, str], int] = {}
    for run in sorted(runs, key=lambda run: (run.start, -run.seconds)):
        if run.start >= ends.get((run.cluster, run.id), 0):
            ends[run.cluster, run.id] = run.start + run.seconds
            yield run


def _require_fields(table: Table) -> None:
    found = {
        "Submit": table.find("Submit", "Eligible"),
        "Elapsed": table.find("Elapsed", "ElapsedRaw") or (table.find("Start") and table.find("End")),
        "AllocTRES": table.find("AllocTRES", "AllocGRES", "ReqTRES"),
    }
    if missing := [name for name, column in found.items() if not column]:
        raise table.header_error(f"sacct's output lacks {' and '.join(missing)}. Export it with {COMMAND}.")


def _is_step(text: str) -> bool:
    if not (match := _ID.fullmatch(text)):
        raise CellError(f"{show(text)} is not the id of a job, such as 4711, 4711_3, 4711+1 or 4711.batch.")
    return bool(match["step"])


def _elapsed(table: Table) -> Seconds | None:
    """It is better than End less Start, since it leaves out suspensions and needs no time zone."""
    if column := table.find("ElapsedRaw"):
        return whole(column, 0, 1e10)
    if not (column := table.find("Elapsed")):
        return None
    # Slurm means minutes and seconds by 04:09, but a spreadsheet hours and minutes.
    unclear = any(text.count(":") == 1 for text in column.distinct())
    return None if unclear and table.find("Start") and table.find("End") else column.parse(_seconds, np.int64)


def _seconds(text: str) -> int:
    if not (match := _ELAPSED.fullmatch(text)):
        raise CellError(f"{show(text)} is not a length of time such as 04:30:00 or 2-04:30:00.")
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _resources(table: Table) -> Column:
    return table.find("AllocTRES") or table.optional("ReqTRES")


def _counts(text: str) -> dict[str, int]:
    """The counts in a list of trackable resources (TRES). Sizes of memory are not scaled, as nothing reads them."""
    items = [_TRES.fullmatch(item.strip()) for item in text.split(",")] if text else []
    if not all(items):
        raise CellError(f"{show(text)} is not a list of resources such as cpu=8,gres/gpu=2,node=1.")
    return {item[1].lower(): round(float(item[2]) * (1024 if item[3] == "K" else 1)) for item in items if item}


def _gpus(table: Table) -> Seconds:
    def in_tres(text: str) -> int:
        # gres/gpu is the total, and gres/gpu:TYPE repeats it. A site may record either or both.
        counts = _counts(text)
        typed = sum(count for name, count in counts.items() if name.startswith("gres/gpu:"))
        return _plausible(text, counts.get("gres/gpu", typed))

    in_gres = table.optional("AllocGRES").parse(lambda text: sum(map(int, _GRES_GPU.findall(text))), np.int64)
    return np.asarray(np.maximum(_resources(table).parse(in_tres, np.int64), in_gres))


def _nodes(table: Table) -> Seconds:
    if column := table.find("NNodes", "AllocNodes"):
        return whole(column.mapped(_without_prefix), 0, 1_000_000)
    return _resources(table).parse(lambda text: _plausible(text, _counts(text).get("node", 1)), np.int64)


def _without_prefix(count: str) -> str:
    """Older releases print 1024 as 1K."""
    return str(round(float(count[:-1]) * 1024)) if re.fullmatch(r"[0-9]{1,4}(\.[0-9]+)?K", count) else count


def _plausible(text: str, count: int) -> int:
    if count > 1_000_000:
        raise CellError(f"{show(text)} has more than 1,000,000 GPUs or nodes.")
    return count
