"""One job in full: why here, why then, what else was weighed, and its receipt."""

from datetime import datetime

import numpy as np

from slackwater.batch.jobs import JobRecord, JobState, Record, RunOutcome
from slackwater.batch.ledger.store import jobs
from slackwater.batch.ledger.store.jobs import StoredDecision
from slackwater.batch.ledger.store.shadow import ShadowJob, shadow_of
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.batch.receipts import store as receipts
from slackwater.batch.receipts.records import Bill, Line, Receipt
from slackwater.batch.receipts.wording import basis
from slackwater.billing.rates import carbon_series, price_series
from slackwater.common.times import to_epoch
from slackwater.planner.model import Fallback, Obstacle, Option
from slackwater.planner.planned_job import run_time
from slackwater.reporting.scope import DagScope
from slackwater.reporting.store.job_list import JobRow, job_rows
from slackwater.reporting.views.expected import Allowances
from slackwater.reporting.views.pipeline import PipelineView, pipeline_view
from slackwater.reporting.views.timeline import open_holds
from slackwater.signals.store.series import is_generated

MAX_DECISIONS = 100
MAX_LINES = 200
MAX_RIVALS = 5
_CONTESTED = (Obstacle.CAPACITY, Obstacle.OTHER_JOBS)


class JobRequestView(Record):
    submitted: datetime
    not_before: datetime | None
    duration_seconds: float
    sites: tuple[str, ...]
    nodes: int
    data_gb: float
    interruptible: bool
    priority: int
    team: str | None


class RunRow(Record):
    number: int
    site: str
    pool: str
    started_at: datetime | None
    ended_at: datetime | None
    outcome: RunOutcome | None
    fallback: Fallback | None
    detail: str


class BillView(Record):
    cost_usd: float | None
    carbon_kg: float | None
    egress_usd: float
    migration_penalty_usd: float
    demand_usd: float
    lines: tuple[Line, ...]
    more_lines: int


class ReceiptView(Record):
    actual: BillView
    baseline: BillView
    basis: str


class Rivals(Record):
    """Who needs the room that a waiting job was not given."""

    jobs: list[JobRow]
    """The first few that hold it, of those that the reader may see."""
    more_jobs: int
    endpoints: list[str]
    expected_gpus: float
    """What the last round left there for jobs that are yet to be submitted."""


class JobExplanation(Record):
    job: JobRow
    asked: JobRequestView
    at_once: str | None
    """Why it runs as soon as possible and is not shifted, if so."""
    placing: StoredDecision | None
    """The last decision that gave or confirmed its reservation."""
    rivals: Rivals | None
    margin_seconds: int
    """Its risk margin, while it waits."""
    generated: bool
    """Whether a signal of its sites was generated, at the time of that decision."""
    decisions: list[StoredDecision]
    """The most recent decisions, newest first."""
    more_decisions: int
    shadow: ShadowJob | None
    """What shadow mode would have done with it."""
    runs: list[RunRow]
    receipt: ReceiptView | None
    pipeline: PipelineView | None


def explain_job(tx: LedgerTransaction, scope: DagScope, job_id: str) -> JobExplanation | None:
    """None for a job that is out of scope too, so that nobody learns that it exists."""
    entry = jobs.entry(tx, job_id)
    if entry is None or entry.request.owner.dag_id not in scope:
        return None
    job, made = entry.request.job, jobs.decisions_of(tx, job_id)[::-1]
    receipt = receipts.receipt_of(tx, job_id)
    placing = next((one for one in made if one.kind in jobs.PLACING), None)
    allowances = Allowances(tx) if entry.state is JobState.WAITING else None
    wanted = placing.options.passed_over if placing and placing.options.obstacle in _CONTESTED else None
    asked = {name: getattr(job, name) for name in JobRequestView.model_fields if hasattr(job, name)}
    return JobExplanation(
        job=job_rows(tx, [job_id])[0],
        asked=JobRequestView(
            **asked | {"priority": entry.remaining.priority}, duration_seconds=job.duration.total_seconds()
        ),
        at_once=entry.remaining.at_once,
        placing=placing,
        rivals=_rivals(tx, scope, entry, wanted, allowances) if allowances and wanted else None,
        margin_seconds=allowances.margins([job_id])[job_id] if allowances else 0,
        generated=placing is not None and _on_generated_signals(tx, job.sites, placing.made_at),
        decisions=made[:MAX_DECISIONS],
        more_decisions=max(len(made) - MAX_DECISIONS, 0),
        shadow=shadow_of(tx, job_id),
        runs=[RunRow(**dict(run), site=run.placement.site, pool=run.placement.pool) for run in entry.runs],
        receipt=_receipt(receipt) if receipt else None,
        pipeline=pipeline_view(tx, job.stage.pipeline) if job.stage else None,
    )


def _rivals(
    tx: LedgerTransaction, scope: DagScope, entry: JobRecord, wanted: Option, allowances: Allowances
) -> Rivals | None:
    if (found := tx.config.fleet.find(wanted.site, wanted.pool)) is None:
        return None
    end = wanted.start + run_time(entry.remaining, found[1].gpu)
    edges = [to_epoch(wanted.start), to_epoch(end)]
    holds = [
        hold
        for hold in open_holds(tx, found[0], wanted.start, end)
        if hold.pool == wanted.pool and hold.span.gpus and hold.span.start < edges[1] and edges[0] < hold.span.end
    ]
    others = {hold.job_id: hold.dag_id for hold in holds if hold.job_id and hold.dag_id and hold.job_id != entry.id}
    shown = [job_id for job_id, dag_id in others.items() if dag_id in scope][:MAX_RIVALS]
    return Rivals(
        jobs=job_rows(tx, shown),
        more_jobs=len(others) - len(shown),
        endpoints=sorted({hold.task_id for hold in holds if hold.kind == "endpoint"}),
        expected_gpus=float(np.nan_to_num(allowances.expected_gpus(wanted.site, [wanted.pool]).means(edges)[0])),
    )


def _on_generated_signals(tx: LedgerTransaction, sites: tuple[str, ...], at: datetime) -> bool:
    policy = tx.config.policy
    allowed = [site for site in tx.config.fleet.sites if site.name in sites]
    keys = [key for site in allowed for key in (price_series(site), carbon_series(site, policy)) if key]
    return any(is_generated(tx, key, at - policy.stale_after, at, at) for key in keys)


def _receipt(receipt: Receipt) -> ReceiptView:
    return ReceiptView(actual=_bill(receipt.actual), baseline=_bill(receipt.baseline), basis=basis(receipt))


def _bill(bill: Bill) -> BillView:
    lines = {"lines": bill.lines[:MAX_LINES], "more_lines": max(len(bill.lines) - MAX_LINES, 0)}
    return BillView(**dict(bill) | lines, cost_usd=bill.cost_usd, carbon_kg=bill.carbon_kg)
