"""Queries on the stages of pipelines."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Select, delete, func, insert, select

from slackwater.batch.jobs import JobRequest, JobState, Owner, Run
from slackwater.common.times import to_epoch
from slackwater.planner.model import Job, Stage
from slackwater.store import Transaction
from slackwater.store.database import upsert
from slackwater.store.schema import jobs, metadata, runs
from slackwater.store.schema.batch import stages
from slackwater.store.schema.billing import baseline_queue, usages

_s = stages.c
ADVANCE_IDS = select(_s.job_id).where(_s.advance)
_IDS_PER_QUERY = 500


class ShardRow(NamedTuple):
    job_id: str
    name: str
    shard: int
    advance: bool
    state: JobState


class StageInput(NamedTuple):
    """Where a job's input lay, as it ran and in the baseline."""

    site: str
    baseline_site: str
    lead_seconds: int = 0
    """How much earlier it would have been ready in the baseline."""


def shards_of(tx: Transaction, pipeline: str) -> list[ShardRow]:
    query = select(_s.job_id, _s.name, _s.shard, _s.advance, jobs.c.state).join_from(stages, jobs)
    rows = tx.execute(query.where(_s.pipeline == pipeline).order_by(jobs.c.submitted_at, _s.shard))
    return [ShardRow(job_id, name, shard, advance, JobState(state)) for job_id, name, shard, advance, state in rows]


def first_open(tx: Transaction, pipeline: str, name: str) -> str | None:
    """The id of a waiting or running job of a stage."""
    query = select(_s.job_id).join_from(stages, jobs).where(_s.pipeline == pipeline, _s.name == name)
    found: str | None = tx.scalar(query.where(jobs.c.state.in_([JobState.WAITING, JobState.RUNNING])).limit(1))
    return found


def save_shards(tx: Transaction, requests: Sequence[JobRequest], shards: int, gap_seconds: int | None = None) -> None:
    rows = [
        {"job_id": one.job.id, "pipeline": stage.pipeline, "name": stage.name, "advance": stage.advance}
        | {"shard": max(one.owner.map_index, 0), "shards": shards, "gap_seconds": gap_seconds}
        for one in requests
        if (stage := one.job.stage)
    ]
    upsert(tx, stages, rows)


def hold_back_receipts(tx: Transaction, ids: Sequence[str], since: datetime) -> None:
    """Keep later receipts provisional, since these stages may come before them in the baseline."""
    if ids:
        common = {"ready_at": to_epoch(since), "shifted": True, "stale": False, "final": False}
        tx.execute(insert(baseline_queue), [common | {"job_id": job_id} for job_id in ids])


def delete_jobs(tx: Transaction, ids: Sequence[str]) -> None:
    """Remove advance bookings without a trace: they never were jobs."""
    tables = reversed(metadata.sorted_tables)
    columns = [key.parent for table in tables for key in table.foreign_keys if key.references(jobs)]
    for first in range(0, len(ids), _IDS_PER_QUERY):
        for column in (*columns, jobs.c.id):
            tx.execute(delete(column.table).where(column.in_(ids[first : first + _IDS_PER_QUERY])))


def any_advance(tx: Transaction) -> bool:
    return tx.scalar(select(_s.job_id).where(_s.advance).limit(1)) is not None


def last_ends(tx: Transaction, pipeline: str | None = None) -> dict[tuple[str, str], datetime]:
    """By pipeline and stage, when a run last ended. By default, in the pipelines that have advance bookings."""
    chosen = _s.pipeline == pipeline if pipeline else _s.pipeline.in_(select(_s.pipeline).where(_s.advance).distinct())
    query = select(_s.pipeline, _s.name, func.max(runs.c.ended_at)).join_from(stages, runs, runs.c.job_id == _s.job_id)
    rows = tx.execute(query.where(chosen, runs.c.ended_at.is_not(None)).group_by(_s.pipeline, _s.name))
    return {(pipeline, name): end for pipeline, name, end in rows}


def output_sites(tx: Transaction, pipeline: str | None = None) -> dict[tuple[str, str], str]:
    """By pipeline and stage, where its first shard last succeeded. Pipelines are chosen as in `last_ends`."""
    chosen = _s.pipeline == pipeline if pipeline else _s.pipeline.in_(select(_s.pipeline).where(_s.advance).distinct())
    query = select(_s.pipeline, _s.name, runs.c.run).join_from(stages, runs, runs.c.job_id == _s.job_id)
    rows = tx.execute(query.where(chosen, _s.shard == 0, runs.c.outcome == "succeeded").order_by(runs.c.ended_at))
    return {(pipeline, name): Run.model_validate_json(text).placement.site for pipeline, name, text in rows}


def stage_input(tx: Transaction, job: Job) -> StageInput:
    """From the priced runs of the stages before a job. A job with none has its input at home."""
    if not (job.stage and job.stage.after):
        return StageInput(job.home, job.home)
    u, before = usages.c, _upstream(job.stage)
    latest = before.with_only_columns(u.schedule, func.max(u.ends_at)).group_by(u.schedule)
    ends = {row[0]: row[1] for row in tx.execute(latest)}
    first = before.where(_s.name == job.stage.after[0], _s.shard == 0, u.ends_at > u.starts_at).order_by(u.ends_at)
    sites = {row.schedule: row.site for row in tx.execute(first)}
    lead = ends["actual"] - ends["baseline"] if {"actual", "baseline"} <= ends.keys() else 0
    if job.not_before and not job.stage.waits:
        lead = to_epoch(job.earliest) - max(to_epoch(job.submitted) - lead, to_epoch(job.not_before))
    return StageInput(sites.get("actual", job.home), sites.get("baseline", job.home), lead)


def _upstream(stage: Stage) -> Select[Any, Any]:
    query = select(usages.c.schedule, usages.c.site).select_from(usages.join(stages, usages.c.job_id == _s.job_id))
    return query.where(_s.pipeline == stage.pipeline, _s.name.in_(stage.after))


def earlier_runs(tx: Transaction, owner: Owner, but: str, most: int) -> list[tuple[int, int | None]]:
    """For a task's latest pipelines other than `but`: its number of shards, and its gap in seconds."""
    query = select(func.max(_s.shards), func.min(_s.gap_seconds)).select_from(stages.join(jobs))
    query = query.where(jobs.c.dag_id == owner.dag_id, jobs.c.task_id == owner.task_id, ~_s.advance, _s.pipeline != but)
    latest = query.group_by(_s.pipeline).order_by(func.max(jobs.c.submitted_at).desc()).limit(most)
    return [(shards, gap) for shards, gap in tx.execute(latest)]
