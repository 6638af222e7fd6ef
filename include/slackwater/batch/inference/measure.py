"""Put an endpoint under steady load, and measure its speed and power."""

import asyncio
import itertools
import math
import random
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from statistics import fmean

from slackwater.batch.inference.api import (
    InferenceReply,
    InferenceRequest,
    RequestFailure,
    ServerAddress,
    ServerConnection,
    ServerError,
)
from slackwater.batch.inference.batch_file import BatchFile
from slackwater.batch.inference.power import PowerMeter
from slackwater.common.times import utcnow
from slackwater.config.profiles import Performance
from slackwater.errors import InputError, suggest

MIN_REQUESTS = 20
"""With fewer requests, the 95th percentile is just the slowest one."""
MAX_FAILED_SHARE = 0.05
MAX_SAMPLE_BYTES = 64_000_000
POLL_SECONDS = 0.25
SAMPLE_SECONDS = 1.0

_TOPICS = "harbour tide ferry lighthouse market bridge orchard railway library glacier workshop festival storm island"


@dataclass(frozen=True)
class LoadTest:
    server: ServerAddress
    model: str | None = None
    sample: BatchFile | None = None
    """The user's own requests. Without them, prompts are generated."""
    max_tokens: int = 128
    concurrency: int = 16
    seconds: float = 60
    timeout_seconds: float = 600
    wait_seconds: float = 900
    gpus: int = 1

    @property
    def workload(self) -> str:
        return f"batch {self.sample.fingerprint}" if self.sample else f"generated chat, {self.max_tokens} tokens"


@dataclass
class _Tally:
    latencies: list[float] = field(default_factory=list)
    failed: int = 0
    last_failure: str = ""

    @property
    def too_many_failures(self) -> bool:
        return self.failed > MAX_FAILED_SHARE * max(len(self.latencies) + self.failed, 100)


async def measure(
    load: LoadTest, meter: PowerMeter | None, check_model: Callable[[str | None], None], note: Callable[[str], None]
) -> tuple[str | None, Performance]:
    """The model's name and measured performance. `check_model` may reject the model before the load starts."""
    async with ServerConnection(load.server, load.timeout_seconds) as connection:
        warmup = _Warmup(connection, load.wait_seconds, note)
        model = load.model or (load.sample and load.sample.usual_model) or _only_model(await warmup.models())
        check_model(model)
        requests = _from_file(load.sample, model, note) if load.sample else _generated(model, load.max_tokens)
        _tokens(await warmup.first_reply(next(requests)), load.server)
        warm_after = warmup.elapsed
        tally, readings = _Tally(), list[float]()
        sampler = asyncio.create_task(_sample(meter, readings, load.seconds)) if meter else None
        try:
            rates = await _run_load(connection, requests, load, tally)
        finally:
            if sampler:
                sampler.cancel()
    sent = len(tally.latencies) + tally.failed
    if tally.failed > MAX_FAILED_SHARE * sent:
        raise ServerError(
            f"{load.server.base}: {tally.failed:,} of {sent:,} requests failed, so the figures would mislead. "
            f"Try a lower --concurrency. Last: {tally.last_failure}"
        )
    note(f"measured {len(tally.latencies):,} replies; {tally.failed:,} requests failed.")
    if meter and not readings:
        note("power was not measured: the reading never changed. Make --duration longer than the exporter's interval.")
    return model, Performance(
        tokens_per_second=_round(sum(tokens for tokens, _ in rates)),
        requests_per_second=_round(sum(replies for _, replies in rates)),
        p95_ms=_round(1000 * sorted(tally.latencies)[math.ceil(0.95 * len(tally.latencies)) - 1]),
        warmup=timedelta(seconds=warm_after),
        cold_start=warmup.waited,
        watts_per_gpu=_round(fmean(readings)) if readings else None,
        power_source=meter.source if meter and readings else None,
        gpus=load.gpus,
        concurrency=load.concurrency,
        measured_at=utcnow(),
    )


class _Warmup:
    """Waits for a real reply, since a server may call itself healthy before it can give one."""

    def __init__(self, connection: ServerConnection, wait_seconds: float, note: Callable[[str], None]) -> None:
        self._connection, self._wait, self._note = connection, wait_seconds, note
        self._started = time.monotonic()
        self.waited = False

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    async def models(self) -> InferenceReply:
        return await self.first_reply(InferenceRequest("/v1/models", b"", None))

    async def first_reply(self, request: InferenceRequest) -> InferenceReply:
        base = self._connection.address.base
        while isinstance(outcome := await self._connection.send(request), RequestFailure):
            if not (outcome.busy or outcome.status in (None, 502, 504)):
                raise ServerError(f"{base}: refused {request.path}. Check --server and --model. {outcome.message}")
            if self.elapsed > self._wait:
                raise ServerError(f"{base}: served nothing for {self._wait:g} s (--wait). Last: {outcome.message}")
            if not self.waited:
                self._note(f"waiting for {base}: {outcome.message}")
            self.waited = True
            await asyncio.sleep(min((outcome.reply and outcome.reply.retry_after) or POLL_SECONDS, self._wait))
        return outcome


async def _run_load(
    connection: ServerConnection, requests: Iterator[InferenceRequest], load: LoadTest, tally: _Tally
) -> list[tuple[float, float]]:
    """Run the load. Returns each client's tokens and replies per second, timed over whole requests only."""
    started = time.monotonic()

    async def client() -> tuple[float, float]:
        tokens = replies = 0
        while True:
            sent = time.monotonic()
            outcome = await connection.send(next(requests))
            now = time.monotonic()
            if isinstance(outcome, InferenceReply):
                tally.latencies.append(now - sent)
                tokens, replies = tokens + _tokens(outcome, load.server), replies + 1
            else:
                tally.failed, tally.last_failure = tally.failed + 1, outcome.message
            if tally.too_many_failures or (now - started >= load.seconds and len(tally.latencies) >= MIN_REQUESTS):
                return tokens / (now - started), replies / (now - started)

    clients = [asyncio.create_task(client()) for _ in range(load.concurrency)]
    try:
        return await asyncio.gather(*clients)
    finally:
        for task in clients:
            task.cancel()


async def _sample(meter: PowerMeter, readings: list[float], seconds: float) -> None:
    """dcgm-exporter repeats a reading for 30 s, so those from before the load are skipped until the value moves."""
    before = await asyncio.to_thread(meter.read)
    while True:
        await asyncio.sleep(min(SAMPLE_SECONDS, seconds / 10))
        watts = await asyncio.to_thread(meter.read)
        if before is None:
            before = watts
        elif watts is not None and (readings or watts != before or meter.source == "nvml"):
            readings.append(watts)


def _only_model(reply: InferenceReply) -> str:
    names = []
    with suppress(KeyError, TypeError):
        names = [str(entry["id"]) for entry in reply.body["data"]]
    if len(names) != 1:
        raise InputError(f"--model: is needed, as the server lists {len(names)} models. {suggest('', names)}")
    return names[0]


def _tokens(reply: InferenceReply, server: ServerAddress) -> int:
    usage = reply.body.get("usage")
    for key in ("completion_tokens", "output_tokens", "prompt_tokens", "total_tokens"):
        count = usage.get(key) if isinstance(usage, dict) else None
        generates = "choices" in reply.body or "output" in reply.body
        if isinstance(count, int) and (count > 0 or (generates and count == 0)):
            return count
    raise ServerError(f"{server.base}: its replies have no token counts under `usage`, so speed cannot be measured.")


def _generated(model: str, max_tokens: int) -> Iterator[InferenceRequest]:
    """Endless prompts. Each starts with a random number, so that a prefix cache cannot inflate the speed."""
    topics, choose = _TOPICS.split(), random.Random(0)
    while True:
        words = ", ".join(choose.sample(topics, 6))
        prompt = f"{random.randrange(10**5, 10**6)}. Write a long, detailed story that features: {words}."
        body = {"messages": [{"role": "user", "content": prompt}], "max_tokens": max_tokens, "temperature": 0}
        yield InferenceRequest.of("/v1/chat/completions", body, model)


def _from_file(sample: BatchFile, model: str, note: Callable[[str], None]) -> Iterator[InferenceRequest]:
    requests, size = [], 0
    for entry in sample.entries():
        if isinstance(entry.content, InferenceRequest):
            requests.append(entry.content.for_model(model))
            size += 1000 + len(entry.content.payload)
            if size > MAX_SAMPLE_BYTES:
                break
    yield from requests
    note(f"the {len(requests):,} requests are being sent again, so the server's cache may flatter its speed.")
    yield from itertools.cycle(requests)


def _round(number: float) -> float:
    if number <= 0:
        raise ServerError("the server's replies hold no tokens, so speed cannot be measured.")
    return float(f"{number:.4g}")
