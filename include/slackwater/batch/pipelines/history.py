"""What the store knows of a pipeline: this run's bookings, and each later task's earlier runs."""

from collections.abc import Sequence
from datetime import timedelta

from slackwater.batch.estimates import MAX_TO_LEARN_FROM, experience_of, high_quantile, learned
from slackwater.batch.ledger.store import jobs
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.batch.pipelines import store
from slackwater.batch.pipelines.outline import LaterStage, StageHistory
from slackwater.planner.model import Job
from slackwater.planner.pipelines.graph import stage_of


def booked_stage(tx: LedgerTransaction, pipeline: str, name: str) -> Job | None:
    """An open job of the stage, as it was first booked."""
    rows = (row for row in store.shards_of(tx, pipeline) if row.name == name and row.state.is_open)
    entry = jobs.entry(tx, row.job_id) if (row := next(rows, None)) else None
    return entry.request.job if entry else None


def stage_histories(tx: LedgerTransaction, later: Sequence[LaterStage]) -> dict[str, StageHistory]:
    """By task id. Each figure errs on the long side: the most shards, and a high quantile of the times."""
    fleet, found = tx.config.fleet, {}
    for request in (one.request for one in later):
        owner = request.owner
        successes = jobs.successes_of(tx, owner.dag_id, owner.task_id, MAX_TO_LEARN_FROM)
        runs = store.earlier_runs(tx, owner, stage_of(request.job).pipeline, MAX_TO_LEARN_FROM)
        gaps = [timedelta(seconds=gap) for _, gap in runs if gap is not None]
        took = [timedelta(seconds=went.real_seconds) for one in successes if (went := experience_of(one, fleet))]
        found[owner.task_id] = StageHistory(
            job=learned(request, successes, fleet, tx.config.policy, tx.risk),
            duration=high_quantile(took) if took else None,
            gpus=successes[-1].request.job.gpus if successes else None,
            shards=max((shards for shards, _ in runs), default=None),
            gap=high_quantile(gaps) if gaps else None,
        )
    return found
