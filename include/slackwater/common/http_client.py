"""One blocking HTTP request, within a total time and a size. Concurrent requests use aiohttp."""

import math
import ssl
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from typing import NamedTuple

import requests
import urllib3

TIMEOUTS = (requests.Timeout, urllib3.exceptions.TimeoutError, TimeoutError)
FAILURES = (OSError, urllib3.exceptions.HTTPError)
"""The exceptions that `send` raises when no complete response arrives, timeouts included."""


class ReplyTooLargeError(Exception):
    """The body, after decompression, is over the limit."""


class HttpResponse(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class _Session(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> None:
        """Disable redirects: requests would read their bodies without limit, and send API keys to any host."""


def send(
    request: requests.Request, seconds: float, max_bytes: int, *, idle_seconds: float = math.inf, external: bool = False
) -> HttpResponse:
    """Send a request within `seconds` in total, without following redirects. `idle_seconds` is the socket timeout.

    An `external` request heeds the environment's proxies and `REQUESTS_CA_BUNDLE`. Any other goes direct, and trusts
    the system's certificate authorities.
    """
    deadline, outcome = time.monotonic() + seconds, Future[HttpResponse]()

    def exchange() -> None:
        try:
            with _session(external) as session:
                outcome.set_result(_exchange(session, request, min(idle_seconds, seconds), deadline, max_bytes))
        except Exception as error:
            outcome.set_exception(error)

    # A socket timeout restarts with each byte and does not cover DNS lookup, so a thread enforces the total.
    threading.Thread(target=exchange, daemon=True).start()
    return outcome.result(seconds)


def _session(external: bool) -> requests.Session:
    session = _Session()
    session.headers.update({"User-Agent": "slackwater", "Accept-Encoding": "gzip"})
    session.trust_env = external
    if external:
        session.auth = lambda prepared: prepared  # Or else ~/.netrc would replace our header.
    else:
        system = ssl.get_default_verify_paths()
        session.verify = system.cafile or system.capath or True
    return session


def _exchange(
    session: requests.Session, request: requests.Request, idle_seconds: float, deadline: float, max_bytes: int
) -> HttpResponse:
    prepared, body = session.prepare_request(request), bytearray()
    options = session.merge_environment_settings(prepared.url, {}, True, None, None)
    with session.send(prepared, timeout=idle_seconds, allow_redirects=False, **options) as reply:
        while chunk := reply.raw.read1(1 << 16, decode_content=True):
            body += chunk
            if len(body) > max_bytes:
                raise ReplyTooLargeError
            if time.monotonic() > deadline:
                raise TimeoutError
        return HttpResponse(reply.status_code, reply.headers, bytes(body))
