"""The share of the possible saving on dates that nothing was tuned on: six zones, four seasons, for cost and carbon.

    python benchmarks/seasons.py SHARED [--year 2024] [--zone ZONE]... [--objective cost]

Each scenario is a week of seeded, generated jobs that half fill 64 GPUs, on real signals from SHARED/data/grid.
Tune on earlier years only. Fails if a job is made late.
"""

import argparse
import statistics
import sys
import time
import zlib
from datetime import timedelta
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from slackwater.config import Fleet, Policy
from slackwater.evaluation.backtest.results import run_backtest
from slackwater.evaluation.backtest.scenario import Scenario
from slackwater.planner.model import Job
from slackwater.signals.kinds import CARBON, PRICE

AUCTION_CLOCKS = {
    "DE": "Europe/Berlin",
    "GB": "Europe/Berlin",
    "US-CAL-CISO": "America/Los_Angeles",
    "US-MIDA-PJM": None,
    "US-NY-NYIS": "America/New_York",
    "US-TEX-ERCO": "America/Chicago",
}
"""Day-ahead prices count as known at 14:00 by this clock. PJM's are real-time prices, known when their hour ends."""
MONTHS = {"winter": 1, "spring": 4, "summer": 7, "autumn": 10}
OBJECTIVES = ("cost", "carbon")
DAYS, GPUS, LOAD, USD_PER_EUR = 7, 64, 0.5, 1.08
SIZES, MINUTES, SLACK_HOURS = (1, 1, 1, 2, 2, 4, 8), (30, 60, 60, 90, 120, 180, 240, 480), (6, 12, 24, 24, 48)
HOUR, SLOT = timedelta(hours=1), timedelta(minutes=30)

_table = cache(pd.read_csv)


def read_grid(grid: Path, zone: str) -> pd.DataFrame:
    """The zone's prices and carbon as a signals table."""
    carbon, price = (_table(grid / name).query(f"zone == {zone!r}") for name in ("carbon.csv.gz", "price.csv.gz"))
    clock = AUCTION_CLOCKS[zone]
    price = price[price["market"] == ("day_ahead" if clock else "real_time")]
    price = price.assign(
        signal=PRICE, value=price["price_per_mwh"] * np.where(price["currency"] == "EUR", USD_PER_EUR, 1)
    )
    rows = pd.concat([price, carbon.assign(signal=CARBON, value=carbon["g_per_kwh"])], ignore_index=True)
    start = pd.to_datetime(rows["time"], utc=True, format="ISO8601")
    known_at = start + HOUR
    if clock:
        auction = (start.dt.tz_convert(clock).dt.tz_localize(None).dt.normalize() - 10 * HOUR).dt.tz_localize(clock)
        known_at = known_at.where(rows["signal"] == CARBON, auction.dt.tz_convert("UTC"))
    return rows[["zone", "signal", "value"]].assign(start=start, end=start + HOUR, known_at=known_at, source="")


def scenario_of(signals: pd.DataFrame, zone: str, first: pd.Timestamp, objective: str, gpus: int = GPUS) -> Scenario:
    pool = {"name": "h100", "gpu": "H100", "gpus": gpus, "watts_per_gpu": 700, "purchase": "owned"}
    site = {"name": "home", "zone": zone, "energy": "metered", "pue": 1.3, "pools": [pool]}
    batch = {"weights": {"latency": 0, "cost": 0, "carbon": 0} | {objective: 1}, "min_saving": 0}
    random = np.random.default_rng(zlib.crc32(f"{zone} {first.date()}".encode()))
    count = round(LOAD * gpus * DAYS * 24 / (np.mean(SIZES) * np.mean(MINUTES) / 60))
    jobs = []
    for number, slot in enumerate(np.sort(random.integers(DAYS * 48, size=count)).tolist()):
        submitted, duration = first.to_pydatetime() + slot * SLOT, timedelta(minutes=int(random.choice(MINUTES)))
        deadline = submitted + duration + int(random.choice(SLACK_HOURS)) * HOUR
        jobs.append(Job(f"job-{number}", submitted, deadline, duration, int(random.choice(SIZES)), "home", ("home",)))
    return Scenario(
        Fleet.model_validate({"version": 1, "sites": [site]}),
        Policy.model_validate({"version": 1, "slot": "30m", "batch": batch}),
        jobs,
        signals[signals["start"].between(first - timedelta(days=60), first + timedelta(days=DAYS + 5))],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shared", type=Path)
    parser.add_argument("--year", type=int, choices=(2023, 2024), default=2024)
    parser.add_argument("--zone", action="append", choices=AUCTION_CLOCKS)
    parser.add_argument("--objective", action="append", choices=OBJECTIVES)
    options = parser.parse_args()
    found, made_late = {objective: [] for objective in options.objective or OBJECTIVES}, 0
    for zone in options.zone or AUCTION_CLOCKS:
        signals = read_grid(options.shared / "data" / "grid", zone)
        for objective, (season, month) in product(found, MONTHS.items()):
            first = pd.Timestamp(options.year, month, 15, tz="UTC")
            with threadpool_limits(1):
                results = run_backtest(scenario_of(signals, zone, first, objective), bound=True)
            share, saving = results.share_of_possible, results.saving(objective)
            found[objective].append((share, saving, f"{zone} in {season}"))
            made_late += (late := results.ours.totals.made_late)
            print(
                f"{zone:12} {season} {objective:6} saving {saving:6.1%}  share {share:.3f}  made late {late}",
                flush=True,
            )
    for objective, rows in found.items():
        share, saving = (statistics.median(row[column] for row in rows) for column in (0, 1))
        worst, _, where = min(rows)
        print(f"{objective}: median share {share:.3f}, worst {worst:.3f} ({where}); median saving {saving:.1%}")
    print(f"{time.process_time():.0f} s of CPU")
    sys.exit(made_late > 0)


if __name__ == "__main__":
    main()
