"""One HTTP call inside a cluster, within a total time and a size. It uses no proxy and follows no redirect."""

from base64 import b64encode
from collections.abc import Mapping

import requests

from slackwater.common.http_client import FAILURES, TIMEOUTS, ReplyTooLargeError, send
from slackwater.errors import SlackwaterError

MAX_REPLY_BYTES = 16_000_000


class CallError(SlackwaterError):
    """No whole reply came. The message is a phrase, and holds neither the address nor a header."""


def authorization(login: str | None, password: str | None) -> dict[str, str]:
    """The header for an Airflow connection's account. A password with no login is a bearer token."""
    if login:
        pair = f"{login}:{password or ''}"
        return {"Authorization": f"Basic {b64encode(pair.encode()).decode()}"}
    return {"Authorization": f"Bearer {password}"} if password else {}


def call(
    url: str, seconds: float, body: bytes | None = None, headers: Mapping[str, str] | None = None
) -> tuple[int, bytes]:
    """Send a GET, or a POST if there is a body. Returns the status and the content."""
    request = requests.Request("GET" if body is None else "POST", url, headers, data=body)
    try:
        reply = send(request, seconds, MAX_REPLY_BYTES)
    except ReplyTooLargeError:
        raise CallError(f"the reply is larger than {MAX_REPLY_BYTES:,} bytes") from None
    except TIMEOUTS:
        raise CallError(f"no reply within {seconds:g}s") from None
    except ValueError:
        raise CallError("the address or the key cannot be sent") from None
    except FAILURES as error:
        raise CallError(_system_cause(error) or "the reply broke off") from None
    return reply.status, reply.body


def _system_cause(error: BaseException | None) -> str | None:
    """The operating system's own words, such as "Connection refused". The libraries' messages hold the address."""
    if error is None:
        return None
    return getattr(error, "strerror", None) or _system_cause(error.__cause__ or error.__context__)
