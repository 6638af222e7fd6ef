import pytest

from testkit.projects import Project
from testkit.web import serve


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def client(project, monkeypatch):
    """`client("viewer")` calls the app as a user of that role, and `client(None)` as nobody."""
    return serve(project, monkeypatch)
