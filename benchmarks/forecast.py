"""Scores the forecaster on real signals: day-ahead by the referee, from any hour, and minutes ahead.

Usage: python benchmarks/forecast.py SHARED_DIR [--skip-referee]
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from slackwater.forecast import fit

# The forecaster's constants were chosen on 2021 and 2022, so these years are a check.
FIRST, LAST = "2023-01-01", "2024-12-31"
HISTORY_HOURS = 60 * 24
HORIZON_HOURS = 48
FIT_EVERY_HOURS = 23 * 24 + 5
UPDATES = range(0, 24, 3)


def signals(grid: Path) -> Iterator[tuple[str, str, pd.Series]]:
    """Kind, zone and hourly series, NaN where an hour is missing."""
    carbon = pd.read_csv(grid / "carbon.csv.gz").assign(market="carbon").rename(columns={"g_per_kwh": "value"})
    price = pd.read_csv(grid / "price.csv.gz").rename(columns={"price_per_mwh": "value"})
    for (kind, zone), rows in pd.concat([carbon, price]).groupby(["market", "zone"]):
        series = pd.Series(rows["value"].to_numpy(), pd.to_datetime(rows["time"], utc=True))
        yield str(kind), str(zone), series.asfreq("h").loc[FIRST:LAST]


def window_share(forecast: np.ndarray, actual: np.ndarray) -> float:
    """Of what the best four hours save over average ones, the share saved by those forecast to be best."""
    guessed, paid = (sliding_window_view(x, 4, axis=1).mean(2) for x in (forecast, actual))
    got = np.take_along_axis(paid, guessed.argmin(1)[:, None], axis=1).mean()
    return float((paid.mean() - got) / (paid.mean() - paid.min(1).mean()))


def any_hour(series: pd.Series) -> dict[str, float]:
    """Fit on 60 days and update through the next day, beside a repeat of the last 24 hours."""
    horizon, values, filled = timedelta(hours=HORIZON_HOURS), series.to_numpy(), series.ffill().to_numpy()
    made, outcomes, repeats, fits, updates = [], [], [], [], []
    for start in range(HISTORY_HOURS, len(series) - 24 - HORIZON_HOURS, FIT_EVERY_HOURS):
        began = time.process_time()
        model = fit(series.iloc[start - HISTORY_HOURS : start], horizon)
        fits.append(time.process_time() - began)
        for origin in (start + later for later in UPDATES):
            if np.isnan(values[origin : origin + HORIZON_HOURS]).any():
                continue
            history, began = series.iloc[origin - HISTORY_HOURS : origin], time.process_time()
            frame = model.predict(history, horizon)
            updates.append(time.process_time() - began)
            made.append(frame.to_numpy())
            outcomes.append(values[origin : origin + HORIZON_HOURS])
            repeats.append(np.resize(filled[origin - 24 : origin], HORIZON_HOURS))
    low, middle, high, mean = np.moveaxis(made, 2, 0)
    actual, naive = np.array(outcomes), np.array(repeats)
    error, naive_error = np.abs(middle - actual), np.abs(naive - actual)
    return {
        "error/naive 1-4h": error[:, :4].mean() / naive_error[:, :4].mean(),
        "error/naive 1-48h": error.mean() / naive_error.mean(),
        "share": window_share(mean, actual),
        "share naive": window_share(naive, actual),
        "coverage": ((low <= actual) & (actual <= high)).mean(),
        "mean/actual": mean.mean() / actual.mean(),
        "fit ms": 1000 * float(np.median(fits)),
        "update ms": 1000 * float(np.median(updates)),
    }


def minutes_ahead(series: pd.Series) -> dict[str, float]:
    """The next hour of a sub-hourly series after its first week, fitted daily, beside a repeat of the last value."""
    per_hour = timedelta(hours=1) // (series.index[1] - series.index[0])
    horizon, values = timedelta(hours=1), series.to_numpy()
    origins = np.arange(7 * 24 * per_hour, len(series) - per_hour, per_hour + 1)
    model, made = fit(series.iloc[: origins[0]], horizon), []
    for history in (series.iloc[:origin] for origin in origins):
        if model.is_stale(history, horizon):
            model = fit(history, horizon)
        made.append(model.predict(history, horizon).to_numpy())
    low, middle, high, _ = np.moveaxis(made, 2, 0)
    actual = sliding_window_view(values, per_hour)[origins]
    return {
        "error/last value": np.abs(middle - actual).mean() / np.abs(values[origins - 1, None] - actual).mean(),
        "coverage": ((low <= actual) & (actual <= high)).mean(),
    }


def traffic(workload: Path) -> Iterator[tuple[str, pd.Series]]:
    """Two weeks of LLM requests per 10 minutes. The grid data has no sub-hourly series longer than a day."""
    for trace, rows in pd.read_csv(workload / "requests.csv.gz").groupby("trace"):
        if str(trace).startswith("servegen_m-"):
            yield str(trace), rows["requests"].set_axis(pd.to_datetime(rows["offset_s"], unit="s", utc=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds referee_forecast.py and data/")
    parser.add_argument("--skip-referee", action="store_true", help="leave out the slowest part")
    args = parser.parse_args()
    referee = args.shared / "referee_forecast.py"
    if not referee.is_file():
        parser.error(f"{referee} is not a file")
    if not args.skip_referee:
        print("Day-ahead, by the referee", flush=True)
        subprocess.run([sys.executable, referee], check=True)
    table = pd.DataFrame({(kind, zone): any_hour(one) for kind, zone, one in signals(args.shared / "data/grid")}).T
    print(f"\nFrom any hour, {HORIZON_HOURS} hours ahead, {FIRST} to {LAST}; times are median CPU time")
    print(table.round(3).to_string(), table.groupby(level=0).mean().round(3).to_string(), sep="\n\n")
    table = pd.DataFrame({name: minutes_ahead(one) for name, one in traffic(args.shared / "data/workload")}).T
    print("\n10 to 60 minutes ahead", table.round(3).to_string(), sep="\n")


if __name__ == "__main__":
    main()
