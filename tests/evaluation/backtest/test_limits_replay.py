import csv
import random
from dataclasses import replace
from datetime import timedelta

import pytest

from slackwater.errors import InputError
from slackwater.evaluation.backtest.limits_file import AnnouncedLimit
from slackwater.evaluation.backtest.replay import replay
from slackwater.evaluation.backtest.scenario import load_scenario
from slackwater.planner.model import PowerLimit
from tests.evaluation.backtest.test_backtest import backtest, stamp, write_csv, write_scenario
from tests.planner.builders import at

HEADER = "site,start,end,limit_kw,known_at"


def scenario(folder, *limits, interruptible=True):
    write_scenario(folder, [("a", 0, 9, 240, 8, "home")], {"home": list(range(10, 34))})
    jobs = folder / "jobs.csv"
    jobs.write_text(jobs.read_text().replace("false", str(interruptible)))
    write_csv(folder / "power_limits.csv", HEADER, limits)
    return folder


@pytest.mark.parametrize(
    ("known", "runs"),
    [(stamp(-1), [(3, 7)]), (stamp(0.5), [(0, 1.25), (3, 5.75)]), ("", [(0, 1.25), (3, 5.75)])],
)
def test_a_limit_is_kept_from_the_moment_that_it_became_known(tmp_path, known, runs):
    rows, summary, report = backtest(scenario(tmp_path, ("home", stamp(1.25), stamp(3), 4, known)))
    assert [(row["start"], row["end"]) for row in rows] == [(stamp(start), stamp(end)) for start, end in runs]
    assert [(one["peak_kw"], one["minutes_over"]) for one in summary["power_limits"]] == [(0, 0)]
    assert "kept, with a peak of" in report


def test_work_that_cannot_stop_is_a_shortfall_and_an_old_report_does_not_stay(tmp_path):
    _, summary, _ = backtest(scenario(tmp_path, ("home", stamp(3), stamp(5), 6, ""), interruptible=False))
    with (tmp_path / "out/compliance.csv").open(newline="") as file:
        assert [float(row["shortfall_kw"]) for row in csv.DictReader(file)] == [2] * 60 + [0] * 60
    assert summary["power_limits"][0]["shortfall_kwh"] == 2
    (tmp_path / "power_limits.csv").unlink()
    assert "power_limits" not in backtest(tmp_path)[1]
    assert not (tmp_path / "out/compliance.csv").exists()


def test_a_job_that_fits_on_neither_side_of_a_known_limit_runs_on_both(tmp_path):
    rows, summary, _ = backtest(scenario(tmp_path, ("home", stamp(3), stamp(6), 0, stamp(-1))))
    assert [(row["start"], row["end"]) for row in rows] == [(stamp(0), stamp(3)), (stamp(6), stamp(7))]
    assert summary["slackwater"]["late"] == 0


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (("hone", stamp(1), stamp(2), 4, ""), "line 2.*site.*home"),
        (("home", stamp(2), stamp(2), 4, ""), "line 2.*not after the start"),
        (("home", stamp(1), stamp(2), -4, ""), "line 2.*limit_kw.*not between 0"),
        (("home", stamp(1), stamp(2), "", ""), "line 2.*limit_kw"),
        (("home", stamp(1), stamp(2), 4, stamp(2)), "line 2.*known_at.*not before the end"),
    ],
)
def test_a_bad_limit_is_refused_with_its_place(tmp_path, row, cause):
    with pytest.raises(InputError, match=f"power_limits.csv.*{cause}"):
        load_scenario(scenario(tmp_path, row))


@pytest.mark.parametrize("seed", range(4))
def test_a_replay_of_interruptible_jobs_keeps_every_limit_and_does_all_the_work(tmp_path, seed):
    rng, jobs, limits = random.Random(seed), [], []
    for number in range(12):
        submitted, minutes, sites = rng.randrange(40) / 10, rng.choice([20, 90, 300]), rng.choice(["home", "home far"])
        jobs.append((f"j{number}", submitted, submitted + rng.choice([6, 9]), minutes, rng.choice([1, 2, 4]), sites))
    for start in (rng.randrange(80) / 10 for _ in range(3)):
        limit = PowerLimit(
            rng.choice(["home", "far"]), at(start), at(start + rng.randint(2, 25) / 10), rng.randrange(7)
        )
        limits.append(AnnouncedLimit(at(start - rng.choice([0, 0.4, 9])), limit))
    prices = {zone: [rng.randrange(100) for _ in range(30)] for zone in ("home", "far")}
    given = load_scenario(write_scenario(tmp_path, jobs, prices))
    given = replace(given, jobs=[replace(job, interruptible=True) for job in given.jobs], power_limits=limits)

    ran = replay(given)
    runs = [(run, job.gpus) for job in given.jobs for run in ran[job.id]]
    for job in given.jobs:
        assert sum((run.end - run.start for run in ran[job.id]), timedelta(0)) == job.duration
    for site, start, end, kw in [(one.site, one.start, one.end, one.kw) for _, one in limits] + [
        (name, at(0), at(999), 8) for name in prices
    ]:
        for moment in {start, *(run.start for run, _ in runs if start < run.start < end)}:
            assert sum(gpus for run, gpus in runs if run.site == site and run.start <= moment < run.end) <= kw
