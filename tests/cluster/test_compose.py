"""The compose file of a new project, as Docker Compose reads it. tests/cluster/production starts its services."""

import json
from pathlib import Path

import pytest

from slackwater.cli.project import project_files, write_project
from testkit.tools import FixtureError
from tests.cluster.production.compose import dotenv, resolve


@pytest.fixture
def home(tmp_path):
    write_project(tmp_path, project_files())
    return tmp_path


def test_it_publishes_on_loopback_only_and_has_every_file_that_it_names(home):
    services = resolve(home)["services"]

    assert {"postgres", "rabbitmq", "api-server", "worker", "triggerer", "prometheus", "grafana"} <= services.keys()
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert (home / services["scheduler"]["build"]["dockerfile"]).exists()
    bound = [one for service in services.values() for one in service["volumes"] if one["type"] == "bind"]
    assert {(Path(one["source"]).exists(), one["read_only"]) for one in bound} == {(True, True)}
    for name, service in services.items():
        assert ("healthcheck" in service) == (service["restart"] != "no"), name


def test_it_uses_every_secret_and_starts_with_none_of_them_empty(home):
    resolved, written = json.dumps(resolve(home)), (home / "docker-compose.yaml").read_text()
    for name, secret in dotenv(home).items():
        assert (secret in resolved, f"${{{name}:?" in written) == (True, True), name
    with pytest.raises(FixtureError, match="STORE_PASSWORD is missing a value: set it in"):
        resolve(home, STORE_PASSWORD="")
