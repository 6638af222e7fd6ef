"""What all the API's routes share: errors, idempotency keys and paging."""

import secrets
from collections.abc import Callable, Coroutine
from typing import Annotated, Any, Generic, TypeVar

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute

from slackwater.batch.intake.advice import ApiModel
from slackwater.batch.intake.allow_list import NotAllowedError
from slackwater.batch.intake.submitting import BacklogFullError, ConflictError
from slackwater.batch.spec import describe_errors
from slackwater.common.times import parse_instant
from slackwater.reporting.store.paging import PageQuery
from slackwater_airflow.web.guards import Reader
from slackwater_airflow.web.limits import MAX_BODY_BYTES

RETRY_AFTER_SECONDS = 60
MAX_ROWS = 500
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


def _search(
    caller: Reader,
    dag_id: str | None = None,
    task_id: str | None = None,
    site: Annotated[str | None, Query(description="Where it is reserved, runs, or last ran.")] = None,
    since: Annotated[str | None, Query(description="A time with its zone. It counts.")] = None,
    until: Annotated[str | None, Query(description="A time with its zone. It does not count.")] = None,
    cursor: Annotated[str | None, Query(max_length=1000)] = None,
    limit: Annotated[int, Query(ge=1, le=MAX_ROWS)] = 100,
) -> PageQuery:
    times = {name: parse_instant(text, name) for name, text in {"since": since, "until": until}.items() if text}
    return PageQuery(caller.scope, limit, cursor, times.get("since"), times.get("until"), dag_id, task_id, site)


PageQueryDep = Annotated[PageQuery, Depends(_search)]
