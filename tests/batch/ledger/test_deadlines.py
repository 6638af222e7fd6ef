"""Under the default policy, no more jobs are late than with all shifting paused."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest

from slackwater.batch.jobs import RunOutcome
from slackwater.evaluation.backtest.baselines import run_now
from slackwater.evaluation.backtest.replay import replay
from slackwater.evaluation.backtest.scenario import Scenario
from slackwater.planner.model import Job
from slackwater.planner.planned_job import PoolIndex
from slackwater.signals.kinds import CARBON, PRICE, SeriesKey
from slackwater.signals.store.series import SignalStore
from testkit.projects import HOUR, MINUTE, T0, site
from testkit.simulation import arrival, late, project_with, simulate, spent

CHEAPER_TOWARDS_NOON = [100] * 7 + [60, 50, 40, 30, 20] + [100] * 36
CHEAP_FROM_SIX = [100] * 6 + [20] * 5 + [100] * 37


def project_on(folder, prices, gpus=8, paused=False, **pool):
    project = project_with(folder, site("texas", gpus, pool), default_policy=True, paused=paused)
    project.prices("TEXAS", list(prices))
    project.carbon("TEXAS", [400] * len(prices))
    return project


def daily_prices(days=4):
    return 100 + 60 * np.cos(np.arange(24 * days) * np.pi / 12) + np.random.default_rng(1).normal(0, 10, 24 * days)


def with_history(project, count, real=2 * HOUR, failures=0, **terms):
    """Earlier jobs of two hours, which end before T0."""
    project.now = T0 - 400 * HOUR
    for number in range(count):
        project.submit(f"old{number}", duration=2 * HOUR, **{"task": "old"} | terms)
        for _ in range(failures):
            project.start(f"old{number}")
            project.finish(f"old{number}", HOUR, RunOutcome.FAILED, retry=True)
        project.start(f"old{number}")
        project.finish(f"old{number}", real)
    project.now = T0


def spare(project, name):
    return project.ledger.entry(name).request.job.deadline - project.placement(name).end


@pytest.mark.parametrize(
    "arrivals",
    [
        [arrival("x", duration=2 * HOUR, real=2.4 * HOUR, slack=10 * HOUR)],
        [
            arrival("y", duration=2 * HOUR, slack=10 * HOUR),
            arrival("x", at=7.5 * HOUR, duration=2 * HOUR, real=3 * HOUR, slack=HOUR),
        ],
    ],
    ids=["its own", "a neighbour's"],
)
def test_an_overrun_makes_no_job_late_that_had_ten_hours_to_spare(tmp_path, arrivals):
    assert late(simulate(project_on(tmp_path, CHEAPER_TOWARDS_NOON), arrivals, tick=6 * MINUTE, rounds=HOUR)) == []


@pytest.mark.parametrize("history", [0, 20])
def test_a_job_that_fails_near_its_end_has_time_for_its_retry(tmp_path, history):
    project = project_on(tmp_path, CHEAPER_TOWARDS_NOON)
    with_history(project, history, failures=1)
    project.submit("r", duration=2 * HOUR, slack=10 * HOUR, retry_delay=5 * MINUTE)
    project.start("r")
    project.finish("r", 1.8 * HOUR, RunOutcome.FAILED, retry=True)
    project.start("r")
    assert project.finish("r", 2 * HOUR).on_time


def test_the_slack_for_a_retry_covers_its_start_too(tmp_path):
    project = project_on(tmp_path, CHEAPER_TOWARDS_NOON)
    job = project.request("r", duration=MINUTE, retry_delay=MINUTE).job
    with project.ledger.reading() as tx:
        pools, margins = PoolIndex(tx.snapshot()), tx.config.policy.batch.margins
    assert (margins.resume, margins.pod_startup) == (2 * MINUTE, 5 * MINUTE)
    assert [pools.prepare(replace(job, starts_pod=pod)).margin for pod in (True, False)] == [9 * 60, 4 * 60]


def test_the_slack_kept_follows_what_the_fleet_has_shown(tmp_path):
    kept = {}
    for name, count, real in (("new", 0, 2 * HOUR), ("punctual", 25, 2 * HOUR), ("overrunning", 25, 3.5 * HOUR)):
        project = project_on(tmp_path / name, CHEAPER_TOWARDS_NOON)
        with_history(project, count, real)
        project.submit("a", duration=2 * HOUR, slack=10 * HOUR)
        kept[name] = spare(project, "a")
    assert kept["punctual"] < 30 * MINUTE
    assert min(kept["new"], kept["overrunning"]) > 3 * HOUR


def test_a_tasks_own_history_counts_before_the_fleets(tmp_path):
    project = project_on(tmp_path, CHEAPER_TOWARDS_NOON)
    with_history(project, 2, 4 * HOUR, task="erratic")
    unknown = project.ledger.informed(project.request("b", duration=2 * HOUR, task="other"))
    informed = project.ledger.informed(project.request("a", duration=2 * HOUR, task="erratic"))
    with project.ledger.reading() as tx:
        assert unknown.risk is None
        assert informed.risk.overrun_chance > tx.risk.overrun_chance


def test_the_margin_is_given_up_only_for_a_saving_that_is_worth_the_risk(tmp_path):
    kept = []
    for name, dear in (("mild", 130), ("spike", 9000)):
        project = project_on(tmp_path / name, [dear] * 9 + [100] * 200)
        project.submit("a", duration=2 * HOUR, slack=10 * HOUR)
        kept.append(spare(project, "a"))
    assert kept[0] > 9 * HOUR > HOUR > kept[1]


def test_a_job_that_overruns_is_expected_to_run_on(tmp_path):
    project = project_on(tmp_path, [50] * 48)
    project.submit("slow", duration=4 * HOUR)
    project.start("slow")
    project.now += 4 * HOUR + 10 * MINUTE
    assert project.submit("next").placement.start >= project.now + HOUR


def test_an_interruptible_job_with_slack_pauses_for_one_that_would_be_late(tmp_path):
    project = project_on(tmp_path, CHEAP_FROM_SIX)
    flexible = arrival("flexible", duration=4 * HOUR, slack=20 * HOUR, interruptible=True)
    receipts = simulate(project, [flexible, arrival("urgent", at=6.5 * HOUR, slack=HOUR)], tick=6 * MINUTE)

    assert late(receipts) == []
    assert [run.outcome for run in project.ledger.entry("flexible").runs] == [RunOutcome.PAUSED, RunOutcome.SUCCEEDED]


@pytest.mark.parametrize(
    ("own_slack", "slack", "priority", "pauses"),
    [
        (20, 1, 0, True),
        (0.2, 1, 0, False),
        (0.2, 1, 10, True),
        (20, 4.5, 0, False),
        (20, 4.5, 10, True),
        (20, 30, 10, False),
    ],
)
def test_who_pauses_for_whom(tmp_path, own_slack, slack, priority, pauses):
    project = project_on(tmp_path, [50] * 48)
    project.submit("running", duration=4 * HOUR, slack=own_slack * HOUR, interruptible=True)
    project.start("running")
    project.now += 15 * MINUTE
    entry = project.submit("new", slack=slack * HOUR, priority=priority)
    assert bool(project.ledger.entry("running").stop_reason) == pauses
    assert not (pauses and entry.at_risk)


def batch(count, seed=1):
    rng = random.Random(seed)
    terms = [
        (rng.choice([1, 2, 3, 4]) * HOUR, rng.randint(12, 36) * HOUR, rng.choice([1, 1, 2, 4, 8])) for _ in range(count)
    ]
    return [
        arrival(f"j{n}", duration=hours, slack=due - hours, gpus=gpus) for n, (hours, due, gpus) in enumerate(terms)
    ]


def test_rounds_do_not_raise_the_cost_of_a_batch_that_comes_once(tmp_path):
    costs = [
        spent(simulate(project_on(tmp_path / name, daily_prices(), 32, gpus_per_node=8), batch(40), rounds=rounds))
        for name, rounds in (("rounds", HOUR), ("none", None))
    ]
    assert costs[0] <= costs[1]


def test_with_nothing_changed_the_plan_settles(tmp_path):
    project = project_on(tmp_path, daily_prices(), 32, gpus_per_node=8)
    for one in batch(80):
        project.submit(one.name, duration=one.duration, slack=one.slack, **one.terms)
    moved = [project.ledger.replan().moved for _ in range(5)]
    assert moved[0] > 0 == sum(moved[moved.index(0) :])


def mixed(seed, load, overrunning, gpus=32, hours=36):
    """Jobs with their real durations. A quarter have an hour of slack."""
    rng, left, found = random.Random(seed), load * gpus * hours, {}
    while left > 0:
        size, duration = rng.choice([1, 1, 2, 4, 8]), rng.randint(1, 4) * HOUR
        real = duration + (rng.random() < overrunning) * rng.randint(1, 4) * duration / 4
        slack = HOUR if rng.random() < 0.25 else rng.choice([6, 12, 22]) * HOUR
        at = T0 + rng.randrange(4 * hours) * 15 * MINUTE
        found[Job(f"j{len(found)}", at, at + duration + slack, duration, size, "texas", ("texas",))] = real
        left -= size * real / HOUR
    return found


def test_with_overruns_and_urgent_jobs_no_more_are_late_than_when_all_start_at_once(tmp_path):
    """It goes through the backtest's replay, which is many times quicker than the ledger and has the same planner."""
    project, counts = project_on(tmp_path, daily_prices(), 32), {"shifted": 0, "at once": 0}
    config, keys = project.ledger.config, [SeriesKey("TEXAS", PRICE), SeriesKey("TEXAS", CARBON)]
    policy = config.policy.model_copy(update={"slot": 30 * MINUTE})
    signals = SignalStore(project.store).table(keys, T0, T0 + 96 * HOUR)
    for load, overrunning, seed in itertools.product((0.5, 0.85), (0, 0.3), range(5)):
        real = mixed(seed, load, overrunning)
        scenario = Scenario(config.fleet, policy, list(real), signals, actual={job.id: real[job] for job in real})
        for way, runs in (("shifted", replay(scenario)), ("at once", run_now(scenario))):
            counts[way] += sum(runs[job.id][-1].end > job.deadline for job in real)
    assert counts["shifted"] <= counts["at once"] > 0
