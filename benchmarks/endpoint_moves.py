"""Replay the grid watch on real prices, with its default settings.

    python benchmarks/endpoint_moves.py SHARED

Prints one line of figures a case, and fails if one misses a target. The first case is the one with a target for the
hours away. Each must cost no more than staying, and move at most twice in any 24 hours.
"""

import argparse
import sys
import time
from pathlib import Path

from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from testkit.real_prices import replay_real

TEXAS, TEXAS_REAL_TIME = ("US-TEX-ERCO", "day_ahead"), ("US-TEX-ERCO", "real_time")
CALIFORNIA, VIRGINIA = ("US-CAL-CISO", "day_ahead"), ("US-MIDA-PJM", "real_time")
CASES = (
    (TEXAS, CALIFORNIA, "2023-08"),
    (TEXAS, CALIFORNIA, "2023-06"),
    (TEXAS, CALIFORNIA, "2023-09"),
    (TEXAS, CALIFORNIA, "2021-02"),
    (TEXAS, VIRGINIA, "2022-07"),
    (CALIFORNIA, TEXAS, "2022-09"),
    (VIRGINIA, TEXAS, "2022-12"),
    (VIRGINIA, CALIFORNIA, "2022-06"),
    (TEXAS_REAL_TIME, CALIFORNIA, "2024-05"),
    (TEXAS_REAL_TIME, CALIFORNIA, "2024-08"),
)
MIN_AWAY, ABOVE = 0.9, 500


def measure(shared: Path, case: tuple[tuple[str, str], tuple[str, str], str]) -> bool:
    began = time.process_time()
    replay = replay_real(shared, *case)
    (hours, away), cost = replay.hours_above(ABOVE), replay.running_usd + replay.penalty_usd
    good = cost <= replay.staying_usd and replay.max_daily_moves <= 2
    good = good and (case != CASES[0] or away >= MIN_AWAY * hours)
    print(
        f"{case[2]} {' '.join(case[0]):21} to {case[1][0]}  away {away:5.1f} of {hours:3.0f} h above {ABOVE}  "
        f"{cost:7,.0f} USD ({replay.penalty_usd:3.0f} penalty) against {replay.staying_usd:7,.0f}  "
        f"{len(replay.moves):2} moves, at most {replay.max_daily_moves} in 24 h  away {replay.hours_away:3.0f} h  "
        f"{time.process_time() - began:.0f} s CPU{'' if good else '  SHORT'}",
        flush=True,
    )
    return good


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shared", type=Path)
    shared = parser.parse_args().shared
    with threadpool_limits(1):
        results = [measure(shared, case) for case in CASES]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
