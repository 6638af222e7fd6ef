"""The REST API in a real API server: its login, and jobs that it starts and stops on a real cluster."""

import json

import pytest
import requests

from slackwater.batch.intake.submitting import accept
from slackwater.batch.ledger import Ledger
from slackwater.batch.spec import SUBMIT_DAG, Submission
from slackwater.cli.demo.airflow import USER, VIEWER
from slackwater.common.times import utcnow
from testkit.projects import MINUTE
from tests.cluster.pod_jobs import fleet_sites, job_pods


@pytest.fixture
def call(live, clusters):
    texas, airflow = clusters["texas"], live.airflow
    allow = {"images": [texas.shell_image], "namespaces": [texas.namespace], "service_accounts": ["default"]}
    live.project.write_fleet(*fleet_sites(clusters))
    live.project.write_policy("10s", allow=allow | {"sites": ["texas"], "max_gpu_hours": 1})
    airflow.unpause(SUBMIT_DAG)
    passwords = json.loads((airflow.home / "passwords.json").read_text())
    with requests.Session() as http:
        http.trust_env = False
        logins = ({"username": user, "password": passwords[user]} for user in (USER, VIEWER))
        tokens = {one["username"]: http.post(f"{airflow.url}/auth/token", json=one).json() for one in logins}

        def send(path, body=None, user=USER, key=None):
            http.cookies.clear()
            headers = {"Authorization": user and f"Bearer {tokens[user]['access_token']}", "Idempotency-Key": key}
            method = "GET" if body is None else "POST"
            return http.request(method, f"{airflow.url}/slackwater/api/v1/{path}", json=body, headers=headers)

        yield send
    for dag_id in (SUBMIT_DAG, "slackwater_sweep"):
        live.pause(dag_id)


def test_a_submission_runs_once_as_its_user_and_cancelling_stops_it(live, clusters, call):
    airflow, ledger = live.airflow, live.project.ledger
    needs = {"duration": "5m", "deadline": "1h"}
    job = needs | {"image": clusters["texas"].shell_image, "command": "sh -c 'trap exit TERM; sleep 600 & wait'"}
    assert [call("jobs", job, user).status_code for user in (None, VIEWER)] == [401, 403]

    first, again = (call("jobs", job, key="once").json() for _ in range(2))
    rival = airflow.trigger(SUBMIT_DAG, {"submission": first["id"]})
    booking = call("decisions", needs | {"not_before": "30m", "book": True}).json()["job_id"]
    # As if the server had died between storing a submission and starting its run, a while ago.
    earlier = Ledger(ledger.store, ledger.config, lambda: utcnow() - 2 * MINUTE)
    later = Submission.read(job | {"not_before": "40m"})
    stranded = accept(earlier, later, key="stranded", source="api", sender=USER).stored.id
    airflow.unpause("slackwater_sweep")

    def reaches(job_id, state):
        def seen():
            return (found := call(f"jobs/{job_id}").json())["state"] == state and found

        return airflow.wait_for(seen, f"job {job_id} to be {state}")

    run = airflow.api("GET", f"dags/{SUBMIT_DAG}/dagRuns/{first['task']['run_id']}")
    assert (again, run["triggering_user_name"]) == (first, USER)
    (loser,) = {rival, run["dag_run_id"]} - {reaches(first["id"], "running")["task"]["run_id"]}
    airflow.wait_for(lambda: live.tasks(SUBMIT_DAG, loser)["run"] == "skipped", "the second run to skip")
    airflow.wait_for(lambda: call(f"jobs/{first['id']}").json()["runs"][0]["started_at"], "the pod to start")
    reaches(stranded, "waiting")
    assert (len(job_pods(clusters)), call(f"jobs/{booking}").json()["state"]) == (1, "waiting")

    answers = [call(f"jobs/{job_id}/cancel", {}).json() for job_id in (first["id"], stranded, booking)]
    assert [one["state"] for one in answers[1:]] == ["cancelled", "cancelled"]
    assert [live.tasks(SUBMIT_DAG, one["task"]["run_id"])["run"] for one in answers[:2]] == ["failed", "failed"]
    assert reaches(first["id"], "cancelled")["instance"] is None
    airflow.wait_for(lambda: not job_pods(clusters), "the pod to be removed")
    assert call(f"jobs/{stranded}").json()["state"] == "cancelled"
