"""The drill of scaling to zero behind the holding proxy."""

import random
from datetime import timedelta

from slackwater.endpoints.holding import RETIRING
from slackwater.endpoints.holding.handover import proxy_state, withdrawn_pods
from slackwater.endpoints.store.replicas import decisions_on
from slackwater.kube.objects import annotation
from testkit.tools import wait_for
from tests.cluster.live.rig import PATIENCE, counts, no_failures
from tests.cluster.live.watch_drills import SCALE, ask, gateway_metrics, unpaused
from tests.cluster.serving.fixtures import holding

ENTRY = {"replicas": {"min": 0, "max": 1}, "scaling": {"idle_after": "1m", "gateway": {"type": "traefik"}}}
BURST = timedelta(seconds=40)


def sleep_and_wake(rig):
    """The autoscaler puts it to sleep three times. Two bursts begin as the proxy is invited, and one at zero."""
    region, project, seeded = rig.clusters["texas"], rig.live.project, random.Random(0)
    with (
        rig.endpoint(ENTRY, load_seconds=5) as chat,
        holding(region, endpoint := chat.endpoint(**ENTRY)),
        gateway_metrics(rig, chat.name),
    ):
        workload, load, pods = chat.workload("texas"), chat.load(timeout=PATIENCE), set()

        def is_retiring():
            return any(annotation(one.manifest, RETIRING) for one in workload.pods())

        def is_at_zero():
            return not (workload.size().replicas or workload.pods() or withdrawn_pods(workload))

        ask(rig, chat)  # Traefik has no counter for a route until its first request.
        with unpaused(rig, SCALE):
            for count, moment in ((167, is_retiring), (167, is_at_zero), (166, is_retiring)):
                wait_for(moment, "the autoscaler to put it to sleep", PATIENCE)
                load.at_random(count, BURST.total_seconds(), seeded)
                wait_for(lambda: not proxy_state(workload.cluster, endpoint).in_path, "the proxy to leave", PATIENCE)
                pods |= {one.name for one in chat.ready("texas")}
    with project.store.read() as tx:
        actions = [one.action for one in decisions_on(tx, chat.name, "scale")]
    waits = [one.seconds for one in load.outcomes if one.seconds > 2]
    return {
        "500 requests were sent": load.requests == 500,
        "it slept and woke three times": actions.count("sleep") == len(pods) == 3,
        "no wake was taken for someone else's change": "back_off" not in actions,
    } | no_failures(load), counts(load) | {"over_2s": len(waits), "longest_seconds": round(max(waits, default=0))}


DRILLS = {"sleep-and-wake": sleep_and_wake}
