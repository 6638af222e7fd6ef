"""`make drills`: migrations under load on two real clusters, through a live Airflow. One line of figures a drill.

Name drills as arguments to run only those. Each gives its conditions by name, and its figures. Exits with 1 if any
condition is not met.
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
from tests.cluster.live import sleep_drills, watch_drills
from tests.cluster.live.airflow import live_airflow
from tests.cluster.live.rig import SWEEP, Rig, counts, no_failures
from tests.cluster.moves import RISKY, whole_at
from tests.cluster.serving.gateway import traefik

STEPS = ("survey", "provision", "warm", "shift-20", "judge-20", "shift-100", "bake", "drain")
STEPS += ("verify", "confirm", "scale-down")
ROLLBACK_STEPS = ("restore", "drain-target", "release")


def price_spike(rig, real_llama=False):
    with rig.endpoint(real_llama=real_llama) as chat, chat.load(workers=3 if real_llama else 8) as load:
        moves = rig.spike_and_calm(chat)
        rig.wait_for(lambda: load.requests >= 2000, "2,000 requests")
        at = whole_at(chat)
    seconds = [round((one.ended_at - one.started_at).total_seconds()) for one in moves]
    figures = counts(load) | {"served_away": load.served_by()["virginia"], "move_seconds": seconds}
    went = [(one.state, one.target) for one in moves] == [("moved", "virginia"), ("moved", "texas")]
    met = {"it moved and came back": went, "it is whole at home": at == "texas"}
    return met | {"Virginia served": figures["served_away"] > 0} | no_failures(load), figures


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
    return {
        f"it rolled back at {step}": (ended.state, figures["at"]) == ("rolled_back", step),
        "no request failed at the source": not at_source,
        "the traffic is back": home_after,
        "the source kept its pods": kept,
    }, figures


def kill_every_step_once(rig):
    """A move and a rollback, in which each step's first pod is killed and the next carries on.

    The kubelet never reports a pod as running if it ends within a second. Such steps get a second move and rollback, in
    which their pods are killed as they start.
    """
    left, ends, begun, figures = {*STEPS, *ROLLBACK_STEPS}, [], set(), {}
    with rig.endpoint(RISKY) as chat, chat.load(rate=15) as load:
        for early, there, back in ((False, "virginia", "texas"), (True, "texas", "virginia")):
            for steps, target, form, state in (
                (STEPS, there, {}, "moved"),
                (ROLLBACK_STEPS, back, {"fault": "errors"}, "rolled_back"),
            ):
                with rig.killing(left.intersection(steps), early) as killed:
                    rig.start(chat, target, **form)
                    ended = rig.ended(chat, len(ends))
                ends.append((ended.state, whole_at(chat)) == (state, there))
                begun |= {line.step for line in ended.journal}
                left -= set(killed)
            if not left:
                break
            figures.setdefault("too_short_to_catch", sorted(left))
    return {
        "each move and rollback ended whole": all(ends),
        "every step ran": begun >= {*STEPS, *ROLLBACK_STEPS},
        "a pod of every step was killed": not left,
    } | no_failures(load), counts(load) | {"pods_killed": len(STEPS + ROLLBACK_STEPS) - len(left)} | figures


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
    met = {"a pod of every step was killed": hits.total() == len(STEPS), "each ended whole": not ends["in_between"]}
    return met | no_failures(load), figures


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
    return {"it ended whole": whole} | no_failures(load), counts(load) | {"state": ended.state}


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
    **sleep_drills.DRILLS,
}


def run(rig, name):
    began = time.monotonic()
    try:
        conditions, figures = DRILLS[name](rig)
    except Exception as error:
        traceback.print_exc()
        conditions, figures = {"it ran to its end": False}, {"error": repr(error)}
    figures["seconds"] = round(time.monotonic() - began)
    unmet = [condition for condition, held in conditions.items() if not held]
    verdict = f"SHORT (not met: {'; '.join(unmet)})" if unmet else "ok"
    print(f"{name}: {verdict}", *(f"{key}={value}" for key, value in figures.items()), flush=True)
    return not unmet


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
