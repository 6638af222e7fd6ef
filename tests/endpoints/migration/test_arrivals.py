from contextlib import ExitStack

import pytest

from slackwater.config.endpoints import Endpoint
from slackwater.config.routing import Canary
from slackwater.endpoints.migration.traffic_check import check_users_arrive, probe_through_router
from slackwater.endpoints.workload import Replica
from tests.cluster.serving import server
from tests.cluster.serving.load import Load
from tests.endpoints.migration.world import CHAT, ROUTER

CANARY = Canary(probes_per_second=200, timeout="2s")


@pytest.mark.parametrize(("error_rate", "verdict"), [(0, None), (0.5, "fail")])
def test_probes_through_the_router_find_a_way_that_is_broken(error_rate, verdict):
    with server.running(error_rate=error_rate, latency_ms=0) as gateway:
        chat = Endpoint.model_validate(CHAT | {"router": ROUTER | {"url": gateway.url, "host": "chat.test"}})
        found = probe_through_router(chat, CANARY, 20, None)
    assert (found and found.verdict) == verdict


@pytest.mark.parametrize(
    ("expected", "users", "verdict"), [(50, True, None), (50, False, "inconclusive"), (0.1, False, None)]
)
def test_a_replica_that_hears_none_of_the_users_it_should_does_not_pass(expected, users, verdict):
    with server.running() as pod, ExitStack() as stack:
        if users:
            stack.enter_context(Load(pod.url, workers=2))
        replicas = [Replica("pod", "node", pod.url, True, False, {})]
        canary = Canary(timeout="1m") if users else CANARY
        found = check_users_arrive(Endpoint.model_validate(CHAT), lambda: replicas, canary, expected)
    assert (found and found.verdict) == verdict
