"""Run `slackwater backtest` on each shared scenario, and have the shared referee score it.

    python benchmarks/backtests.py SHARED [SCENARIO...]

Prints one line of figures a scenario, and fails if one has a fault or misses a target.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MIN_SHARE = {
    "germany-cost": 0.94,
    "texas-heatwave-cost": 0.98,
    "california-carbon": 0.857,
    "three-sites-cost": 0.96,
    "three-sites-carbon": 0.86,
    "germany-wind-carbon": 0.82,
    "texas-weekly-batch": 0.95,
    "new-york-demand-charge": 0.85,
    "germany-rough": 0.78,
    "three-sites-rough": 0.82,
    "germany-pipelines": 0.88,
    "three-sites-pipelines": 0.80,
    "philly-reserved": 0.60,
    "spot-one-region": 0.83,
    "spot-three-regions": 0.96,
}
MAX_SECONDS = 120
COMMAND = (sys.executable, "-c", "from slackwater.cli import main; main()", "backtest")


def measure(shared: Path, folder: Path) -> bool:
    with tempfile.TemporaryDirectory() as out:
        before, began = os.times(), time.monotonic()
        subprocess.run([*COMMAND, folder, "--out", out], check=True, stdout=subprocess.DEVNULL)
        after, wall = os.times(), time.monotonic() - began
        referee = [sys.executable, shared / "referee.py", folder, Path(out, "schedule.csv")]
        verdict = json.loads(subprocess.run(referee, stdout=subprocess.PIPE, check=False).stdout)
        totals = json.loads(Path(out, "summary.json").read_text())["slackwater"]
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    pairs = ((totals["cost_usd"], verdict["cost"]), (totals["carbon_kg"], verdict["carbon"]))
    gap = max(abs(ours / theirs - 1) for ours, theirs in pairs if ours is not None and theirs)
    share = verdict["share_of_possible"]
    good = not verdict["faults"] and gap <= 0.001 and share >= MIN_SHARE.get(folder.name, 0) and cpu <= MAX_SECONDS
    print(
        f"{folder.name:22} saving {verdict['saving']:6.1%}  share of possible {share:.3f}  "
        f"over bound {verdict['over_bound']:.3f}  late {verdict['late']}  "
        f"faults {len(verdict['faults'])}  summary off by {gap:.3%}  {cpu:.0f} s CPU, {wall:.0f} s wall"
        f"{'' if good else '  SHORT'}",
        flush=True,
    )
    return good


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shared", type=Path)
    parser.add_argument(
        "scenarios", nargs="*", help="names in SHARED/scenarios, or absolute paths; default: all that have a target"
    )
    arguments = parser.parse_args()
    root = arguments.shared / "scenarios"
    folders = [root / name for name in arguments.scenarios or MIN_SHARE]
    if missing := [str(folder) for folder in folders if not folder.is_dir()]:
        sys.exit(f"No such scenario: {', '.join(missing)}")
    results = [measure(arguments.shared, folder) for folder in folders]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
