"""One query to Prometheus's HTTP API."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from slackwater.endpoints.calls import CallError, call
from slackwater.errors import SlackwaterError

MALFORMED = (ValueError, LookupError, TypeError, AttributeError)
"""What reading a reply raises, where that is not what the API describes."""


class MetricsError(SlackwaterError):
    """Prometheus gave no usable answer. The message holds no secret."""

    def __init__(self, cause: str = "its reply is not what its API describes") -> None:
        super().__init__(f"Prometheus could not be read: {cause.rstrip('.')}.")


def ask(url: str, query: str, seconds: float, at: int | None = None, headers: Mapping[str, str] | None = None) -> Any:
    """The query's `result`, at that time or else now."""
    body = urlencode({"query": query} | ({} if at is None else {"time": str(at)})).encode()
    form = {"Content-Type": "application/x-www-form-urlencoded", **(headers or {})}
    try:
        status, content = call(f"{url.rstrip('/')}/api/v1/query", seconds, body, form)
    except CallError as error:
        raise MetricsError(str(error)) from None
    try:
        reply = json.loads(content)
        if complaint := reply.get("error"):
            raise MetricsError(f"it refused a query: {str(complaint)[:240]}")
        if warnings := reply.get("warnings"):
            raise MetricsError(f"it warns that its reply may be partial: {str(warnings[0])[:240]}")
        return reply["data"]["result"]
    except MALFORMED:
        hint = "credentials" if status in (401, 403) else "address"
        raise MetricsError(f"it answered {status}, but not with samples. Check its {hint}") from None
