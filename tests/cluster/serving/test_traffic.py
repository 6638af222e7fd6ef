"""Real requests through a real Traefik, to pods in two clusters."""

from slackwater.endpoints.probe import complete, in_flight
from slackwater.endpoints.routing import open_router
from testkit.tools import wait_for


def test_traffic_follows_the_weights_and_no_request_fails(deploy):
    chat = deploy(replicas={"texas": 1, "virginia": 1})
    router = open_router(chat.endpoint(), chat.api["texas"])
    before = router.snapshot()
    with chat.load(rate=100, workers=16) as load:
        assert set(load.next(20)) == {"texas"}
        router.set_weights({"texas": 50, "virginia": 50})
        wait_for(lambda: load.served_by()["virginia"], "a reply from Virginia")
        served = load.next(60)
        assert 0.4 <= served["texas"] / served.total() <= 0.6
        router.set_weights({"texas": 0, "virginia": 100})
        wait_for(lambda: set(load.next(20)) == {"virginia"}, "Texas to get no more")
        router.restore(before)
        wait_for(lambda: set(load.next(20)) == {"texas"}, "Virginia to get no more")
    assert load.streams > 20
    assert load.failures == []
    assert chat.route_weights() == {"texas": 100, "virginia": 0}

    # The count of failures means something only if a stream that is cut is one.
    chat.set("texas", stream_ms=60_000)
    (replica,) = chat.ready("texas")
    with chat.load(rate=0.01, workers=1, stream_every=1) as load:
        wait_for(lambda: in_flight(replica.url) == 1, "the stream to start")
        chat.scale("texas", 0)
    assert (load.requests, len(load.failures)) == (1, 1)


def test_the_real_llama_server_is_probed_and_counted(deploy):
    chat = deploy(real_llama=True, routed=False)
    (replica,) = chat.ready("texas")
    attempt = complete(replica.url, chat.endpoint().probe, 60)
    assert (attempt.error, attempt.model) == (None, chat.model)
    assert in_flight(replica.url) == 0
