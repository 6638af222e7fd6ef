"""What `slackwater status --json` and `slackwater explain --json` print."""

from datetime import datetime

from slackwater.batch.intake.advice import ApiModel
from slackwater.batch.jobs import JobRecord, JobState
from slackwater.batch.ledger.store import jobs
from slackwater.batch.ledger.store.controls import Pause, paused
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.batch.receipts import store as receipts
from slackwater.batch.receipts.store import ReceiptTotals
from slackwater.reporting.store.jobs import last_planned_at
from slackwater.reporting.views.endpoints import EndpointRow, endpoints
from slackwater.reporting.views.feeds import FeedRow, SeriesRow, feed_rows, series_rows
from slackwater.reporting.views.job_responses import DecisionResponse, JobResponse, decision_responses, read_jobs
from slackwater.reporting.views.receipt_responses import ItemisedReceipt, ReceiptResponse, itemised, receipt_responses


class StatusReport(ApiModel):
    now: datetime
    store: str
    paused: bool
    pause: Pause | None
    running: int
    waiting: int
    at_risk: int
    last_planned_at: datetime | None
    policy_hash: str
    configuration_problem: str | None
    """Why the last good configuration is in use, if it is."""
    saved: ReceiptTotals
    jobs: list[JobResponse]
    receipts: list[ReceiptResponse]
    signals: list[SeriesRow]
    feeds: list[FeedRow]
    endpoints: list[EndpointRow]


class JobReport(ApiModel):
    job: JobResponse
    decisions: list[DecisionResponse]
    receipt: ItemisedReceipt | None


def open_jobs(tx: LedgerTransaction) -> list[JobRecord]:
    """Those at risk first, and then by their start."""
    entries = jobs.entries(tx, JobState.WAITING, JobState.RUNNING)
    return sorted(entries, key=lambda entry: (not entry.at_risk, entry.placement.start if entry.placement else tx.now))


def status_report(tx: LedgerTransaction, store: str, limit: int) -> StatusReport:
    entries, pause = open_jobs(tx), paused(tx)
    running = sum(entry.state is JobState.RUNNING for entry in entries)
    return StatusReport(
        now=tx.now,
        store=store,
        paused=pause is not None,
        pause=pause,
        running=running,
        waiting=len(entries) - running,
        at_risk=sum(entry.at_risk for entry in entries),
        last_planned_at=last_planned_at(tx),
        policy_hash=tx.config.policy_hash,
        configuration_problem=tx.config.problem,
        saved=receipts.totals(tx),
        jobs=read_jobs(tx, [entry.id for entry in entries[:limit]]),
        receipts=receipt_responses(tx, receipts.latest_receipts(tx, limit)),
        signals=series_rows(tx),
        feeds=feed_rows(tx),
        endpoints=endpoints(tx).endpoints,
    )


def job_report(tx: LedgerTransaction, job_id: str) -> JobReport:
    receipt = receipts.receipt_of(tx, job_id)
    (job,) = read_jobs(tx, [job_id])
    return JobReport(job=job, decisions=decision_responses(tx, job_id), receipt=receipt and itemised(tx, receipt))
