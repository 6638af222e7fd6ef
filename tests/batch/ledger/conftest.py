import pytest

from testkit.projects import Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
