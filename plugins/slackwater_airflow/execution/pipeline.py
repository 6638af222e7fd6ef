"""Makes a task's job a stage of its DAG run's pipeline, if other shifted tasks come before or after it."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from airflow.sdk import Context

from slackwater.batch.jobs import Owner
from slackwater.batch.ledger import Ledger
from slackwater.batch.pipelines.history import shared_start, stage_histories
from slackwater.batch.pipelines.outline import Outline, complete, fits_deadline
from slackwater.batch.spec import is_relative
from slackwater.common.times import format_instant
from slackwater.errors import StoreUnavailableError
from slackwater.planner.model import Job, PlanningSnapshot, Stage
from slackwater.planner.planned_job import PoolIndex
from slackwater_airflow.execution.dag_reader import DagReader, nearest
from slackwater_airflow.operators.base import JobOperator


def as_stage(
    operator: JobOperator, context: Context, ledger: Ledger, job: Job, owner: Owner
) -> tuple[Job, Outline | None]:
    """The job with its stage, and the outline of its pipeline. With the store down, nothing is known from history."""
    if operator.get_dag() is None:
        return job, None
    fleet, policy = ledger.config.fleet, ledger.config.policy
    reader = DagReader(operator, context, fleet, policy)
    before = tuple(task.task_id for task in nearest(reader.task)[0])
    if not (before or reader.downstream):
        return job, None
    pipeline, spec, since = f"{owner.dag_id}/{owner.run_id}", operator.job_spec, None
    span = job.deadline - job.submitted if is_relative(spec.deadline) else None
    with suppress(StoreUnavailableError), ledger.reading() as tx:
        since = shared_start(tx, pipeline, [owner.task_id, *sorted(task.task_id for task in reader.downstream)], span)
    stage = Stage(pipeline, owner.task_id, since or job.submitted, before, waits=is_relative(spec.not_before))
    job = replace(job, deadline=stage.since + span) if span else job
    job, pools = replace(job, stage=stage), PoolIndex(PlanningSnapshot(job.submitted, fleet, policy, {}))
    outline = Outline(shards=_count_shards(context, owner), later=tuple(reader.later_stages(job, owner, True)))
    if stage.since == job.submitted and not fits_deadline(pools, job, outline):
        # One duration that the stages could never meet together was meant for each of them.
        outline = outline.model_copy(update={"later": tuple(reader.later_stages(job, owner, False))})
    history = {}
    with suppress(StoreUnavailableError), ledger.reading() as tx:
        history = stage_histories(tx, outline.later) if operator.learn else {}
    job, outline, notes = complete(pools, job, outline, history)
    if outline.later:
        names = ", ".join(one.request.owner.task_id for one in outline.later)
        operator.log.info("It must end by %s, to leave time for %s.", format_instant(job.latest_end), names)
    for note in notes:
        operator.log.info("%s", note)
    return job, outline


def _count_shards(context: Context, owner: Owner) -> int:
    if owner.map_index < 0:
        return 1
    ti: Any = context["ti"]
    return max(
        int(ti.get_ti_count(owner.dag_id, task_ids=[owner.task_id], run_ids=[owner.run_id])), owner.map_index + 1
    )
