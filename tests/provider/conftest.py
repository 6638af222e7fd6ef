import pytest

from tests.support.projects import Project
from tests.support.tasks import Airflow


@pytest.fixture
def project(tmp_path):
    """Its clock is the real one, like the tasks'."""
    return Project(tmp_path, now=None)


@pytest.fixture
def airflow(monkeypatch, project):
    return Airflow(monkeypatch, project)
