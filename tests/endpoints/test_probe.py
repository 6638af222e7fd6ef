import json
import socket

import pytest

from slackwater.config.routing import Probe
from slackwater.endpoints.probe import complete, in_flight
from testkit.http import Response, drip, hang, serve
from tests.cluster.serving.server import MODEL, running

NAMED = Probe(model="m")
CHUNK = f"data: {json.dumps({'choices': [{'delta': {'content': 'OK'}}]})}\n\n"


@pytest.mark.parametrize(
    "probe",
    [
        Probe(),
        Probe(path="/v1/completions", expect="OK"),
        Probe(path="/v1/embeddings"),
        Probe(body={"messages": [], "stream": True}, expect="OKOK"),
    ],
)
def test_only_content_counts_as_an_answer(probe):
    with running(stream_ms=0) as server:
        attempt = complete(server.url, probe, 30)
        assert (attempt.ok, attempt.error, attempt.model) == (True, None, MODEL)
        assert attempt.ms >= 5
        server.settings["empty"] = True
        assert complete(server.url, probe, 30).error == "HTTP 200, but with no content"
        server.settings["serve_after_seconds"] = 600
        assert complete(server.url, probe, 30).error == "HTTP 503: Loading model"


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (Response({"choices": [{"message": {"content": None, "reasoning_content": "Hm"}}]}), None),
        (Response("<html>Welcome</html>"), "HTTP 200, but with no content"),
        (Response({"error": "out of memory"}), "HTTP 200: out of memory"),
        (Response(CHUNK), "the stream was cut"),
        (Response(CHUNK + 'data: {"error": {"message": "gone"}}\n\ndata: [DONE]\n\n'), "HTTP 200: gone"),
        (Response(CHUNK, headers={"Content-Length": 999}), "the reply broke off"),
        (Response(status=302, headers={"Location": "/elsewhere"}), "HTTP 302"),
        (Response("bad key s3cret", 400), "HTTP 400: bad key ***"),
        (Response("s3c... is wrong", 401), "HTTP 401. Check the key in probe.api_key_secret"),
    ],
)
def test_what_a_reply_is_taken_for(reply, error):
    with serve(lambda request: reply) as server:
        assert complete(server.url, NAMED, 30, "s3cret\n").error == error
    assert [request.headers["Authorization"] for request in server.requests] == ["Bearer s3cret"]


@pytest.mark.parametrize("reply", [hang, drip(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")])
def test_the_time_limit_is_for_the_whole_reply(reply):
    with serve(lambda request: reply) as server:
        assert complete(server.url, NAMED, 0.1).error == "no reply within 0.1s"


def test_a_replica_that_is_not_listening():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert (complete(url, Probe(), 30).error, in_flight(url)) == ("Connection refused", None)


def test_a_custom_request_is_sent_as_it_is():
    probe = Probe(path="/generate", body={"inputs": "Hi"}, expect="generated_text")
    with serve(lambda request: Response({"generated_text": "Hello"})) as server:
        assert complete(server.url, probe, 30).ok
    assert [(one.path, json.loads(one.body)) for one in server.requests] == [("/generate", {"inputs": "Hi"})]


@pytest.mark.parametrize(
    ("metrics", "count"),
    [
        ('vllm:num_requests_running{e="0"} 1.0\nvllm:num_requests_running{e="}"} 2\nvllm:num_requests_waiting 4', 7),
        ("# HELP llamacpp:requests_processing 9\nllamacpp:requests_processing 0\nllamacpp:requests_deferred 0\n", 0),
        ("tgi_queue_size 2 1700000000\r\ntgi_batch_current_size 1\r\n", 3),
        ("sglang:num_running_reqs 1\nsglang:num_queue_reqs 1\n", 2),
        ("vllm:num_requests_running NaN\nvllm:num_requests_waiting 0\n", None),
        ("vllm:num_requests_waiting 0\n", None),
        ("<html>", None),
    ],
)
def test_requests_in_flight_are_unknown_unless_the_replica_says(metrics, count):
    with serve(lambda request: Response(f"{metrics}\nbusy 5\n")) as server:
        assert in_flight(server.url) == count
        assert in_flight(server.url, Probe(in_flight_gauges=["busy"])) == 5
