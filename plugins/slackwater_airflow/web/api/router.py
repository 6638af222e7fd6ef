"""Joins the API's routes, and serves their OpenAPI document."""

from functools import cache
from typing import Any

from fastapi import APIRouter, Depends
from fastapi.openapi.utils import get_openapi

from slackwater_airflow.links import PREFIX, airflow_path
from slackwater_airflow.web import guards
from slackwater_airflow.web.api import decisions, endpoints, jobs, receipts, series, shifting
from slackwater_airflow.web.api.conventions import known_parameters, problems

router = APIRouter(
    prefix="/api/v1",
    dependencies=[Depends(guards.reader), Depends(known_parameters)],
    responses=problems(401, 403, 422, 503),
)
for part in (decisions, jobs, shifting, series, receipts, endpoints):
    router.include_router(part.router)


@router.get("/openapi.json", include_in_schema=False)
def read_openapi() -> dict[str, Any]:
    return _document() | {"servers": [{"url": f"{airflow_path()}{PREFIX}"}]}


@cache
def _document() -> dict[str, Any]:
    about = "Runs GPU work when and where it is cheapest and cleanest. Log in as for Airflow's own API."
    return get_openapi(title="Slackwater", version="1", description=about, routes=router.routes)
