"""Fixtures for the tests on real servers. See docs/design/testing.md."""

from datetime import timedelta
from pathlib import Path

import pytest

from slackwater_airflow import ShiftedPodOperator, ShiftedWorkloadOperator
from testkit.projects import Project
from testkit.tasks import Airflow
from tests.cluster.harness.clusters import open_clusters
from tests.cluster.pod_jobs import connections, fleet_sites, remove_pods
from tests.cluster.serving.fixtures import deploy, gateway  # noqa: F401

USUAL = {"task_id": "pod", "duration": "1m", "deadline": "1h", "home": "texas"}
USUAL |= {"deferrable": True, "poll_interval": 0.2, "retry_delay": timedelta(0)}


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.cluster)


@pytest.fixture(scope="session")
def clusters():
    """The regions "texas" and "virginia", by name."""
    with pytest.MonkeyPatch.context() as patch:
        # Airflow's pod trigger refuses a connection's kubeconfig while KUBECONFIG is set.
        patch.delenv("KUBECONFIG", raising=False)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with open_clusters() as regions:
            yield regions


@pytest.fixture(autouse=True)
def _remove_added_nodes(request):
    """A node with no kubelet would swallow the pods of later tests."""
    regions = request.getfixturevalue("clusters") if "clusters" in request.fixturenames else {}
    yield
    for region in regions.values():
        region.remove_added_nodes()


@pytest.fixture
def project(tmp_path, clusters, monkeypatch):
    for name, value in connections(clusters).items():
        monkeypatch.setenv(name, value)
    project = Project(tmp_path, now=None)
    project.write_fleet(*fleet_sites(clusters))
    yield project
    remove_pods(clusters)


@pytest.fixture
def airflow(project, monkeypatch):
    return Airflow(monkeypatch, project)


@pytest.fixture
def pod_task(airflow, clusters):
    usual = USUAL | {"image": clusters["texas"].shell_image, "gpus": 2}

    def pod_task(script="true", **arguments):
        return airflow.task(lambda: ShiftedPodOperator(cmds=["sh", "-c", script], **usual | arguments))

    return pod_task


@pytest.fixture
def workload_task(airflow):
    return lambda manifest, **more: airflow.task(lambda: ShiftedWorkloadOperator(manifest=manifest, **USUAL | more))
