"""Takes jobs from RabbitMQ into the store, and says when some are ready to be started."""

import asyncio
import importlib
import time
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from airflow.triggers.base import BaseEventTrigger, TriggerEvent

from slackwater.errors import SlackwaterError
from slackwater_airflow.execution import runtime
from slackwater_airflow.hooks.rabbitmq import RabbitMQHook

if TYPE_CHECKING:
    from slackwater.batch.intake.queue.address import QueueAddress
    from slackwater.batch.intake.queue.consumer import QueueConsumer
    from slackwater.batch.intake.queue.intake import QueueIntake

_REFRESH_SECONDS = 60
"""How long the connection's settings are kept, and the least time between two warnings of one cause."""
_MAX_PAUSE_SECONDS = 30


class RabbitMQTrigger(BaseEventTrigger):
    """Stores the queue's messages, and fires with the number that are ready to start.

    The run that an event starts reads the store, so events may be merged or repeated.

    :param conn_id: The connection that names the broker and the queue. While there is none, nothing is done.
    """

    def __init__(self, conn_id: str = RabbitMQHook.default_conn_name) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.conn_id = conn_id
        self._warned: dict[str, float] = {}

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{type(self).__module__}.{type(self).__name__}", {"conn_id": self.conn_id}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        intake, failures = _QueueReader(self.conn_id), 0
        try:
            while True:
                try:
                    pause, failures = await intake.take(), 0
                except Exception as error:
                    self._warn("No jobs are taken from the queue just now.", error)
                    pause, failures = runtime.poll_seconds() * 2**failures, min(failures + 1, 10)
                    pause = min(pause, _MAX_PAUSE_SECONDS)
                try:
                    if ready := await intake.news():
                        yield TriggerEvent({"submissions": ready})
                except Exception as error:
                    self._warn("Stored jobs cannot be started just now.", error)
                await asyncio.sleep(pause)
        finally:
            await intake.close()

    def _warn(self, what: str, error: Exception) -> None:
        text, now = f"{what} {error}", time.monotonic()
        self._warned = {said: at for said, at in self._warned.items() if now - at < _REFRESH_SECONDS}
        if text not in self._warned:
            self._warned[text] = now
            self.log.warning("%s", text, exc_info=not isinstance(error, SlackwaterError))


class _QueueReader:
    """Consumes the queue. It loads neither the ledger nor the client until there is a connection."""

    def __init__(self, conn_id: str) -> None:
        self._hook, self._read_at = RabbitMQHook(conn_id), -float("inf")
        self._address: QueueAddress | None = None
        self._parts: tuple[QueueIntake, QueueConsumer] | None = None

    async def take(self) -> float:
        """Consume one batch, and return the seconds to wait before the next."""
        if time.monotonic() - self._read_at >= _REFRESH_SECONDS:
            self._address, self._read_at = await self._hook.find(), time.monotonic()
            if self._parts:
                self._parts[0].refresh()
        if self._address is None:
            await self.close()
            return _REFRESH_SECONDS
        self._parts = self._parts or await asyncio.to_thread(self._load)
        return 0 if await self._parts[1].step(self._address) else runtime.poll_seconds()

    async def news(self) -> int:
        return len(await asyncio.to_thread(self._parts[0].news)) if self._parts else 0

    async def close(self) -> None:
        parts, self._parts = self._parts, None
        if parts:
            await parts[1].close()

    def _load(self) -> "tuple[QueueIntake, QueueConsumer]":
        try:
            importlib.import_module("aio_pika")
        except ImportError:
            raise SlackwaterError("A queue needs its client: install slackwater[rabbitmq] on the triggerer.") from None
        from slackwater.batch.intake.queue.consumer import QueueConsumer
        from slackwater.batch.intake.queue.intake import QueueIntake

        intake = QueueIntake(self._hook.conn_id, runtime.open_ledger)
        return intake, QueueConsumer(intake)
