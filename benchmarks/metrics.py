"""Time a scrape with 100,000 generated receipts, 5,000 waiting jobs and 20 endpoints with a day of traffic each.

python benchmarks/metrics.py [--postgres]

Also times what a span adds to a call while tracing is off. `--postgres` starts the tests' PostgreSQL server.
"""

import statistics
import sys
import tempfile
import time
import timeit
from contextlib import ExitStack
from pathlib import Path

import yaml

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.page import fill
from slackwater.batch.ledger.store import loads
from slackwater.common import tracing
from slackwater.endpoints.autoscaling import store as demand
from slackwater.endpoints.autoscaling.records import TrafficMinute
from slackwater.reporting.metrics.scrape import scrape
from slackwater.reporting.scope import DagScope
from testkit.postgres import running_postgres
from testkit.projects import HOUR, MINUTE, Project

ENDPOINTS, ROUNDS = 20, 7


def add_endpoints(project: Project) -> None:
    """Each changes its replicas every hour."""
    fleet, now = yaml.safe_load(project.settings.fleet_path.read_text()), project.clock().replace(second=0)
    site, names = fleet["sites"][0], [f"model-{number}" for number in range(ENDPOINTS)]
    fleet["endpoints"] = [{"name": name, "home": site["name"], "slo": {"p95_ms": 1000}} for name in names]
    project.settings.fleet_path.write_text(yaml.safe_dump(fleet))
    with project.store.write() as tx:
        for name in names:
            demand.save_minutes(tx, name, [TrafficMinute(now - n * MINUTE, 60, 0, 1, 700, 900) for n in range(1, 1441)])
            for hours in range(24, 0, -1):
                pool = site["pools"][0]["name"]
                loads.note_replicas(tx, name, site["name"], pool, 1 + hours % 2, now - hours * HOUR)


def main() -> None:
    with ExitStack() as stack:
        url = stack.enter_context(running_postgres()).create_database() if "--postgres" in sys.argv else None
        project = Project(Path(stack.enter_context(tempfile.TemporaryDirectory())), url)
        fill(project)
        add_endpoints(project)
        ledger, clock, cpu = project.ledger, [], []
        for _ in range(ROUNDS):
            began = time.perf_counter(), time.process_time()
            lines = scrape(ledger, DagScope()).decode().splitlines()
            clock.append(time.perf_counter() - began[0])
            cpu.append(time.process_time() - began[1])
    if any(line.startswith("slackwater_metrics_part_up") and line.endswith(" 0.0") for line in lines):
        sys.exit("A part of the metrics failed.")
    series = sum(not line.startswith("#") for line in lines)
    print(
        f"{series} series in {statistics.median(clock):.2f} s, {statistics.median(cpu):.2f} s of it this process's CPU"
    )
    call = tracing.traced("idle")(lambda: tracing.annotate(job="job"))
    print(f"With tracing off, a span and its attributes take {min(timeit.repeat(call, number=1000)) * 1000:.1f} us")


if __name__ == "__main__":
    main()
