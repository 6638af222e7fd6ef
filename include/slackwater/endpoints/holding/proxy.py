"""The HTTP proxy that keeps requests until a replica is ready. It never logs a path, a header or a body."""

import asyncio
import itertools
import logging
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from slackwater.endpoints.holding import BODIES_IN_MEMORY
from slackwater.endpoints.holding.membership import ServiceMembership, Upstream
from slackwater.errors import SlackwaterError

log = logging.getLogger(__name__)

RETRY_AFTER_SECONDS = 30
_BUSY_POLL_SECONDS, _IDLE_POLL_SECONDS, _LEAST_POLL_SECONDS = 1, 15, 0.05
_CONNECT_SECONDS = 3
_WAIT_BUCKETS = (1, 5, 15, 30, 60, 120, 300, 600, 1200)
_HOP_BY_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect"}
_HOP_BY_HOP |= {"proxy-authenticate", "proxy-authorization", "proxy-connection"}
_REFUSALS = {
    "asleep": "The endpoint is asleep, and requests do not wake it now.",
    "full": "The endpoint is starting, and too many requests are waiting for it.",
    "too_large": "The endpoint is starting, and this request is too large to wait for it.",
    "timeout": "The endpoint did not start in time.",
}


@dataclass(frozen=True)
class HoldLimits:
    wait_seconds: float
    requests: int
    body_bytes: int


class _RefusedError(Exception):
    """Its argument is a key of `_REFUSALS`."""


class HoldingProxy:
    def __init__(self, membership: ServiceMembership, limits: HoldLimits) -> None:
        self._membership, self._limits = membership, limits
        self._upstream, self._read_at = Upstream(), 0.0
        """The last reading of the cluster, and when it began."""
        self._changed, self._look_again = asyncio.Event(), asyncio.Event()
        self._requests, self._bytes, self._was_called, self._turns = 0, 0, False, itertools.count()
        self._metrics = own = CollectorRegistry()
        Gauge("slackwater_hold_requests", "Requests in the proxy.", registry=own).set_function(lambda: self._requests)
        self._refused = Counter("slackwater_hold_refused", "Requests that got 503.", ["cause"], registry=own)
        self._waited = Histogram(
            "slackwater_hold_wait_seconds", "How long forwarded requests waited.", buckets=_WAIT_BUCKETS, registry=own
        )

    def application(self) -> web.Application:
        silent = logging.Logger("silent", logging.CRITICAL)  # aiohttp quotes a malformed request in its log.
        app = web.Application(handler_args={"handler_cancellation": True, "auto_decompress": False, "logger": silent})
        # Health checks and scrapes of the Service must not wake the endpoint.
        app.add_routes([web.get(path, self._health) for path in ("/health", "/healthz")])
        app.add_routes([web.get("/metrics", self._scrape), web.route("*", "/{path:.*}", self._handle)])
        app.cleanup_ctx.append(self._running)
        return app

    async def drain(self, propagation_seconds: float) -> None:
        """Return once gateways have stopped sending requests to this pod, and those that it has are answered."""
        await asyncio.sleep(propagation_seconds + _BUSY_POLL_SECONDS)
        while self._requests:
            await asyncio.sleep(0.1)

    async def _running(self, _: web.Application) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()

        def notify() -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(self._look_again.set)

        self._membership.on_change(notify)
        async with aiohttp.ClientSession(
            # A connection for each request, so that a failure to connect is the only one that needs a second try.
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            auto_decompress=False,
        ) as self._session:
            following = asyncio.create_task(self._follow())
            yield
            following.cancel()

    async def _follow(self) -> None:
        said = None
        while True:
            self._look_again.clear()
            if (trouble := await self._reconcile()) and trouble != said:
                log.warning("%s", trouble)
            said = trouble
            await asyncio.sleep(_LEAST_POLL_SECONDS)
            is_quiet = self._membership.is_settled and not self._requests
            with suppress(TimeoutError):
                await asyncio.wait_for(self._look_again.wait(), _IDLE_POLL_SECONDS if is_quiet else _BUSY_POLL_SECONDS)

    async def _reconcile(self) -> str | None:
        """Returns what went wrong, if anything. The last reading then stays in use."""
        loop, began = asyncio.get_running_loop(), time.monotonic()
        is_called, self._was_called = self._was_called or self._requests > 0, False

        def found(upstream: Upstream) -> None:
            loop.call_soon_threadsafe(self._publish, upstream, began)

        try:
            await asyncio.to_thread(self._membership.reconcile, is_called, found)
        except Exception as error:
            if getattr(error, "status", None) != 409:
                return str(error) if isinstance(error, SlackwaterError) else repr(error)
            self._look_again.set()  # Another writer came first.
        return None

    def _publish(self, upstream: Upstream, read_at: float) -> None:
        self._upstream, self._read_at = upstream, read_at
        self._changed.set()
        self._changed.clear()

    async def _health(self, _: web.Request) -> web.Response:
        status, code = ("ok", 200) if self._read_at else ("the cluster has not been read", 503)
        return web.json_response({"status": status}, status=code)

    async def _scrape(self, _: web.Request) -> web.Response:
        return web.Response(body=generate_latest(self._metrics), content_type="text/plain")

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        arrived, self._was_called = time.monotonic(), True
        if not self._upstream.urls:
            self._look_again.set()
        try:
            with self._place() as body:
                return await self._hold(request, body, arrived)
        except _RefusedError as refusal:
            (cause,) = refusal.args
            self._refused.labels(cause).inc()
            return _error(503, _REFUSALS[cause])

    @contextmanager
    def _place(self) -> Iterator[bytearray]:
        """One of the places for a request. Gives the buffer for its body."""
        if self._requests >= self._limits.requests:
            raise _RefusedError("full")
        body = bytearray()
        self._requests += 1
        try:
            yield body
        finally:
            self._requests, self._bytes = self._requests - 1, self._bytes - len(body)

    async def _hold(self, request: web.Request, body: bytearray, arrived: float) -> web.StreamResponse:
        deadline = asyncio.get_running_loop().time() + self._limits.wait_seconds
        try:
            async with asyncio.timeout_at(deadline):
                await self._read_body(request, body)
            while True:
                async with asyncio.timeout_at(deadline):
                    url = await self._replica(arrived)
                    waited = time.monotonic() - arrived
                # A replica that took no connection has seen nothing of the request, so another may have it.
                with suppress(aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
                    return await self._forward(request, body, url, waited)
                async with asyncio.timeout_at(deadline):
                    await asyncio.sleep(0.2)
        except TimeoutError:
            raise _RefusedError("timeout") from None

    async def _read_body(self, request: web.Request, body: bytearray) -> None:
        most = self._limits.body_bytes
        if (request.content_length or 0) > most:
            raise _RefusedError("too_large")
        async for chunk in request.content.iter_any():
            if len(body) + len(chunk) > most:
                raise _RefusedError("too_large")
            if self._bytes + len(chunk) > BODIES_IN_MEMORY * most:
                raise _RefusedError("full")
            body += chunk
            self._bytes += len(chunk)

    async def _replica(self, arrived: float) -> str:
        while not (urls := self._upstream.urls):
            if not self._upstream.is_coming and self._read_at > arrived:
                raise _RefusedError("asleep")
            await self._changed.wait()
        return urls[next(self._turns) % len(urls)]

    async def _forward(self, request: web.Request, body: bytearray, url: str, waited: float) -> web.StreamResponse:
        """Only the path and query come from the request. Its Host header is passed on, and chooses nothing."""
        target = type(request.rel_url)(url + request.rel_url.raw_path_qs, encoded=True)
        response = web.StreamResponse()
        try:
            async with self._session.request(
                request.method, target, headers=_end_to_end(request), data=body or None, allow_redirects=False
            ) as reply:
                self._waited.observe(waited)
                response.set_status(reply.status, reply.reason)
                response.headers.extend(_end_to_end(reply))
                response.headers.add("Server-Timing", f"hold;dur={1000 * waited:.0f}")
                await response.prepare(request)
                async for chunk in reply.content.iter_any():
                    await response.write(chunk)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            raise
        except (aiohttp.ClientError, ConnectionError):
            if not response.prepared:
                return _error(502, "The replica closed the connection without a reply.")
            if request.transport:
                request.transport.close()  # Ending the reply properly would make it look whole.
        return response


def _end_to_end(message: web.Request | aiohttp.ClientResponse) -> list[tuple[str, str]]:
    named = {word.strip().lower() for word in message.headers.get("Connection", "").split(",")}
    return [(name, value) for name, value in message.headers.items() if name.lower() not in _HOP_BY_HOP | named]


def _error(status: int, message: str) -> web.Response:
    """In the form of OpenAI's API."""
    body = {"error": {"message": message, "type": "server_error", "code": status}}
    return web.json_response(body, status=status, headers={"Retry-After": str(RETRY_AFTER_SECONDS)})
