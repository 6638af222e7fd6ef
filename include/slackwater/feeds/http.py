"""The feeds' HTTP client, with retries, a deadline, a size limit and the service's rate limit."""

import json
import random
import re
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urljoin, urlsplit
from xml.etree.ElementTree import Element, ParseError

import requests
from defusedxml import ElementTree

from slackwater.common.http_client import FAILURES, TIMEOUTS, ReplyTooLargeError, send
from slackwater.errors import SlackwaterError
from slackwater.feeds.secrets import guard_loggers, hide, scrub
from slackwater.store.rate_limits import RateLimiter

MAX_REPLY_BYTES = 32_000_000
"""The largest response body, after decompression."""
MAX_REQUESTS = 200
"""The most requests in one fetch, which ends endless pagination."""
REQUEST_SECONDS = 30
LONGEST_HOLD_SECONDS = 3600


class FeedError(SlackwaterError):
    """A source failed. The message holds no secret."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(scrub(message))
        self.status = status

    @property
    def denied(self) -> bool:
        return self.status in (401, 403)


@dataclass(frozen=True)
class Service:
    """An external API's name, rate limit and error hints."""

    name: str
    gap_seconds: float = 1
    """The least time between two requests, over all feeds that share a connection."""
    ban_seconds: float = 10
    """How long to back off after a 429 that has no Retry-After."""
    hints: Mapping[int, str] = field(default_factory=dict)
    """The likely cause of each status."""
    throttles_with: int = 429
    """Another status that may only mean "too fast", and is tried once more."""


@dataclass(frozen=True)
class Clock:
    now: Callable[[], float] = time.time
    sleep: Callable[[float], None] = time.sleep


@dataclass(frozen=True)
class FeedResponse:
    service: str
    status: int
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)

    def json(self, *keys: str) -> Any:
        """The parsed body, which must be an object with these keys if any are given."""
        try:
            found = json.loads(self.body)
        except (ValueError, RecursionError):
            raise self.unexpected("JSON") from None
        fields = found if isinstance(found, dict) else {}
        if any(fields.get(key) for key in ("error", "errors", "Error")) or any(key not in fields for key in keys):
            raise self.unexpected("data")
        return found

    def token(self, key: str) -> str:
        """The token in a login response. Errors never quote the response, which may hold other tokens."""
        with suppress(FeedError):
            if isinstance(value := self.json(key)[key], str) and value:
                return value
        raise FeedError(f"{self.service} answered the login without a token. Check the connection's credentials.")

    def xml(self) -> Element:
        """The root, with namespaces taken off every tag."""
        try:
            root: Element = ElementTree.fromstring(self.body, forbid_dtd=True)
        except (ParseError, ValueError, LookupError):
            raise self.unexpected("XML") from None
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
        return root

    def unexpected(self, wanted: str) -> FeedError:
        return FeedError(f"{self.service} answered {self.status}, but not with {wanted}: {self.excerpt()}")

    def excerpt(self) -> str:
        text = re.sub(r"<[^<>]*>", " ", scrub(self.body[:20_000].decode(errors="replace")))
        return "".join(filter(str.isprintable, " ".join(text.split())))[:240] or "(an empty reply)"


class Token:
    """A bearer token that is fetched on first use, and again when it is old or refused."""

    def __init__(self, login: Callable[[], str], lasts_seconds: float) -> None:
        self._login, self._lasts, self._value, self._until = login, lasts_seconds, "", 0.0

    def header(self, now: float) -> dict[str, str]:
        if now >= self._until:
            self._value, self._until = self._login(), now + self._lasts
            hide(self._value)
        return {"Authorization": f"Bearer {self._value}"}

    def expire(self) -> None:
        self._until = 0


class _NoResponseError(FeedError):
    """No reply came."""


@dataclass
class FeedHttpClient:
    """Sends the requests of one fetch."""

    service: Service
    deadline: float
    rate_limiter: RateLimiter
    clock: Clock = field(default_factory=Clock)
    account: str = ""
    sent: int = 0

    def to(self, service: Service, within_seconds: float) -> "FeedHttpClient":
        """A client for another service that needs no key, limited to `within_seconds` of the remaining time."""
        deadline = min(self.deadline, self.clock.now() + within_seconds)
        return replace(self, service=service, account="", deadline=deadline)

    def get(self, url: str, params: Mapping[str, Any] | None = None, **options: Any) -> FeedResponse:
        return self.request("GET", url, params, **options)

    def request(
        self,
        method: str,
        url: str,
        params: Mapping[str, Any] | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        data: Mapping[str, str] | bytes | None = None,
        token: Token | None = None,
        accept: Collection[int] = (),
        attempts: int = 4,
    ) -> FeedResponse:
        """A response with status 200 or one in `accept`. Transient failures are retried until the deadline."""
        retried_denial = False
        for attempt in range(attempts):
            sent = dict(headers or {}) | (token.header(self.clock.now()) if token else {})
            pause = 2**attempt * random.uniform(1, 1.5)
            try:
                reply = self._follow(requests.Request(method, url, sent, params=params, data=data))
            except _NoResponseError as unreached:
                error: FeedError = unreached
            else:
                if reply.status == 200 or reply.status in accept:
                    return reply
                error = self.refusal(reply)
                if reply.status == 429 or reply.status >= 500:
                    pause = max(pause, self._back_off(reply))
                elif retried_denial or not (
                    reply.status == self.service.throttles_with or (token and reply.status == 401)
                ):
                    raise error
                else:
                    retried_denial = True
                    if token:
                        token.expire()
            if attempt == attempts - 1 or pause >= self._left():
                break
            self.clock.sleep(pause)
        raise error

    def refusal(self, reply: FeedResponse) -> FeedError:
        usual = {401: "Check the connection's credentials.", 403: "The account may not cover this request."}
        usual |= {429: "That is its rate limit. Fetch less often, or from fewer feeds."}
        hint = {**usual, **self.service.hints}.get(reply.status, "")
        return FeedError(f"{self.service.name} answered {reply.status}: {reply.excerpt()} {hint}".strip(), reply.status)

    def _left(self) -> float:
        return self.deadline - self.clock.now()

    @property
    def _rate_limit_key(self) -> str:
        return f"{self.service.name} {self.account}".strip()

    def _back_off(self, reply: FeedResponse) -> float:
        """Apply Retry-After to every feed of this account, in later runs too. Returns the seconds to wait."""
        now, asked = self.clock.now(), reply.headers.get("Retry-After", "").strip()
        try:
            seconds = float(asked) if asked.isdecimal() else parsedate_to_datetime(asked).timestamp() - now
        except (ValueError, OverflowError):
            seconds = self.service.ban_seconds if reply.status == 429 else 0
        if (seconds := min(seconds, LONGEST_HOLD_SECONDS)) > 0:
            self.rate_limiter.block_until(self._rate_limit_key, now + seconds)
        return seconds

    def _follow(self, request: requests.Request) -> FeedResponse:
        for _ in range(4):
            reply = self._send(request)
            if request.method != "GET" or reply.status not in (301, 302, 303, 307, 308):
                break
            target = urljoin(request.url, reply.headers.get("Location", ""))
            if not same_origin(target, request.url):
                raise FeedError(
                    f"{self.service.name} redirects to another host, which is not followed. Check base_url."
                )
            request = requests.Request("GET", target, request.headers)
        return reply

    def _wait_for_rate_limit(self) -> None:
        name, left = self.service.name, self._left()
        self.sent += 1
        if self.sent > MAX_REQUESTS:
            raise FeedError(f"{name} needs more than the limit of {MAX_REQUESTS} requests for one fetch.")
        if left <= 0:
            raise FeedError(f"{name} did not answer within the feed's timeout.")
        wait = self.rate_limiter.acquire(self._rate_limit_key, self.clock.now(), self.service.gap_seconds, left)
        if wait > left:
            raise FeedError(f"{name}'s rate limit allows no request for {wait:.0f}s, which is past the timeout.", 429)
        self.clock.sleep(wait)

    def _send(self, request: requests.Request) -> FeedResponse:
        self._wait_for_rate_limit()
        guard_loggers()
        name, seconds = self.service.name, max(self._left(), 0.01)
        where = f"{name} at {urlsplit(request.url).hostname}"
        try:
            return FeedResponse(
                name, *send(request, seconds, MAX_REPLY_BYTES, idle_seconds=REQUEST_SECONDS, external=True)
            )
        except ReplyTooLargeError:
            raise FeedError(f"{name}'s reply is larger than the limit of {MAX_REPLY_BYTES:,} bytes.") from None
        except TIMEOUTS:
            raise _NoResponseError(f"{where} did not answer within the feed's timeout.") from None
        except requests.exceptions.SSLError:
            raise FeedError(f"{where}: TLS failed. For a private authority, set REQUESTS_CA_BUNDLE.") from None
        except (requests.exceptions.InvalidHeader, UnicodeEncodeError):
            raise FeedError(f"{where}: the key holds a character that cannot be sent. Enter it again.") from None
        except FAILURES as error:
            cause = type(error).__name__
            raise _NoResponseError(f"{where} could not be reached, or broke off its reply ({cause}).") from None


def same_origin(one: str, other: str) -> bool:
    urls = (urlsplit(one), urlsplit(other))
    return len({(url.scheme, url.hostname, url.port or (443 if url.scheme == "https" else 80)) for url in urls}) == 1
