"""The weekly reviews, for whoever may read their DAG, and so its logs. `latest` stands for the newest one's id."""

import json
from dataclasses import dataclass
from datetime import datetime

from fastapi import APIRouter, Depends, HTTPException, Response
from fastapi.responses import HTMLResponse, PlainTextResponse

from slackwater.batch.ledger import Ledger
from slackwater.evaluation.review.store import StoredReview, find_review, latest_reviews, report_of
from slackwater_airflow.web.guards import Reader
from slackwater_airflow.web.ledgers import OpenLedger

DAG_ID = "slackwater_weekly_review"
_NO_SCRIPTS = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'self'; sandbox"


def _may_read(caller: Reader) -> None:
    caller.require(DAG_ID in caller.scope, f"read the DAG {DAG_ID}")


router = APIRouter(prefix="/reviews", include_in_schema=False, dependencies=[Depends(_may_read)])


@dataclass(frozen=True)
class ReviewListItem:
    id: str
    made_at: datetime
    verdict: str
    proposes: bool
    outcome: str | None


@router.get("")
def list_reviews(ledger: OpenLedger) -> list[ReviewListItem]:
    with ledger.store.read() as tx:
        found = latest_reviews(tx)
    return [ReviewListItem(one.id, one.made_at, one.verdict, one.proposal is not None, one.outcome) for one in found]


@router.get("/{review_id}")
def read_report(ledger: OpenLedger, review_id: str) -> Response:
    found = _find(ledger, review_id)
    with ledger.store.read() as tx:
        return HTMLResponse(report_of(tx, found.id), headers={"Content-Security-Policy": _NO_SCRIPTS})


@router.get("/{review_id}/policy.diff")
def read_diff(ledger: OpenLedger, review_id: str) -> Response:
    if not (diff := json.loads(_find(ledger, review_id).proposal or "{}").get("diff")):
        raise HTTPException(404, "That review has no diff.")
    return PlainTextResponse(diff)


def _find(ledger: Ledger, review_id: str) -> StoredReview:
    with ledger.store.read() as tx:
        found = latest_reviews(tx, 1) if review_id == "latest" else [find_review(tx, review_id)]
    if not (found and found[0]):
        raise HTTPException(404, f"There is no such review. The DAG {DAG_ID} makes one each Monday.")
    return found[0]
