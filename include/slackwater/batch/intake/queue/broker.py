"""A connection to RabbitMQ. Every failure raises `BrokerError`, after which it must be closed."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from urllib.parse import quote

import aio_pika
from aio_pika.abc import AbstractChannel, AbstractConnection, AbstractIncomingMessage, AbstractQueue
from aio_pika.exceptions import ChannelNotFoundEntity
from pamqp.common import Arguments

from slackwater.batch.intake.queue.address import QueueAddress
from slackwater.batch.intake.queue.messages import DeadLetterReason
from slackwater.errors import SlackwaterError

FAULT_HEADER, CAUSE_HEADER = "x-slackwater-fault", "x-slackwater-cause"
TIMEOUT_SECONDS = 30
_MAX_HEADER_CHARACTERS = 1000
_ROUTING_HEADERS = ("CC", "BCC")
"""RabbitMQ would deliver the dead letter to the queues that these name."""
Message = AbstractIncomingMessage

# At DEBUG the client logs each frame, and so what messages hold.
for _name in ("aio_pika", "aiormq"):
    logging.getLogger(_name).setLevel(logging.INFO)


class BrokerError(SlackwaterError):
    """The broker cannot be used just now. It keeps every message that was not acknowledged."""


@dataclass(frozen=True)
class BrokerConnection:
    address: QueueAddress
    _connection: AbstractConnection
    _channel: AbstractChannel
    _queue: AbstractQueue

    @classmethod
    async def open(cls, address: QueueAddress) -> "BrokerConnection":
        """Declares each of the two queues that is missing. One that exists is left as it is, whatever its type."""
        async with _guarded(address):
            connection = await _connect(address)
            try:
                await _ensure(connection, address.dead_letters, {})
                # Messages that RabbitMQ itself drops, such as expired ones, are dead-lettered too.
                dead_lettering: Arguments = {
                    "x-dead-letter-exchange": "",
                    "x-dead-letter-routing-key": address.dead_letters,
                }
                await _ensure(connection, address.queue, dead_lettering)
                channel = await connection.channel(publisher_confirms=True, on_return_raises=True)
                return cls(address, connection, channel, await channel.get_queue(address.queue))
            except BaseException:
                await _close(connection)
                raise

    async def depths(self) -> tuple[int, int]:
        """The number of ready messages in the queue, and in the dead-letter queue."""
        async with _guarded(self.address):
            channel, names = await self._channel.get_underlay_channel(), (self.address.queue, self.address.dead_letters)
            ready, dead = [(await channel.queue_declare(name, passive=True)).message_count or 0 for name in names]
        return ready, dead

    async def take(self) -> Message | None:
        async with _guarded(self.address):
            return await self._queue.get(fail=False, timeout=None)

    async def acknowledge(self, message: Message) -> None:
        async with _guarded(self.address):
            await message.ack()

    async def requeue(self, message: Message) -> None:
        async with _guarded(self.address):
            await message.nack(requeue=True)

    async def dead_letter(self, message: Message, reason: DeadLetterReason) -> None:
        """Returns once the broker has confirmed that the dead-letter queue holds the copy."""
        headers = {name: value for name, value in message.headers.items() if name not in _ROUTING_HEADERS}
        kept = headers if len(repr(headers)) <= _MAX_HEADER_CHARACTERS else {}  # All must fit in one frame.
        copy = aio_pika.Message(
            message.body,
            headers=kept | {FAULT_HEADER: reason.fault, CAUSE_HEADER: reason.cause},
            delivery_mode=aio_pika.DeliveryMode.PERSISTENT,
            content_type=message.content_type,
            content_encoding=message.content_encoding,
            correlation_id=message.correlation_id,
            message_id=message.message_id,
            app_id=message.app_id,
        )
        async with _guarded(self.address):
            await self._channel.default_exchange.publish(copy, self.address.dead_letters, mandatory=True)

    async def close(self) -> None:
        await _close(self._connection)


async def _connect(address: QueueAddress) -> AbstractConnection:
    context = await asyncio.to_thread(ssl.create_default_context, cafile=address.ca_file) if address.tls else None
    login, password = quote(address.login, safe=""), quote(address.password.get_secret_value(), safe="")
    host = f"[{address.host}]" if ":" in address.host else address.host
    where = f"{host}:{address.port_number}/{quote(address.vhost, safe='')}?name=slackwater"
    return await aio_pika.connect(f"amqp{'s' * address.tls}://{login}:{password}@{where}", ssl_context=context)


async def _ensure(connection: AbstractConnection, name: str, arguments: Arguments) -> None:
    try:
        async with connection.channel() as channel:
            await channel.declare_queue(name, passive=True)
    except ChannelNotFoundEntity:  # That has closed the channel.
        async with connection.channel() as channel:
            await channel.declare_queue(name, durable=True, arguments=arguments)


async def _close(connection: AbstractConnection) -> None:
    with suppress(Exception):
        await asyncio.wait_for(connection.close(), 5)


@asynccontextmanager
async def _guarded(address: QueueAddress) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            yield
    except (Exception, asyncio.CancelledError) as error:
        # The client cancels the calls that are under way when its connection breaks.
        if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
            raise
        cause = f"{type(error).__name__} {error}".strip().replace(address.password.get_secret_value(), "***")
        raise BrokerError(f"The {address} cannot be used: {cause}") from None
