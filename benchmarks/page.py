"""Time what each view of the page asks for, with 100,000 generated receipts and 5,000 waiting jobs stored.

python benchmarks/page.py [--postgres]

The requests go through the app and Airflow's login, in this process and one after the other. `--postgres` starts the
tests' PostgreSQL server. The exit code is 1 if a view takes more than a second.
"""

import os
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from slackwater.batch.forecasting import refresh_forecasts
from slackwater.common.files import shipped_root
from slackwater.common.times import utcnow
from slackwater.feeds.ingest import ingest
from testkit.crowd import add_ended, add_waiting
from testkit.postgres import running_postgres
from testkit.projects import HOUR, Project

RECEIPTS, WAITING = 100_000, 5_000
TARGET_SECONDS = 1
VIEWS = {
    "overview": ["overview", "timeline?site=texas"],
    "sites, 7 days": ["sites", *(f"timeline?site={site}&hours=168" for site in ("texas", "virginia", "california"))],
    "open jobs": ["jobs"],
    "ended jobs": ["jobs?shown=ended"],
    "search of all jobs": ["jobs?shown=all&search=team_17"],
    "search of ended jobs": ["jobs?shown=ended&search=team_17"],
    "why, from a task": ["task?dag_id=team_0&run_id=run&task_id=embed&map_index=40"],
    "savings": ["savings"],
    "endpoints": ["endpoints"],
    "feeds": ["feeds"],
}


def new_project(stack: ExitStack) -> Project:
    """An empty project with an Airflow home of its own, on PostgreSQL if the command line has --postgres."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    for name in [name for name in os.environ if name.startswith(("AIRFLOW", "SLACKWATER_STORE"))]:
        del os.environ[name]
    os.environ |= {"AIRFLOW_HOME": str(folder / "airflow"), "AIRFLOW__LOGGING__LOGGING_LEVEL": "ERROR"}
    url = stack.enter_context(running_postgres()).create_database() if "--postgres" in sys.argv else None
    return Project(folder, url, now=utcnow())


def database_of(project: Project) -> str:
    return "SQLite" if project.store.is_sqlite else "PostgreSQL"


def vacuum(project: Project) -> None:
    if not project.store.is_sqlite:  # As autovacuum would have by now.
        with project.store.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql("VACUUM ANALYZE")


def fill(project: Project) -> None:
    """All the receipts fall in the last 29 days, so every sum reads every one."""
    shutil.copy(shipped_root() / "include/config/fleet.yaml", project.settings.fleet_path)
    ingest(project.settings, "generated", utcnow())
    refresh_forecasts(project.store, project.ledger.config, utcnow())
    project.submit("ended", duration=2 * HOUR, slack=timedelta(0))
    project.start("ended")
    project.finish("ended", 2 * HOUR)
    project.now = None
    project.submit("waiting", not_before=utcnow() + HOUR)
    add_ended(project.ledger, "ended", RECEIPTS - 1, days=29)
    add_waiting(project.ledger, "waiting", WAITING - 1)
    vacuum(project)


def seconds(client, paths: list[str]) -> tuple[float, float]:
    """Wall-clock seconds, and this process's CPU seconds."""
    began = time.perf_counter(), time.process_time()
    for path in paths:
        client.get(f"/data/{path}").raise_for_status()
    return time.perf_counter() - began[0], time.process_time() - began[1]


def measure(project: Project) -> bool:
    from testkit.web import client_of

    os.environ |= {"SLACKWATER_HOME": str(project.settings.home), "SLACKWATER_STORE_URL": project.settings.store_url}
    client, slowest = client_of("viewer"), 0.0
    for name, paths in VIEWS.items():
        wall, cpu = map(statistics.median, zip(*(seconds(client, ["status", *paths]) for _ in range(5)), strict=True))
        print(f"{name:22}{wall:6.2f} s ({cpu:.2f} s of CPU)")
        slowest = max(slowest, wall)
    wall, cpu = seconds(client, ["../api/v1/savings.csv?by=job"])
    print(f"{'CSV of every job':22}{wall:6.2f} s ({cpu:.2f} s of CPU), a download with no target")
    return slowest <= TARGET_SECONDS


def main() -> int:
    with ExitStack() as stack:
        project = new_project(stack)
        fill(project)
        print(f"{RECEIPTS:,} receipts and {WAITING:,} waiting jobs in {database_of(project)}, median of 5:")
        return 0 if measure(project) else 1


if __name__ == "__main__":
    sys.exit(main())
