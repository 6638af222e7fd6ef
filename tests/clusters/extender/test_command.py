"""The command over HTTP, against a stand-in API server that can break in ways that a real one cannot be made to."""

import http.client
import json
import queue

import pytest
import requests

from slackwater.clusters.extender.advisor import SchedulingAdvisor
from slackwater.clusters.extender.server import MAX_BODY, application
from slackwater.common.http_server import run_server
from slackwater.errors import InputError
from testkit.http import Response, serve
from testkit.tools import wait_for
from tests.cluster.harness.control_plane import write_kubeconfig
from tests.clusters.extender.support import extender, node, pod, signal

NODES = [node("a", "texas"), node("b", "virginia")]


def prices(texas, virginia):
    return [signal("texas", priceUsdPerMWh=texas, stressLevel="high"), signal("virginia", priceUsdPerMWh=virginia)]


class Api:
    def __init__(self):
        self.signals = Response(status=404)
        self.events = queue.Queue()

    def holds(self, signals):
        self.signals = Response({"metadata": {"resourceVersion": "1"}, "items": signals})

    def __call__(self, request):
        if request.path.endswith("/nodes"):
            listed = Response({"metadata": {"resourceVersion": "1"}, "items": NODES})
            return Response() if "watch" in request.query else listed
        if "watch" not in request.query or self.signals.status != 200:
            return self.signals
        return Response("".join(json.dumps(self.events.get()) + "\n" for _ in range(self.events.qsize())))


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder, api = tmp_path_factory.mktemp("extender"), Api()
    with serve(api) as server:
        write_kubeconfig(folder / "kubeconfig", {"server": server.url}, "secret-token")
        with extender(folder / "kubeconfig", folder / "log") as (process, url):
            yield api, url, folder
            process.terminate()
            assert process.wait(60) == 0
    assert "Traceback" not in (log := (folder / "log").read_text())
    assert "secret-token" not in log


def post(url, verb, **body):
    reply = requests.post(f"{url}/{verb}", json=body, timeout=60)
    assert reply.status_code == 200
    return reply.json()


def test_it_outlasts_a_missing_crd_an_expired_watch_and_an_outage(running):
    api, url, _ = running

    def scores():
        return [one["Score"] for one in post(url, "prioritize", Pod=pod(), NodeNames=["a", "b"])]

    def state():
        reply = requests.get(f"{url}/healthz", timeout=60)
        assert reply.status_code == 200
        return reply.json()["watches"]["energysignals"]

    assert (state(), scores()) == ("The cluster lacks the CRD.", [10, 10])
    api.holds(prices(10, 900))
    wait_for(lambda: scores() == [10, 0], "the first signals")

    api.events.put({"type": "MODIFIED", "object": signal("virginia", priceUsdPerMWh=-5)})
    wait_for(lambda: scores() == [0, 10], "the change to be seen")

    api.holds(prices(10, 900)[:1])
    api.events.put(
        {"type": "ERROR", "object": {"code": 410, "reason": "Expired", "message": "too old resource version"}}
    )
    wait_for(lambda: scores() == [10, 0], "a new list, without the signal that was deleted unseen")

    api.signals = Response("<html>Bad gateway", status=502)
    wait_for(lambda: "502" in state(), "the outage to be reported")
    assert scores() == [10, 0]
    api.signals = Response("<html>Sign in")
    wait_for(lambda: "not JSON" in state(), "the page to be reported")
    api.holds(prices(900, 10))
    wait_for(lambda: scores() == [0, 10] and state() == "watching", "the recovery")


def test_filter_answers_in_the_form_in_which_it_was_asked(running):
    _, url, _ = running
    tolerant, nodes = pod({"llm.migration.tolerant": "true"}), [node("x", labels={"power.stress": "high"}), node("y")]
    assert post(url, "filter", Pod=tolerant, Nodes={"items": nodes}, NodeNames=None) == {
        "Nodes": {"items": nodes[1:]},
        "FailedNodes": {"x": "its grid is under high stress"},
        "FailedAndUnresolvableNodes": {},
        "Error": "",
    }
    assert post(url, "filter", pod=tolerant, nodenames=["never-seen"])["NodeNames"] == ["never-seen"]
    assert post(url, "filter", Pod={}, NodeNames=[])["NodeNames"] == post(url, "prioritize", Pod={}, Nodes={}) == []


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "cannot be read"),
        (b"[]", "Expected `object`"),
        (b'{"Pod": {}, "NodeNames": ["\xff"]}', "cannot be read"),
        (b'{"Pod": {}}', "needs a Pod, and either NodeNames or Nodes"),
        (b'{"Pod": {}, "NodeNames": [1]}', "$.NodeNames[0]"),
        (b'{"Pod": {}, "Nodes": {"items": [{}]}}', "metadata"),
        pytest.param(b'{"Pod": {"x": ' + b"[" * 100_000, "cannot be read", id="deep"),
        pytest.param(json.dumps({"Pod": {}, "NodeNames": [""] * 50_001}), "more than 50,000 nodes", id="many"),
    ],
)
def test_a_malformed_body_is_refused_with_its_cause(running, body, cause):
    reply = requests.post(f"{running[1]}/filter", body, timeout=60)
    assert reply.status_code == 400
    assert cause in reply.json()["Error"]


def test_an_oversized_body_is_refused_before_it_is_sent(running):
    connection = http.client.HTTPConnection(running[1].removeprefix("http://"), timeout=60)
    connection.request("POST", "/prioritize", headers={"Content-Length": str(MAX_BODY + 1)})
    assert connection.getresponse().status == 413
    connection.close()


def test_a_port_in_use_is_bad_input(running):
    _, url, _ = running
    with pytest.raises(InputError, match=r"Cannot listen on 127\.0\.0\.1"):
        run_server(application(SchedulingAdvisor(), []), "127.0.0.1", int(url.rpartition(":")[2]), "/healthz")
