"""What a task reads from its DAG about the stages after it, and what the sweep does with their bookings."""

import re
from datetime import timedelta

import pytest
from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import TaskGroup, chain, task, task_group
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance
from kubernetes.client import V1ResourceRequirements

from slackwater.batch.jobs import JobState
from slackwater.batch.ledger.store import jobs
from slackwater.batch.pipelines.advance import is_advance
from slackwater.common.times import utcnow
from slackwater_airflow import CheapWindowSensor, ShiftedPodOperator
from slackwater_airflow.tasks.reconcile import sweep
from testkit.projects import HOUR, MINUTE

COMMON = {"deadline": "12h", "home": "texas"}


def gate(name="first", **more):
    return CheapWindowSensor(task_id=name, **{"duration": "1h", "not_before": "10m"} | COMMON | more)


def pod(name, **more):
    return ShiftedPodOperator(task_id=name, **{"duration": "1h", "gpus": 2} | COMMON | more)


def bash(name):
    return BashOperator(task_id=name, bash_command="true")


def booked(project):
    with project.ledger.reading() as tx:
        entries = [entry for entry in jobs.entries(tx, JobState.WAITING) if is_advance(entry)]
    return {str(entry.request.owner).removeprefix("dag."): entry.remaining for entry in entries}


def notes(capsys):
    return re.findall(r"Nothing is known[^,]*", capsys.readouterr().out)


def test_later_stages_are_found_through_groups_maps_sensors_and_ordinary_tasks(project, airflow, capsys):
    def build():
        first = gate()
        first >> bash("gated") >> first.release()
        with TaskGroup("group", default_args=COMMON):
            shards = ShiftedPodOperator.partial(task_id="embed", gpus=2).expand(duration=["1h", "2h", "30m"])
        second = gate("second", duration="{{ 3 * 10 }}m")
        limits = V1ResourceRequirements(limits={"nvidia.com/gpu": "8"})
        last = pod("last", gpus=None, container_resources=limits)
        chain(first.dag.task_dict["gated"], shards, EmptyOperator(task_id="join"), second, bash("work"), last)
        return first

    first = airflow.task(build).start()
    later = booked(project)
    assert {name: (job.duration, job.gpus, job.stage.after) for name, job in later.items()} == {
        **{f"group.embed[{shard}]": (2 * HOUR, 2, ("first",)) for shard in range(3)},
        "second": (HOUR / 2, 1, ("group.embed",)),
        "last": (HOUR, 8, ("second",)),
    }
    assert {job.deadline for job in later.values()} == {first.saved_state.request.job.deadline}
    assert (first.saved_state.remaining.stage.tail, notes(capsys)) == (3.5 * HOUR + 10 * MINUTE, [])


def test_what_cannot_be_known_is_planned_cautiously_and_logged(project, airflow, capsys):
    def build():
        @task_group
        def each(item):
            pod("inner")

        first, found = gate(not_before=None), task(lambda: [1], task_id="find")()
        chain(first, bash("gated"), found, pod("timed", duration=found), each.expand(item=found))
        return first

    airflow.task(build).start()
    assert booked(project).keys() == {"timed", "each.inner[0]"}
    assert booked(project)["timed"].duration > 2 * HOUR
    assert notes(capsys) == [
        "Nothing is known yet of the number of shards of each.inner or the time of the tasks before each.inner",
        "Nothing is known yet of the duration of timed or the time of the tasks before timed",
    ]


@pytest.mark.parametrize(
    ("own", "later", "is_booked"),
    [("12h", timedelta(hours=12), True), ("12h", "2h", False), ("90m", "90m", False), ("12h", "{{ due }}", True)],
    ids=["one duration", "its own duration", "too short for both", "unknown"],
)
def test_a_duration_is_one_deadline_only_if_the_tasks_share_it_and_could_meet_it(
    project, airflow, own, later, is_booked
):
    airflow.task(lambda: (first := gate(deadline=own), first >> pod("later", deadline=later))[0]).start()
    assert bool(booked(project)) == is_booked


@pytest.mark.parametrize(
    ("second", "hours_later"),
    [("12h", 0), ("{{ '48h' if ti.task_id == 'second' else None }}", 37)],
    ids=["shared", "its own after all"],
)
def test_a_later_task_takes_over_its_booking(project, airflow, monkeypatch, second, hours_later):
    def build(name):
        (first := gate()) >> (later := gate("second", deadline=second))
        return {"first": first, "second": later}[name]

    began = an_hour_ago(monkeypatch, lambda: airflow.task(lambda: build("first")).start())
    deadline = airflow.task(lambda: build("second")).start().saved_state.request.job.deadline
    assert (round((deadline - began.deadline) / HOUR), booked(project)) == (hours_later, {})


def an_hour_ago(monkeypatch, start):
    with monkeypatch.context() as earlier:
        earlier.setattr("slackwater_airflow.execution.task_job.utcnow", lambda: utcnow() - HOUR)
        return start().saved_state.request.job


def test_a_second_root_shares_the_deadline_of_the_first(project, airflow, monkeypatch):
    def build(name):
        roots = {name: gate(name, not_before="2h") for name in "ab"}
        list(roots.values()) >> pod("last")
        return roots[name]

    first = an_hour_ago(monkeypatch, lambda: airflow.task(lambda: build("a")).start())
    second = airflow.task(lambda: build("b")).start().saved_state.request.job
    assert second.deadline == first.deadline == booked(project)["last"].deadline


@pytest.mark.parametrize("wrong", [{"duration": "0s"}, {"gpus": 9999}, {"deadline": "9999-12-31T00:00:00Z"}])
def test_a_later_task_that_could_never_run_is_not_booked_and_fails_nothing_before_it(project, airflow, capsys, wrong):
    first = airflow.task(lambda: (first := gate(), first >> pod("later", **wrong))[0]).start()
    assert (first.state, booked(project)) == ("deferred", {})
    assert "No time is left for later, whose arguments are wrong" in capsys.readouterr().out


def test_a_task_alone_is_no_pipeline(airflow):
    alone = airflow.task(lambda: (first := gate(), first >> bash("work"))[0]).start()
    assert alone.saved_state.request.job.stage is None


@pytest.mark.parametrize(("state", "live_runs", "left"), [(None, 1, 1), ("skipped", 1, 0), (None, 0, 0)])
def test_the_sweep_frees_what_will_not_run(project, airflow, monkeypatch, state, live_runs, left):
    def build(name):
        (first := gate()) >> (second := gate("second"))
        return {"first": first, "second": second}[name]

    monkeypatch.setattr(RuntimeTaskInstance, "get_dr_count", staticmethod(lambda *_, **__: live_runs))
    airflow.task(lambda: build("first")).start()
    airflow.task(lambda: build("second")).state = state
    done = sweep(project.ledger)
    assert (len(booked(project)), len(done.freed), done.closed) == (left, 1 - left, [])
