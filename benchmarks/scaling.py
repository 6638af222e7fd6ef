"""The sizing rule on the real request traces, and the CPU time of one live decision.

    python benchmarks/scaling.py SHARED

Replays SHARED/data/workload/requests.csv.gz with the default settings. Exits 1 if a target is missed.
"""

import argparse
import sys
import tempfile
import time
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from slackwater.common.settings import sqlite_url
from slackwater.common.times import utcnow
from slackwater.config.scaling import Scaling
from slackwater.endpoints.autoscaling.demand import HISTORY, MINUTE
from slackwater.endpoints.autoscaling.outlook import ScalingRule, next_outlook
from slackwater.endpoints.autoscaling.records import ScalerMemory, TrafficMinute
from slackwater.endpoints.autoscaling.replicas import ScalingInputs, choose
from slackwater.endpoints.autoscaling.store import demand_before, save_minutes
from slackwater.evaluation.backtest.requests.replay import OURS, TITLES, ScalingReplay, replay, usual_rule
from slackwater.evaluation.backtest.requests.traces import RequestTrace, read_traces
from slackwater.store import Database

TARGETS = {
    "alibaba_genai_images": (0.50, 0.01),
    "servegen_m-large": (0.56, 0.006),
    "servegen_m-mid": (0.35, 0.006),
    "servegen_m-small": (0.60, 0.006),
}
"""The least saved, and the most requests cold or over capacity."""
LIMIT_SECONDS = 0.3


def halves(whole: ScalingReplay) -> list[ScalingReplay]:
    demand = whole.trace.demand
    return [
        replace(
            whole,
            trace=replace(whole.trace, demand=demand.between(first, end)),
            replicas={method: counts[first:end] for method, counts in whole.replicas.items()},
        )
        for first, end in ((0, len(demand) // 2), (len(demand) // 2, len(demand)))
    ]


def report(trace: RequestTrace) -> bool:
    whole = replay(trace, usual_rule(trace.demand))
    print(f"{trace.name}, up to {whole.rule.most}: saved and missed over the whole, its first half and its second")
    for method in ("idle_timer" if whole.rule.most == 1 else "last_step", OURS):
        parts = [part.outcome(method) for part in (whole, *halves(whole))]
        figures = "".join(f"{part.saved:>9.1%}{part.over_capacity_share:>7.2%}" for part in parts)
        print(f"  {TITLES[method]:26}{figures}   {parts[0].saved_with_starts_billed:.1%} with starts billed")
    saved, missed = TARGETS.get(trace.name, (0, 1))
    return whole.outcome(OURS).saved >= saved and whole.outcome(OURS).over_capacity_share <= missed


def thinned(trace: RequestTrace, share: float) -> RequestTrace:
    """A quieter endpoint with the same users."""
    requests = np.random.default_rng(0).binomial(trace.demand.requests.astype(int), share).astype(float)
    return RequestTrace(
        f"{share:.0%} of {trace.name}, drawn at random", replace(trace.demand, requests=requests), False
    )


def live_decision() -> bool:
    """On a full generated history in a SQLite store."""
    now, step = utcnow().replace(second=0), timedelta(seconds=MINUTE)
    ago = np.arange(1, (HISTORY + timedelta(days=1)) // step)
    counts = np.random.default_rng(0).poisson(200 * np.maximum(np.sin(ago * np.pi / 720), 0)).tolist()
    rule, seconds = ScalingRule(Scaling(), 0, 10, 0.5, timedelta(minutes=6)), []
    with tempfile.TemporaryDirectory() as folder:
        store = Database(sqlite_url(Path(folder) / "slackwater.db"))
        with store.write() as tx:
            save_minutes(tx, "chat", (TrafficMinute(now - n * step, count) for n, count in enumerate(counts, 1)))
        for _ in range(9):
            began = time.process_time()
            with store.read() as tx:
                history = demand_before(tx, "chat", now, "America/Chicago")
            choose(rule, next_outlook(rule, history), ScalingInputs(), ScalerMemory())
            seconds.append(time.process_time() - began)
    print(f"One decision on {len(history):,} stored minutes: {1000 * np.median(seconds):.0f} ms of CPU (median of 9)")
    return np.median(seconds) <= LIMIT_SECONDS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shared", type=Path)
    traces = read_traces(parser.parse_args().shared / "data" / "workload" / "requests.csv.gz")
    sparse = next(trace for trace in traces if trace.name == "alibaba_genai_images")
    with threadpool_limits(1):
        met = [*map(report, [*traces, thinned(sparse, 0.2)]), live_decision()]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
