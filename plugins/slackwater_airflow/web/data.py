"""What the page's scripts read beside the public API. These routes are internal, and change with the page."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Response

from slackwater.batch.intake.cancelling import why_not
from slackwater.batch.jobs import Owner
from slackwater.batch.ledger.statements import billed_months, statements
from slackwater.batch.ledger.store import jobs
from slackwater.batch.ledger.store.controls import Pause, paused
from slackwater.billing.export import statement_csv
from slackwater.config.tariffs import Currency
from slackwater.evaluation.review.store import latest_reviews
from slackwater.reporting.scope import DagScope
from slackwater.reporting.store.job_list import JobList, JobListFilter, list_jobs
from slackwater.reporting.store.jobs import job_of_task
from slackwater.reporting.store.savings import last_days
from slackwater.reporting.views.endpoints import EndpointsView, endpoints
from slackwater.reporting.views.feeds import FeedsView, feeds
from slackwater.reporting.views.job_detail import JobExplanation, explain_job
from slackwater.reporting.views.notices import Notice, notices, rollout_notice
from slackwater.reporting.views.overview import Overview, overview
from slackwater.reporting.views.savings import SavingsView, savings
from slackwater.reporting.views.sites import SiteView, sites_now
from slackwater.reporting.views.statements import StatementsView, month_statements
from slackwater.reporting.views.timeline import SiteTimeline, timeline
from slackwater_airflow.web import reviews
from slackwater_airflow.web.api.conventions import JobFilterDep, csv_download, known_parameters
from slackwater_airflow.web.api.receipts import SavingsFilterDep
from slackwater_airflow.web.guards import Reader
from slackwater_airflow.web.ledgers import OpenLedger
from slackwater_airflow.web.store import all_dag_ids

router = APIRouter(prefix="/data", include_in_schema=False)
_NO_JOB = "There is no such job. It may be older than the policy's retention, or of a DAG that you may not read."


@dataclass(frozen=True)
class PageStatus:
    now: datetime
    pause: Pause | None
    may_pause: bool
    notices: list[Notice]
    rollout: Notice | None
    currency: Currency


@dataclass(frozen=True)
class JobPage:
    why: JobExplanation
    has_dag: bool
    """Whether Airflow still knows the job's DAG."""
    can_cancel: bool
    """Whether the job is one that can be cancelled now, by whoever `may_change` it."""
    may_change: bool
    may_set_priority: bool


@router.get("/status")
def read_status(caller: Reader, ledger: OpenLedger) -> PageStatus:
    with ledger.reading() as tx:
        found = notices(tx, caller.scope)
        pause, currency = paused(tx), tx.config.fleet.currency
        return PageStatus(tx.now, pause, caller.may_operate(), found, rollout_notice(tx), currency)


@router.get("/overview")
def read_overview(caller: Reader, ledger: OpenLedger) -> Overview:
    with ledger.reading() as tx:
        return overview(tx, caller.scope)


@router.get("/sites")
def read_sites(ledger: OpenLedger) -> list[SiteView]:
    with ledger.reading() as tx:
        return sites_now(tx)


@router.get("/timeline")
def read_timeline(
    caller: Reader, ledger: OpenLedger, site: str, hours: Annotated[int, Query(ge=1, le=31 * 24)] = 48
) -> SiteTimeline:
    with ledger.reading() as tx:
        return timeline(tx, caller.scope, tx.config.fleet.site(site), timedelta(hours=hours))


@router.get("/jobs", dependencies=[Depends(known_parameters)])
def read_jobs(
    ledger: OpenLedger,
    wanted: JobFilterDep,
    shown: JobListFilter = "open",
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
    limit: Annotated[int, Query(ge=1, le=100)] = 25,
    days: Annotated[int | None, Query(ge=1, le=3660)] = None,
) -> JobList:
    with ledger.reading() as tx:
        return list_jobs(tx, wanted, shown, offset, limit, last_days(tx.now, days) if days else None)


@router.get("/job")
def read_job(caller: Reader, ledger: OpenLedger, id: str) -> JobPage:
    with ledger.reading() as tx:
        why, entry = explain_job(tx, caller.scope, id), jobs.entry(tx, id)
    if why is None or entry is None:
        raise HTTPException(404, _NO_JOB)
    dag_id, can_cancel = why.job.owner.dag_id, entry.state.is_open and not (entry.cancel_reason or why_not(entry))
    may_change = caller.may_change(dag_id)
    return JobPage(why, dag_id in all_dag_ids(), can_cancel, may_change, may_change and caller.may_operate())


@router.get("/task")
def read_task(caller: Reader, ledger: OpenLedger, task: Annotated[Owner, Query()]) -> JobPage:
    with ledger.reading() as tx:
        job_id = job_of_task(tx, task) if task.dag_id in caller.scope else None
    if job_id is None:
        raise HTTPException(404, "This task has no job. It gets one when it starts, and its log says if that failed.")
    return read_job(caller, ledger, job_id)


@router.get("/savings", dependencies=[Depends(known_parameters)])
def read_savings(ledger: OpenLedger, selection: SavingsFilterDep) -> SavingsView:
    with ledger.reading() as tx:
        return savings(tx, selection)


@router.get("/statements")
def read_statements(
    caller: Reader, ledger: OpenLedger, month: str | None = None, site: str | None = None
) -> StatementsView | None:
    """A bill has every DAG's jobs in it, so it is only for those who may read them all."""
    with ledger.reading() as tx:
        return month_statements(tx, month, site) if caller.scope == DagScope() else None


@router.get("/statements.csv")
def export_statements(caller: Reader, ledger: OpenLedger, month: str | None = None) -> Response:
    caller.require(caller.scope == DagScope(), "read every DAG, and a statement has them all")
    with ledger.reading() as tx:
        months = [one for one in billed_months(tx) if month in (None, one)]
        text = statement_csv(statements(tx, months), tx.config.fleet.currency)
    return csv_download(text, f"slackwater-statements-{month or f'to-{tx.now.date()}'}")


@router.get("/has-review")
def has_review(caller: Reader, ledger: OpenLedger) -> bool:
    with ledger.reading() as tx:
        return reviews.DAG_ID in caller.scope and bool(latest_reviews(tx, 1))


@router.get("/endpoints")
def read_endpoints(ledger: OpenLedger) -> EndpointsView:
    with ledger.reading() as tx:
        return endpoints(tx)


@router.get("/feeds")
def read_feeds(ledger: OpenLedger) -> FeedsView:
    with ledger.reading() as tx:
        return feeds(tx)
