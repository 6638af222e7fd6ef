"""The `after` column of a jobs file."""

import json
import random
import subprocess
import sys

import pytest

from slackwater.errors import InputError
from slackwater.evaluation.backtest.scenario import load_scenario
from slackwater.signals.file import read_signals
from tests.evaluation.backtest.test_backtest import REFEREE, backtest, stamp, write_scenario


def scenario(folder, jobs, after, prices=None, **columns):
    lines = (write_scenario(folder, jobs, prices) / "jobs.csv").read_text().splitlines()
    columns = {"after": after} | columns
    cells = [list(columns), *([each.get(job[0], "") for each in columns.values()] for job in jobs)]
    (folder / "jobs.csv").write_text(
        "\n".join(",".join([line, *more]) for line, more in zip(lines, cells, strict=True))
    )
    return folder


CHAIN = [("index", 0, 5, 60, 1, "home"), ("embed", 0, 5, 60, 8, "home"), ("prepare", 0, 5, 60, 1, "home")]


def test_the_stages_are_planned_together_and_the_baseline_is_the_pipeline_run_at_once(tmp_path):
    rows, summary, _ = backtest(scenario(tmp_path, CHAIN, {"index": "embed", "embed": "prepare"}), "--bound")
    assert {row["job"]: row["start"] for row in rows} == {"prepare": stamp(1), "embed": stamp(2), "index": stamp(3)}
    assert summary["run_now"]["cost_usd"] == pytest.approx((90 + 8 * 80 + 10) / 1000)
    assert summary["slackwater"]["cost_usd"] == pytest.approx((80 + 8 * 10 + 20) / 1000)
    assert summary["bound"] <= summary["slackwater"]["cost_usd"] + 1e-9


@pytest.mark.parametrize(
    ("after", "cause"),
    [
        ({"embed": "prepar"}, "line 3, column after: 'embed' waits for 'prepar', which is not the id"),
        ({"embed": "index", "index": "embed"}, "these jobs wait for each other: (index -> embed|embed -> index) -> "),
        ({"embed": "embed"}, "line 3, column after: these jobs wait for each other: embed -> embed"),
    ],
)
def test_an_unknown_id_or_a_cycle_is_refused_by_name(tmp_path, after, cause):
    with pytest.raises(InputError, match=cause):
        load_scenario(scenario(tmp_path, CHAIN, after))


def test_speeds_reach_the_replay_the_baseline_and_the_bound(tmp_path):
    rows, summary, _ = backtest(scenario(tmp_path, CHAIN[1:2], {}, speeds={"embed": "H100=2"}), "--bound")
    assert [(row["start"], row["end"]) for row in rows] == [(stamp(2), stamp(2.5))]
    assert (summary["run_now"]["cost_usd"], summary["bound"]) == pytest.approx((0.36, 0.04))


@pytest.mark.parametrize("seed", range(4))
def test_in_any_graph_no_job_starts_before_those_it_waits_for_have_ended(tmp_path, seed):
    rng, jobs, after = random.Random(seed), [], {}
    for run in range(4):
        submitted, names = rng.randrange(8) / 2, []
        for number in range(rng.randint(2, 6)):
            after[f"r{run}j{number}"] = " ".join(rng.sample(names, min(len(names), rng.choice([0, 1, 1, 2, 3]))))
            names.append(f"r{run}j{number}")
            sites = rng.choice(["home", "home far", "far home"])
            jobs.append((names[-1], submitted, submitted + 20, rng.choice([30, 60, 120]), rng.choice([1, 4, 8]), sites))
    prices = {zone: [rng.randint(5, 200) for _ in range(60)] for zone in ("home", "far")}
    actual = {job[0]: str(job[3] + 30 * rng.choice([0, 0, 1])) for job in jobs} if seed % 2 else {}
    columns = {"actual_minutes": actual} if actual else {}
    rows, summary, _ = backtest(scenario(tmp_path, jobs, after, prices, **columns))

    runs = {row["job"]: row for row in rows}
    assert runs.keys() == after.keys()
    assert all(runs[before]["end"] <= runs[name]["start"] for name in after for before in after[name].split())
    assert actual or summary["slackwater"]["late"] == 0
    if REFEREE.exists() and not actual:
        read_signals(tmp_path / "signals.csv").to_csv(tmp_path / "signals.csv.gz", index=False)
        verdict = json.loads(
            subprocess.check_output([sys.executable, REFEREE, tmp_path, tmp_path / "out/schedule.csv"])
        )
        assert (verdict["faults"], verdict["cost"]) == ([], pytest.approx(summary["slackwater"]["cost_usd"], abs=0.006))
