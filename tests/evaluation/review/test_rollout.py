import json
from dataclasses import astuple

import numpy as np
import pytest
from sqlalchemy import select
from typer.testing import CliRunner

from slackwater.batch.jobs import RunOutcome
from slackwater.batch.ledger import Ledger, rollout, shadow
from slackwater.batch.ledger.store.shadow import shadow_of, shadow_totals
from slackwater.batch.receipts import store as receipts
from slackwater.cli import app
from slackwater.config import load_policy
from slackwater.config.policy import Weights
from slackwater.config.rollout import Rollout
from slackwater.errors import InputError
from slackwater.evaluation.review import comparison
from slackwater.evaluation.review import rollout as reports
from slackwater.evaluation.review.comparison import JobObservation, RolloutAdvice, advise, compare
from slackwater.retention.store import prune
from slackwater.store.schema.review import rollout_groups
from testkit.projects import HOUR, T0, Project, busiest
from testkit.rollouts import World
from tests.evaluation.review.past import DAY, ran

PRICES = [100] * 5 + [10, 20] + [100] * 30


@pytest.fixture
def project(tmp_path, store_url):
    project = Project(tmp_path, store_url)
    project.prices("TEXAS", PRICES)
    return project


def request(project, name, shifted, **more):
    """In a DAG run that a rollout of 10% shifts, or that one of 50% does not."""
    plain = project.request(name, **more)
    owners = (plain.owner.model_copy(update={"run_id": f"{name}-{number}"}) for number in range(1000))
    stage = Rollout(1000 if shifted else 5000)
    return plain.model_copy(
        update={"owner": next(one for one in owners if stage.shifts(rollout.unit_key(one, "dag_run")) is shifted)}
    )


def read(project, function, *given):
    with project.store.read() as tx:
        return function(tx, *given)


def report(project, wanted=None):
    with project.ledger.reading() as tx:
        return reports.report(tx, wanted, T0 - DAY, tx.now)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("10%", "10%"),
        ("10 %", "10%"),
        ("'12,5%'", "12.5%"),
        ("0.25%", "0.25%"),
        ("Shadow", "shadow"),
        ("0", "0%"),
        ("", "100%"),
    ],
)
def test_a_rollout_is_read_as_people_write_it(tmp_path, text, meant):
    (path := tmp_path / "policy.yaml").write_text(f"version: 1\nrollout: {text}\n")
    policy = load_policy(path)
    assert str(policy.rollout) == meant
    assert type(policy).model_validate_json(policy.model_dump_json()) == policy


@pytest.mark.parametrize("text", ["10", "0.1", "1", "off", "true", "101%", "-5%", "0.001%", "[10%]", "shadow 10%"])
def test_an_unclear_rollout_is_refused(tmp_path, text):
    (path := tmp_path / "policy.yaml").write_text(f"version: 1\nrollout: {text}\n")
    with pytest.raises(InputError, match=r"policy.yaml, line 2: rollout: .*%"):
        load_policy(path)


def test_a_tenth_is_a_stable_tenth_inside_every_wider_share():
    keys = [f"dag\nscheduled__{number}" for number in range(5000)]
    none, tenth, quarter, whole = (
        {key for key in keys if Rollout(share).shifts(key)} for share in (0, 1000, 2500, 10_000)
    )
    assert none < tenth < quarter < whole
    assert (len(none), len(whole)) == (0, 5000)
    assert (len(tenth), len(quarter)) == (502, 1238), "a release must not deal the groups afresh"


def test_a_dag_run_stays_together_unless_the_unit_is_the_job(tmp_path):
    project = Project(tmp_path)
    owners = [project.request("a").owner.model_copy(update={"map_index": index}) for index in range(30)]
    for unit, groups in (("dag_run", 1), ("job", 2)):
        project.write_policy(rollout="50%", rollout_unit=unit)
        policy = project.ledger.config.policy
        assert len({rollout.is_shifted(policy, owner) for owner in owners}) == groups


def test_the_control_runs_now_within_capacity_and_each_job_keeps_its_group(project):
    project.write_policy(rollout="10%")
    groups = {"shifted": True, "control": False, "queued": False}
    entries = [project.ledger.submit(request(project, *item)) for item in groups.items()]
    assert [one.placement.start - T0 for one in entries] == [5 * HOUR, 0 * HOUR, HOUR]
    assert "control group of a rollout of 10%" in project.ledger.reason("control")

    project.write_policy(rollout="100%")
    entry = project.start("control")
    project.ledger.report(entry.request, entry.open_run.ended(RunOutcome.FAILED, T0), entry.request.job)
    project.ledger.replan()
    assert project.placement("control").start <= T0 + HOUR
    project.write_policy(rollout="shadow")
    project.ledger.replan()
    assert project.placement("shifted").start == T0 + 5 * HOUR
    assert busiest(map(project.ledger.entry, groups)) == 8
    with project.store.read() as tx:
        assert dict(tx.execute(select(rollout_groups.c.job_id, rollout_groups.c.shifted)).all()) == groups


def test_the_report_keeps_jobs_run_by_hand_and_drops_both_groups_around_a_pause(project, monkeypatch):
    monkeypatch.setattr(comparison, "MIN_UNITS", 2)
    project.write_policy(rollout="10%")
    for name, shifted in {"a": False, "b": False, "by-hand": True, "waits": True}.items():
        project.ledger.submit(request(project, name, shifted, gpus=2))
    project.ledger.run_now("by-hand", "op")
    for names in (("a", "b", "by-hand"), ("waits",)):
        for name in names:
            project.start(name)
        project.now += HOUR
        for name in names:
            project.finish(name)
    assert report(project).control.jobs == 0, "no deadline has passed"

    project.now += 8 * HOUR
    project.ledger.submit(request(project, "done-before", False))
    project.start("done-before")
    project.finish("done-before", HOUR)
    project.ledger.pause_shifting("op")
    project.ledger.submit(request(project, "during", True))
    ran(project, request(project, "store-down", True))
    project.now += DAY

    found = report(project)
    assert (found.shifted.jobs, found.control.jobs) == (2, 2)
    assert found.figures["wait_hours"].difference.value == 2.5
    assert found.figures["cost_usd"].difference.value == pytest.approx((0.1 + 0.01) / 2 - 0.1)
    notes = " ".join(found.notes)
    assert all(part in notes for part in ("deadline: 2. Late among them: 1 shifted and 0", "down: 1", "group: 1"))

    project.write_policy(rollout="25%")
    assert (report(project).control.jobs, report(project).advice) == (0, RolloutAdvice.NOT_ENOUGH_DATA)
    assert report(project, Rollout(1000)).figures == found.figures
    monkeypatch.setattr(Ledger, "open", lambda _: project.ledger)
    assert "+2.50" in CliRunner().invoke(app, ["rollout", "--stage", "10%"]).output
    assert json.loads(CliRunner().invoke(app, ["rollout", "--json"]).output)["advice"] == "not enough data"


def test_shadow_jobs_run_now_compete_for_the_cheap_hour_and_settle_apart_from_real_savings(project, monkeypatch):
    project.write_policy(rollout="shadow")
    assert [project.submit(name).placement.start - T0 for name in "ab"] == [0 * HOUR, HOUR]
    assert [read(project, shadow_of, name).placement.start - T0 for name in "ab"] == [5 * HOUR, 6 * HOUR]
    project.start("a")
    project.finish("a", HOUR)
    project.start("b")
    project.finish("b", HOUR)
    project.ledger.settle()
    assert read(project, shadow_totals).would_save_usd is None

    project.now = T0 + 7 * HOUR
    project.prices("TEXAS", [150], start=T0 + 6 * HOUR)
    project.ledger.settle()
    assert [read(project, shadow_of, name).settlement.would_save_usd for name in "ab"] == pytest.approx([0.72, -0.4])
    assert read(project, shadow_totals).would_save_kg is None
    assert read(project, receipts.totals).saving_usd == 0
    monkeypatch.setattr(Ledger, "open", lambda _: project.ledger)
    printed = CliRunner().invoke(app, ["rollout"]).output
    assert all(part in printed for part in ("Would have saved 0.3200 USD", "+5.0 hours", "not enough data"))

    prune(project.store, project.ledger.config.fleet, project.ledger.config.policy, T0 + 500 * DAY)
    assert read(project, shadow_totals).jobs == 0


def test_a_shadow_job_follows_new_signals_and_waits_for_published_ones(tmp_path):
    project = Project(tmp_path)
    project.prices("TEXAS", [100, 100, 100, 10])
    project.write_policy(rollout="shadow")
    project.submit("a", slack=3 * HOUR)
    project.start("a")
    project.now += HOUR / 2
    project.prices("TEXAS", [1], start=T0 + 2 * HOUR)
    project.ledger.replan()
    assert read(project, shadow_of, "a").placement.start == T0 + 2 * HOUR

    project.finish("a", 2.5 * HOUR)
    project.now += 3 * HOUR
    project.ledger.settle()
    assert read(project, shadow_of, "a").settlement is None
    project.prices("TEXAS", [10], start=T0 + 4 * HOUR)
    project.now += HOUR
    project.ledger.settle()
    settled = read(project, shadow_of, "a").settlement
    assert (settled.would_save_usd, settled.late, settled.would_be_late) == (pytest.approx(8 * 0.18), False, True)


def test_a_fault_in_the_shadow_plan_holds_up_no_job(tmp_path, monkeypatch):
    project = Project(tmp_path)
    project.write_policy(rollout="shadow")
    monkeypatch.setattr(shadow, "admit", None)
    assert project.submit("a").placement.start == T0


@pytest.mark.parametrize(
    ("units", "shifted", "advice"),
    [
        (29, {}, RolloutAdvice.NOT_ENOUGH_DATA),
        (100, {"cost_usd": None, "carbon_kg": None}, RolloutAdvice.NOT_ENOUGH_DATA),
        (100, {}, RolloutAdvice.WIDEN),
        (40, {}, RolloutAdvice.HOLD),
        (100, {"cost_usd": 1}, RolloutAdvice.HOLD),
        (100, {"carbon_kg": 2}, RolloutAdvice.HOLD),
        (100, {"gpu_hours": 2}, RolloutAdvice.HOLD),
        (100, {"cost_usd": 2}, RolloutAdvice.GO_BACK),
        (100, {"late": True}, RolloutAdvice.GO_BACK),
        (100, {"succeeded": False}, RolloutAdvice.GO_BACK),
    ],
)
def test_the_advice(units, shifted, advice):
    control = [
        JobObservation(str(unit), False, False, True, gpu_hours=1, cost_usd=1, carbon_kg=1) for unit in range(units)
    ]
    figures = compare(control + [one._replace(**{"shifted": True, "cost_usd": 0.5} | shifted) for one in control])
    assert advise(figures, Rollout(1000), Weights(cost=2, carbon=1))[0] is advice


def test_more_jobs_in_the_same_dag_runs_narrow_no_interval():
    seen = World(share=5000).observe(np.random.default_rng(1), 100)
    once, often = (compare(seen * copies) for copies in (1, 5))
    for name in ("cost_usd", "late", "wait_hours"):
        assert astuple(often[name].difference) == pytest.approx(astuple(once[name].difference))


def test_the_intervals_hold_the_truth_and_luck_is_seldom_advice():
    counts = World(share=4000).repeat(100, 110, seed=1)
    assert all(counts[name] >= 0.9 * counts[f"{name} known"] > 80 for name in World().truth)
    assert counts["widen"] + counts["go back"] <= 8
