"""What each release left behind still works: its store, its files, and its tasks in mid-flight."""

from dataclasses import asdict
from pydoc import locate

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select

from slackwater.batch.intake.store import submissions
from slackwater.batch.jobs import JobState
from slackwater.batch.ledger.configuration import stored_configuration
from slackwater.batch.ledger.store import jobs
from slackwater.batch.receipts import store as receipts
from slackwater.cli.views import show_job, show_status
from slackwater.config import load_fleet, load_policy
from slackwater.endpoints.autoscaling import store as demand
from slackwater.endpoints.placement import store as watch
from slackwater.endpoints.placement.survey import endpoint_state
from slackwater.endpoints.store import replicas
from slackwater.reporting.scope import DagScope
from slackwater.reporting.store.job_filter import JobFilter
from slackwater.reporting.store.paging import PageQuery, job_ids
from slackwater.reporting.store.savings import SavingsFilter
from slackwater.reporting.views.job_detail import explain_job
from slackwater.reporting.views.overview import overview
from slackwater.reporting.views.savings import savings
from slackwater.store import schema
from slackwater.store.backup import restore
from slackwater.store.migrations import steps
from slackwater_airflow import CheapWindowSensor
from slackwater_airflow.execution.task_state import TaskState
from testkit.projects import HOUR
from testkit.tasks import Airflow
from tests.store.support import KEPT, kept_json, kept_project, load_kept, rows_of

each_version = pytest.mark.parametrize("revision", list(steps()))


def test_the_last_step_is_the_schema_of_this_release():
    assert list(steps())[-1] == schema.REVISION


@each_version
def test_a_kept_store_is_whole_and_goes_on_working(revision, tmp_path, store_url, capsys):
    store, facts = load_kept(revision, store_url), kept_json(revision, "facts")
    before = rows_of(store)
    assert all(rows for name, (_, rows) in before.items() if name in ("jobs", "signals", "forecasts", "pod_power"))

    assert store.upgrade() == revision
    with store.read_as_is() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "slackwater_version"})
        assert compare_metadata(context, schema.metadata) == [], "If it is not released yet, run scripts/keep-store.sh."
    assert rows_of(store, like=before) == before

    project = kept_project(revision, tmp_path, store_url)
    with project.ledger.reading() as tx:
        check_jobs(tx, facts, capsys)
        check_receipts(tx, facts)
        check_endpoints(tx)
        assert [one.body.image for one in submissions.untaken(tx)] == ["example/embed:1"]
        assert job_ids(tx, PageQuery(JobFilter(DagScope(), search="embed:1"), 9))[0] == [submissions.untaken(tx)[0].id]
    check_that_it_goes_on(project)


def check_jobs(tx, facts, capsys):
    entries = jobs.entries(tx, *JobState)
    assert {entry.id: entry.state for entry in entries} == facts["states"]
    assert set(facts["states"].values()) == set(JobState)
    assert tx.config.problem is None
    stored = stored_configuration(tx, tx.scalar(select(schema.ledger.c.config_id)))
    assert stored.id == tx.config.id
    show_status(tx, 20)
    assert "1 running, 2 waiting, 1 at risk" in capsys.readouterr().out
    for job_id, reasons in facts["reasons"].items():
        show_job(tx, job_id)
        said = capsys.readouterr().out
        assert reasons
        assert all(reason in said for reason in reasons)
        assert explain_job(tx, DagScope(), job_id)


def check_receipts(tx, facts):
    totals, apart = facts["totals"], "unqueued" not in facts["totals"]
    if apart:  # Their baseline knew no queue, so they are summed by themselves.
        earlier = {"unqueued": totals["jobs"], "unqueued_saving_usd": totals["saving_usd"]}
        totals = totals | earlier | {"saving_usd": 0, "saving_kg": 0}
    assert asdict(receipts.totals(tx)) == pytest.approx(totals)
    rows = {row.job_id: row for row in tx.execute(select(schema.receipts))}
    assert rows.keys() == facts["receipts"].keys()
    for job_id, figures in facts["receipts"].items():
        receipt = receipts.receipt_of(tx, job_id)
        assert (receipt.saving_usd, receipt.actual.cost_usd) == pytest.approx(
            (figures["saving_usd"], figures["cost_usd"])
        )
        assert {name: getattr(rows[job_id], name) for name in figures} == pytest.approx(figures)
        assert (rows[job_id].dag_id, rows[job_id].team) == ("dag", jobs.entry(tx, job_id).request.job.team)
    priced = [one for one in facts["receipts"].values() if one["saving_usd"] is not None and not apart]
    saved = overview(tx, DagScope()).saved
    assert (saved.jobs, saved.late) == (facts["totals"]["jobs"], 1)
    assert saved.saving_usd == (None if apart else pytest.approx(totals["saving_usd"]))
    assert (saved.baseline_usd or 0) == pytest.approx(sum(one["saving_usd"] + one["cost_usd"] for one in priced))
    assert [one.key for one in savings(tx, SavingsFilter(DagScope())).by_dag] == ["dag"]


def check_endpoints(tx):
    known = replicas.known_endpoints(tx, tx.config.fleet)
    standing = endpoint_state(tx, known["chat"])
    assert (list(known), standing.site, standing.replicas) == (["chat", "found"], "ohio", 1)
    assert [one.settings.endpoint for one in standing.moves] == [known["chat"]]
    assert [one.action for one in replicas.decisions_on(tx, "chat")] == ["move"]
    assert [one.target for one in watch.orders_since(tx, tx.now)] == ["ohio"]
    assert [load.kw for load, _ in watch.loads_since(tx, tx.now)] == [1]
    assert demand.state_of(tx, "chat").site == "ohio"


def check_that_it_goes_on(project):
    assert project.ledger.receipt("unsettled").estimated
    project.prices("TEXAS", [55] * 12, start=project.now - 4 * HOUR)
    project.carbon("TEXAS", [300] * 12, start=project.now - 4 * HOUR)
    assert project.ledger.settle() >= 1
    assert not project.ledger.receipt("unsettled").estimated

    assert project.ledger.replan().waiting == 2
    assert project.finish("running", HOUR).on_time
    for name in sorted(("at-risk", "waiting"), key=lambda name: project.placement(name).start):
        assert project.start(name).state is JobState.RUNNING
        assert project.finish(name, HOUR).state is JobState.SUCCEEDED
    assert project.submit("new").placement


@each_version
def test_a_kept_backup_is_restored(revision, tmp_path):
    kept = rows_of(load_kept(revision, f"sqlite:///{tmp_path}/kept.db"))
    store = kept_project(revision, tmp_path, None).store
    restore(store, KEPT / revision / "backup.gz")
    assert rows_of(store, like=kept) == kept


@each_version
def test_the_files_that_a_release_shipped_still_load(revision):
    folder = KEPT / revision / "shipped"
    fleets = {path.name: load_fleet(path) for path in folder.glob("fleet*.yaml")}
    assert len(fleets) > 1
    assert all(fleet.sites for fleet in fleets.values())
    assert load_policy(folder / "policy.yaml", fleets["fleet.yaml"]).batch.weights.cost > 0


def holds(new, old):
    """Whether `new` is `old`, but for added fields."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


@each_version
def test_tickets_and_triggers_are_read_as_they_were_written(revision):
    for task in kept_json(revision, "tasks").values():
        assert holds(TaskState.model_validate(task["ticket"]).model_dump(mode="json"), task["ticket"])
        path, arguments = task["trigger"]
        assert holds(locate(path)(**arguments).serialize(), [path, arguments])


@each_version
@pytest.mark.parametrize("store_knows_it", [True, False], ids=["upgraded", "restored-from-before-it"])
def test_a_task_that_was_deferred_goes_on_as_the_same_job(revision, store_knows_it, tmp_path, monkeypatch):
    if store_knows_it:
        load_kept(revision, f"sqlite:///{tmp_path}/slackwater.db")
    project, kept = kept_project(revision, tmp_path, None), kept_json(revision, "tasks")["waiting"]
    terms = {"task_id": "waiting", "duration": HOUR, "deadline": 13 * HOUR, "home": "texas", "gpus": 2}
    task = Airflow(monkeypatch, project).task(lambda: CheapWindowSensor(**terms))
    path, arguments = kept["trigger"]
    task.task_state["slackwater"], task.trigger, task.try_number = kept["ticket"], locate(path)(**arguments), 1

    assert task.resume().finish()["site"] == "texas"
    entry = project.ledger.entry("waiting")
    assert entry.state is JobState.RUNNING
    assert entry.request == TaskState.model_validate(kept["ticket"]).request
