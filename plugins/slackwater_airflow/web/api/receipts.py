"""What each closed job cost and emitted, beside the same work done at once at home, and what that adds up to."""

from typing import Annotated, Literal

from fastapi import Depends, HTTPException, Query, Response

from slackwater.batch.receipts.store import receipt_of
from slackwater.reporting.store.paging import receipt_page
from slackwater.reporting.store.savings import Grouping, SavingsFilter, last_days
from slackwater.reporting.views.receipt_responses import ItemisedReceipt, ReceiptResponse, itemised, receipt_responses
from slackwater.reporting.views.savings import SavingsReport, csv_name, savings_csv, savings_report
from slackwater_airflow.web.api.conventions import Page, PageQueryDep, Period, csv_download, problems, routes
from slackwater_airflow.web.api.jobs import visible_job
from slackwater_airflow.web.guards import Reader
from slackwater_airflow.web.ledgers import OpenLedger

router = routes("receipts")


@router.get("/receipts")
def list_receipts(ledger: OpenLedger, search: PageQueryDep) -> Page[ReceiptResponse]:
    """The latest first. `since` and `until` go by when the job closed."""
    with ledger.reading() as tx:
        found, cursor = receipt_page(tx, search)
        return Page(items=receipt_responses(tx, found), next_cursor=cursor)


@router.get("/receipts/{job_id}", responses=problems(404))
def get_receipt(caller: Reader, ledger: OpenLedger, job_id: str) -> ItemisedReceipt:
    """With a line for each stretch in which no signal changed."""
    with ledger.reading() as tx:
        job = visible_job(tx, caller, job_id)
        if (receipt := receipt_of(tx, job_id)) is None:
            raise HTTPException(404, f"The job has no receipt. Its state is {job.state}.")
        return itemised(tx, receipt)


def _savings_filter(
    caller: Reader,
    ledger: OpenLedger,
    period: Period,
    days: Annotated[int | None, Query(ge=1, le=3660, description="The last UTC days, in place of `since`.")] = None,
    site: Annotated[str | None, Query(description="Where the job last ran.")] = None,
    dag_id: str | None = None,
    team: str | None = None,
) -> SavingsFilter:
    since, until = period
    if days and since:
        raise HTTPException(422, "Give days or since, not both.")
    return SavingsFilter(caller.scope, last_days(ledger.clock(), days) if days else since, until, site, dag_id, team)


SavingsFilterDep = Annotated[SavingsFilter, Depends(_savings_filter)]


@router.get("/savings")
def get_savings(ledger: OpenLedger, selection: SavingsFilterDep, by: Grouping = "month") -> SavingsReport:
    """The sums of the receipts that you may read, by when their jobs closed. With no period, all that are kept."""
    with ledger.reading() as tx:
        return savings_report(tx, selection, by)


@router.get("/savings.csv", response_class=Response, responses={200: {"content": {"text/csv": {}}}})
def export_savings(
    ledger: OpenLedger, selection: SavingsFilterDep, by: Grouping | Literal["job"] = "month"
) -> Response:
    """The same as CSV, or with `by=job` a row for each receipt."""
    with ledger.reading() as tx:
        return csv_download(savings_csv(tx, selection, by), csv_name(tx, selection, by))
