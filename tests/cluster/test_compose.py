import json

from slackwater.project import project_files, write_project
from tests.support.tools import run, tool


def test_the_compose_file_of_a_new_project_is_valid_and_publishes_on_loopback_only(tmp_path):
    write_project(tmp_path, project_files())
    services = json.loads(run(tool("docker-compose"), "config", "--format", "json", cwd=tmp_path))["services"]

    assert {"postgres", "api-server", "scheduler", "triggerer", "dag-processor"} <= services.keys()
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert (tmp_path / services["scheduler"]["build"]["dockerfile"]).exists()
