"""The services of docker-compose.yaml at work, as plain processes."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import copy

import psycopg
import pytest
import requests
from aio_pika.exceptions import AMQPError

from slackwater.batch.jobs import JobState
from slackwater.batch.spec import SUBMIT_DAG
from tests.cluster.pod_jobs import fleet_sites, job_pods

pytestmark = pytest.mark.slow
INTAKE_DAG, PLAN_DAG, QUEUE = "slackwater_queue_intake", "slackwater_plan", "slackwater.jobs"


@pytest.fixture(scope="module", autouse=True)
def _intake_and_prometheus(live, clusters):
    texas = clusters["texas"]
    allow = {"images": [texas.shell_image], "namespaces": [texas.namespace], "service_accounts": ["default"]}
    live.project.write_fleet(*fleet_sites(clusters))
    live.project.write_policy("10s", allow=allow | {"sites": ["texas"], "max_gpu_hours": 1})
    live.airflow.unpause(SUBMIT_DAG)
    live.start_watcher(INTAKE_DAG)
    live.airflow.start_component("prometheus")
    yield
    live.airflow.stop("prometheus", grace=0)
    for dag_id in (SUBMIT_DAG, INTAKE_DAG, PLAN_DAG):
        live.pause(dag_id)


def test_a_message_becomes_a_pod_through_a_celery_worker_and_ends_with_a_receipt(live, clusters):
    airflow, runs = live.airflow, f"dags/{SUBMIT_DAG}/dagRuns?run_id_pattern=submission__"
    earlier = {run["dag_run_id"] for run in airflow.api("GET", runs)["dag_runs"]}
    job = {"image": clusters["texas"].shell_image, "command": "echo from the queue", "duration": "10s"}
    airflow.rabbitmq.send(QUEUE, job | {"id": "first", "deadline": "1h"})

    def started():
        return {run["dag_run_id"] for run in airflow.api("GET", runs)["dag_runs"]} - earlier

    (run_id,) = airflow.wait_for(started, "the message to start a run")
    assert live.finish(SUBMIT_DAG, run_id) == "success"
    entry = live.project.find(run_id.removeprefix("submission__"))
    assert (entry.state, live.project.ledger.receipt(entry.id).on_time) == (JobState.SUCCEEDED, True)
    assert "[base] from the queue" in live.log(SUBMIT_DAG, "run")
    assert run_id in (airflow.home / "worker.log").read_text()
    airflow.wait_for(lambda: not job_pods(clusters), "the pod to be removed")


def test_each_account_is_kept_to_its_own(live):
    airflow = live.airflow
    sender = copy(airflow.rabbitmq)
    with pytest.raises(AMQPError, match="ACCESS_REFUSED"):
        sender.empty(QUEUE)
    sender.vhost = "airflow"
    with pytest.raises((AMQPError, ConnectionError)):
        sender.send("default", b"")
    refusal, log = "access to vhost 'airflow' refused for user 'sender'", airflow.home / "rabbitmq/server.log"
    airflow.wait_for(lambda: refusal in log.read_text(), "RabbitMQ to log the refusal")

    with pytest.raises(psycopg.OperationalError, match="permission denied"):
        psycopg.connect(airflow.store_url, dbname="airflow")


def test_every_health_check_passes(live):
    airflow = live.airflow
    checked = [name for name, service in airflow.compose["services"].items() if "healthcheck" in service]
    checked.remove("grafana")
    with ThreadPoolExecutor(2) as pool:
        ended = dict(zip(checked, pool.map(airflow.health, checked), strict=True))
    assert len(ended) == 8
    assert {name: one.stdout + one.stderr for name, one in ended.items() if one.returncode} == {}


def test_a_task_that_is_sent_while_the_broker_is_down_waits_for_it(live):
    airflow, queued = live.airflow, f"dags/{PLAN_DAG}/dagRuns/~/taskInstances?state=queued"
    airflow.stop("rabbitmq")
    try:
        run_id = airflow.trigger(PLAN_DAG)
        airflow.unpause(PLAN_DAG)
        (task,) = airflow.wait_for(lambda: airflow.api("GET", queued)["task_instances"], "a task to be sent")
    finally:
        airflow.start_component("rabbitmq")
    assert [live.finish(PLAN_DAG, one) for one in (task["dag_run_id"], run_id)] == ["success", "success"]


def test_prometheus_scrapes_the_api_server_and_has_the_rules(live):
    with requests.Session() as http:
        http.trust_env = False

        def ask(path):
            with suppress(requests.RequestException):
                return http.get(f"{live.airflow.prometheus_url}/api/v1/{path}", timeout=30).json()["data"]

        live.airflow.wait_for(lambda: (ask("query?query=slackwater_store_up==1") or {}).get("result"), "a scrape")
        assert "SlackwaterStoreDown" in {rule["name"] for group in ask("rules")["groups"] for rule in group["rules"]}
