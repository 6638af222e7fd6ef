import asyncio
import sys
import time
from dataclasses import replace

import pytest
from sqlalchemy import Engine, event

from slackwater.batch.ledger.store import jobs
from slackwater.common.times import utcnow
from slackwater.planner.model import Booking
from slackwater_airflow.plugin import SlackwaterPlugin
from slackwater_airflow.triggers import poll
from slackwater_airflow.triggers.reservation import AwaitedReservation, ReservationTrigger
from testkit.projects import HOUR, SECOND, site, store_down
from tests.provider.test_sensor import sensor


def trigger_of(entry):
    known = {"placement": entry.placement, "stagger_seconds": entry.remaining.stagger_seconds}
    waiting = AwaitedReservation(job_id=entry.id, owner=entry.request.owner, booked=True, told_at_risk=False, **known)
    return ReservationTrigger(waiting.model_dump(mode="json"))


async def fired_within(seconds, entries):
    events = {asyncio.ensure_future(anext(trigger_of(entry).run())): entry.id for entry in entries}
    await asyncio.wait(events, timeout=10, return_when=asyncio.FIRST_COMPLETED)
    await asyncio.sleep(seconds)
    return {job for event, job in events.items() if event.done()}


@pytest.fixture
def crowd(project, airflow):
    """Five jobs that have just become due, with turns a minute apart."""
    project.write_fleet(site("texas"))
    project.write_policy(batch={"margins": {"resume_each": "60s"}})
    due = utcnow()
    project.now = due - SECOND
    return [project.submit(f"job-{number}", gpus=1, not_before=due) for number in range(5)]


def test_only_the_head_of_the_queue_is_woken_early_and_it_moves_up_as_jobs_start(project, crowd, monkeypatch):
    monkeypatch.setattr(poll, "WAKE_AHEAD", 3)
    with project.store.write() as tx:
        jobs.set_at_risk(tx, {"job-4": True})
    assert asyncio.run(fired_within(0.5, crowd)) == {"job-0", "job-1", "job-2"}

    project.start("job-0")
    assert asyncio.run(fired_within(0.5, crowd[3:])) == {"job-3"}


def test_with_the_store_down_each_job_waits_for_the_turn_it_last_saw(project, crowd):
    with store_down(project):
        assert asyncio.run(fired_within(0.2, [crowd[0], *crowd[2:]])) == {"job-0"}


def test_the_store_is_read_once_an_interval_however_many_wait(project, crowd, monkeypatch):
    monkeypatch.setenv("AIRFLOW__SLACKWATER__POLL_SECONDS", "0.2")
    later, selects = project.submit("later", gpus=1, not_before=utcnow() + 2 * HOUR), []
    asyncio.run(fired_within(0, crowd[4:]))

    def count(_tx, _cursor, statement, *_):
        selects.extend([statement] * statement.startswith("SELECT"))

    event.listen(Engine, "before_cursor_execute", count)
    try:
        began = time.monotonic()
        assert asyncio.run(fired_within(0.5, [crowd[4], *[later] * 200])) == {"job-4"}
    finally:
        event.remove(Engine, "before_cursor_execute", count)
    assert 1 <= len(selects) <= 1 + (time.monotonic() - began) / 0.2


def test_a_task_keeps_its_stagger_in_its_state_and_its_run_tells_how_long_the_resume_took(project, airflow):
    project.write_policy(batch={"margins": {"resume_each": "60s"}})
    due = utcnow() + HOUR
    project.submit("first", gpus=1, not_before=due)
    task = airflow.task(lambda: sensor(not_before=due)).start()
    assert task.trigger.waiting.due_at > due

    with project.store.write() as tx:
        entry = jobs.entry(tx, task.job_id)
        jobs.save_reservations(tx, [Booking(entry.remaining, replace(entry.placement, start=utcnow()))])
    task.finish()
    run = project.find("wait").open_run
    assert entry.request.job.submitted <= run.woken_at <= run.claimed_at <= run.started_at


@pytest.mark.parametrize(
    ("command", "executor", "preloads"),
    [
        ("scheduler", "LocalExecutor", True),
        ("scheduler", "CeleryExecutor", False),
        ("triggerer", "LocalExecutor", False),
    ],
)
def test_only_a_scheduler_that_forks_the_tasks_imports_for_them(monkeypatch, command, executor, preloads):
    monkeypatch.setattr(sys, "argv", ["airflow", command])
    monkeypatch.setenv("AIRFLOW__CORE__EXECUTOR", executor)
    sys.modules.pop("slackwater_airflow.preload", None)

    SlackwaterPlugin.on_load()
    assert ("slackwater_airflow.preload" in sys.modules) == preloads
