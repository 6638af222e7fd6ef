"""Moves messages from a queue to the store, or else to the dead-letter queue, and only then acknowledges them."""

import asyncio
import logging
import time
from collections.abc import Callable

from slackwater.batch.intake.queue.address import QueueAddress
from slackwater.batch.intake.queue.broker import BrokerConnection, BrokerError, Message
from slackwater.batch.intake.queue.intake import QueueIntake

log = logging.getLogger(__name__)
BATCH = 50
LONGEST_HOLD_SECONDS = 600
"""The longest that a message is held unacknowledged: well within RabbitMQ's consumer timeout of 30 minutes."""


class QueueConsumer:
    """Fetches a message only when the backlog has room, and holds it unacknowledged while the store is failing.

    A quorum queue counts each requeue of a message, and drops it after 20.
    """

    def __init__(self, intake: QueueIntake, clock: Callable[[], float] = time.monotonic) -> None:
        self._intake, self._clock = intake, clock
        self._broker: BrokerConnection | None = None
        self._held: tuple[Message, float] | None = None

    async def step(self, address: QueueAddress) -> bool:
        """Process one batch, and return whether more may be waiting. It is safe to call again after any error."""
        try:
            if self._broker is None or self._broker.address != address:
                await self.close()
                self._broker = await BrokerConnection.open(address)
                log.info("Taking jobs from the %s.", address)
            return await self._batch(self._broker)
        except BrokerError:
            await self.close()
            await asyncio.to_thread(self._intake.record, None)
            raise

    async def close(self) -> None:
        broker, self._broker, self._held = self._broker, None, None
        if broker:
            await broker.close()

    async def _batch(self, broker: BrokerConnection) -> bool:
        if self._held and self._clock() - self._held[1] > LONGEST_HOLD_SECONDS:
            (message, _), self._held = self._held, None
            await broker.requeue(message)
        ready, dead = await broker.depths()
        await asyncio.to_thread(self._intake.record, (ready + bool(self._held), dead))
        if not (ready or self._held):
            return False
        for _ in range(min(await asyncio.to_thread(self._intake.free_capacity), BATCH)):
            if self._held is None:
                if (taken := await broker.take()) is None:
                    return False
                self._held = taken, self._clock()
            await self._settle(broker, self._held[0])
            self._held = None
        return True

    async def _settle(self, broker: BrokerConnection, message: Message) -> None:
        address = broker.address
        if reason := await asyncio.to_thread(self._intake.receive, address.queue, message.body, message.message_id):
            await broker.dead_letter(message, reason)
            log.warning("A message went to %s, as %s.", address.dead_letters, reason.fault)
        await broker.acknowledge(message)
