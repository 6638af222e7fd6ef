"""Jobs that are cancelled in the store alone, as the command does it, while their tasks live."""

from datetime import timedelta

import pytest
from airflow.sdk.exceptions import AirflowFailException

from slackwater.batch.intake.cancelling import cancel
from slackwater.batch.jobs import JobState, RunOutcome
from slackwater_airflow import CheapWindowSensor
from slackwater_airflow.tasks.reconcile import sweep


def cancel_job_of(task, project):
    with project.ledger.locked() as tx:
        cancel(tx, task.job_id, "ada")


def test_a_waiting_task_fails_without_booking_again_and_a_clear_makes_a_new_job(project, airflow, monkeypatch):
    monkeypatch.setattr("slackwater_airflow.triggers.reservation._MISSING_FOR", timedelta(0))
    terms = {"duration": "1h", "deadline": "9h", "not_before": "2h", "home": "texas"}
    task = airflow.task(lambda: CheapWindowSensor(task_id="wait", retries=2, **terms)).start()
    first = task.job_id
    cancel_job_of(task, project)

    with pytest.raises(AirflowFailException, match="Cancelled by ada"):
        task.resume()
    assert (project.ledger.entry(first).state, project.placement(first)) == (JobState.CANCELLED, None)
    task.clear()
    assert project.ledger.entry(task.start().job_id).state is JobState.WAITING


@pytest.mark.parametrize("more", [{}, {"interruptible": True}, {"on_kill_action": "keep_pod"}], ids=str)
def test_the_sweep_stops_a_running_pod_and_its_task_fails_without_a_retry(project, cluster, pod_task, more):
    cluster.exit_code = None
    task = pod_task(retries=2, **more).start()
    cancel_job_of(task, project)
    assert (project.find("pod").state, len(cluster.pods)) == (JobState.RUNNING, 1)

    assert (sweep(project.ledger).problems, cluster.pods) == ([], {})
    with pytest.raises(AirflowFailException, match="Cancelled by ada"):
        task.finish()
    entry = project.find("pod")
    assert (entry.state, [run.outcome for run in entry.runs]) == (JobState.CANCELLED, [RunOutcome.CANCELLED])
    assert (entry.placement, len(cluster.created)) == (None, 1)
