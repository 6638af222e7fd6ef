"""Advance bookings: made by a pipeline's first task, taken over by each later one, and freed if that never comes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta

from slackwater.batch.jobs import JobRecord, JobRequest, JobState
from slackwater.batch.ledger import rollout
from slackwater.batch.ledger.store import jobs
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.batch.pipelines import store
from slackwater.batch.pipelines.outline import Outline, advance_id, shard_requests
from slackwater.planner.model import Job
from slackwater.planner.pipelines.graph import stage_of

NOT_BEGUN = "none"
FINISHED = frozenset(("success", "failed", "skipped", "upstream_failed", "removed", "absent"))
"""The states of a task instance that will not run, or run again."""


def is_advance(entry: JobRecord) -> bool:
    return bool(entry.remaining.stage and entry.remaining.stage.advance)


def join(tx: LedgerTransaction, request: JobRequest, job: Job, outline: Outline) -> tuple[Job, bool]:
    """Store a new job of a pipeline in place of its advance booking. The first of its stage books the rest anew.

    Returns the job, and whether its booking's window still serves, so that the pipeline need not be planned again.
    """
    stage, shard = stage_of(job), max(request.owner.map_index, 0)
    rows, booked = store.shards_of(tx, stage.pipeline), jobs.entry(tx, advance_id(stage.pipeline, stage.name, shard))
    begun = {row.shard: row.state for row in rows if row.name == stage.name and not row.advance}
    is_first = not begun or (booked is None and not any(state.is_open for state in begun.values()))
    unbooked = {one.request.owner.task_id for one in outline.later} - {row.name for row in rows if row.state.is_open}
    ends = [end for (_, name), end in store.last_ends(tx, stage.pipeline).items() if name in stage.after]
    site = store.output_sites(tx, stage.pipeline).get((stage.pipeline, stage.after[0])) if stage.after else None
    job = replace(job, data_at=job.data_at or site)
    keeps_window = False
    if booked:
        store.delete_jobs(tx, [booked.id])
        was = booked.remaining
        job = replace(job, at_once=job.at_once or was.at_once, baseline=was.baseline)
        if was.priority != booked.request.job.priority:  # An operator has changed it.
            job = replace(job, priority=was.priority)
        if keeps_window := not (is_first or unbooked) and was.deadline == job.deadline:
            job = replace(job, stage=replace(stage_of(was), advance=False, opens=None, waits=stage.waits))
    jobs.save_job(tx, request, job, JobState.WAITING)
    gap = max(round((request.job.submitted - max(ends)).total_seconds()), 0) if ends else None
    store.save_shards(tx, [request], outline.shards, gap)
    if is_first:
        template = request.model_copy(update={"job": replace(job, stage=replace(stage, gap=timedelta(0)))})
        _rebook(tx, template, outline.shards, True, {shard, *begun}, rows)
    for one in outline.later:
        name = one.request.owner.task_id
        if is_first or name in unbooked:  # Clearing one shard frees the bookings after it.
            running = {row.shard for row in rows if row.name == name and not row.advance and row.state.is_open}
            _rebook(tx, one.request, one.shards or 1, one.request.owner.map_index >= 0, running, rows)
    return job, keeps_window


def take_over(tx: LedgerTransaction, request: JobRequest) -> None:
    """Put a job that began while the store was down in the place of its advance booking, if it has a stage."""
    if stage := request.job.stage:
        store.delete_jobs(tx, [advance_id(stage.pipeline, stage.name, max(request.owner.map_index, 0))])
        store.save_shards(tx, [request], max(request.owner.map_index, 0) + 1)


def _rebook(
    tx: LedgerTransaction,
    template: JobRequest,
    shards: int,
    is_mapped: bool,
    but: Collection[int],
    rows: Sequence[store.ShardRow],
) -> None:
    """Make a stage's advance bookings match `template`. Those that stay keep their reservations for now."""
    stage = stage_of(template.job)
    wanted = [one for shard, one in enumerate(shard_requests(template, shards, is_mapped)) if shard not in but]
    ids, had = {one.job.id for one in wanted}, {row.job_id for row in rows if row.advance and row.name == stage.name}
    store.delete_jobs(tx, sorted(had - ids))
    kept = {entry.id: entry.remaining for entry in jobs.entries_with(tx, sorted(had & ids))}
    planned = []
    for one in wanted:
        was = kept.get(one.job.id, one.job)
        job = replace(one.job, baseline=was.baseline, at_once=was.at_once if one.job.id in kept else None)
        planned.append((one, rollout.in_group(tx.config.policy, one.owner, replace(job, priority=was.priority))))
    jobs.save_jobs(tx, planned, JobState.WAITING)
    store.save_shards(tx, wanted, shards)
    store.hold_back_receipts(tx, sorted(ids - had), stage.since)


def free_after(tx: LedgerTransaction, job: Job) -> None:
    """Free the advance bookings downstream of a job that has ended without success."""
    stage = stage_of(job)
    rows = [row for row in store.shards_of(tx, stage.pipeline) if row.advance]
    stages = [stage_of(one.remaining) for one in jobs.entries_with(tx, list({r.name: r.job_id for r in rows}.values()))]
    lost: set[str] = set()
    while more := {one.name for one in stages if not {stage.name, *lost}.isdisjoint(one.after)} - lost:
        lost |= more
    store.delete_jobs(tx, [row.job_id for row in rows if row.name in lost])


def leaked(
    entries: Sequence[JobRecord], states: Mapping[str, str], begun: Collection[str], is_running: bool
) -> list[str]:
    """Of one pipeline's open jobs, the advance bookings whose tasks will not come.

    `states` has the state of each booking's task instance, by job id. `begun` has the tasks of the run that have
    started or finished. A booking is kept while something leads to it, which after a clear nothing does.
    """
    advance = [entry for entry in entries if is_advance(entry)]
    coming = [entry for entry in advance if is_running and states[entry.id] not in FINISHED]
    alive = {*begun, *(stage_of(entry.remaining).name for entry in entries if not is_advance(entry))}
    alive |= {stage_of(entry.remaining).name for entry in coming if states[entry.id] != NOT_BEGUN}
    stages = {stage.name: stage for stage in map(stage_of, (entry.remaining for entry in coming))}
    while more := {name for name, stage in stages.items() if not alive.isdisjoint(stage.after)} - alive:
        alive |= more
    kept = {entry.id for entry in coming if stage_of(entry.remaining).name in alive}
    return [entry.id for entry in advance if entry.id not in kept]
