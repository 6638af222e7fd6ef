"""What all the API's routes share: errors, idempotency keys, filters, paging and downloads."""

import re
import secrets
from collections.abc import Callable, Coroutine
from datetime import datetime
from typing import Annotated, Any, Generic, TypeVar, get_origin
from urllib.parse import quote

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request, Response
from fastapi.dependencies.utils import get_flat_dependant
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute

from slackwater.batch.intake.advice import ApiModel
from slackwater.batch.intake.allow_list import NotAllowedError
from slackwater.batch.intake.submitting import BacklogFullError
from slackwater.batch.spec import describe_errors
from slackwater.common.times import parse_instant
from slackwater.errors import ConflictError, suggest
from slackwater.reporting.store.job_filter import ApiJobState, JobFilter
from slackwater.reporting.store.paging import PageQuery
from slackwater_airflow.web.guards import Reader
from slackwater_airflow.web.limits import MAX_BODY_BYTES

RETRY_AFTER_SECONDS = 60
MAX_ROWS = 500
_SEARCH = "Words, each of which begins the job's id or is in its DAG, task, name, image, sender or team."
_Item = TypeVar("_Item")
_MEANINGS = {
    401: "Not logged in.",
    403: "The user's role, or the policy's allow-list, does not permit it.",
    404: "There is no such thing, or it is of a DAG that the user may not read.",
    409: "It cannot be done as things stand. Nothing was changed.",
    413: f"The body is over {MAX_BODY_BYTES // 1024} KiB.",
    422: "The request is wrong, or its Idempotency-Key was first used for another.",
    429: "The backlog is full. Try again after Retry-After.",
    503: "The store, the configuration or the DAG is not ready. Try again after Retry-After.",
}


class ErrorResponse(ApiModel):
    detail: str
    """The cause, in plain words."""


class Page(ApiModel, Generic[_Item]):
    items: list[_Item]
    next_cursor: str | None = None
    """Pass it as `cursor`, with the same filters, for the next page. Null on the last."""


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": ErrorResponse, "description": _MEANINGS[status]} for status in statuses}


class _Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def with_statuses(request: Request) -> Response:
            try:
                return await handle(request)
            except RequestValidationError as error:
                raise HTTPException(422, _causes(error)) from None
            except NotAllowedError as error:
                raise HTTPException(403, str(error)) from None
            except ConflictError as error:
                raise HTTPException(409, str(error)) from None
            except BacklogFullError as error:
                raise HTTPException(429, str(error), {"Retry-After": str(RETRY_AFTER_SECONDS)}) from None

        return with_statuses


def _causes(error: RequestValidationError) -> str:
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return f"The body is not JSON: {first['ctx']['error']}, at character {first['loc'][-1]}."
    if first["loc"] == ("body",) and not isinstance(first["input"], dict):
        return "The body must be a JSON object, sent with Content-Type: application/json."
    text = describe_errors([one | {"loc": one["loc"][1:]} for one in error.errors()])
    return text.encode(errors="replace").decode()


def routes(tag: str) -> APIRouter:
    return APIRouter(tags=[tag], route_class=_Route, generate_unique_id_function=lambda route: route.name)


_KEY = Header(
    min_length=1, max_length=255, description="A repeat with this key gets the first answer, and does no more."
)


async def _key(idempotency_key: Annotated[str | None, _KEY] = None) -> str:
    return idempotency_key or secrets.token_hex(16)


IdempotencyKey = Annotated[str, Depends(_key)]


def mark_repeat(response: Response, is_new: bool) -> None:
    if not is_new:
        response.headers["Idempotent-Replayed"] = "true"


async def known_parameters(request: Request) -> None:
    """Refuse a parameter that the route lacks, or takes only once. Ignoring it would answer another question."""
    known = get_flat_dependant(request.scope["route"].dependant).query_params
    takes_many = {one.alias: get_origin(one.field_info.annotation) is list for one in known}
    for name in request.query_params:
        if name not in takes_many:
            raise HTTPException(422, f"{name[:100]!r} is not a parameter of this route. {suggest(name, takes_many)}")
        if len(request.query_params.getlist(name)) > 1 and not takes_many[name]:
            raise HTTPException(422, f"{name} may be given only once.")


def _job_filter(
    caller: Reader,
    dag_id: str | None = None,
    task_id: str | None = None,
    team: str | None = None,
    sender: Annotated[str | None, Query(description="The user or queue that submitted it.")] = None,
    site: Annotated[str | None, Query(description="Where it is reserved, runs, or last ran.")] = None,
    search: Annotated[str, Query(max_length=200, description=_SEARCH)] = "",
    state: Annotated[list[ApiJobState], Query()] = [],  # noqa: B006
    at_risk: Annotated[bool, Query(description="Only open jobs that may miss their deadlines.")] = False,
    late: Annotated[bool, Query(description="Only jobs that succeeded after their deadlines.")] = False,
) -> JobFilter:
    return JobFilter(caller.scope, dag_id, task_id, team, sender, site, search, tuple(state), at_risk, late)


JobFilterDep = Annotated[JobFilter, Depends(_job_filter)]


def _period(
    since: Annotated[str | None, Query(description="A time with its zone. It counts.")] = None,
    until: Annotated[str | None, Query(description="A time with its zone. It does not count.")] = None,
) -> tuple[datetime | None, datetime | None]:
    return parse_instant(since, "since") if since else None, parse_instant(until, "until") if until else None


Period = Annotated[tuple[datetime | None, datetime | None], Depends(_period)]


def _search(
    wanted: JobFilterDep,
    period: Period,
    cursor: Annotated[str | None, Query(max_length=1000)] = None,
    limit: Annotated[int, Query(ge=1, le=MAX_ROWS)] = 100,
) -> PageQuery:
    return PageQuery(wanted, limit, cursor, *period)


PageQueryDep = Annotated[PageQuery, Depends(_search)]


def csv_download(text: str, name: str) -> Response:
    """`name` has no extension, and may hold any text."""
    file = quote(re.sub(r"[^\w.-]+", "_", name)) + ".csv"
    given = f"filename*=UTF-8''{file}" if "%" in file else f'filename="{file}"'
    return Response(text, media_type="text/csv", headers={"Content-Disposition": f"attachment; {given}"})
