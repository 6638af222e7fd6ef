"""ShiftedPodOperator when a fault strikes between two calls, which only a stand-in API server can time."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from datetime import timedelta
from unittest.mock import Mock

import pytest
from airflow.providers.cncf.kubernetes.utils.pod_manager import PodManager
from airflow.sdk.exceptions import AirflowException

from slackwater.batch.jobs import JobState, RunOutcome
from slackwater.common.times import utcnow
from slackwater_airflow.tasks.reconcile import sweep
from slackwater_airflow.triggers.log_buffer import LogBuffer, unpacked
from slackwater_airflow.triggers.pod import PodTrigger
from testkit.projects import HOUR
from testkit.tasks import Crash


def outcomes(project):
    return [run.outcome for run in project.find("pod").runs]


def sweep_later(project):
    project.now = utcnow() + HOUR
    done = sweep(project.ledger)
    assert done.problems == []
    return done


@pytest.mark.parametrize("arrives", [False, True])
def test_a_creation_lost_in_a_cut_is_repeated_so_that_its_late_arrival_makes_no_second_pod(
    project, cluster, pod_task, monkeypatch, arrives
):
    monkeypatch.setattr("slackwater_airflow.pods.handle.CREATE_TIMEOUT", timedelta(0))
    cluster.failing = {"POST": 503, "GET": 503}
    task = pod_task().start()
    cluster.failing = {}
    event = task.wait()
    if arrives:
        cluster(next(request for request in cluster.requests if request.method == "POST"))

    assert task.resume(event).state == "success"
    assert (len(cluster.created), outcomes(project)) == (1, [RunOutcome.SUCCEEDED])
    assert [request.method for request in cluster.requests].count("POST") == 2


def test_a_cut_while_the_xcom_is_read_does_not_fail_finished_work(project, cluster, pod_task, monkeypatch):
    def cut(*_):
        monkeypatch.setattr(PodManager, "extract_xcom_json", lambda *_: "42")
        cluster.failing = {"GET": 503}
        raise ConnectionResetError

    monkeypatch.setattr(PodManager, "extract_xcom_json", cut)
    task = pod_task(do_xcom_push=True).start()
    cluster.failing = {}

    assert (task.finish(), outcomes(project)) == (42, [RunOutcome.SUCCEEDED])


def test_an_xcom_that_can_never_be_read_still_fails_the_try(pod_task, monkeypatch):
    monkeypatch.setattr(PodManager, "extract_xcom_json", lambda *_: "{")
    with pytest.raises(AirflowException, match="its XCom cannot be read"):
        pod_task(do_xcom_push=True).run()


def test_a_worker_that_dies_as_it_stops_the_sidecar_loses_no_xcom(project, cluster, pod_task, monkeypatch):
    def kill_and_die(_, pod):
        cluster.kill_sidecar(pod)
        raise Crash

    monkeypatch.setattr(PodManager, "extract_xcom_kill", kill_and_die)
    task = pod_task(do_xcom_push=True, retries=1)
    with pytest.raises(Crash):
        task.run()

    assert (task.run(), outcomes(project), cluster.pods) == (42, [RunOutcome.SUCCEEDED], {})


@pytest.mark.parametrize(
    ("action", "exit_code", "kept"),
    [("delete_pod", 0, 0), ("delete_pod", 3, 0), ("delete_succeeded_pod", 3, 1), ("keep_pod", 0, 1)],
)
def test_the_sweep_removes_a_finished_pod_that_its_task_could_not(project, cluster, pod_task, action, exit_code, kept):
    cluster.exit_code, cluster.failing = exit_code, {"DELETE": 400}
    with pytest.raises(AirflowException) if exit_code else nullcontext():
        pod_task(on_finish_action=action).run()
    cluster.failing = {}
    assert (sweep(project.ledger).pods_deleted, len(cluster.pods)) == ([], 1)

    sweep_later(project)
    assert len(cluster.pods) == kept


def test_a_cut_while_a_cleared_tasks_pod_is_deleted_uses_no_retry(cluster, pod_task):
    cluster.exit_code = None
    task = pod_task().start()
    task.clear()
    cluster.exit_code, cluster.failing = 0, {"DELETE": 503}
    assert task.start().state == "deferred"

    cluster.failing = {}
    task.finish()
    assert (task.state, len(cluster.created), cluster.pods) == ("success", 2, {})


@pytest.mark.parametrize(("then", "state"), [("scheduled", JobState.RUNNING), (None, JobState.CANCELLED)])
def test_the_sweep_tells_a_task_that_a_new_scheduler_reset_from_a_cleared_one(
    project, cluster, pod_task, monkeypatch, then, state
):
    cluster.exit_code = None
    task = pod_task().start()
    task.state = None
    monkeypatch.setattr("slackwater_airflow.tasks.reconcile.time", Mock(sleep=lambda _: setattr(task, "state", then)))

    sweep_later(project)
    assert (project.find("pod").state, len(cluster.pods)) == (state, state is JobState.RUNNING)


def test_a_silent_cluster_holds_up_no_trigger_of_another(cluster, pod_task):
    cluster.exit_code = None
    watch = pod_task().start().trigger.serialize()[1]["watch"] | {"until_reachable": True}
    silent, answered = watch | {"pod": watch["pod"] | {"conn_id": "silent"}}, threading.Event()

    async def both():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(4))
        stuck = [PodTrigger(silent) for _ in range(20)]
        for trigger in stuck:
            trigger._read_progress = lambda _: answered.wait() and None
        waiting = [asyncio.ensure_future(anext(trigger.run())) for trigger in stuck]
        await asyncio.sleep(0)
        try:
            return await asyncio.wait_for(anext(PodTrigger(watch).run()), 20)
        finally:
            answered.set()
            for one in waiting:
                one.cancel()

    assert asyncio.run(both()).payload["progress"]["stage"] == "running"


def test_a_trigger_hands_over_only_the_end_of_a_long_log_and_says_so():
    buffer = LogBuffer()
    buffer.extend(f"{number:09}" for number in range(30_000))
    note, *lines = unpacked(buffer.packed())
    assert (note, lines[0], len(lines)) == ("10,000 lines were lost with the pod.", "000010000", 20_000)
