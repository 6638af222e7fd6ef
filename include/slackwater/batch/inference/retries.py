"""Retry requests with backoff, and distinguish a bad request from a failing server."""

import asyncio
import random
import time
from collections.abc import Callable
from contextlib import nullcontext

from slackwater.batch.inference.api import (
    ENDPOINTS,
    InferenceReply,
    InferenceRequest,
    RequestFailure,
    ServerConnection,
    ServerError,
)
from slackwater.batch.inference.stopping import StopSignal

ATTEMPTS = 5
FIRST_DELAY_SECONDS = 0.5
LONGEST_DELAY_SECONDS = 15.0
NOTE_EVERY_SECONDS = 60

_MALFORMED = (400, 413, 422)


class Retrier:
    """A failure counts against a request only once the server has been seen to work after it.

    If no other reply shows that, it sends a tiny probe request to the batch's usual endpoint and model.
    """

    def __init__(
        self,
        connection: ServerConnection,
        usual: tuple[str, str | None],
        max_wait_seconds: float,
        stop: StopSignal,
        note: Callable[[str], None],
    ) -> None:
        self._connection = connection
        self._path, self._model = usual
        self._max_wait = max_wait_seconds
        self._stop = stop
        self._note = note
        self._worked_at = self._noted_at = self._not_before = float("-inf")
        self._probe_lock = asyncio.Lock()
        self._last_attempt_lock = asyncio.Lock()

    async def result(self, request: InferenceRequest) -> InferenceReply | RequestFailure:
        """Raises `ServerError` if the server is at fault, and `Stopped` in place of an attempt after a stop."""
        attempt = 1
        while True:
            # Final attempts run one at a time, so that a request that crashes the server fails no other.
            async with self._last_attempt_lock if attempt == ATTEMPTS else nullcontext():
                outcome = await self._send_when_available(request)
                if isinstance(outcome, InferenceReply):
                    return outcome
                if outcome.status not in _MALFORMED or self._worked_at == float("-inf"):
                    await self._probe_server()
            if attempt >= _attempts_for(outcome):
                return outcome
            await self._back_off(outcome, attempt)
            attempt += 1

    async def _send_when_available(self, request: InferenceRequest) -> InferenceReply | RequestFailure:
        """Send the request, waiting for as long as the server is unreachable, loading or overloaded."""
        since, waits = None, 0
        while True:
            while (left := self._not_before - time.monotonic()) > 0:
                await self._sleep(left)
            self._stop.check()
            outcome = await self._connection.send(request)
            if isinstance(outcome, InferenceReply):
                self._worked_at = time.monotonic()
                return outcome
            if not outcome.busy:
                return outcome
            since, waits = since or time.monotonic(), waits + 1
            await self._wait_for_server(outcome, since, waits)

    async def _probe_server(self) -> None:
        since, waits = time.monotonic(), 0
        async with self._probe_lock:
            while self._worked_at <= since:
                body = ENDPOINTS[self._path]
                outcome = await self._send_when_available(InferenceRequest.of(self._path, body, self._model))
                if isinstance(outcome, RequestFailure) and outcome.status in _MALFORMED and "max_tokens" in body:
                    # Reasoning models refuse this parameter.
                    body = {key: value for key, value in body.items() if key != "max_tokens"}
                    outcome = await self._send_when_available(InferenceRequest.of(self._path, body, self._model))
                if isinstance(outcome, InferenceReply) or self._worked_at > since:
                    return
                if _attempts_for(outcome) < ATTEMPTS:
                    raise ServerError(
                        f"{self._connection.address.base}: refuses even a trivial request to {self._path} for the "
                        f"model {self._model!r}. Check --server, the model's name and the key. {outcome.message}"
                    )
                waits += 1
                await self._wait_for_server(outcome, since, waits)

    async def _wait_for_server(self, failure: RequestFailure, since: float, waits: int) -> None:
        now, base = time.monotonic(), self._connection.address.base
        left = max(since, self._worked_at) + self._max_wait - now
        if left <= 0:
            raise ServerError(f"{base}: served nothing for {self._max_wait:g} s (--wait). Last: {failure.message}")
        if now - self._noted_at > NOTE_EVERY_SECONDS:
            self._noted_at = now
            self._note(f"waiting for {base}: {failure.message}")
        await self._back_off(failure, waits, left)

    async def _back_off(self, failure: RequestFailure, count: int, at_most: float = LONGEST_DELAY_SECONDS) -> None:
        if failure.reply and (asked := failure.reply.retry_after):
            if asked > self._max_wait:
                raise ServerError(
                    f"{self._connection.address.base}: asks for a pause of {asked:.0f} s, longer than --wait. "
                    f"{failure.message}"
                )
            self._not_before = max(self._not_before, time.monotonic() + asked)
        delay = min(FIRST_DELAY_SECONDS * 2 ** min(count - 1, 20), LONGEST_DELAY_SECONDS)
        await self._sleep(min(delay * random.uniform(0.5, 1), at_most))

    async def _sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            self._stop.check()
            await asyncio.sleep(min(left, 0.2))


def _attempts_for(failure: RequestFailure) -> int:
    status = failure.status or 0
    if status in _MALFORMED or failure.code == "reply_too_large":
        return 1
    # A gateway may answer 404 for a moment while its backend is replaced.
    return 2 if status == 501 or (400 <= status < 500 and status not in (408, 409)) else ATTEMPTS
