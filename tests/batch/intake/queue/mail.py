"""Messages for the tests of queue intake, and a project that allows the good ones."""

import json
import random

from slackwater.batch.intake.queue.messages import MAX_BYTES
from slackwater.batch.intake.store import submissions
from testkit.projects import Project
from tests.reporting.metrics.scene import ALLOW

GOOD, REPEATS, BAD = 120, 50, 30


def allowing(home, store_url=None, now=None, **intake):
    project = Project(home, store_url, now=now)
    project.write_policy(allow=ALLOW, intake=intake)
    return project


def job(number, **changes):
    fields = {"id": f"job-{number}", "image": "embed", "command": f"embed --part {number}", "duration": "10m"}
    return fields | {"not_before": "6h", "deadline": "24h"} | changes


def stored(project):
    with project.store.read() as tx:
        return submissions.matching(tx)


def two_hundred():
    """The messages in a seeded order, and the fault of each bad one by its message_id."""
    rng = random.Random(8)
    messages = [job(number) for number in range(GOOD)]
    messages += [json.dumps(one, indent=1, sort_keys=True).encode() for one in rng.choices(messages, k=REPEATS)]
    rng.shuffle(messages)
    kinds = {
        "not-json": b"{'id': 1",
        "too-large": job("large", command="x" * MAX_BYTES),
        "no-id": job("none", id=""),
        "invalid": job("invalid", gpus=-1),
        "not-allowed": job("miner", image="miner"),
        "id-reused": (messages[0] if isinstance(messages[0], dict) else json.loads(messages[0])) | {"gpus": 2},
    }
    faults = {f"bad-{number}": list(kinds)[number % len(kinds)] for number in range(BAD)}
    for name, fault in faults.items():
        messages.insert(rng.randint(1, len(messages)), (kinds[fault], {"message_id": name}))
    return messages, faults
