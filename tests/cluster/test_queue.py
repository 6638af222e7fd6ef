"""Intake from a real RabbitMQ."""

import asyncio
import json
import logging
import os
import secrets
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

from slackwater.batch.intake.queue.address import QueueAddress
from slackwater.batch.intake.queue.broker import CAUSE_HEADER, FAULT_HEADER, BrokerError
from slackwater.batch.intake.queue.consumer import LONGEST_HOLD_SECONDS, QueueConsumer
from slackwater.batch.intake.queue.intake import QueueIntake
from slackwater.batch.intake.store.queues import states_since
from slackwater.batch.intake.submitting import BacklogFullError, fail
from slackwater.errors import StoreUnavailableError
from slackwater_airflow.tasks import queue as queue_tasks
from slackwater_airflow.tasks import submissions
from testkit.projects import T0, store_down
from testkit.rabbitmq import running_rabbitmq
from testkit.tools import CHECKOUT, wait_for
from tests.batch.intake.queue.mail import GOOD, allowing, job, stored, two_hundred


@pytest.fixture(scope="module")
def rabbit(tmp_path_factory):
    with running_rabbitmq(tmp_path_factory.mktemp("rabbitmq")) as server:
        yield server


@pytest.fixture
def queue():
    return f"jobs-{secrets.token_hex(4)}"


class Reader:
    """A consumer that the test steps by hand."""

    def __init__(self, project, runner, address):
        self.project, self._runner, self.address, self.seconds = project, runner, address, 0
        self.intake = QueueIntake("rabbit", lambda: project.ledger)
        self.consumer = QueueConsumer(self.intake, lambda: self.seconds)

    def step(self, **changes):
        return self._runner.run(self.consumer.step(QueueAddress.read("rabbit", self.address | changes)))

    def commands(self):
        return sorted(one.body.command[-1] for one in stored(self.project))

    def recorded(self):
        with self.project.store.read() as tx:
            return states_since(tx, T0.replace(year=2000))[0][2:]


@pytest.fixture
def reader(tmp_path, rabbit, queue):
    with asyncio.Runner() as runner:
        made = Reader(allowing(tmp_path, now=T0, max_backlog=3), runner, rabbit.fields(queue))
        yield made
        runner.run(made.consumer.close())


@contextmanager
def triggerer(*arguments):
    command = [sys.executable, "-m", "tests.batch.intake.queue.triggerer", *map(str, arguments)]
    with subprocess.Popen(command, cwd=CHECKOUT, env=os.environ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_200_messages_and_a_kill_midway_give_one_run_for_each_good_one(
    tmp_path, rabbit, queue, postgres_url, monkeypatch
):
    project, (messages, faults), runs = allowing(tmp_path, postgres_url), two_hundred(), {}
    monkeypatch.setenv("SLACKWATER_HOME", str(tmp_path))
    monkeypatch.setenv("SLACKWATER_STORE_URL", postgres_url)
    monkeypatch.setenv("AIRFLOW_CONN_SLACKWATER_RABBITMQ", rabbit.connection(queue))
    monkeypatch.setattr(submissions, "start", lambda one: runs.setdefault(one.own_run_id, one) is one)
    rabbit.declare(queue, "quorum")
    rabbit.send(queue, *messages)
    # A good message that is new, so that the kill falls between its being stored and its ack.
    fatal = next(n for n in range(90, 200) if isinstance(one := messages[n], dict) and one not in _jobs(messages[:n]))

    with triggerer(tmp_path / "lost", fatal + 1) as first:
        assert first.wait(300) == -signal.SIGKILL
    unannounced = len(stored(project)) - sum(_announced(tmp_path / "lost"))
    assert unannounced > 0
    assert messages[fatal]["command"] in [one.body.command for one in stored(project)]
    wait_for(lambda: rabbit.depth(queue) == 200 - fatal, "the unacknowledged message to come back")

    with ExitStack() as overlapping:
        for name in ("second", "third"):
            overlapping.enter_context(triggerer(tmp_path / name))
        wait_for(lambda: max(sum(_announced(tmp_path / name)) for name in ("second", "third")) >= GOOD, "events", 300)
        wait_for(lambda: not rabbit.depth(queue) and rabbit.depth(f"{queue}.dead") == len(faults), "the last messages")

    assert (queue_tasks.start_queued_jobs(), queue_tasks.start_queued_jobs()) == (GOOD, 0)
    assert sorted(one.body.command for one in runs.values()) == sorted(job(n)["command"] for n in range(GOOD))
    dead = rabbit.empty(f"{queue}.dead")
    assert {one.message_id: one.headers[FAULT_HEADER] for one in dead} == faults
    assert all(one.headers[CAUSE_HEADER] for one in dead)


def _jobs(messages):
    return [json.loads(one) if isinstance(one, bytes) else one for one in messages]


def _announced(path):
    return [json.loads(line)["submissions"] for line in path.read_text().splitlines()] if path.exists() else []


def test_past_the_backlog_messages_stay_in_the_queue(reader, rabbit, queue):
    assert reader.step() is False
    rabbit.send(queue, *map(job, range(5)))
    reader.step()
    with pytest.raises(BacklogFullError):
        reader.step()
    assert (reader.commands(), rabbit.depth(queue), reader.recorded()) == (["0", "1", "2"], 2, (2, 0))

    fail(reader.project.ledger, stored(reader.project)[0].id, "to make room")
    reader.step()
    assert len(reader.commands()) == 4
    assert [one.redelivered for one in rabbit.empty(queue)] == [False]


def test_a_message_that_the_store_cannot_take_is_kept_and_then_given_back(reader, rabbit, queue, monkeypatch):
    reader.step()
    rabbit.send(queue, job(1))
    receive = reader.intake.receive

    def while_down(*message):
        with store_down(reader.project):
            return receive(*message)

    monkeypatch.setattr(reader.intake, "receive", while_down)
    with pytest.raises(StoreUnavailableError):
        reader.step()
    assert rabbit.depth(queue) == 0
    reader.seconds += LONGEST_HOLD_SECONDS + 1
    with store_down(reader.project), pytest.raises(StoreUnavailableError):
        reader.step()
    wait_for(lambda: rabbit.depth(queue) == 1, "the message to be given back")

    monkeypatch.undo()
    reader.step()
    assert (reader.commands(), rabbit.depth(f"{queue}.dead")) == (["1"], 0)


def test_a_bad_message_is_not_acknowledged_until_its_copy_is_safe(reader, rabbit, queue, monkeypatch):
    reader.step()
    headers = {"sender": "me", "CC": [queue + ".other"]}
    rabbit.send(queue, (b"nonsense", {"headers": headers, "expiration": 3600, "correlation_id": "7"}))
    rabbit.declare(queue + ".other")
    receive = reader.intake.receive

    def and_lose_the_dead_letter_queue(*message):
        rabbit.delete(f"{queue}.dead")
        return receive(*message)

    monkeypatch.setattr(reader.intake, "receive", and_lose_the_dead_letter_queue)
    with pytest.raises(BrokerError, match="NO_ROUTE"):
        reader.step()
    monkeypatch.undo()
    wait_for(lambda: rabbit.depth(queue) == 1, "the message to come back")
    reader.step()

    (dead,) = rabbit.empty(f"{queue}.dead")
    assert (dead.body, dead.correlation_id, dead.expiration, dead.headers["sender"]) == (b"nonsense", "7", None, "me")
    assert rabbit.depth(queue) == rabbit.depth(queue + ".other") == 0


def test_tls_is_verified_and_no_secret_is_logged(reader, rabbit, queue, caplog):
    rabbit.declare(queue)
    rabbit.send(queue, job(1, command="embed --key hunter2"), job(2, image="hunter2"))
    caplog.set_level(logging.DEBUG)
    for changes, cause in [
        ({"password": "hunter2"}, "ACCESS_REFUSED"),
        ({"tls": True, "port": rabbit.tls_port}, "CERTIFICATE_VERIFY_FAILED"),
    ]:
        with pytest.raises(BrokerError, match=cause) as raised:
            reader.step(**changes)
        logging.getLogger(__name__).warning("%s", raised.value)
    reader.step(tls=True, port=rabbit.tls_port, ca_file=rabbit.ca_file)

    assert len(stored(reader.project)) == 1
    assert "as not-allowed" in caplog.text
    assert "hunter2" not in caplog.text
    assert rabbit.password[5:21] not in caplog.text


def test_a_broker_that_dies_is_waited_for(reader, rabbit, queue):
    reader.step()
    rabbit.send(queue, job(1), job(2))
    rabbit.kill()
    for _ in range(2):
        with pytest.raises(BrokerError, match="cannot be used"):
            reader.step()
    assert reader.recorded() == (None, None)

    rabbit.start()
    reader.step()
    assert (reader.commands(), reader.recorded()) == (["1", "2"], (2, 0))
