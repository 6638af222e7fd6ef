"""What needs no broker. The rest is in tests/cluster/test_queue.py."""

import asyncio
import itertools
import json
from datetime import timedelta

import pytest

from slackwater.batch.intake.queue.intake import ANNOUNCE_AGAIN, QueueIntake
from slackwater.batch.intake.queue.messages import MAX_BYTES, read_message
from slackwater.batch.intake.submitting import take
from slackwater.batch.spec import Submission
from slackwater.errors import InputError, SlackwaterError
from slackwater_airflow.hooks.rabbitmq import RabbitMQHook
from slackwater_airflow.triggers.queue import _QueueReader
from testkit.projects import T0, store_down
from tests.batch.intake.queue.mail import allowing, job, stored

VARIABLE = "AIRFLOW_CONN_SLACKWATER_RABBITMQ"
TEXT = json.dumps(job(1), indent=2)


@pytest.fixture
def project(tmp_path):
    return allowing(tmp_path, now=T0)


@pytest.fixture
def intake(project):
    return QueueIntake("rabbit", lambda: project.ledger)


def send(intake, body, message_id=None):
    return intake.receive("jobs", body if isinstance(body, bytes) else json.dumps(body).encode(), message_id)


def test_a_job_is_stored_once_however_its_repeats_are_spelled(intake, project):
    spellings = [TEXT.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16")] + [TEXT.replace("\n", "\r\n").encode()]
    assert [send(intake, body, f"made-up-{n}") for n, body in enumerate(spellings)] == [None] * 4
    assert send(intake, job(1, id=None, gpus=1, duration="600s"), "job-1") is None
    assert len(stored(project)) == 1


@pytest.mark.parametrize(
    ("body", "fault", "cause"),
    [
        (b"", "not-json", "line 1 column 1"),
        (b"\xff\xfe\xfd", "not-json", "not JSON"),
        (b"[" * 100_000, "not-json", "not JSON"),
        (b"[]", "not-json", "one JSON object"),
        (b'{"id": 2, "gpus": 1, "gpus": 8}', "not-json", "'gpus' is given twice"),
        (job(2, data_gb=float("nan")), "not-json", "not JSON"),
        (job(2, command="\ud800"), "not-json", "surrogates"),
        (b" " * MAX_BYTES + b"{}", "too-large", "at most 262,144"),
        (job(2, id=None), "no-id", "message_id"),
        (job(2, id=["a"]), "no-id", "message_id"),
        (job(2, gpu=1), "invalid", "gpu"),
        (job(2, deadline="tomorrow"), "invalid", "deadline"),
        (job(2, gpus=9), "invalid", "No pool at texas can hold"),
        (job(2, image="miner", sites=["virginia"]), "not-allowed", "allow.sites"),
        (job(1, gpus=2), "id-reused", "its own id"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_is_refused_with_its_cause(intake, project, body, fault, cause):
    send(intake, job(1))
    refusal = send(intake, body)
    assert refusal.fault == fault
    assert cause in refusal.cause
    assert len(stored(project)) == 1


def test_any_value_in_any_field_is_read_or_refused():
    values = [None, True, -1, 10**400, 1e308, "", "\0", "9" * 400 + "d", "0001-01-01T00:00+14:00", [[]], {"": {}}]
    refused = 0
    for name, value in itertools.product(["id", *Submission.model_fields], values):
        try:
            assert read_message(json.dumps(job(1, **{name: value})).encode(), "fallback")[0]
        except InputError:
            refused += 1
    assert refused > 100


def test_a_fault_of_the_project_never_refuses_a_message(intake, project):
    project.settings.policy_path.write_text("version: [")
    with pytest.raises(SlackwaterError, match="policy.yaml"):  # noqa: RUF043
        send(intake, job(1))
    allowing(project.settings.home)
    assert send(intake, job(1)) is None
    with store_down(project), pytest.raises(SlackwaterError, match="cannot be used"):
        send(intake, job(2))


def test_what_is_stored_is_announced_until_a_run_takes_it(intake, project):
    send(intake, job(1))
    (name,) = intake.news()
    assert intake.news() == []
    assert QueueIntake("rabbit", lambda: project.ledger).news() == [name], (
        "the next triggerer knows of no earlier event"
    )
    project.now += ANNOUNCE_AGAIN
    assert intake.news() == [name]
    take(project.ledger, name, "run")
    project.now += timedelta(hours=1)
    assert intake.news() == []


def test_with_no_connection_nothing_is_opened():
    intake = _QueueReader("slackwater_rabbitmq")
    assert (asyncio.run(intake.take()), asyncio.run(intake.news()), intake._parts) == (60, 0, None)


def test_a_connection_is_read_as_a_uri_and_a_wrong_one_quotes_no_secret(monkeypatch):
    monkeypatch.setenv(VARIABLE, "rabbitmq://me:s3cr%40t@mq.example.com/team?queue=gpu&tls=true")
    address = RabbitMQHook().get_conn()
    assert (str(address), address.vhost, address.dead_letters) == (
        "queue gpu at mq.example.com:5671",
        "team",
        "gpu.dead",
    )
    assert "s3cr" not in repr(address)

    monkeypatch.setenv(VARIABLE, "rabbitmq://me:s3cr%40t@/?queu=s3cret")
    with pytest.raises(InputError, match=r"slackwater_rabbitmq: host: Field required\. queu: Extra") as raised:
        RabbitMQHook().get_conn()
    assert "s3cr" not in str(raised.value)
