"""Run a batch of requests as an interruptible job."""

import asyncio
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from slackwater.batch.inference.api import (
    InferenceRequest,
    RequestFailure,
    ServerAddress,
    ServerConnection,
    ServerError,
)
from slackwater.batch.inference.batch_file import BatchFile, BatchLine, first_result_index, result_line
from slackwater.batch.inference.checkpoint import FAILED, MISSING, SUCCEEDED, Checkpoint, SavedResult
from slackwater.batch.inference.retries import Retrier
from slackwater.batch.inference.shard import WHOLE, Shard
from slackwater.batch.inference.stopping import Stopped, StopSignal
from slackwater.batch.inference.storage import StorageLocation
from slackwater.batch.inference.tokens import TokenCount
from slackwater.errors import InputError

MAX_UNSAVED_BYTES = 16_000_000
READ_AHEAD_BYTES = 1_000_000
TICK_SECONDS = 0.05


@dataclass(frozen=True)
class InferenceBatch:
    source: StorageLocation
    out: StorageLocation
    checkpoint: StorageLocation
    server: ServerAddress
    model: str | None = None
    concurrency: int = 16
    timeout_seconds: float = 600
    wait_seconds: float = 900
    save_every_seconds: float = 15
    retry_errors: bool = False
    shard: Shard = WHOLE


@dataclass(frozen=True)
class BatchSummary:
    succeeded: int
    failed: int
    tokens: TokenCount = field(default_factory=TokenCount, compare=False)


def run_batch(
    job: InferenceBatch, stop: StopSignal, progress: Callable[[float], None], note: Callable[[str], None]
) -> BatchSummary:
    """Write one result per request to `job.out`. Finished results are checkpointed on any exception or stop."""
    if job.out.same_as(job.source) or job.out.same_as(job.checkpoint):
        raise InputError(f"{job.out.name}: is also the input or the checkpoint. Name another file for the results.")
    batch = BatchFile(job.source, job.model, stop)
    folder = job.checkpoint if job.shard == WHOLE else job.checkpoint.child(job.shard.folder)
    checkpoint, own = Checkpoint(folder, batch.fingerprint, len(batch), note), job.shard.indexes(len(batch))
    checkpoint.load(stop)
    job.out.check_writable()
    _refuse_another_shards_results(job, batch)

    def report() -> None:
        progress(min(checkpoint.saved / max(len(own), 1), 0.9999))  # 100% only once the output is in place.

    note(f"{len(own):,} requests, of which {checkpoint.saved:,} have a saved result.")
    report()
    asyncio.run(_Run(job, batch, checkpoint, stop, report).work(note))
    _refuse_another_shards_results(job, batch)
    tokens = TokenCount()
    lines = tokens.counting(checkpoint.lines())
    job.out.publish(_gzipped(lines) if job.out.path.endswith(".gz") else lines)
    progress(1)
    return BatchSummary(checkpoint.states.count(SUCCEEDED), checkpoint.states.count(FAILED), tokens)


def _refuse_another_shards_results(job: InferenceBatch, batch: BatchFile) -> None:
    index = None if job.shard == WHOLE else first_result_index(job.out, batch.fingerprint)
    if index is not None and index not in job.shard.indexes(len(batch)):
        raise InputError(f"{job.out.name}: holds the results of another shard. Give each shard its own --out.")


class _Run:
    """Workers that share one reader of the input, and a loop that checkpoints their results."""

    def __init__(
        self,
        job: InferenceBatch,
        batch: BatchFile,
        checkpoint: Checkpoint,
        stop: StopSignal,
        report: Callable[[], None],
    ) -> None:
        self._job, self._batch, self._checkpoint, self._stop, self._report = job, batch, checkpoint, stop, report
        redo = (MISSING, FAILED) if job.retry_errors else (MISSING,)
        own = job.shard.indexes(len(batch))
        self._left = sum(checkpoint.states[index] in redo for index in own)
        self._entries = batch.entries(lambda index: index in own and checkpoint.states[index] in redo)
        self._ahead: deque[BatchLine] = deque()
        self._reading = asyncio.Lock()
        self._unsaved: list[SavedResult] = []
        self._unsaved_bytes = 0

    async def work(self, note: Callable[[str], None]) -> None:
        if not self._left:
            return
        job = self._job
        async with ServerConnection(job.server, job.timeout_seconds) as connection:
            usual = (self._batch.usual_path, self._batch.usual_model)
            retrier = Retrier(connection, usual, job.wait_seconds, self._stop, note)
            workers = {asyncio.create_task(self._worker(retrier)) for _ in range(job.concurrency)}
            try:
                await self._supervise(workers)
            finally:
                for worker in workers:
                    worker.cancel()
                await asyncio.gather(*workers, return_exceptions=True)
                await self._save()
        if self._left:
            raise Stopped

    async def _supervise(self, workers: set[asyncio.Task[None]]) -> None:
        saved_at = time.monotonic()
        while workers and not self._stop.drained:
            done, workers = await asyncio.wait(workers, timeout=TICK_SECONDS)
            for worker in done:
                worker.result()
            # After SIGTERM the node may vanish before the grace period ends, so results are saved at once.
            due = self._stop.asked or time.monotonic() - saved_at >= self._job.save_every_seconds
            if self._unsaved and (due or self._unsaved_bytes >= MAX_UNSAVED_BYTES):
                await self._save()
                saved_at = time.monotonic()

    async def _save(self) -> None:
        results, self._unsaved, self._unsaved_bytes = self._unsaved, [], 0
        if results:
            await asyncio.to_thread(self._checkpoint.save, results)
            self._report()

    async def _worker(self, retrier: Retrier) -> None:
        with suppress(Stopped):
            while entry := await self._next():
                try:
                    outcome = (
                        await retrier.result(entry.content)
                        if isinstance(entry.content, InferenceRequest)
                        else entry.content
                    )
                except ServerError as error:
                    self._stop.check()  # A server in the same pod goes down with us.
                    raise ServerError(f"{error} The batch stopped at line {entry.line}, and can resume.") from None
                line = result_line(self._batch.fingerprint, entry, outcome)
                self._unsaved.append(
                    SavedResult(entry.index, FAILED if isinstance(outcome, RequestFailure) else SUCCEEDED, line)
                )
                self._unsaved_bytes += len(line)
                self._left -= 1

    async def _next(self) -> BatchLine | None:
        async with self._reading:
            while self._unsaved_bytes >= MAX_UNSAVED_BYTES:
                await asyncio.sleep(TICK_SECONDS)
            self._stop.check()
            if not self._ahead:
                self._ahead.extend(await asyncio.to_thread(self._read_ahead))
            return self._ahead.popleft() if self._ahead else None

    def _read_ahead(self) -> list[BatchLine]:
        entries, size = [], 0
        while size < READ_AHEAD_BYTES and (entry := next(self._entries, None)):
            entries.append(entry)
            size += 1000 + (len(entry.content.payload) if isinstance(entry.content, InferenceRequest) else 0)
        return entries


def _gzipped(chunks: Iterator[bytes]) -> Iterator[bytes]:
    packer = zlib.compressobj(wbits=31)
    yield from map(packer.compress, chunks)
    yield packer.flush()
