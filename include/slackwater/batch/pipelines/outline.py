"""What a task can read from its DAG about the later stages, completed from earlier runs or else cautiously. Pure."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from slackwater.batch.jobs import JobRequest, Record
from slackwater.common.times import format_duration, parse_duration
from slackwater.planner.model import Job
from slackwater.planner.pipelines.graph import stage_of, with_critical_path
from slackwater.planner.planned_job import PoolIndex

MAX_ADVANCE = 10_000
"""The most shards that are booked in advance for one stage."""
KEPT_FOR_UNKNOWNS = 0.5
"""The share of a pipeline's slack that is set aside for what is not known yet."""
_SHORTEST = timedelta(minutes=1)


class LaterStage(Record):
    """A shifted task downstream, with one request that stands for each of its shards."""

    request: JobRequest
    shards: int | None = 1
    """None until it is known."""
    knows_duration: bool = True
    knows_gpus: bool = True
    knows_gap: bool = True
    """False if tasks of unknown length come before it."""


class Outline(Record):
    """What a task tells the ledger about its pipeline."""

    shards: int = 1
    """Of the task's own stage."""
    later: tuple[LaterStage, ...] = ()


class StageHistory(NamedTuple):
    """What earlier runs of a task have shown. A figure is None if they have shown nothing."""

    job: Job
    """With its learned duration and risk."""
    duration: timedelta | None = None
    gpus: int | None = None
    shards: int | None = None
    gap: timedelta | None = None


def advance_id(pipeline: str, name: str, shard: int) -> str:
    return "a" + hashlib.sha256(f"{pipeline}\n{name}\n{shard}".encode()).hexdigest()[:15]


def shard_requests(template: JobRequest, shards: int, is_mapped: bool) -> Iterator[JobRequest]:
    """An advance booking for each shard of a stage."""
    stage = replace(stage_of(template.job), advance=True)
    for shard in range(min(shards, MAX_ADVANCE)):
        job = replace(template.job, id=advance_id(stage.pipeline, stage.name, shard), stage=stage)
        owner = template.owner.model_copy(update={"map_index": shard if is_mapped else -1})
        yield JobRequest(job=job, owner=owner)


def complete(
    pools: PoolIndex, own: Job, outline: Outline, history: Mapping[str, StageHistory]
) -> tuple[Job, Outline, list[str]]:
    """The task's job with the time that later stages need, the outline with no unknowns, and a note on each guess."""
    later = [_with_history(one, history.get(one.request.owner.task_id)) for one in outline.later]
    unknown = {one.request.owner.task_id: found for one in later if (found := _unknowns(one))}
    notes = []
    if unknown:
        first, *_ = _on_critical_path(pools, own, outline.shards, later)
        slack = max(first.latest_end - first.earliest - first.duration, timedelta(0))
        allowance = parse_duration(slack * KEPT_FOR_UNKNOWNS / len(unknown))
        later = [_cautious(one, allowance) if one.request.owner.task_id in unknown else one for one in later]
        kept = format_duration(allowance)
        notes = [f"Nothing is known yet of {' or '.join(what)}, so {kept} is set aside." for what in unknown.values()]
    own, *jobs = _on_critical_path(pools, own, outline.shards, later)
    later = [_with_job(one, job, shards=one.shards or 1) for one, job in zip(later, jobs, strict=True)]
    return own, Outline(shards=outline.shards, later=tuple(later)), notes


def fits_deadline(pools: PoolIndex, own: Job, outline: Outline) -> bool:
    """Whether the stated durations leave the pipeline any chance of being on time."""
    first, *_ = _on_critical_path(pools, own, 1, [one.model_copy(update={"shards": 1}) for one in outline.later])
    return first.earliest + first.duration <= first.latest_end


def _unknowns(one: LaterStage) -> list[str]:
    name = one.request.owner.task_id
    told = {
        f"the duration of {name}": one.knows_duration,
        f"the number of shards of {name}": one.shards is not None,
        f"the time of the tasks before {name}": one.knows_gap,
    }
    return [what for what, known in told.items() if not known]


def _with_history(one: LaterStage, history: StageHistory | None) -> LaterStage:
    if history is None:
        return one
    job = history.job if one.knows_duration else replace(one.request.job, duration=history.duration or _SHORTEST)
    gpus = job.gpus if one.knows_gpus or history.gpus is None else history.gpus
    return _with_job(
        one,
        replace(job, gpus=gpus, stage=replace(stage_of(job), gap=stage_of(job).gap + (history.gap or timedelta(0)))),
        shards=history.shards if one.shards is None else one.shards,
        knows_duration=one.knows_duration or history.duration is not None,
        knows_gap=one.knows_gap or history.gap is not None,
    )


def _cautious(one: LaterStage, allowance: timedelta) -> LaterStage:
    job, stage = one.request.job, stage_of(one.request.job)
    if not one.knows_duration:
        return _with_job(one, replace(job, duration=max(allowance, _SHORTEST)))
    return _with_job(one, replace(job, stage=replace(stage, gap=stage.gap + allowance)))


def _with_job(one: LaterStage, job: Job, **more: object) -> LaterStage:
    return one.model_copy(update={"request": one.request.model_copy(update={"job": job}), **more})


def _on_critical_path(pools: PoolIndex, own: Job, shards: int, later: Sequence[LaterStage]) -> list[Job]:
    """The task's job, and then that of each later stage, with their `ready` and `tail`."""
    stages = [(own, shards), *((one.request.job, one.shards or 1) for one in later)]
    found = with_critical_path(pools, [job for job, count in stages for _ in range(min(count, MAX_ADVANCE))])
    by_id = {job.id: job for job in found}
    return [by_id[job.id] for job, _ in stages]
