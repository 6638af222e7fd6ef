"""What every call to a cluster shares: a time limit, and one kind of error."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kubernetes.client import ApiException
from urllib3.exceptions import HTTPError

from slackwater.errors import SlackwaterError

TIMEOUT = (5.0, 20.0)
"""Seconds to connect, and to read."""
NOT_JSON = "The cluster did not answer: the reply is not JSON. Is a proxy in the way?"


class ClusterError(SlackwaterError):
    """A cluster refused a call, or did not answer it (`status` None)."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_refusal(self) -> bool:
        """The call certainly had no effect, and would be refused again."""
        return self.status is not None and 400 <= self.status < 500 and self.status not in (408, 429)


@contextmanager
def cluster_errors() -> Iterator[None]:
    try:
        yield
    except ApiException as error:
        try:
            message = json.loads(error.body or "")["message"]
        except (ValueError, KeyError, TypeError):
            message = error.reason
        raise ClusterError(f"The cluster answered {error.status}: {message}", error.status or None) from None
    except (HTTPError, OSError) as error:
        raise ClusterError(f"The cluster did not answer: {getattr(error, 'reason', None) or error}") from None


def json_reply(call: Callable[..., Any], *arguments: str, **options: Any) -> dict[str, Any]:
    """Make one of the client's calls, with options that make it return the raw reply."""
    with cluster_errors():
        reply = call(*arguments, _request_timeout=TIMEOUT, **options)
        if reply.status >= 300:
            raise ApiException(http_resp=reply)
        content = reply.data
    try:
        answer: dict[str, Any] = json.loads(content)
    except ValueError:
        raise ClusterError(NOT_JSON) from None
    return answer


def pages(call: Callable[..., Any], **options: Any) -> Iterator[dict[str, Any]]:
    token = None
    while True:
        yield (page := json_reply(call, limit=500, _continue=token, **options))
        if not (token := page["metadata"].get("continue")):
            return


def list_all(call: Callable[..., Any], **filters: str) -> Iterator[dict[str, Any]]:
    """Page through a list as plain JSON, which is many times quicker than the client's models."""
    return (item for page in pages(call, _preload_content=False, **filters) for item in page["items"])
