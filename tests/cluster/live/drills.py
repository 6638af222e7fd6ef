"""`make drills`: migrations under load on two real clusters, through a live Airflow. One line of figures a drill.

Name drills as arguments to run only those. Exits with 1 if any falls short.
"""

import sys
import tempfile
import time
import traceback
from collections import Counter
from functools import partial
from pathlib import Path

from testkit.postgres import running_postgres
from tests.cluster.harness.clusters import open_clusters
from tests.cluster.live import watch_drills
from tests.cluster.live.airflow import live_airflow
from tests.cluster.live.rig import SWEEP, Rig
from tests.cluster.moves import RISKY, whole_at
from tests.cluster.serving.gateway import traefik

STEPS = ("survey", "provision", "warm", "shift-20", "judge-20", "shift-100", "bake", "drain")
STEPS += ("verify", "confirm", "scale-down")
ROLLBACK_STEPS = ("restore", "drain-target", "release")


def counts(load):
    causes = {"causes": Counter(one.error for one in load.failures).most_common(2)} if load.failures else {}
    return {"requests": load.requests, "streams": load.streams, "failed": len(load.failures)} | causes


def price_spike(rig, real_llama=False):
    with rig.endpoint(real_llama=real_llama) as chat, chat.load(workers=3 if real_llama else 8) as load:
        moves = rig.spike_and_calm(chat)
        rig.wait_for(lambda: load.requests >= 2000, "2,000 requests")
        at = whole_at(chat)
    seconds = [round((one.ended_at - one.started_at).total_seconds()) for one in moves]
    figures = counts(load) | {"served_away": load.served_by()["virginia"], "move_seconds": seconds}
    went = [(one.state, one.target) for one in moves] == [("moved", "virginia"), ("moved", "texas")]
    return went and at == "texas" and not load.failures and figures["served_away"] > 0, figures


def bad_canary(rig, **fault):
    """The canary passes its trial, and turns bad as it gets traffic."""
    with rig.endpoint(RISKY) as chat, chat.load(rate=20, workers=16) as load:
        rig.start(chat, "virginia")
        rig.reached(chat, 0, "shift-20")
        chat.set("virginia", **fault)
        return rolled_back(rig, chat, load, "judge-20")


def never_ready(rig):
    with rig.endpoint(RISKY, {"warm_timeout": "20s"}) as chat, chat.load(rate=20) as load:
        chat.start_with("virginia", ready=False)
        rig.start(chat, "virginia")
        return rolled_back(rig, chat, load, "warm")


def rolled_back(rig, chat, load, step):
    source = [one.name for one in chat.ready("texas")]
    ended = rig.ended(chat, 0)
    home_after = load.next(50).keys() == {"texas"}
    kept = source == [one.name for one in chat.ready("texas")] and whole_at(chat) == "texas"
    at_source = sum(one.site != "virginia" for one in load.failures)
    figures = counts(load) | {"failed_at_source": at_source, "state": ended.state, "at": ended.outcome.split(":")[0]}
    return (ended.state, figures["at"], at_source) == ("rolled_back", step, 0) and home_after and kept, figures


def kill_every_step_once(rig):
    """A move and a rollback, in which each step's first pod is killed and the next carries on."""
    with rig.endpoint(RISKY) as chat, chat.load(rate=15) as load:
        with rig.killing(STEPS) as killed:
            rig.start(chat, "virginia")
            there = rig.ended(chat, 0).state, whole_at(chat)
        with rig.killing(ROLLBACK_STEPS) as killed_later:
            rig.start(chat, "texas", fault="errors")
            back = rig.ended(chat, 1).state, whole_at(chat)
    whole = (there, back) == (("moved", "virginia"), ("rolled_back", "virginia"))
    hit = len(killed + killed_later)
    return whole and hit == len(STEPS + ROLLBACK_STEPS) and not load.failures, counts(load) | {"pods_killed": hit}


def kill_each_step_for_good(rig):
    """One migration for each step, with no retries, so that losing that step's pod decides how it ends."""
    ends, hits = Counter(), Counter()
    with rig.endpoint(RISKY, {"retries": 0}) as chat, chat.load(rate=10) as load:
        for step in STEPS:
            for early in (False, True):
                with rig.killing({step}, early) as killed:
                    rig.start(chat, "virginia" if whole_at(chat) == "texas" else "texas")
                    rig.ended(chat, ends.total())
                ends[after_sweep(rig, chat, ends.total())] += 1
                if killed:
                    hits["killed_starting" if early else "killed_running"] += 1
                    break
    figures = counts(load) | {**hits, "in_between": 0, **ends}
    return hits.total() == len(STEPS) and not ends["in_between"] and not load.failures, figures


def after_sweep(rig, chat, number):
    """How that migration ended, or `in_between` if the clusters do not agree with it."""
    ended = rig.migration(chat, number)
    if ended.leftover:
        rig.live.airflow.unpause(SWEEP)
        rig.wait_for(lambda: not rig.migration(chat, number).leftover, "the sweep to tidy")
        rig.live.pause(SWEEP)
    whole = whole_at(chat) == (ended.target if ended.state == "moved" else ended.source)
    return ended.state.value if whole else "in_between"


def kill_scheduler(rig):
    """With it die its workers, and so the task that is halfway through the shift."""
    with rig.endpoint(RISKY) as chat, chat.load(rate=15) as load:
        rig.start(chat, "virginia")
        rig.reached(chat, 0, "judge-20")
        rig.live.airflow.stop("scheduler", grace=0)
        rig.live.airflow.start_component("scheduler")
        ended = rig.ended(chat, 0)
        whole = whole_at(chat) == (ended.target if ended.state == "moved" else ended.source)
    return whole and not load.failures, counts(load) | {"state": ended.state}


DRILLS = {
    "price-spike": price_spike,
    "price-spike-llama": partial(price_spike, real_llama=True),
    "slow-canary": partial(bad_canary, latency_ms=1300),
    "failing-canary": partial(bad_canary, error_rate=0.3),
    "never-ready": never_ready,
    "kill-every-step-once": kill_every_step_once,
    "kill-each-step-for-good": kill_each_step_for_good,
    "kill-scheduler": kill_scheduler,
    **watch_drills.DRILLS,
}


def run(rig, name):
    began = time.monotonic()
    try:
        held, figures = DRILLS[name](rig)
    except Exception as error:
        traceback.print_exc()
        held, figures = False, {"error": repr(error)}
    figures["seconds"] = round(time.monotonic() - began)
    print(f"{name}: {'ok' if held else 'SHORT'}", *(f"{key}={value}" for key, value in figures.items()), flush=True)
    return held


def main(names):
    if unknown := set(names) - DRILLS.keys():
        return f"No drill is named {min(unknown)}. Choose from: {', '.join(DRILLS)}."
    home = Path(tempfile.mkdtemp(prefix="slackwater-drills-"))
    print(f"Airflow's logs are kept in {home / 'airflow'}.", file=sys.stderr)
    with (
        open_clusters() as clusters,
        running_postgres() as postgres,
        traefik(clusters, home) as gateway,
        live_airflow(home, clusters, postgres.create_database()) as live,
    ):
        held = [run(Rig(live, clusters, gateway), name) for name in names or DRILLS]
    return int(not all(held))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
