import json
from datetime import timedelta

import pytest
from airflow.providers.cncf.kubernetes.utils.pod_manager import PodManager

from slackwater_airflow import ShiftedPodOperator
from testkit.api_server import ApiServer
from testkit.http import serve
from testkit.projects import Project, site
from testkit.tasks import Airflow


@pytest.fixture
def project(tmp_path):
    """Its clock is the real one, like the tasks'."""
    return Project(tmp_path, now=None)


@pytest.fixture
def airflow(monkeypatch, project):
    return Airflow(monkeypatch, project)


@pytest.fixture
def cluster(project, monkeypatch):
    with serve(api := ApiServer()) as server:
        config = {
            "current-context": "it",
            "clusters": [{"name": "it", "cluster": {"server": server.url}}],
            "users": [{"name": "it", "user": {"token": "any"}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        }
        extra = {"kube_config": json.dumps(config), "in_cluster": False, "namespace": "jobs"}
        monkeypatch.setenv("AIRFLOW_CONN_K8S", json.dumps({"conn_type": "kubernetes", "extra": extra}))
        monkeypatch.setattr(PodManager, "extract_xcom_json", lambda *_: "42")
        monkeypatch.setattr(PodManager, "extract_xcom_kill", api.kill_sidecar)
        project.write_fleet(site("texas", kubernetes_conn_id="k8s", pool={"autoscaled": True}))
        api.requests = server.requests
        yield api


@pytest.fixture
def pod_task(airflow, cluster):
    usual = {"task_id": "pod", "image": "any", "duration": "1m", "deadline": "1h", "gpus": 1, "get_logs": False}
    usual |= {"deferrable": True, "poll_interval": 0.01, "retry_delay": timedelta(0)}
    return lambda **arguments: airflow.task(lambda: ShiftedPodOperator(**usual | arguments))
