"""python -m tests.cluster.harness python -m tests.cluster.chaos [--seed N] [--jobs N] [--faults N] [--keep]"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

from slackwater.cli.demo.airflow import AirflowError
from testkit.tools import STATE_VARIABLE, FixtureError
from tests.cluster.chaos.invariants import breaches, figures
from tests.cluster.chaos.run import Run
from tests.cluster.chaos.scenario import draw
from tests.cluster.chaos.stage import set_up

MAX_JOBS, MAX_FAULTS = 500, 100


def parse_arguments():
    parser = argparse.ArgumentParser(usage=__doc__, description="Runs jobs through faults. See docs/design/testing.md.")
    parser.add_argument("--seed", type=int, default=1, help="draws the jobs and the faults (default: 1)")
    parser.add_argument("--jobs", type=int, default=200, help=f"1 to {MAX_JOBS} (default: 200)")
    parser.add_argument("--faults", type=int, default=20, help=f"0 to {MAX_FAULTS} (default: 20)")
    parser.add_argument("--keep", action="store_true", help="keep the logs and the evidence of a run that passes")
    arguments = parser.parse_args()
    if not (1 <= arguments.jobs <= MAX_JOBS and 0 <= arguments.faults <= MAX_FAULTS):
        parser.error(f"--jobs must be from 1 to {MAX_JOBS}, and --faults from 0 to {MAX_FAULTS}.")
    if not os.environ.get(STATE_VARIABLE):
        parser.error("this starts clusters of its own, so it must run inside tests.cluster.harness.")
    return arguments


def main():
    arguments, began = parse_arguments(), time.monotonic()
    scenario = draw(arguments.seed, arguments.jobs, arguments.faults)
    folder = Path(tempfile.mkdtemp(prefix="slackwater-chaos-"))
    print(f"Logs and evidence go to {folder}.", file=sys.stderr, flush=True)
    try:
        with set_up(scenario, folder / "project", Path(os.environ[STATE_VARIABLE])) as stage:
            evidence = Run(scenario, stage).play()
    except (FixtureError, AirflowError, TimeoutError) as error:
        print(f"The run could not be made. {error}", file=sys.stderr)
        return 2
    (folder / "evidence.json").write_text(json.dumps(asdict(evidence), indent=1))
    found = [f"{name}: {breach}" for name, some in breaches(evidence).items() for breach in some]
    for line in found:
        print(line, file=sys.stderr)
    measured = {"minutes": round((time.monotonic() - began) / 60, 1), "load": round(os.getloadavg()[2], 1)}
    print(*(f"{name}={value}" for name, value in ({"seed": arguments.seed} | figures(evidence) | measured).items()))
    if not (found or arguments.keep):
        shutil.rmtree(folder)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
