"""The route that Prometheus scrapes. Airflow's tokens expire, so it also accepts a token for this route alone."""

import hmac
import logging
from typing import Annotated

from airflow.api_fastapi.core_api.security import bearer_scheme, get_user
from airflow.sdk import BaseHook
from airflow.sdk.exceptions import AirflowNotFoundException
from fastapi import APIRouter, Depends, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials

from slackwater.reporting.metrics.gauges import CONTENT_TYPE
from slackwater.reporting.metrics.scrape import scrape
from slackwater.reporting.scope import DagScope
from slackwater_airflow.web import guards
from slackwater_airflow.web.ledgers import OpenLedger

log = logging.getLogger(__name__)
CONN_ID = "slackwater_metrics"
MIN_TOKEN_LENGTH = 32
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(bearer_scheme)]


async def scraper(request: Request, bearer: Bearer) -> DagScope:
    """The scrape token sees every DAG's jobs. Any other caller needs Airflow's login, as on other routes."""
    if bearer is not None and await run_in_threadpool(_is_scrape_token, bearer.credentials):
        return DagScope()
    user = await get_user(request, bearer_credentials=bearer)
    return await run_in_threadpool(lambda: guards.reader(request, user).scope)


def _is_scrape_token(offered: str) -> bool:
    """The password may hold two tokens with a space between them, during a rotation."""
    try:
        tokens = (BaseHook.get_connection(CONN_ID).password or "").split()
    except AirflowNotFoundException:
        return False
    usable = [token for token in tokens if len(token) >= MIN_TOKEN_LENGTH]
    if len(usable) < len(tokens) or not tokens:
        log.warning("Connection %s: a token of fewer than %d characters does not count.", CONN_ID, MIN_TOKEN_LENGTH)
    return any(hmac.compare_digest(token.encode(), offered.encode()) for token in usable)


router = APIRouter(include_in_schema=False)


@router.get("/metrics")
def read_metrics(scope: Annotated[DagScope, Depends(scraper)], ledger: OpenLedger) -> Response:
    return Response(scrape(ledger, scope), media_type=CONTENT_TYPE)
