"""With the store down, no job starts beyond the capacity and the power limits that were last known."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import Variable
from sqlalchemy import text

from slackwater.batch.jobs import JobState
from slackwater.common.times import utcnow
from slackwater.kube.state import NodeState, PoolState
from slackwater.signals.events import GridEvent
from slackwater.signals.store.events import replace_events
from slackwater_airflow import CheapWindowSensor
from slackwater_airflow.execution import outage
from slackwater_airflow.tasks.reconcile import sweep
from testkit.projects import HOUR, MINUTE, SECOND, site, store_down


@pytest.fixture
def gate(airflow):
    """A sensor with a teardown. By default it has no slack, and so does not wait for the store."""

    def make(name, pick=None, **arguments):
        def build():
            terms = {"duration": HOUR, "deadline": HOUR + SECOND, "gpus": 8, "home": "texas"} | arguments
            wait = CheapWindowSensor(task_id=name, **terms)
            wait >> EmptyOperator(task_id=f"work_{name}") >> wait.release()
            return wait.dag.get_task(pick or name)

        return airflow.task(build)

    return make


def limit(project, kw, start=None):
    start = start or utcnow()
    event = GridEvent(id="event", site="texas", start=start, end=start + 6 * HOUR, limit_kw=kw)
    with project.store.write() as tx:
        replace_events(tx, "manual", [event], utcnow())


def look_again(task):
    """Wake it as its trigger would."""
    return task.resume(task.trigger.serialize()[1])


def states(gate, count, **arguments):
    return [gate(f"task{number}", **arguments).start().state for number in range(count)]


def claims(airflow):
    return [key for key in airflow.variables if key.startswith(outage.CLAIM)]


@pytest.mark.parametrize("policy", [None, "version: 1"])
def test_no_job_starts_under_a_limit_of_zero_that_only_a_task_has_seen(policy, project, gate):
    if policy:
        project.settings.policy_path.write_text(policy)
    limit(project, 0)
    assert gate("up").start().state == "deferred"
    with store_down(project):
        assert states(gate, 3) == ["deferred"] * 3


@pytest.mark.parametrize(("kw", "after", "started"), [(5, 0 * HOUR, 2), (0, 30 * MINUTE, 0), (0, 2 * HOUR, 3)])
def test_jobs_start_up_to_a_limit_that_is_in_force_during_their_run(kw, after, started, project, gate):
    limit(project, kw, utcnow() + after)
    sweep(project.ledger)
    with store_down(project):
        assert states(gate, 3, gpus=2).count("success") == started


def test_a_reservation_is_not_used_under_a_limit_that_came_later(project, gate):
    task = gate("booked", not_before=2 * SECOND, deadline=12 * HOUR).start()
    limit(project, 0)
    outage.publish(project.ledger)
    with store_down(project):
        assert task.resume().state == "deferred"
        assert task.trigger.waiting.due_at > utcnow() + 4 * MINUTE

    assert task.resume().saved_state.placement.start > utcnow() + 5 * HOUR
    assert task.saved_state.retry_at is None


def test_with_nothing_known_jobs_fill_the_pools_home_first(project, gate):
    with store_down(project):
        tasks = [gate(name, sites=["virginia", "texas"]).start() for name in "abc"]
    assert [task.result and task.result["site"] for task in tasks] == ["texas", "virginia", None]


def test_a_job_with_slack_starts_after_a_short_wait_for_the_store(project, gate):
    with store_down(project):
        task = gate("task", deadline=HOUR + 4 * SECOND).start()
        assert (task.state, task.finish()["site"]) == ("deferred", "texas")


def test_a_running_job_holds_its_gpus_past_its_planned_end_until_it_reports_one(project, gate, monkeypatch):
    gate("first").run()
    monkeypatch.setattr(outage, "utcnow", lambda: utcnow() + 3 * HOUR)
    with store_down(project):
        second = gate("second").start()
        assert second.state == "deferred"
        monkeypatch.setattr(outage, "utcnow", utcnow)
        gate("first", "release_first").run()
        assert look_again(second).state == "success"


def test_a_pod_that_ends_in_the_outage_frees_its_gpus(project, cluster, pod_task, gate):
    cluster.exit_code = None
    pod = pod_task(gpus=8).start()
    with store_down(project):
        waiting = gate("next").start()
        assert waiting.state == "deferred"
        cluster.exit_code, (made,) = 0, cluster.pods.values()
        cluster.pods.clear()
        cluster.create(made)
        made["metadata"]["uid"] = pod.saved_state.run.pod.uid
        pod.finish()
        assert (pod.state, look_again(waiting).state) == ("success", "success")


def test_what_the_cluster_offered_and_team_quotas_count(project, gate):
    project.write_policy(teams={"small": {"max_gpus": 2}, "large": {"max_gpus": 8}})
    node = NodeState(name="node", gpus=8, usable=True, foreign=4, jobs={})
    project.ledger.observe("texas", {"h100": PoolState(nodes=[node])})
    sweep(project.ledger)
    with store_down(project):
        assert states(gate, 2, gpus=2, team="small") == ["success", "deferred"]
        assert states(gate, 2, gpus=2, team="large") == ["success", "deferred"]


def test_a_job_with_no_reservation_leaves_the_room_of_one_that_cannot_wait(project, gate):
    gate("booked", not_before=30 * MINUTE, deadline=90 * MINUTE).start()
    sweep(project.ledger)
    with store_down(project):
        assert look_again(gate("new", deadline=12 * HOUR).start()).state == "deferred"


def test_tasks_that_all_see_room_at_once_do_not_all_start(project, airflow, gate, monkeypatch):
    project.write_fleet(site("texas", gpus=16))
    tasks, together, write = [gate(name) for name in "abcdef"], threading.Barrier(6), Variable.set

    def write_once_all_have_looked(*arguments):
        with suppress(threading.BrokenBarrierError):
            together.wait(20)
            together.abort()
        write(*arguments)

    for task in tasks:
        monkeypatch.setattr(task, "_parse", lambda: None)  # Parsing a DAG is not thread-safe.
    monkeypatch.setattr(Variable, "set", write_once_all_have_looked)
    with store_down(project), ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda task: task.start(), tasks))
        assert [task.state for task in tasks].count("success") <= 2
        assert [task.state == "success" or look_again(task).state == "success" for task in tasks].count(True) == 2
    assert len(claims(airflow)) == 2


def test_a_snapshot_that_cannot_be_read_is_not_taken_for_no_limit(project, gate, monkeypatch):
    sweep(project.ledger)
    monkeypatch.setattr(Variable, "get", lambda key, default: default)
    with store_down(project):
        assert states(gate, 1) == ["deferred"]


def test_a_late_write_of_an_old_snapshot_is_put_right(project, airflow, monkeypatch):
    write = Variable.set

    def overtaken(*arguments):
        monkeypatch.setattr(Variable, "set", write)
        limit(project, 3)
        outage.publish(project.ledger)
        write(*arguments)

    monkeypatch.setattr(Variable, "set", overtaken)
    outage.publish(project.ledger)
    assert outage.CapacitySnapshot.model_validate_json(airflow.variables[outage.SNAPSHOT]).power_limits[0].kw == 3


def test_a_store_that_returns_hears_of_what_has_started_before_it_starts_more(project, gate):
    with store_down(project):
        first, second = (gate(name).start() for name in ("first", "second"))
    assert (second.resume().state, project.find(first.job_id).state) == ("deferred", JobState.RUNNING)


def test_the_sweep_records_a_job_that_the_store_never_heard_of_and_deletes_its_claim(project, airflow, gate):
    with store_down(project):
        job = gate("task").run()["job"]
        gate("task", "release_task").run()
    assert len(claims(airflow)) == 1

    assert (sweep(project.ledger).problems, claims(airflow)) == ([], [])
    assert project.ledger.receipt(job).state is JobState.SUCCEEDED


def test_an_interruptible_job_does_not_start_what_it_could_not_finish_before_a_limit(project, cluster, pod_task):
    limit(project, 0, utcnow() + 45 * MINUTE)
    sweep(project.ledger)
    with store_down(project):
        task = look_again(pod_task(interruptible=True, duration="1h", deadline="7h30m").start())
        assert (task.state, cluster.created) == ("deferred", [])


def test_a_store_that_a_later_release_has_upgraded_counts_as_down(project, gate):
    with project.store.write() as tx:
        tx.execute(text("UPDATE slackwater_version SET version_num = '9999'"))
    assert states(gate, 2) == ["success", "deferred"]
