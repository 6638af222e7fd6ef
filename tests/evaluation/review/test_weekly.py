import json
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from airflow.providers.standard.operators import hitl
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException, TaskAwaitingInput
from typer.testing import CliRunner

from slackwater.batch.ledger import Ledger
from slackwater.cli import app
from slackwater.common.times import to_epoch
from slackwater.config.policy import Weights
from slackwater.config.review import ReviewOptions, review_options
from slackwater.errors import InputError
from slackwater.evaluation.backtest import signals
from slackwater.evaluation.backtest.results import StrategyTotals
from slackwater.evaluation.review import weekly
from slackwater.evaluation.review.history import load_history
from slackwater.evaluation.review.store import KEPT, StoredReview, latest_reviews, save_review
from slackwater.evaluation.review.trials import PolicyTrial, PolicyTrials, candidates, run_trials
from slackwater.evaluation.review.verdict import judge
from slackwater_airflow.execution import runtime
from slackwater_airflow.tasks import reviews
from testkit.projects import HOUR, T0, Project
from testkit.web import serve
from tests.evaluation.review.past import DAY, POLICY, QUICK, with_past

BETTER = POLICY.replace("    cost: 1\n", "    cost: 0.5\n    carbon: 0.5\n")


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    return with_past(tmp_path_factory.mktemp("past"))


@pytest.fixture(scope="module")
def reviewed(past):
    return weekly.review(past.ledger, past.settings, review_options(QUICK), print)


@pytest.fixture
def project(tmp_path, monkeypatch, reviewed):
    """Its review is the one that was already worked out."""
    project = Project(tmp_path)
    project.settings.policy_path.write_text(POLICY)
    monkeypatch.setattr(weekly, "review", lambda *_: reviewed)
    monkeypatch.setattr(runtime, "settings", lambda: project.settings)
    monkeypatch.setattr(runtime, "open_ledger", lambda: project.ledger)
    return project


class DagRun:
    def __init__(self, monkeypatch, **params):
        self.xcom, self.asked = {}, {}
        ti = SimpleNamespace(id=1, dag_id="review", xcom_push=self.xcom.__setitem__)
        ti.xcom_pull = lambda task_ids: self.xcom.get(task_ids)
        self.context = {"ti": ti, "task_instance": ti, "run_id": "run", "params": params}
        monkeypatch.setattr(reviews, "get_current_context", lambda: self.context)
        monkeypatch.setattr(hitl, "upsert_hitl_detail", lambda **detail: self.asked.update(detail))

    def ask(self):
        reviews.review_weights()
        with pytest.raises(TaskAwaitingInput):
            reviews.ApprovePolicyOperator(task_id="approve").execute(self.context)

    def answer(self, option, by):
        user = by and {"id": by, "name": by}
        event = {"chosen_options": [option], "params_input": {}, "responded_at": T0, "responded_by_user": user}
        self.xcom["approve"] = reviews.ApprovePolicyOperator(task_id="approve").execute_complete(self.context, event)


def test_a_clear_gain_is_found_and_only_proposed(past, reviewed):
    current, (other,) = reviewed.trials.current.totals, reviewed.trials.others
    assert (current.cost_usd, current.carbon_kg) == pytest.approx((32 * 0.02, 32 * 0.5))
    assert (other.totals.cost_usd, other.totals.carbon_kg) == pytest.approx((32 * 0.02, 32 * 0.1))
    assert reviewed.proposal.new == Weights(latency=0.001, cost=0.5, carbon=0.5)
    assert "generated" in reviewed.notes[0]
    assert past.settings.policy_path.read_text() == POLICY


def test_a_recording_forecasts_once_and_never_looks_ahead(past, monkeypatch):
    scenario = load_history(past.ledger, ReviewOptions()).scenario
    key, moment = signals.SeriesKey("TEXAS", "price_usd_per_mwh"), T0 + 2 * DAY
    table = scenario.rows(key)
    revised = table[table["start"] > moment].assign(value=-5.0, known_at=moment + HOUR / 2)
    scenario, made = replace(scenario, signals=pd.concat([table, revised])), []
    nothing = SimpleNamespace(model=None, curve=signals.Curve.empty(), typical=1.0)
    monkeypatch.setattr(signals, "refresh", lambda *given: made.append(given) or nothing)
    series = signals.ForecastCache(scenario).of(key)

    seen = [series.at(moment + hours * HOUR).at(to_epoch(moment + 5 * HOUR)) for hours in (1, 0.4, 1, 0)]
    assert (seen, len(made)) == ([-5, 90, -5, 90], 2)


def test_the_time_limit_ends_the_replays(past):
    scenario = load_history(past.ledger, ReviewOptions()).scenario
    with pytest.raises(InputError, match="Not one replay ended within 30m"):
        run_trials(scenario, ReviewOptions(), clock=count(step=2000).__next__)


def test_an_approved_diff_is_written_and_the_approver_can_read_the_report(project, monkeypatch):
    run, client = DagRun(monkeypatch), serve(project, monkeypatch)
    run.ask()
    address = reviews.review_weights().removeprefix("/slackwater")
    assert f"(/slackwater{address})" in run.asked["body"]
    assert "    +    carbon: 0.5" in run.asked["body"]
    assert run.asked["defaults"] == ["Reject"]
    report = client("viewer").get(address)
    assert "clearly better" in report.text
    assert "<script" not in report.text
    assert project.settings.policy_path.read_text() == POLICY

    run.answer("Approve", "op")
    assert reviews.apply_weights() == reviews.apply_weights() == "Approved by op. The new weights are in policy.yaml."
    assert project.settings.policy_path.read_text() == BETTER
    assert client("viewer").get("/reviews/latest/policy.diff").text == run.xcom["diff"]
    assert [one["outcome"] for one in client("viewer").get("/reviews").json()] == [reviews.apply_weights()]


@pytest.mark.parametrize(("option", "by"), [("Reject", "op"), ("Reject", None), ("Approve", None)])
def test_without_a_persons_approval_the_policy_is_left_alone(project, monkeypatch, option, by):
    run = DagRun(monkeypatch)
    run.ask()
    with pytest.raises(AirflowSkipException, match="left alone"):
        run.answer(option, by)
    with pytest.raises(AirflowSkipException, match="Nobody has approved"):
        reviews.apply_weights()
    assert project.settings.policy_path.read_text() == POLICY


def test_an_edit_in_between_wins_and_a_remote_worker_hands_over(project, monkeypatch):
    run = DagRun(monkeypatch)
    run.ask()
    run.answer("Approve", "op")
    with monkeypatch.context() as remote:
        remote.setenv("AIRFLOW__CORE__EXECUTOR", "CeleryExecutor")
        assert "Apply the diff where it is kept" in reviews.apply_weights()
    project.settings.policy_path.write_text(POLICY + "# mine\n")
    with pytest.raises(AirflowFailException, match="has changed since the review"):
        reviews.apply_weights()
    assert project.settings.policy_path.read_text() == POLICY + "# mine\n"


@pytest.mark.parametrize(
    ("more", "typed", "text"), [([], "y", POLICY), (["--apply"], "", POLICY), (["--apply"], "y", BETTER)]
)
def test_the_command_writes_the_policy_only_on_a_yes(project, tmp_path, more, typed, text):
    CliRunner().invoke(app, ["review", "--home", str(tmp_path), "--out", str(tmp_path / "out"), *more], input=typed)
    assert json.loads((tmp_path / "out" / "summary.json").read_text())["proposed"]["carbon"] == 0.5
    assert "+    carbon: 0.5\n" in (tmp_path / "out" / "policy.diff").read_text()
    assert project.settings.policy_path.read_text() == text


def test_too_little_history_is_a_skip_with_the_reason(tmp_path, monkeypatch):
    project = with_past(tmp_path, days=1)
    monkeypatch.setattr(runtime, "settings", lambda: project.settings)
    monkeypatch.setattr(Ledger, "open", lambda *_, **__: project.ledger)
    DagRun(monkeypatch)
    with pytest.raises(AirflowSkipException, match="The last 28 days have 4, from 1"):
        reviews.review_weights()
    ended = CliRunner().invoke(app, ["review", "--out", str(tmp_path / "out")])
    assert (ended.exit_code, ended.output[:8], (tmp_path / "out").exists()) == (3, "Skipped.", False)


def test_the_forms_defaults_are_the_commands():
    from dags.slackwater_weekly_review import FORM

    assert review_options({name: param.value for name, param in FORM.items()}) == ReviewOptions()


@pytest.mark.parametrize(
    "given", [{"weeks": 9}, {"carbon_shares": "0, 25"}, {"latency_shares": "1"}, {"time_limit": "5h"}, {"wekes": 1}]
)
def test_a_bad_option_is_named(given):
    with pytest.raises(InputError, match=f"^{next(iter(given))}: "):
        review_options(given)


def test_only_the_latest_reviews_are_kept_and_none_is_replaced(store_url, tmp_path):
    with Project(tmp_path, store_url).store.write() as tx:
        for number, verdict in (*((number, "first") for number in range(KEPT + 1)), (KEPT, "second")):
            save_review(tx, StoredReview(str(number), T0 + number * DAY, verdict, None), "")
        found = latest_reviews(tx, 1000)
    assert [(one.id, one.verdict) for one in found] == [(str(number), "first") for number in range(KEPT, 0, -1)]


@pytest.mark.parametrize("weights", [Weights(latency=5, cost=60, carbon=35), Weights(carbon=1), Weights(latency=1)])
def test_the_policys_own_weights_are_tried_first_and_none_twice(weights):
    found = candidates(weights, ReviewOptions(), ["cost", "carbon"])
    assert found[0] == weights
    assert 15 <= len(found) == len(set(found)) <= 18
    assert len(candidates(weights, ReviewOptions(), ["cost"])) <= 4


def trial(cost=80.0, carbon=80.0, wait=4.0, late=0, spike=0.0):
    daily = {"cost": np.full(10, cost / 10), "carbon": np.full(10, carbon / 10), "wait": np.full(10, wait)}
    daily["cost"][0] -= spike
    return PolicyTrial(
        Weights(cost=1), StrategyTotals(cost - spike, carbon, late, late, 0, 0, 0, wait, wait, 0, {}), daily
    )


@pytest.mark.parametrize(
    ("other", "objection"),
    [
        (trial(carbon=72, cost=81), None),
        (trial(wait=2, cost=80.3), None),
        (trial(cost=79), "too small a gain"),
        (trial(carbon=72, cost=83), "it gives up too much money"),
        (trial(wait=2, carbon=81), "it gives up too much carbon"),
        (trial(cost=70, wait=5), "jobs wait longer"),
        (trial(cost=70, late=1), "more jobs are late"),
        (trial(spike=7), "the gain is not steady from day to day"),
    ],
)
def test_only_a_clear_gain_is_proposed(other, objection):
    verdict = judge(PolicyTrials(trial(100, 100, 0), trial(), [other], ["cost", "carbon"]), 0.02)
    assert (verdict.assessments[0].objection, verdict.best is None) == (objection, objection is not None)
