"""A real Airflow with the shipped DAGs, on PostgreSQL and the test clusters."""

import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from slackwater.cli.demo.airflow import LocalAirflow, free_port
from slackwater.cli.project import project_files, write_project
from slackwater.errors import InputError
from testkit.projects import Project
from tests.cluster.pod_jobs import connections, fleet_sites, remove_pods

# So that a new scheduler soon takes over the tasks of one that was killed.
QUICK_RECOVERY = {
    "AIRFLOW__SCHEDULER__ORPHANED_TASKS_CHECK_INTERVAL": "15",
    "AIRFLOW__SCHEDULER__SCHEDULER_HEALTH_CHECK_THRESHOLD": "30",
}


@dataclass
class Live:
    airflow: LocalAirflow
    project: Project

    def tasks(self, dag_id, run_id):
        found = self.airflow.api("GET", f"dags/{dag_id}/dagRuns/{run_id}/taskInstances")["task_instances"]
        return {task["task_id"]: task["state"] for task in found}

    def pause(self, dag_id):
        self.airflow.api("PATCH", f"dags/{dag_id}", {"is_paused": True})

    def start_watcher(self, dag_id):
        """Airflow starts an Asset's watcher when it next parses the unpaused DAG, so this has it parsed now."""
        self.airflow.unpause(dag_id)
        self.airflow.api("PUT", f"parseDagFile/{self.airflow.api('GET', f'dags/{dag_id}')['file_token']}")

        def watched():
            return any(asset["watchers"] for asset in self.airflow.api("GET", f"assets?dag_ids={dag_id}")["assets"])

        self.airflow.wait_for(watched, f"the watcher of {dag_id}")

    def question(self, dag_id, run_id):
        """Waits until the task `approve` can be answered, and gives the path of its question.

        Airflow asks again if the answer comes before the scheduler has seen the task's worker exit.
        """
        exited = f"TaskInstance Finished: dag_id={dag_id}, task_id=approve, run_id={run_id},"
        self.airflow.wait_for(lambda: exited in (self.airflow.home / "scheduler.log").read_text(), "the question")
        assert self.tasks(dag_id, run_id)["approve"] == "awaiting_input"
        return f"dags/{dag_id}/dagRuns/{run_id}/taskInstances/approve/-1/hitlDetails"

    def log(self, dag_id, task_id):
        paths = self.airflow.home.glob(f"logs/dag_id={dag_id}/*/task_id={task_id}/**/*.log")
        return "".join(path.read_text() for path in sorted(paths))

    def finish(self, dag_id, run_id):
        def ended():
            state = self.airflow.api("GET", f"dags/{dag_id}/dagRuns/{run_id}")["state"]
            return state if state in ("success", "failed") else None

        return self.airflow.wait_for(ended, f"a run of {dag_id} to end")

    def xcom(self, dag_id, run_id, task_id, key="return_value"):
        return self.airflow.api("GET", f"dags/{dag_id}/dagRuns/{run_id}/taskInstances/{task_id}/xcomEntries/{key}")[
            "value"
        ]

    def job(self, task_id, condition=lambda entry: True):
        def found():
            try:
                entry = self.project.find(task_id)
            except InputError:
                return None
            return entry if condition(entry) else None

        return self.airflow.wait_for(found, f"the job of {task_id}")


@contextmanager
def live_airflow(home, clusters, store_url):
    """Every DAG is parsed, and paused."""
    write_project(home, project_files())
    shutil.copy(Path(__file__).parent / "dags" / "live_jobs.py", home / "dags")
    project = Project(home, store_url, now=None)
    project.write_fleet(*fleet_sites(clusters))
    settings = connections(clusters) | QUICK_RECOVERY
    settings |= {"SLACKWATER_STORE_URL": store_url, "TEST_IMAGE": clusters["texas"].shell_image}
    with LocalAirflow(home, free_port(), settings) as airflow:
        airflow.start()
        airflow.wait_for_dags({"spike", *(path.stem for path in home.glob("dags/slackwater_*.py"))})
        yield Live(airflow, project)
    remove_pods(clusters)
