from types import SimpleNamespace

import pytest
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

from slackwater.batch.intake.store import submissions
from slackwater.batch.intake.submitting import accept, backlog, take
from slackwater.batch.spec import Submission
from slackwater.errors import InputError
from slackwater_airflow import ShiftedPodOperator
from slackwater_airflow.execution import runtime
from slackwater_airflow.operators.submitted import SubmittedPodOperator
from slackwater_airflow.tasks import submissions as submission_tasks
from testkit.projects import HOUR, MINUTE, T0, Project

ALLOW = {"images": ["a"], "namespaces": ["b"], "service_accounts": ["c"], "sites": ["texas"], "max_gpu_hours": 8}


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path)
    project.write_policy(allow=ALLOW)
    monkeypatch.setattr(runtime, "open_ledger", lambda: project.ledger)
    return project


def accepted(project, key, **more):
    body = Submission.read({"image": "a", "duration": "1h", "deadline": "12h", **more})
    return accept(project.ledger, body, key=key, source="queue", sender="jobs").stored


def test_the_operator_makes_the_submissions_one_job_with_its_id_times_and_options(project, monkeypatch):
    stored, fleet = (
        accepted(project, "key", not_before="1h", team="ml", speeds={"H100": 2}),
        project.ledger.config.fleet,
    )
    checked = take(project.ledger, stored.id, "run")
    task = SubmittedPodOperator(
        task_id="run", checked=checked, **{name: checked[name] for name in ("duration", "deadline", "home")}
    )
    monkeypatch.setattr(ShiftedPodOperator, "resume", lambda self, *_: self._as_job("new", T0 + HOUR, fleet, 1))

    job = task.execute({"ti": SimpleNamespace(try_number=1)})
    assert (job.id, job.submitted, job.not_before, job.deadline) == (stored.id, T0, T0 + HOUR, T0 + 12 * HOUR)
    assert (job.team, job.speeds) == ("ml", (("H100", 2),))

    project.submit(stored.id)
    with pytest.raises(InputError, match="has had its one job"):
        task.execute({"ti": SimpleNamespace(try_number=2)})


def test_the_sweep_starts_what_has_no_run_and_closes_what_has_lost_its_own(project, monkeypatch):
    stranded, queued, died, lost, admitted = (accepted(project, key) for key in "abcde")
    runs = {queued.own_run_id: "queued", died.own_run_id: "failed", "done": "success"}
    take(project.ledger, lost.id, "deleted")
    take(project.ledger, admitted.id, "done")
    project.submit(admitted.id)
    project.now += 2 * MINUTE
    fresh = accepted(project, "f")

    def start(stored):
        return stored.own_run_id not in runs and not runs.update({stored.own_run_id: "queued"})

    def count(dag_id, run_ids, states):
        return sum(runs.get(run_id) in states for run_id in run_ids)

    monkeypatch.setattr(submission_tasks, "start", start)
    monkeypatch.setattr(RuntimeTaskInstance, "get_dr_count", staticmethod(count))

    assert sorted(submission_tasks.sweep_submissions(project.ledger)) == sorted([died.id, lost.id])
    assert (stranded.own_run_id in runs, fresh.own_run_id in runs) == (True, False)
    with project.ledger.reading() as tx:
        assert backlog(tx) == len([stranded, queued, fresh])
        assert submissions.find(tx, admitted.id).stage == "admitted"
