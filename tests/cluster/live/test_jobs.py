"""The shipped DAGs and the operator under a real scheduler and triggerer, on real clusters and PostgreSQL."""

from collections import Counter

import pytest
from typer.testing import CliRunner

from slackwater.batch.jobs import JobState
from slackwater.batch.ledger.store import jobs
from slackwater.batch.pipelines.advance import is_advance
from slackwater.cli import app
from slackwater.common.times import format_instant, from_epoch, to_epoch, utcnow
from slackwater.reporting.views.status import job_report
from slackwater.signals.kinds import GENERATED
from slackwater.store.schema import pool_states
from testkit.projects import HOUR, MINUTE, SECOND
from tests.cluster.pod_jobs import fleet_sites, job_pods

SHIPPED = [f"slackwater_{name}" for name in ("ingest", "forecast", "plan", "sweep", "submit_job")]
OURS = ["spike", "cancel", "gate", "pipeline"]


@pytest.fixture(scope="module", autouse=True)
def _batch_project(live, clusters):
    texas = clusters["texas"]
    allow = {"images": [texas.shell_image], "namespaces": [texas.namespace], "service_accounts": ["default"]}
    allow |= {"sites": list(clusters), "max_gpu_hours": 1, "secrets": ["form"]}
    batch = {"weights": {"cost": 0.9, "latency": 0.1}, "margins": {"resume": "30s", "pod_startup": "30s"}}
    live.project.write_policy("10s", batch | {"freeze": "5s"}, allow=allow)
    for dag_id in ("slackwater_submit_job", *OURS):
        live.airflow.unpause(dag_id)
    yield
    for dag_id in SHIPPED:
        live.pause(dag_id)


def slot_after(span):
    return from_epoch(to_epoch(utcnow() + span) // 10 * 10)


def test_one_job_waits_out_a_price_spike_and_another_moves_away(live, clusters):
    airflow, project = live.airflow, live.project
    fall = slot_after(15 * MINUTE)

    def spike(zone, start, end, price):
        return {"zone": zone, "start": format_instant(start), "end": format_instant(end), "usd_per_mwh": price}

    spikes = [spike("TEXAS", fall - HOUR, fall, 900), spike("VIRGINIA", fall - HOUR, fall + HOUR, 1)]
    options = {"history": "7d", "origin": format_instant(fall), "spikes": spikes}
    project.write_fleet(*fleet_sites(clusters), feeds=[{"name": "generated", "type": "generated", "options": options}])
    for dag_id in SHIPPED[:3]:
        airflow.unpause(dag_id)
    airflow.wait_for(lambda: len(project.curves()) == 4, "the ingest DAG")
    live.pause("slackwater_ingest")  # Its next run would undo the change of price below.
    run = airflow.trigger("spike")

    assert live.job("pinned").placement.start == fall
    airflow.wait_for(lambda: live.tasks("spike", run)["pinned"] == "deferred", "the task to free its worker")
    live.job("movable", lambda entry: entry.runs and entry.runs[0].started_at)
    # Rather than sit out the spike, the test has it end early, which the waiting task must follow.
    fall = slot_after(25 * SECOND)
    project.prices("TEXAS", [30], start=fall, source=GENERATED)
    airflow.trigger("slackwater_plan")
    assert live.finish("spike", run) == "success"
    for task, region, price in (("pinned", "texas", 30), ("movable", "virginia", 1)):
        receipt, log = project.ledger.receipt(live.job(task).id), live.log("spike", task)
        assert live.xcom("spike", run, task) == {"node": clusters[region].node}
        assert live.xcom("spike", run, task, "placement")["site"] == region
        assert f"hello from {clusters[region].node}" in log
        assert "Expected saving" in log
        assert (receipt.on_time, receipt.generated) == (True, True)
        assert receipt.actual.lines[0].usd_per_mwh == pytest.approx(price)
        # The baseline takes as long to start as the real run did, which on a busy machine can outlast the spike.
        at_once = receipt.baseline.lines[0]
        assert (at_once.site, at_once.usd_per_mwh) == ("texas", pytest.approx(900 if at_once.start < fall else 30))
        assert receipt.saving_usd > 0 or (task == "pinned" and at_once.start >= fall)
    assert live.job("pinned").runs[0].started_at >= fall
    for dag_id in ("slackwater_forecast", "slackwater_plan"):
        runs = f"dags/{dag_id}/dagRuns?run_type=asset_triggered&state=success"
        airflow.wait_for(lambda runs=runs: airflow.api("GET", runs)["dag_runs"], f"an Asset to start {dag_id}")
    airflow.wait_for(lambda: not job_pods(clusters), "the pods to be removed")


def jobs_of(live, run):
    with live.project.ledger.reading() as tx:
        return [entry for entry in jobs.entries(tx, *JobState) if entry.request.owner.run_id == run]


@pytest.mark.slow
def test_a_pipeline_waits_out_a_price_spike_and_ends_on_time_though_a_shard_fails_once(live, clusters):
    airflow, project, fall = live.airflow, live.project, slot_after(15 * MINUTE)
    project.write_fleet(*fleet_sites(clusters))
    project.prices("TEXAS", [900, 30], start=fall - HOUR)
    run = airflow.trigger("pipeline", {"shard": "3"})

    first, *later = airflow.wait_for(
        lambda: sorted(jobs_of(live, run), key=lambda entry: entry.placement.start), "the first task's booking"
    )
    assert first.placement.start == fall
    assert {(entry.request.owner.task_id, is_advance(entry)) for entry in later} == {("embed", True), ("index", True)}
    fall = slot_after(15 * SECOND)
    project.prices("TEXAS", [30], start=fall)
    project.ledger.replan()
    airflow.wait_for(lambda: live.tasks("pipeline", run)["merge"] == "success", "the shards", 400)
    assert live.finish("pipeline", run) == "success"

    ran = jobs_of(live, run)
    assert Counter(entry.request.owner.task_id for entry in ran) == {"prepare": 1, "embed": 8, "index": 1}
    assert sum(len(entry.runs) for entry in ran) == 11
    assert {entry.request.job.deadline for entry in ran} == {first.request.job.deadline}
    assert all(entry.runs[0].started_at >= fall and project.ledger.receipt(entry.id).on_time for entry in ran)
    assert "Nothing is known yet of the number of shards of embed" in live.log("pipeline", "prepare")
    assert "input at texas" in live.log("pipeline", "embed")


@pytest.mark.slow
def test_no_booking_is_left_after_a_failed_or_skipped_stage_or_a_failed_run(live, clusters):
    airflow, project = live.airflow, live.project
    project.write_fleet(*fleet_sites(clusters))
    project.prices("TEXAS", [30, 30])
    runs = [airflow.trigger("pipeline", {"code": code}) for code in (1, 99)]
    assert [live.finish("pipeline", run) for run in runs] == ["failed", "success"]
    assert [[entry.state for entry in jobs_of(live, run)] for run in runs] == [[JobState.FAILED]] * 2

    project.prices("TEXAS", [900, 30], start=slot_after(15 * MINUTE) - HOUR)
    run = airflow.trigger("pipeline")
    airflow.wait_for(lambda: live.tasks("pipeline", run)["prepare"] == "deferred", "the first task to wait")
    assert any(map(is_advance, jobs_of(live, run)))
    airflow.api("PATCH", f"dags/pipeline/dagRuns/{run}", {"state": "failed"})
    airflow.unpause("slackwater_sweep")  # The trigger may not have begun yet, and then cannot close the job.
    airflow.trigger("slackwater_sweep")
    airflow.wait_for(lambda: [entry.state for entry in jobs_of(live, run)] == [JobState.CANCELLED], "no booking")
    project.prices("TEXAS", [30, 30])


@pytest.mark.slow
def test_a_triggerer_restart_keeps_jobs_and_cancelling_ends_them(live, clusters):
    airflow, names = live.airflow, ("waiting", "deferred", "followed", "by_command")
    airflow.unpause("slackwater_sweep")
    run = airflow.trigger("cancel")
    for name in names[1:]:
        live.job(name, lambda entry: entry.open_run and entry.open_run.started_at)
    airflow.wait_for(lambda: live.tasks("cancel", run)["deferred"] == "deferred", "the task to defer")
    before = [live.job(name) for name in names]

    airflow.stop("triggerer")
    for path in airflow.home.glob("logs/dag_id=cancel/*/*/*.trigger.*"):
        path.unlink()
    airflow.start_component("triggerer")
    airflow.wait_for(lambda: ": running." in live.log("cancel", "deferred"), "the new triggerer to watch the pod")
    assert [(live.job(name).state, live.job(name).runs) for name in names] == [(e.state, e.runs) for e in before]
    assert [pod.metadata.deletion_timestamp for _, pod in job_pods(clusters)] == [None] * 3

    command = ["jobs", "cancel", "by_command", "--home", str(live.project.settings.home)]
    said = CliRunner().invoke(app, command, env={"SLACKWATER_STORE_URL": live.project.settings.store_url}).output
    assert "is running" in said
    airflow.trigger("slackwater_sweep")
    for name in names[:-1]:
        airflow.api("PATCH", f"dags/cancel/dagRuns/{run}/taskInstances/{name}", {"new_state": "failed"})
    for name in names:
        assert live.job(name, lambda entry: not entry.state.is_open).state is JobState.CANCELLED
    airflow.wait_for(lambda: not job_pods(clusters), "the pods to be removed")
    assert (live.finish("cancel", run), set(live.tasks("cancel", run).values())) == ("failed", {"failed"})


def test_the_form_runs_what_the_policy_allows_to_its_end_and_nothing_else(live, clusters):
    virginia = clusters["virginia"]
    live.project.write_fleet(*fleet_sites(clusters))
    virginia.kubectl("create", "secret", "generic", "form", "--from-literal=TOKEN=opened")
    form = {"image": virginia.shell_image, "duration": "10s", "deadline": "20m", "sites": ["virginia"]}
    given = {"name": "greeting", "team": "vision", "env": {"TEXT": "{{ 6 * 7 }} $(HOSTNAME)"}, "secrets": ["form"]}
    given["command"] = """sh -c 'echo "<$TEXT $TOKEN>" "$0"' '{{ 6 * 7 }} $(TEXT)'"""
    refused = live.airflow.trigger("slackwater_submit_job", form | {"image": "other:1"})
    allowed = live.airflow.trigger("slackwater_submit_job", form | given)

    assert live.finish("slackwater_submit_job", refused) == "failed"
    assert "'other:1' is not in allow.images" in live.log("slackwater_submit_job", "check")
    assert live.finish("slackwater_submit_job", allowed) == "success"
    assert "[base] <{{ 6 * 7 }} $(HOSTNAME) opened> {{ 6 * 7 }} $(TEXT)" in live.log("slackwater_submit_job", "run")
    with live.project.ledger.reading() as tx:
        report = job_report(tx, live.job("greeting").id)
    assert (report.job.state, report.job.image, report.job.sender) == ("succeeded", virginia.shell_image, "admin")
    assert (report.receipt.team, report.receipt.site, report.receipt.on_time) == ("vision", "virginia", True)


def test_a_clear_starts_a_new_job_and_the_sweep_closes_what_nobody_reports(live):
    airflow = live.airflow
    airflow.unpause("slackwater_sweep")
    run = airflow.trigger("gate")
    assert live.finish("gate", run) == "success"
    first = live.xcom("gate", run, "gate")["job"]
    airflow.api("POST", f"dags/gate/dagRuns/{run}/clear", {"dry_run": False})
    second = live.job("gate.gate", lambda entry: entry.id != first and entry.runs).id
    assert live.finish("gate", run) == "success"

    assert live.finish("slackwater_sweep", airflow.trigger("slackwater_sweep")) == "success"
    assert not live.project.find(first).state.is_open
    assert live.project.ledger.receipt(second).verified is False
    with live.project.store.read() as tx:
        assert {row.site for row in tx.execute(pool_states.select())} == {"texas", "virginia"}
