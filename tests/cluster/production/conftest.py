import pytest

from slackwater.cli.project import project_files, write_project
from testkit.projects import Project
from tests.cluster.live.airflow import Live
from tests.cluster.pod_jobs import connections, remove_pods
from tests.cluster.production.topology import running_topology

DAGS = ("slackwater_submit_job", "slackwater_queue_intake", "slackwater_plan")


@pytest.fixture(scope="package")
def live(tmp_path_factory, clusters):
    home, wanted = tmp_path_factory.mktemp("production"), {f"dags/{dag_id}.py" for dag_id in DAGS}
    files = project_files()
    write_project(home, {name: files[name] for name in files if name in wanted or not name.startswith("dags/")})
    with running_topology(home, connections(clusters), concurrency=4) as topology:
        topology.wait_for_dags(set(DAGS))
        yield Live(topology, Project(home, topology.store_url, now=None))
    remove_pods(clusters)
