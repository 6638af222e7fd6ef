"""Where the policy has quotas, every job with GPUs counts against one that its sender may use."""

from types import SimpleNamespace

import pytest
from airflow.sdk.exceptions import AirflowFailException

from slackwater.batch.intake.allow_list import NotAllowedError
from slackwater.batch.intake.bookings import reserve
from slackwater.batch.intake.queue.intake import QueueIntake
from slackwater.batch.intake.submitting import accept, take
from slackwater.batch.jobs import JobState, Owner
from slackwater.batch.spec import SUBMIT_DAG, JobSpec, Submission
from slackwater.errors import InputError
from slackwater_airflow import CheapWindowSensor
from slackwater_airflow.tasks import submissions
from testkit.projects import busiest, site

ALLOW = {"images": ["a"], "namespaces": ["b"], "service_accounts": ["c"], "sites": ["texas"], "max_gpu_hours": 8}
TEAMS = {
    "research": {"max_gpus": 8, "users": ["ada", "both"], "queues": ["papers"]},
    "product": {"max_gpus": 8, "users": ["both"]},
    "shared": {"max_gpus": 8},
}
JOB = {"duration": "1h", "deadline": "12h"}


@pytest.fixture(autouse=True)
def quotas(project):
    project.write_fleet(site("texas", gpus=32))
    project.write_policy(allow=ALLOW, teams=TEAMS)


def wait(airflow, name="wait", **more):
    return airflow.task(lambda: CheapWindowSensor(task_id=name, **JOB | {"gpus": 8} | more)).start()


def test_a_job_with_gpus_and_no_team_is_refused(project, airflow):
    with pytest.raises(InputError, match=r"names no team.*default_team.*product, research, shared"):
        project.submit("job")
    with pytest.raises(AirflowFailException, match="names no team"):
        wait(airflow)
    assert wait(airflow, gpus=0).state == "success"


def test_tasks_that_name_no_team_share_the_quota_of_the_default_team(project, airflow):
    project.write_policy(teams=TEAMS, default_team="shared")
    tasks = [wait(airflow, name) for name in "abc"]
    assert [task.state for task in tasks] == ["success", "deferred", "deferred"]
    assert busiest([project.find(task.job_id) for task in tasks[1:]]) == 8


def test_a_job_that_waited_before_there_were_quotas_goes_on(project, airflow):
    project.write_policy()
    task = wait(airflow, not_before="2s")
    project.write_policy(teams=TEAMS)
    task.finish()
    assert project.find(task.job_id).state is JobState.RUNNING


def test_a_submission_that_was_accepted_before_there_were_quotas_goes_on(project):
    project.write_policy(allow=ALLOW)
    stored = accept(project.ledger, Submission(image="a", **JOB), key="key", source="api", sender="new").stored
    project.write_policy(allow=ALLOW, teams=TEAMS)
    assert not take(project.ledger, stored.id, "run")["team"]
    owner = Owner(dag_id=SUBMIT_DAG, run_id="run", task_id="run")
    assert project.ledger.submit(project.request(stored.id).model_copy(update={"owner": owner})).placement


def test_the_default_team_must_exist(project):
    project.write_policy(teams=TEAMS, default_team="shard")
    with pytest.raises(InputError, match=r"default_team.*Did you mean 'shared'"):
        _ = project.ledger


@pytest.fixture(params=["api", "booking", "form"])
def send(request, project, airflow, monkeypatch):
    """Sends a job as a user, and returns the team that it got."""

    def by_api(user, job):
        return accept(
            project.ledger, Submission(image="a", **job), key="key", source="api", sender=user
        ).stored.body.team

    def by_booking(user, job):
        advice, _ = reserve(project.ledger, JobSpec(**job), key="key", sender=user)
        return project.find(advice.job_id).request.job.team

    def by_form(user, job):
        context = {
            "params": job | {"image": "a"},
            "run_id": "run",
            "dag_run": SimpleNamespace(triggering_user_name=user),
        }
        monkeypatch.setattr(submissions, "get_current_context", lambda: context)
        return submissions.check_submission()["team"]

    way = {"api": by_api, "booking": by_booking, "form": by_form}[request.param]
    return lambda user, team: way(user, JOB | {"team": team})


@pytest.mark.parametrize(
    ("user", "named", "team"), [("ada", "", "research"), ("both", "product", "product"), ("new", "", "shared")]
)
def test_a_users_job_counts_against_their_team(user, named, team, project, send):
    project.write_policy(allow=ALLOW, teams=TEAMS, default_team="shared")
    assert send(user, named) == team


@pytest.mark.parametrize(
    ("user", "named", "default", "message"),
    [
        ("ada", "product", None, "not in the team 'product'"),
        ("ada", "shared", "shared", "not in the team 'shared'"),
        ("new", "research", "shared", "not in the team 'research'"),
        ("both", "", None, "must name a team"),
        ("papers", "research", None, "is in no team"),
    ],
)
def test_a_user_cannot_use_another_teams_quota(user, named, default, message, project, send):
    project.write_policy(allow=ALLOW, teams=TEAMS, default_team=default)
    with pytest.raises((NotAllowedError, AirflowFailException), match=message):
        send(user, named)


def test_a_queue_sends_only_for_the_teams_that_list_it(project):
    def receive(queue, team):
        body = Submission(image="a", team=team, **JOB).model_dump_json().encode()
        refusal = QueueIntake("conn", lambda: project.ledger).receive(queue, body, team or "blank")
        return refusal and refusal.fault

    assert [receive("papers", team) for team in ("", "research", "product")] == [None, None, "not-allowed"]
    assert receive("ada", "research") == "not-allowed"
