"""The sizing rule on the real request traces, and the CPU time of one live decision.

    python benchmarks/scaling.py SHARED

Replays SHARED/data/workload/requests.csv.gz with the default settings, and with waiting accepted.
Exits 1 if a target is missed.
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
from slackwater.endpoints.autoscaling.demand import HISTORY, HOUR, MINUTE
from slackwater.endpoints.autoscaling.outlook import ScalingRule, next_outlook
from slackwater.endpoints.autoscaling.records import ScalerMemory, TrafficMinute
from slackwater.endpoints.autoscaling.replicas import ScalingInputs, choose
from slackwater.endpoints.autoscaling.store import demand_before, save_minutes
from slackwater.evaluation.backtest.requests.replay import OURS, TITLES, ScalingOutcome, idle_timer, replay, usual_rule
from slackwater.evaluation.backtest.requests.traces import RequestTrace, read_traces
from slackwater.store import Database

SPARSE = "alibaba_genai_images"
TARGETS = {
    SPARSE: (0.49, 0.01),
    "servegen_m-large": (0.55, 0.006),
    "servegen_m-mid": (0.34, 0.006),
    "servegen_m-small": (0.60, 0.006),
}
"""The traces on which the defaults were chosen: the least saved, and the most requests waiting or over capacity."""
ACCEPTED = {1: ("30m",), 8: ("30m", "3h")}
"""Values of `wait_per_hour_saved`, by the minutes that a start takes. They were chosen on the sparse trace."""
LEAST_SAVED, MOST_WAITING = 0.60, 0.04
"""On the sparse trace, with a start of one minute."""
LIMIT_SECONDS = 0.3


def line(title: str, got: ScalingOutcome) -> str:
    waits = f"{got.cold_share:>9.2%}{got.lost_share:>7.2%}{got.mean_wait_s:>7.0f} s{got.longest_wait_s:>7.0f} s"
    return f"  {title:28}{got.saved_with_starts_billed:>7.1%}{waits}{got.over_capacity_share:>8.2%}"


def with_defaults(trace: RequestTrace) -> bool:
    done = replay(trace, usual_rule(trace.demand))
    print(f"{trace.name}, up to {done.rule.most}")
    for method in ("idle_timer" if done.rule.most == 1 else "last_step", OURS):
        print(line(TITLES[method], done.outcome(method)))
    (saved, missed), ours = TARGETS.get(trace.name, (0, 1)), done.outcome(OURS)
    return ours.saved_with_starts_billed >= saved and ours.over_capacity_share <= missed


def with_waiting(trace: RequestTrace, start_minutes: int, accepted: str) -> bool:
    rule = ScalingRule(Scaling(wait_per_hour_saved=accepted), 0, 1, None, timedelta(minutes=start_minutes))
    done = replay(trace, rule)
    ours, timers = done.outcome(OURS), []
    print(f"{trace.name}, with a start of {start_minutes} min")
    for idle in range(start_minutes, 1000):
        counts = idle_timer(trace.demand, rule, idle * MINUTE).astype(np.int64)
        timer = replace(done, replicas={"timer": counts}).outcome("timer")
        timers.append(line(f"{idle}-minute idle timer", timer))
        if timer.cold_share <= ours.cold_share:
            break
    waited = done.held(OURS) @ done.waits(OURS) / max((done.billed(OURS) == 0).sum() * trace.demand.step / HOUR, 1)
    print(*timers[-2:], f"{line(accepted, ours)}   {waited / MINUTE:.0f} min waited per hour saved", sep="\n")
    is_met = ours.saved_with_starts_billed >= LEAST_SAVED and ours.cold_share < MOST_WAITING
    return not ours.lost_share and (is_met or (trace.name, start_minutes) != (SPARSE, 1))


def thinned(trace: RequestTrace, per_minute: float) -> RequestTrace:
    """A quieter endpoint with the same users: requests drawn at random, and spread at random within each step."""
    demand, random = trace.demand, np.random.default_rng(0)
    minutes = demand.step // MINUTE
    kept = random.binomial(demand.requests.astype(int), per_minute * minutes / demand.requests.mean())
    requests = random.multinomial(kept, np.full(minutes, 1 / minutes)).ravel().astype(float)
    name = f"{trace.name}, thinned to {per_minute} a minute"
    return RequestTrace(name, replace(demand, step=MINUTE, requests=requests), False)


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
    traces = {one.name: one for one in read_traces(parser.parse_args().shared / "data/workload/requests.csv.gz")}
    quiet = [thinned(traces[name], 0.2) for name in ("servegen_m-large", SPARSE)]
    print(f"{'Each start is billed.':30}{'saved':>7}{'waiting':>9}{'lost':>7}{'mean':>9}{'longest':>9}{'over':>8}")
    with threadpool_limits(1):
        print("== Default settings, on traces that they were not chosen on")
        met = [with_defaults(one) for name, one in traces.items() if name not in TARGETS]
        print("== Default settings, on the traces that they were chosen on")
        met += [with_defaults(traces[name]) for name in TARGETS]
        print("== With wait_per_hour_saved, beside the idle timers on either side of it")
        met += [
            with_waiting(one, start, wait)
            for one in (*quiet, traces[SPARSE])
            for start in ACCEPTED
            for wait in ACCEPTED[start]
        ]
        met.append(live_decision())
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
