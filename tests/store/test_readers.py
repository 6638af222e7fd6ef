"""What only reads leaves an older store to the release that is running on it."""

import pytest
from typer.testing import CliRunner

from slackwater.cli import app
from slackwater.reporting.metrics.scrape import scrape
from slackwater.reporting.scope import DagScope
from slackwater.store.database import OlderSchemaError
from slackwater.store.migrations import steps
from slackwater.store.schema import REVISION
from slackwater_airflow.tasks import planning
from testkit.projects import site
from testkit.tasks import Airflow
from testkit.web import serve
from tests.store.support import kept_project, load_kept, rows_of

PREVIOUS = list(steps())[-2]
SPOT_SITE = site("texas", pool={"purchase": "spot", "market": "m", "usd_per_gpu_hour": 1})


@pytest.fixture
def project(tmp_path, store_url, monkeypatch):
    load_kept(PREVIOUS, store_url)
    monkeypatch.setenv("SLACKWATER_STORE_URL", store_url)
    monkeypatch.chdir(tmp_path)
    return kept_project(PREVIOUS, tmp_path, store_url)


@pytest.mark.parametrize(
    "command", ["status", "explain waiting", "rollout", "review --out report", "doctor", "drill spot-eviction"]
)
def test_a_command_that_reads_names_the_upgrade_and_changes_nothing(command, project):
    project.write_fleet(SPOT_SITE)
    project.write_policy()
    before = rows_of(project.store)
    result = CliRunner().invoke(app, [*command.split(), "--home", str(project.settings.home)])

    assert result.exit_code == 1
    assert "run `slackwater store upgrade`" in f"{result.output} {result.exception}"
    assert (project.store.revision(), rows_of(project.store)) == (PREVIOUS, before)


def test_a_scrape_or_a_read_does_not_upgrade_and_works_once_that_is_done(project):
    ledger = project.ledger
    assert b"slackwater_store_up 0" in scrape(ledger, DagScope())
    with pytest.raises(OlderSchemaError, match=f"schema {PREVIOUS}, and this release needs {REVISION}"):
        ledger.entry("waiting")

    assert project.store.upgrade() == PREVIOUS
    assert ledger.entry("waiting").id == "waiting"


def test_a_task_upgrades_even_if_it_begins_by_reading(project, monkeypatch):
    Airflow(monkeypatch, project)
    assert (planning.plan_jobs()["waiting"], project.store.revision()) == (2, REVISION)


@pytest.mark.parametrize("path", ["/api/v1/jobs", "/data/overview"])
def test_the_api_and_the_page_name_the_upgrade(path, project, monkeypatch):
    reply = serve(project, monkeypatch)("viewer").get(path)
    assert (reply.status_code, project.store.revision()) == (503, PREVIOUS)
    assert "slackwater store upgrade" in reply.json()["detail"]
