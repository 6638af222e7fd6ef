import pytest

from slackwater_airflow.web import store
from testkit.projects import Project

ALLOW = {
    "images": ["example/*"],
    "namespaces": ["batch"],
    "service_accounts": ["runner"],
    "sites": ["texas"],
    "max_gpu_hours": 16,
}


@pytest.fixture
def project(tmp_path, store_url):
    """Power in Texas is dear for five hours."""
    project = Project(tmp_path, store_url)
    project.write_policy(allow=ALLOW, intake={"max_backlog": 3})
    project.prices("TEXAS", [90] * 5 + [10] * 2 + [20] * 7)
    return project


class Runs:
    """What Airflow has been told to do. tests/cluster/live/test_api.py has the real one."""

    def __init__(self):
        self.started, self.stopped, self.problem, self.dies = {}, [], "", False

    def submit_dag_problem(self):
        return self.problem

    def trigger_run(self, stored):
        self._may_die()
        self.started.setdefault(stored.own_run_id, stored)

    def fail_task(self, owner):
        self._may_die()
        self.stopped.append(owner.task_id)

    def _may_die(self):
        if self.dies:
            self.dies = False
            raise ConnectionError("The server died here.")


@pytest.fixture
def airflow(monkeypatch):
    found = Runs()
    for name in ("submit_dag_problem", "trigger_run", "fail_task"):
        monkeypatch.setattr(store, name, getattr(found, name))
    return found


@pytest.fixture
def post(client, airflow):
    def send(path, body=None, key=None, role="user"):
        return client(role).post(f"/api/v1/{path}", json=body, headers={"Idempotency-Key": key} if key else {})

    return send


@pytest.fixture
def get(client):
    return lambda path, **params: client("viewer").get(f"/api/v1/{path}", params=params).raise_for_status().json()
