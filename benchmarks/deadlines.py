"""Late jobs against starting at once, where jobs overrun and some are urgent: six zones, four seasons.

    python benchmarks/deadlines.py SHARED [--year 2024]

Each scenario is the week of `seasons.py` on 32 GPUs. A fifth of the jobs have one or two hours of slack, and real
durations are lognormal around the stated ones. Tune on earlier years only. Fails if more jobs are late in all than when
everything starts at once.
"""

import argparse
import statistics
import sys
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
from seasons import AUCTION_CLOCKS, HOUR, MONTHS, SLOT, read_grid, scenario_of
from threadpoolctl import threadpool_limits

from slackwater.evaluation.backtest.results import run_backtest
from slackwater.evaluation.backtest.scenario import Scenario

GPUS, URGENT_SHARE, SIGMA = 32, 0.2, 0.25


def roughened(scenario: Scenario, random: np.random.Generator) -> Scenario:
    """Give some jobs a tight deadline, and each a real duration in whole slots."""
    jobs, actual = [], dict[str, timedelta]()
    for job in scenario.jobs:
        tight = job.submitted + job.duration + int(random.integers(1, 3)) * HOUR
        jobs.append(replace(job, deadline=tight) if random.random() < URGENT_SHARE else job)
        actual[job.id] = max(round(job.duration / SLOT * random.lognormal(0, SIGMA)), 1) * SLOT
    return replace(scenario, jobs=jobs, actual=actual)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shared", type=Path)
    parser.add_argument("--year", type=int, choices=(2023, 2024), default=2024)
    options = parser.parse_args()
    rows, random = [], np.random.default_rng(options.year)
    for zone in AUCTION_CLOCKS:
        signals = read_grid(options.shared / "data" / "grid", zone)
        for season, month in MONTHS.items():
            first = pd.Timestamp(options.year, month, 15, tz="UTC")
            scenario = roughened(scenario_of(signals, zone, first, "cost", GPUS), random)
            with threadpool_limits(1):
                results = run_backtest(scenario)
            late, at_once, saving = results.ours.totals.late, results.run_now.totals.late, results.saving("cost")
            rows.append((len(scenario.jobs), late, at_once, saving))
            print(f"{zone:12} {season} saving {saving:6.1%}  late {late} against {at_once}", flush=True)
    jobs, late, at_once, savings = zip(*rows, strict=True)
    worse = sum(ours > theirs for ours, theirs in zip(late, at_once, strict=True))
    print(f"{sum(jobs):,} jobs: {sum(late)} late against {sum(at_once)}, and more in {worse} of {len(rows)} weeks")
    print(f"median saving {statistics.median(savings):.1%}")
    sys.exit(sum(late) > sum(at_once))


if __name__ == "__main__":
    main()
