import threading
import time
from contextlib import ExitStack

import pytest
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from slackwater.batch.jobs import JobState
from slackwater.common.times import parse_instant, utcnow
from slackwater.errors import InputError
from slackwater.planner.model import Fallback
from slackwater_airflow import CheapWindowSensor
from slackwater_airflow.execution import runtime
from slackwater_airflow.tasks.reconcile import sweep
from testkit.projects import HOUR, SECOND, site, store_down
from testkit.tasks import Crash


def sensor(**arguments):
    return CheapWindowSensor(
        **{"task_id": "wait", "duration": HOUR, "deadline": 12 * HOUR, "home": "texas"} | arguments
    )


def gated(pick="wait", **arguments):
    def build():
        wait = sensor(**arguments)
        wait >> EmptyOperator(task_id="work") >> wait.release()
        return wait.dag.get_task(pick)

    return build


def dear_now(project):
    project.prices("TEXAS", [900, 900, 900, *[10] * 12], start=utcnow().replace(minute=0, second=0))


def swept(project, later=0 * HOUR):
    ledger = project.ledger
    ledger.clock = lambda: utcnow() + later
    return sweep(ledger)


def test_its_xcom_is_the_placement_and_it_stays_home_unless_given_sites(project, airflow):
    project.prices("TEXAS", [100] * 14, start=utcnow() - HOUR)
    project.prices("VIRGINIA", [1] * 14, start=utcnow() - HOUR)

    stays = airflow.task(lambda: sensor(gpus=4)).run()
    moves = airflow.task(lambda: sensor(task_id="other", sites=["texas", "virginia"])).run()
    assert (stays["site"], stays["pool"], moves["site"]) == ("texas", "h100", "virginia")
    assert parse_instant(stays["end"]) - parse_instant(stays["start"]) >= HOUR
    assert "saving" in moves["reason"]


def test_it_waits_in_the_triggerer_and_follows_the_plan_when_it_changes(project, airflow):
    dear_now(project)
    task = airflow.task(sensor).start()
    assert task.state == "deferred"
    assert task.saved_state.placement.start > utcnow() + HOUR

    def prices_turn():
        project.prices("TEXAS", [1, 1, 1, *[900] * 12], start=utcnow().replace(minute=0, second=0))
        project.ledger.replan()

    threading.Timer(0.3, prices_turn).start()
    assert parse_instant(task.finish()["start"]) <= utcnow()


def test_a_retry_is_the_same_job_with_the_same_deadline_and_a_clear_is_a_new_one(project, airflow):
    dear_now(project)
    task = airflow.task(lambda: sensor(retries=1)).start()
    first = task.saved_state.request.job

    assert task.start().saved_state.request.job == first
    task.clear()
    assert task.start().job_id != first.id
    assert project.find(first.id).state is JobState.CANCELLED


@pytest.mark.parametrize("step", [lambda state: True, lambda state: state["run"]], ids=["submitted", "claimed"])
def test_a_crash_leaves_one_job_that_the_retry_finishes(project, airflow, step):
    task = airflow.task(lambda: sensor(retries=1, gpus=8))
    task.task_state.crash_after = step
    with pytest.raises(Crash):
        task.start()

    assert task.start().state == "success"
    assert project.find("wait").open_run.started_at


def test_an_impossible_deadline_is_told_at_once_and_the_job_still_runs(project, airflow):
    told = []
    task = airflow.task(lambda: sensor(deadline="10m", on_at_risk_callback=lambda c: told.append(c["reason"])))

    assert task.start().state == "success"
    assert len(told) == 1
    assert "may miss its deadline" in told[0]


@pytest.mark.parametrize(("soft", "error"), [(False, AirflowFailException), (True, AirflowSkipException)])
def test_an_impossible_deadline_can_fail_the_task_and_hold_nothing(project, airflow, soft, error):
    with pytest.raises(error, match="may miss its deadline"):
        airflow.task(lambda: sensor(deadline="10m", on_infeasible="fail", soft_fail=soft)).start()
    assert (project.find("wait").state, project.find("wait").placement) == (JobState.FAILED, None)


def test_a_waiting_job_is_told_when_it_can_no_longer_be_on_time(project, airflow):
    told = []
    dear_now(project)
    task = airflow.task(lambda: sensor(on_at_risk_callback=told.append)).start()
    window = {"start": utcnow().isoformat(), "end": (utcnow() + 24 * HOUR).isoformat()}
    project.write_fleet(site("texas", pool={"maintenance": [window]}))

    assert swept(project).replanned
    assert (task.resume().state, len(told)) == ("deferred", 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"deadline": "{{ '2030-01-01 08:00' }}"}, "no time zone"),
        ({"home": "texsa"}, "Did you mean 'texas'"),
        ({"home": None}, "home is required"),
        ({"gpus": "{{ 1.5 }}"}, "valid integer"),
        ({"duration": "{{ 3600 }}"}, "Give a unit"),
    ],
)
def test_bad_arguments_fail_without_a_retry(airflow, arguments, message):
    with pytest.raises(AirflowFailException, match=message):
        airflow.task(lambda: sensor(**arguments)).start()


def test_the_deadline_may_be_a_template(project, airflow):
    deadline = utcnow() + 5 * HOUR
    airflow.task(lambda: sensor(deadline="{{ '" + deadline.isoformat() + "' }}")).run()
    assert project.find("wait").request.job.deadline == deadline


@pytest.mark.parametrize(
    ("work", "state"), [("success", JobState.SUCCEEDED), ("failed", JobState.FAILED), ("skipped", JobState.CANCELLED)]
)
def test_the_teardown_frees_the_gpus_and_reports_the_real_end(project, airflow, work, state):
    job = airflow.task(gated()).run()["job"]
    airflow.task(gated("work")).state = work
    release = airflow.task(gated("release_wait"))
    assert swept(project, later=3 * HOUR).closed == []

    release.run()
    receipt = project.ledger.receipt(job)
    assert (receipt.state, receipt.verified, project.placement(job)) == (state, True, None)
    assert receipt.closed_at <= utcnow()


def test_without_a_teardown_the_gpus_are_held_for_the_duration_and_the_receipt_is_unverified(project, airflow):
    job = airflow.task(sensor).run()["job"]
    assert swept(project).closed == []
    assert swept(project, later=2 * HOUR).closed == [job]

    receipt = project.ledger.receipt(job)
    assert (receipt.verified, receipt.closed_at - receipt.actual.lines[0].start) == (False, HOUR)


def test_a_teardown_that_never_ran_does_not_hold_the_gpus_for_ever(project, airflow):
    job = airflow.task(gated()).run()["job"]
    airflow.task(gated("release_wait")).state = "skipped"
    assert swept(project).closed == [job]


@pytest.mark.parametrize(("state", "left"), [("failed", JobState.CANCELLED), ("deferred", JobState.WAITING)])
def test_cancelling_frees_the_reservation_and_moving_to_another_triggerer_does_not(project, airflow, state, left):
    dear_now(project)
    airflow.task(sensor).start().kill_trigger(state)
    assert project.find("wait").state is left


def test_the_sweep_frees_the_reservation_of_a_deleted_task_only(project, airflow):
    dear_now(project)
    gone, _ = (airflow.task(lambda name=name: sensor(task_id=name)).start() for name in ("gone", "alive"))
    del airflow.tasks["gone"]
    assert swept(project).closed == [gone.job_id]


def test_with_the_store_down_a_job_starts_on_its_last_reservation_and_the_sweep_records_it(project, airflow):
    task = airflow.task(lambda: sensor(not_before=10 * SECOND)).start()
    booked = project.placement(task.job_id)
    with store_down(project):
        assert parse_instant(task.finish()["start"]) == booked.start

    swept(project)
    assert project.find("wait").state is JobState.RUNNING
    assert Fallback.STORE_DOWN in project.fallbacks(task.job_id)


def test_a_job_submitted_while_the_store_is_down_is_booked_when_it_returns(project, airflow):
    dear_now(project)
    with store_down(project):
        task = airflow.task(sensor).start()
    assert (task.state, task.saved_state.booked) == ("deferred", False)

    assert task.resume().saved_state.placement == project.placement(task.job_id)


def test_a_job_with_no_slack_does_not_wait_for_the_store(project, airflow):
    project.submit("other")
    with store_down(project):
        assert airflow.task(gated(deadline=HOUR + SECOND)).run()["site"] == "texas"

    airflow.task(gated("release_wait")).run()
    assert project.find("wait").runs[0].fallback is Fallback.STORE_DOWN


def test_a_teardown_that_finds_the_store_down_leaves_the_real_end_to_the_sweep(project, airflow):
    job = airflow.task(gated()).run()["job"]
    with store_down(project):
        airflow.task(gated("release_wait")).run()

    swept(project, later=HOUR)
    receipt = project.ledger.receipt(job)
    assert (receipt.state, receipt.verified, receipt.closed_at <= utcnow()) == (JobState.SUCCEEDED, True, True)


def test_a_clear_frees_a_claim_that_the_task_never_heard_of(project, airflow):
    dear_now(project)
    task = airflow.task(sensor).start()
    old, ledger = task.job_id, project.ledger
    ledger.clock = lambda: task.saved_state.placement.start
    assert ledger.claim(old).state is JobState.RUNNING

    task.clear()
    task.start()
    assert project.find(old).state is JobState.CANCELLED


def test_the_sweep_frees_a_job_that_was_cleared_while_the_store_was_down(project, airflow):
    dear_now(project)
    task = airflow.task(sensor).start()
    old = task.job_id
    time.sleep(1)
    task.clear()
    with store_down(project):
        task.start()

    task.resume()
    assert swept(project).closed == [old]


def test_sqlite_is_refused_with_a_remote_executor(airflow, monkeypatch):
    monkeypatch.setenv("AIRFLOW__CORE__EXECUTOR", "LocalExecutor,CeleryExecutor")
    with pytest.raises(InputError, match="CeleryExecutor runs tasks on other machines"):
        runtime.settings()


def test_the_store_can_come_from_a_connection(airflow, monkeypatch):
    monkeypatch.setenv("AIRFLOW__SLACKWATER__STORE_CONN_ID", "store")
    monkeypatch.setenv("AIRFLOW_CONN_STORE", "postgres://me:p%40ss@db.example:5433/ledger?sslmode=require")
    settings = runtime.settings()
    assert settings.store_url == "postgresql://me:p%40ss@db.example:5433/ledger?sslmode=require"
    assert "p%40ss" not in repr(settings)


def test_a_store_that_is_back_once_airflows_database_answers_is_asked_again(project, airflow):
    airflow.task(lambda: sensor(task_id="first", gpus=8)).run()
    task, outage = airflow.task(lambda: sensor(gpus=8)), ExitStack()
    outage.enter_context(store_down(project))
    saves = iter([lambda: None, outage.close])
    task.task_state.crash_after = lambda _: next(saves, lambda: None)()

    assert (task.start().state, task.saved_state.booked) == ("deferred", True)
