import json
import random
import subprocess
import sys
from dataclasses import replace
from datetime import timedelta
from itertools import pairwise

import pytest
import yaml

from slackwater.evaluation.backtest.replay import replay
from slackwater.evaluation.backtest.scenario import load_scenario
from slackwater.signals.file import read_signals
from tests.evaluation.backtest.test_backtest import EXACT_POLICY, REFEREE, backtest, stamp, write_csv
from tests.planner.builders import at, pool, site

SLOT = 0.5


def cloud(name, steady=8):
    pools = [
        pool("steady", steady, purchase="on-demand", usd_per_gpu_hour=3),
        pool("spot", purchase="spot", market=name),
    ]
    return site(name, energy="included") | {"pools": pools}


def write(folder, sites, jobs, up=None, power=None, history=0):
    """Jobs are (id, submitted, deadline, hours, GPUs, sites, interruptible). `up` is by slot, `power` by the hour."""
    (folder / "fleet.yaml").write_text(yaml.safe_dump({"version": 1, "egress_usd_per_gb": 0.02, "sites": sites}))
    (folder / "policy.yaml").write_text("version: 1\nslot: 30m\nbatch: {weights: {cost: 1}, min_saving: 0}")
    write_csv(
        folder / "jobs.csv",
        "id,submitted,deadline,duration_minutes,gpus,home,sites,data_gb,interruptible,startup_minutes",
        [
            (id, stamp(a), stamp(b), int(60 * h), n, on.split()[0], on, 20, flag, 30)
            for id, a, b, h, n, on, flag in jobs
        ],
    )
    rows = [
        (stamp(slot * SLOT), stamp((slot + 1) * SLOT), zone, signal, value, stamp(slot * SLOT))
        for zone, values in (up or {}).items()
        for slot, available in enumerate(values, -history)
        for signal, value in (("spot_available", available), ("spot_usd_per_gpu_hour", 1))
    ]
    rows += [
        (stamp(hour), stamp(hour + 1), "home", "price_usd_per_mwh", value, stamp(-1))
        for hour, value in enumerate(power or ())
    ]
    write_csv(folder / "signals.csv", "start,end,zone,signal,value,known_at", rows)
    return folder


def stormy(folder, seed, jobs=5):
    """Markets that look reliable until the jobs come, and then fail in short and long spells. Steady room is scarce."""
    rng, up = random.Random(seed), {}
    for zone in ("home", "far"):
        up[zone] = [1] * 48
        while len(up[zone]) < 160:
            up[zone] += [1 - up[zone][-1]] * rng.choice([1, 1, 2, 3, 6, 14])
    rows = []
    for number in range(jobs):
        start, hours = 2.5 * number, rng.choice([2, 4, 6])
        due = start + hours + rng.choice([0.5, 1, 1.5, 3, 8])
        rows.append((f"j{number}", start, due, hours, 2, rng.choice(["home", "home far"]), rng.random() < 0.85))
    return write(folder, [cloud("home"), cloud("far", steady=2)], rows, up, history=48), up


def hours(rows):
    return [(row["pool"], row["start"][11:16], row["end"][11:16]) for row in rows]


@pytest.mark.parametrize("seed", range(8))
def test_no_job_is_late_and_no_rule_is_broken_whatever_the_markets_do(tmp_path, seed):
    folder, up = stormy(tmp_path, seed)
    scenario = load_scenario(folder)
    ran, changes = replay(scenario), []
    for job in scenario.jobs:
        runs = ran[job.id]
        assert job.submitted <= runs[0].start
        assert runs[-1].end <= job.deadline
        assert all(before.end <= after.start for before, after in pairwise(runs))
        assert sum((run.end - run.start - job.startup for run in runs), timedelta(0)) == job.duration
        assert job.interruptible or [run.pool for run in runs] == ["steady"]
        for run in runs:
            low, high = (48 + round((time - at(0)) / timedelta(hours=SLOT)) for time in (run.start, run.end))
            assert run.pool == "steady" or all(up[run.site][low:high])
            changes += [(run.site, run.pool, slot) for slot in range(low, high)]
    assert all(2 * changes.count(cell) <= scenario.fleet.find(*cell[:2])[1].gpus for cell in changes)


def test_nothing_that_a_market_does_later_changes_what_happened_before(tmp_path):
    scenario, cut = load_scenario(stormy(tmp_path, 1, jobs=8)[0]), at(9)
    signals = scenario.signals.copy()
    later = signals["known_at"] >= cut
    signals.loc[later, "value"] = 1 - signals.loc[later, "value"]
    both = replay(scenario), replay(replace(scenario, signals=signals))
    early = [
        {(name, replace(run, end=min(run.end, cut))) for name, own in runs.items() for run in own if run.start < cut}
        for runs in both
    ]
    assert any(run.pool == "spot" for _, run in early[0])
    assert early[0] == early[1]
    assert both[0] != both[1]


def test_a_pool_that_keeps_preempting_is_given_up_and_the_job_ends_on_demand_in_time(tmp_path):
    up = {"home": [1] * 200 + [1, 0] * 30}
    rows, summary, _ = backtest(write(tmp_path, [cloud("home")], [("a", 0, 20, 6, 1, "home", True)], up, history=200))
    assert 1 <= summary["slackwater"]["restarts"] < summary["spot_first"]["restarts"]
    assert (rows[-1]["pool"], summary["slackwater"]["late"]) == ("steady", 0)


def test_a_job_pauses_through_a_price_spike(tmp_path):
    power = [50, 50, 50, 900, 900, 50, 50, 50, 400, 400]
    folder = write(tmp_path, [site("home") | {"pools": [pool()]}], [("a", 0, 8, 5, 8, "home", True)], power=power)
    (folder / "policy.yaml").write_text(EXACT_POLICY)
    rows, summary, _ = backtest(folder, "--bound")
    assert hours(rows) == [("main", "00:00", "03:00"), ("main", "05:00", "08:00")]
    assert summary["slackwater"]["cost_usd"] == pytest.approx(8 * 6 * 50 / 1000) == summary["bound"]


def test_a_job_spills_to_the_cloud_and_comes_back_when_owned_gpus_are_free(tmp_path):
    rented = site("cloud", energy="included") | {"pools": [pool("rented", purchase="on-demand", usd_per_gpu_hour=3)]}
    jobs = [("owner", 0, 4, 3.5, 8, "home", False), ("spills", 0.5, 10, 8, 8, "home cloud", True)]
    rows, summary, _ = backtest(write(tmp_path, [site("home") | {"pools": [pool()]}, rented], jobs, power=[50] * 12))
    spilt = hours(row for row in rows if row["job"] == "spills")
    assert [(name, start) for name, start, _ in spilt] == [("rented", "00:30"), ("main", "04:00")]
    rented_hours = int(spilt[0][2][:2]) + int(spilt[0][2][3:]) / 60 - 0.5
    owned_hours = 4 + 9 - rented_hours
    assert summary["slackwater"]["cost_usd"] == pytest.approx(8 * (3 * rented_hours + 0.05 * owned_hours) + 2 * 0.4)
    assert summary["slackwater"]["late"] == 0


def test_a_job_with_nothing_but_spot_waits_for_it_and_starts_over_if_it_cannot_resume(tmp_path):
    only = cloud("home") | {"pools": cloud("home")["pools"][1:]}
    up = {"home": [0, 0, 1, 1, 0, 0] + [1] * 20}
    rows, _, _ = backtest(write(tmp_path, [only], [("a", 0, 9, 2, 1, "home", False)], up))
    assert hours(rows) == [("spot", "01:00", "02:00"), ("spot", "03:00", "05:30")]


@pytest.mark.skipif(not REFEREE.exists(), reason="the shared folder, which holds the referee, is absent")
def test_the_bill_the_baseline_and_the_bound_agree_with_the_independent_referee(tmp_path):
    up = stormy(tmp_path, 2)[1]
    jobs = [(f"j{number}", 3 * number, 3 * number + 12, 6, 1, "home far", True) for number in range(4)]
    folder = write(tmp_path, [cloud("home"), cloud("far")], jobs, up, history=48)
    read_signals(folder / "signals.csv").to_csv(folder / "signals.csv.gz", index=False)
    (folder / "signals.csv").unlink()
    _, summary, report = backtest(folder, "--bound")
    verdict = json.loads(subprocess.check_output([sys.executable, REFEREE, folder, folder / "out" / "schedule.csv"]))
    assert (verdict["faults"], verdict["late"]) == ([], 0)
    assert summary["slackwater"]["restarts"] > 0
    assert summary["slackwater"]["cost_usd"] == pytest.approx(verdict["cost"], abs=0.005)
    assert summary["slackwater"]["cost_usd"] / summary["bound"] - 1 == pytest.approx(verdict["over_bound"], abs=0.001)
    assert summary["bound"] <= summary["spot_first"]["cost_usd"] < summary["run_now"]["cost_usd"]
    assert "Cheapest spot first" in report
