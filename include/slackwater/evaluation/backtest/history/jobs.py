"""Turn a history's runs into jobs for a fleet."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from operator import attrgetter

from slackwater.common.times import from_epoch
from slackwater.config import Fleet
from slackwater.errors import InputError
from slackwater.evaluation.backtest.history.runs import History, LeftOut, PastRun
from slackwater.planner.hardware import why_nowhere
from slackwater.planner.model import MAX_HORIZON, Job


def as_jobs(history: History, runs: Sequence[PastRun], fleet: Fleet, sites: Sequence[str]) -> list[Job]:
    """The jobs in order of submission, with the latest deadline that there can be. The first of `sites` is home."""
    names = [site.name for site in fleet.sites]
    shapes: dict[tuple[int, int, tuple[str, ...]], int | None] = {}
    jobs, lost_seconds, reshaped, homeless = [], 0, 0, 0
    for run in sorted(_numbered(history, runs), key=attrgetter("ready")):
        home = run.cluster if run.cluster in names else (sites or names)[0]
        submitted, duration = from_epoch(run.ready), timedelta(seconds=run.seconds)
        allowed = tuple(dict.fromkeys([home, *sites]))
        job = Job(run.id, submitted, submitted + MAX_HORIZON, duration, run.gpus, home, allowed)
        if (shape := (run.gpus, run.nodes, allowed)) not in shapes:
            shapes[shape] = _nodes(job, run.nodes, fleet)
        if duration > MAX_HORIZON or not (nodes := shapes[shape]):
            history.left_out[LeftOut.TOO_LONG if duration > MAX_HORIZON else LeftOut.TOO_LARGE] += 1
            lost_seconds += run.gpus * run.seconds
            continue
        jobs.append(job if nodes == 1 else replace(job, nodes=nodes))
        reshaped += nodes != run.nodes
        homeless += run.cluster != home
    if not jobs:
        raise InputError(" ".join([f"{history.table.file}: has no job to replay.", *_tally(history), *history.notes]))
    history.notes[:0] = _tally(history)
    if lost_seconds:
        share = lost_seconds / (lost_seconds + sum(job.gpus * job.duration.total_seconds() for job in jobs))
        history.notes.insert(1, f"The jobs that were too long or too large used {share:.1%} of the GPU-hours.")
    if reshaped:
        history.notes.append(f"{reshaped:,} of the jobs got another number of nodes, to fit a pool in equal parts.")
    if homeless and len(names) > 1 and not sites:
        history.notes.append(f"{homeless:,} of the jobs are taken to be at {names[0]}. Give --site for another site.")
    history.notes.append("Plans knew each job's real duration. With estimates, the saving may be lower.")
    return jobs


def _tally(history: History) -> list[str]:
    counts = [f"{count:,} {reason.value}" for reason in LeftOut if (count := history.left_out[reason])]
    total = f"{history.left_out.total():,} of the history's {history.rows:,} rows"
    return [f"Left out {total}: {', '.join(counts)}."] if counts else []


def _numbered(history: History, runs: Iterable[PastRun]) -> Iterator[PastRun]:
    """The runs that took any time. A job's later tries get ids such as 4711#2."""
    tries = Counter[str]()
    for run in sorted(runs, key=attrgetter("start")):
        if not run.seconds:
            history.left_out[LeftOut.NEVER_RAN] += 1
        else:
            tries[run.id] += 1
            yield run if tries[run.id] == 1 else run._replace(id=f"{run.id}#{tries[run.id]}")


def _nodes(job: Job, recorded: int, fleet: Fleet) -> int | None:
    """The fewest nodes, from the recorded number up, that share the job's GPUs equally and fit some pool."""
    counts = (count for count in range(min(max(recorded, 1), job.gpus), job.gpus + 1) if job.gpus % count == 0)
    return next((count for count in counts if not why_nowhere(replace(job, nodes=count), fleet.sites)), None)
