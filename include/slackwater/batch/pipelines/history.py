"""What the store knows of a pipeline: this run's bookings, and each later task's earlier runs."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from slackwater.batch.estimates import MAX_TO_LEARN_FROM, experience_of, high_quantile, learned
from slackwater.batch.ledger.store import jobs
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.batch.pipelines import store
from slackwater.batch.pipelines.outline import LaterStage, StageHistory
from slackwater.planner.pipelines.graph import stage_of


def shared_start(tx: LedgerTransaction, pipeline: str, names: Iterable[str], span: timedelta | None) -> datetime | None:
    """When the pipeline was submitted, going by an open job of the first of these stages that has one.

    With `span`, only a job whose deadline is that long after the submission counts.
    """
    ids = filter(None, (store.first_open(tx, pipeline, name) for name in names))
    booked = (entry.request.job for job_id in ids if (entry := jobs.entry(tx, job_id)))
    return next((stage_of(job).since for job in booked if span in (None, job.deadline - stage_of(job).since)), None)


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
