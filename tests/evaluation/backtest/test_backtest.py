import csv
import json
import math
import random
import subprocess
import sys
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from slackwater.cli import app
from slackwater.common.times import format_instant
from slackwater.errors import InputError
from slackwater.evaluation.backtest import parallel
from slackwater.evaluation.backtest.replay import replay
from slackwater.evaluation.backtest.scenario import load_scenario
from slackwater.signals.file import read_signals
from slackwater.signals.store.series import SignalStore
from slackwater.store import Database
from testkit.projects import NO_MARGINS
from tests.planner.builders import at, pool, site

REFEREE = Path(__file__).parents[4] / "shared" / "referee.py"
EXACT_POLICY = yaml.safe_dump(
    {
        "version": 1,
        "slot": "30m",
        "batch": {"weights": {"cost": 1}, "min_saving": 0, "late_penalty": 0, "margins": NO_MARGINS},
    }
)
"""It keeps no time in hand, so that results can be checked by hand."""
DAY = [90, 80, 10, 20, 70, 95] + [100] * 18


def stamp(hours):
    return format_instant(at(hours))


def write_csv(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header.split(","), *rows])


def write_scenario(folder, jobs, prices=None, first_hour=0, published=24, source=""):
    """Jobs are (id, submitted, deadline, minutes, GPUs, sites), at home in the first site. Times are in hours."""
    prices = prices or {"home": DAY}
    folder.mkdir(exist_ok=True)
    sites = [site(name) | {"pools": [pool()]} for name in prices]
    (folder / "fleet.yaml").write_text(yaml.safe_dump({"version": 1, "egress_usd_per_gb": 0.01, "sites": sites}))
    (folder / "policy.yaml").write_text(EXACT_POLICY)
    write_csv(
        folder / "jobs.csv",
        "id,submitted,deadline,duration_minutes,gpus,home,sites,data_gb,interruptible,startup_minutes",
        [
            (name, stamp(a), stamp(b), minutes, gpus, at.split()[0], at, 1, "false", 0)
            for name, a, b, minutes, gpus, at in jobs
        ],
    )
    write_csv(
        folder / "signals.csv",
        "start,end,zone,signal,value,known_at,source",
        [
            (stamp(hour), stamp(hour + 1), zone, "price_usd_per_mwh", value, stamp(hour - published), source)
            for zone, values in prices.items()
            for hour, value in enumerate(values, first_hour)
            if value is not None
        ],
    )
    return folder


def busy_scenario(folder):
    """Two days of jobs at two sites, whose prices are known only after each hour and so must be forecast."""
    rng = random.Random(3)
    prices = {
        zone: [60 + 40 * math.sin((hour + shift) * math.pi / 12) + rng.gauss(0, 6) for hour in range(24 * 6)]
        for zone, shift in (("home", 0), ("far", 7))
    }
    jobs = []
    for number, submitted in enumerate(sorted(rng.randrange(60) / 2 for _ in range(50))):
        deadline, sites = submitted + rng.choice([8, 14]), rng.choice(["home", "far", "home far"])
        jobs.append((f"j{number}", submitted, deadline, rng.choice([30, 60, 150]), rng.choice([1, 2, 4]), sites))
    return write_scenario(folder, jobs, prices, first_hour=-72, published=-1)


def backtest(folder, *options):
    out = folder / "out"
    result = CliRunner().invoke(app, ["backtest", str(folder), "--out", str(out), *options], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    with (out / "schedule.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    return rows, json.loads((out / "summary.json").read_text()), (out / "report.html").read_text()


HERD = [("a", 0, 3, 60, 8, "home"), ("b", 0, 4, 60, 8, "home"), ("c", 0, 3, 60, 8, "home")]


def test_the_totals_can_be_checked_by_hand(tmp_path):
    rows, summary, report = backtest(write_scenario(tmp_path, HERD), "--bound")
    assert [row["start"] for row in rows] == [stamp(1), stamp(2), stamp(3)]
    assert summary["slackwater"]["cost_usd"] == pytest.approx(8 * (80 + 10 + 20) / 1000)
    assert summary["run_now"]["cost_usd"] == pytest.approx(8 * (90 + 80 + 10) / 1000)
    assert summary["own_best_window"]["cost_usd"] == pytest.approx(8 * (10 + 20 + 70) / 1000)
    assert [summary[way]["late"] for way in ("slackwater", "run_now", "own_best_window")] == [0, 0, 1]
    assert (summary["bound"], summary["share_of_possible"]) == pytest.approx((0.88, 1))
    assert summary["slackwater"]["carbon_kg"] is None
    assert "38.9%" in report


def test_nothing_that_becomes_known_later_changes_an_earlier_run(tmp_path):
    scenario, cut = load_scenario(busy_scenario(tmp_path)), at(15)
    signals = scenario.signals.copy()
    signals.loc[signals["known_at"] >= cut, "value"] *= -3
    jobs = [job if job.submitted < cut else replace(job, gpus=8, duration=timedelta(hours=2)) for job in scenario.jobs]
    first, second = replay(scenario), replay(replace(scenario, jobs=jobs[:-5], signals=signals))
    early = [{name: own for name, own in runs.items() if own[0].start < cut} for runs in (first, second)]
    assert len(early[0]) >= 10
    assert early[0] == early[1]
    assert any(first[job.id] != second[job.id] for job in jobs if job.submitted < cut)


def test_replays_on_separate_cores_give_what_they_give_on_one(tmp_path, monkeypatch):
    scenario = load_scenario(write_scenario(tmp_path, HERD))
    scenarios = [scenario, replace(scenario, jobs=scenario.jobs[:1])]
    alone = parallel.run_backtests(scenarios, True, lambda count: None)
    monkeypatch.setattr(parallel, "MIN_JOBS", 0)
    monkeypatch.setattr(parallel, "usable_cores", lambda: 2)
    monkeypatch.setattr(parallel, "replay", None)  # Only the workers have it.
    together = parallel.run_backtests(scenarios, True, lambda count: None)
    assert [one.summary() for one in together] == [one.summary() for one in alone]
    assert [one.bound is None for one in together] == [False, True]


@pytest.mark.skipif(not REFEREE.exists(), reason="the shared folder, which holds the referee, is absent")
def test_the_summary_agrees_with_the_independent_referee(tmp_path):
    folder = busy_scenario(tmp_path)
    read_signals(folder / "signals.csv").to_csv(folder / "signals.csv.gz", index=False)
    (folder / "signals.csv").unlink()
    _, summary, _ = backtest(folder, "--bound")
    verdict = json.loads(subprocess.check_output([sys.executable, REFEREE, folder, folder / "out" / "schedule.csv"]))
    assert (verdict["faults"], verdict["late"]) == ([], 0)
    assert summary["slackwater"]["cost_usd"] == pytest.approx(verdict["cost"], abs=0.005)
    assert summary["share_of_possible"] == pytest.approx(verdict["share_of_possible"], abs=0.005)
    assert summary["share_of_possible"] > 0.7


def test_jobs_that_are_not_aligned_to_slots_run_for_exactly_their_time(tmp_path):
    jobs = [("now", 0.11, 0.5, 17.5, 8, "home"), ("next", 0.2, 1, 7, 8, "home"), ("patient", 0.3, 2.75, 41, 8, "home")]
    rows, summary, _ = backtest(write_scenario(tmp_path, jobs), "--bound")
    assert [(row["start"][11:], row["end"][11:]) for row in rows] == [
        ("00:06:36Z", "00:24:06Z"),
        ("00:30:00Z", "00:37:00Z"),
        ("02:00:00Z", "02:41:00Z"),
    ]
    assert summary["slackwater"]["cost_usd"] == pytest.approx(8 * (24.5 * 90 + 41 * 10) / 60_000)
    assert summary["bound"] <= summary["slackwater"]["cost_usd"] + 1e-9


def test_a_job_that_cannot_be_on_time_still_runs_and_is_counted(tmp_path):
    rows, summary, _ = backtest(write_scenario(tmp_path, [("a", 0, 1, 120, 8, "home")]), "--bound")
    assert (len(rows), summary["slackwater"]["late"], summary["bound"]) == (1, 1, None)


def test_a_job_that_never_finds_room_is_not_counted_as_a_saving(tmp_path):
    folder = write_scenario(tmp_path, HERD)
    (folder / "policy.yaml").write_text("version: 1\nteams: {red: {max_gpus: 1}}")
    (folder / "jobs.csv").write_text(
        f"id,submitted,deadline,duration_minutes,gpus,home,team\na,{stamp(0)},{stamp(9)},5,2,home,red"
    )
    rows, summary, _ = backtest(folder)
    assert (rows, summary["slackwater"]["never_ran"], summary["saving"]) == ([], 1, None)


def test_gaps_and_generated_signals_are_pointed_out(tmp_path):
    folder = write_scenario(tmp_path, [("a", 0, 3, 180, 1, "home")], {"home": [50, None, 20]}, source="generated")
    _, summary, report = backtest(folder)
    assert summary["slackwater"]["cost_usd"] == pytest.approx(0.12)
    assert "no value for 1.0 hours" in report
    assert "generated, not measured" in report


def test_a_flat_price_may_be_one_row_that_began_long_ago(tmp_path):
    row = (stamp(-4000), stamp(4000), "home", "price_usd_per_mwh", 50, stamp(-4000))
    write_csv(write_scenario(tmp_path, HERD) / "signals.csv", "start,end,zone,signal,value,known_at", [row])
    assert backtest(tmp_path)[1]["slackwater"]["cost_usd"] == pytest.approx(3 * 8 * 50 / 1000)


def test_users_text_stays_text_and_the_report_fetches_nothing(tmp_path):
    names = ["=1+1", "@cmd", "-2+3", "-17", "etl-1", 'a,"b"']
    folder = write_scenario(tmp_path, [(name, 0, 9, 30, 1, "home") for name in names])
    for file in ("fleet.yaml", "signals.csv"):
        text = (folder / file).read_text()
        (folder / file).write_text(text.replace("zone: home", "zone: <script>").replace(",home,", ",<script>,"))
    rows, _, report = backtest(folder)
    assert {row["job"] for row in rows} == {"'=1+1", "'@cmd", "'-2+3", "-17", "etl-1", 'a,"b"'}
    assert "&lt;script&gt;" in report
    assert not any(text in report for text in ("<script", "http:", "https:", "src=", "href="))


def test_signals_can_come_from_the_store_and_jobs_from_another_file(tmp_path):
    folder, url = write_scenario(tmp_path / "scenario", HERD), f"sqlite:///{tmp_path}/store.db"
    expected = backtest(folder)[:2]
    SignalStore(Database(url)).add(read_signals(folder / "signals.csv"))
    (folder / "signals.csv").unlink()
    jobs = (folder / "jobs.csv").rename(tmp_path / "mine.csv")
    assert backtest(folder, "--store", url, "--jobs", str(jobs))[:2] == expected


def test_signals_of_another_time_are_refused_and_earlier_results_are_kept(tmp_path):
    before = backtest(write_scenario(tmp_path, HERD))[1]
    with pytest.raises(InputError, match=r"signals\.csv: no value for .*home price_usd_per_mwh at 2026-03-02"):
        backtest(write_scenario(tmp_path, HERD, first_hour=-500))
    assert json.loads((tmp_path / "out" / "summary.json").read_text()) == before
    assert len(list((tmp_path / "out").iterdir())) == 4


def test_an_output_folder_that_cannot_be_written_is_refused(tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(InputError, match="out: cannot be written"):
        backtest(write_scenario(tmp_path, HERD))
    assert (tmp_path / "out").read_text() == "mine"


def test_a_missing_file_is_named_and_nothing_is_written(tmp_path):
    (write_scenario(tmp_path, HERD) / "jobs.csv").unlink()
    with pytest.raises(InputError, match=r"has no jobs\.csv"):
        backtest(tmp_path)
    assert not (tmp_path / "out").exists()


def test_no_decision_sees_a_real_duration_before_the_job_ends_or_overruns(tmp_path):
    scenario = load_scenario(busy_scenario(tmp_path))
    before = replay(scenario)
    for job in random.Random(1).sample(scenario.jobs, 2):
        (run,) = before[job.id]
        for real in (job.duration / 2, job.duration * 3):
            after, until = replay(replace(scenario, actual={job.id: real})), run.start + min(real, job.duration)
            assert after[job.id] == [replace(run, end=run.start + real)]
            starts = [
                {(name, one.site, one.start) for name, (one,) in runs.items() if one.start < until}
                for runs in (before, after)
            ]
            assert starts[0] == starts[1]


def test_a_replay_keeps_the_live_margins_and_counts_the_jobs_made_late_and_rescued(tmp_path):
    jobs = [("slow", 0, 3, 60, 8, "home"), ("long", 10, 20, 120, 8, "home"), ("urgent", 10, 11.5, 60, 8, "home")]
    folder = write_scenario(tmp_path, jobs, {"home": [90, 90, 10] + [90] * 21})
    (folder / "policy.yaml").write_text("version: 1\nslot: 30m\nbatch: {weights: {cost: 1}, late_penalty: 0}")
    lines = (folder / "jobs.csv").read_text().splitlines()
    (folder / "jobs.csv").write_text(
        "\n".join(map(",".join, zip(lines, ["actual_minutes", "150", "", ""], strict=True)))
    )
    assert CliRunner().invoke(app, ["backtest", str(folder), "--out", str(tmp_path / "out")]).exit_code == 0

    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert (summary["run_now"]["late"], summary["made_late"], summary["rescued"]) == (1, 1, 1)
    assert f"slow,home,main,{stamp(1.5)},{stamp(4)}" in (tmp_path / "out" / "schedule.csv").read_text()
