"""A process that runs the real trigger and prints its events. With N, SIGKILL ends it just before its Nth ack."""

import asyncio
import itertools
import json
import os
import signal
import sys

from slackwater.batch.intake.queue.broker import BrokerConnection
from slackwater_airflow.triggers.queue import RabbitMQTrigger


async def main(events_path, fatal_ack="0"):
    count, acknowledge = itertools.count(1), BrokerConnection.acknowledge

    async def unless_killed(broker, message):
        if next(count) == int(fatal_ack):
            os.kill(os.getpid(), signal.SIGKILL)
        await acknowledge(broker, message)

    BrokerConnection.acknowledge = unless_killed
    async for event in RabbitMQTrigger().run():
        with open(events_path, "a") as events:  # noqa: PTH123
            print(json.dumps(event.payload), file=events)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
