"""One run of a pipeline: its stages in time, its critical path, the slack that is left, and its saving."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from graphlib import TopologicalSorter

from slackwater.batch.intake.advice import Saving
from slackwater.batch.jobs import JobRecord, JobState, Record
from slackwater.batch.ledger.capacity import held_until
from slackwater.batch.ledger.store import jobs
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.batch.pipelines import store
from slackwater.batch.pipelines.advance import is_advance
from slackwater.batch.receipts import store as receipts
from slackwater.planner.pipelines.graph import stage_of


class StageRow(Record):
    name: str
    job_id: str
    """Of its first shard."""
    state: str
    """That of its least advanced shard, or `booked` if that is booked in advance."""
    shards: int
    gpus: int
    sites: list[str]
    start: datetime | None
    end: datetime | None
    critical: bool = False
    """It is on the chain of stages that decides when the run ends."""


class PipelineView(Record):
    since: datetime
    deadline: datetime
    slack_seconds: float | None
    """The least time that any stage ends before its deadline. None while one has no reservation."""
    at_risk: bool
    saving_usd: float | None
    saving_kg: float | None
    """Against the same pipeline run at once: from receipts, and as expected for the jobs that have not ended."""
    is_over: bool
    stages: list[StageRow]


def pipeline_view(tx: LedgerTransaction, pipeline: str) -> PipelineView:
    latest = {
        (row.name, row.shard): row.job_id for row in sorted(store.shards_of(tx, pipeline), key=lambda r: r.advance)
    }
    entries = sorted(jobs.entries_with(tx, list(latest.values())), key=lambda entry: entry.request.owner.map_index)
    by_name: dict[str, list[JobRecord]] = {}
    for entry in entries:
        by_name.setdefault(stage_of(entry.remaining).name, []).append(entry)
    after = {name: [one for one in stage_of(own[0].remaining).after if one in by_name] for name, own in by_name.items()}
    rows = {name: _row(tx, name, by_name[name]) for name in TopologicalSorter(after).static_order()}
    chain = list(rows)
    while ends := [(end, name) for name in chain if (end := rows[name].end)]:
        name = max(ends)[1]
        rows[name], chain = rows[name].model_copy(update={"critical": True}), after[name]
    slacks = [
        row.end and (min(entry.request.job.deadline for entry in by_name[name]) - row.end).total_seconds()
        for name, row in rows.items()
    ]
    usd, kg = zip(*_savings(tx, entries), strict=True)
    return PipelineView(
        since=min(stage_of(entry.remaining).since for entry in entries),
        deadline=max(entry.request.job.deadline for entry in entries),
        slack_seconds=None if None in slacks else min(slack for slack in slacks if slack is not None),
        at_risk=any(entry.at_risk for entry in entries),
        saving_usd=None if None in usd else sum(usd),
        saving_kg=None if None in kg else sum(kg),
        is_over=not any(entry.state.is_open for entry in entries),
        stages=list(rows.values()),
    )


def _row(tx: LedgerTransaction, name: str, shards: Sequence[JobRecord]) -> StageRow:
    spans = [span for entry in shards for span in _spans(tx, entry)]
    states = {"booked" if is_advance(entry) else entry.state.value for entry in shards}
    order = (JobState.FAILED, JobState.VANISHED, JobState.RUNNING, JobState.WAITING, "booked", *JobState)
    unplaced = any(entry.state.is_open and not entry.placement for entry in shards)
    return StageRow(
        name=name,
        job_id=shards[0].id,
        state=next(state for state in order if state in states),
        shards=len(shards),
        gpus=sum(entry.remaining.gpus for entry in shards),
        sites=list(dict.fromkeys(site for site, _, _ in spans)),
        start=min((start for _, start, _ in spans), default=None),
        end=None if unplaced else max((end for _, _, end in spans), default=None),
    )


def _spans(tx: LedgerTransaction, entry: JobRecord) -> Iterable[tuple[str, datetime, datetime]]:
    yield from (
        (run.placement.site, run.started_at, run.ended_at) for run in entry.runs if run.started_at and run.ended_at
    )
    if at := entry.placement:
        yield at.site, at.start, held_until(entry, tx.config.fleet, tx.now, tx.risk) if entry.open_run else at.end


def _savings(tx: LedgerTransaction, entries: Sequence[JobRecord]) -> Iterable[tuple[float | None, float | None]]:
    placing = jobs.latest_decisions(tx, [entry.id for entry in entries if entry.state.is_open], jobs.PLACING)
    for entry in entries:
        if not entry.state.is_open:
            receipt = receipts.receipt_of(tx, entry.id)
            yield (receipt.saving_usd, receipt.saving_kg) if receipt else (None, None)
        elif made := placing.get(entry.id):
            saving = Saving.between(made.options.baseline, made.options.chosen)
            yield saving.usd, saving.carbon_kg
        else:
            yield None, None
