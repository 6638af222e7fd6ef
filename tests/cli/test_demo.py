"""What the demo prepares before Airflow starts. tests/cluster/with_demo runs the whole of it."""

import runpy

from slackwater.batch.intake.allow_list import pod_arguments
from slackwater.batch.jobs import JobState
from slackwater.batch.ledger.store import jobs
from slackwater.cli.demo import run
from slackwater.cli.demo.run import prepare, write_demo_project
from slackwater.cli.demo.scenarios import GeneratedScenario, LiveScenario
from slackwater.common.settings import Settings
from slackwater.reporting.scope import DagScope
from slackwater.reporting.store.savings import SavingsFilter
from slackwater.reporting.views.savings import savings
from testkit.projects import T0, Project, site
from testkit.tools import CHECKOUT


def test_the_demo_has_a_month_of_labelled_history_and_a_form_that_takes_any_image(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "utcnow", lambda: T0)
    monkeypatch.setattr(run, "refresh_forecasts", lambda *_: None)
    scenario, settings = GeneratedScenario(), Settings.load(tmp_path)
    write_demo_project(settings, scenario.fleet)
    ledger, _ = prepare(scenario, settings)

    with ledger.reading() as tx:
        found = savings(tx, SavingsFilter(DagScope()))
        assert jobs.entries(tx, JobState.WAITING, JobState.RUNNING) == []
    assert found.total.jobs == found.total.generated == found.total.on_time == 30
    assert (found.total.saving_usd > 10, len(found.by_team), len(found.by_day) > 20) == (True, 3, True)
    assert all(one.key.startswith("generated_") for one in found.by_dag)
    form = {"image": "any/thing:1", "duration": "1h", "deadline": "24h"}
    assert pod_arguments(form, ledger.config.fleet, ledger.config.policy)["home"] == "texas"


def test_the_live_demo_goes_on_without_a_feed_that_fails(tmp_path, capsys):
    source, project = Project(tmp_path / "source"), Project(tmp_path / "demo")
    tariff = {"zone": "TEXAS", "timezone": "UTC", "history": "3d", "price_per_kwh": 0.09}
    broken = {"name": "broken", "type": "file", "options": {"path": "absent.csv"}}
    source.write_fleet(site("texas"), feeds=[broken, {"name": "tariff", "type": "tariff", "options": tariff}])

    ledger, _ = prepare(LiveScenario(source.settings.fleet_path), project.settings)
    with ledger.reading() as tx:
        assert list(tx.curves) == [("TEXAS", "price_usd_per_mwh")]
    assert "Going on without broken" in capsys.readouterr().out
    assert {feed.type for feed in LiveScenario().fleet.feeds} >= {"caiso", "energy_charts", "neso"}


def test_the_sample_jobs_fit_in_a_pool_at_once_so_that_no_baseline_queues_past_the_spike():
    demo = runpy.run_path(str(CHECKOUT / "dags/demo/slackwater_demo.py"))
    first = [*demo["SAMPLES"].values(), demo["PIPELINE"]["prepare"]]
    assert sum(job.get("gpus", 8) for job in first) <= GeneratedScenario().fleet.sites[0].pools[0].gpus
