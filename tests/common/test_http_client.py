import pytest
import requests

from slackwater.common.http_client import TIMEOUTS, send
from testkit.http import Response, drip, serve


@pytest.mark.parametrize("head", [b"HTTP/1.1 200 OK\r\n\r\n", b"HTTP/1.1 200 OK\r\nX-Slow: "], ids=["body", "headers"])
def test_the_time_limit_is_for_the_whole_exchange(head):
    with serve(lambda _: drip(head)) as server, pytest.raises(TIMEOUTS):
        send(requests.Request("GET", server.url), 0.2, 1000)


@pytest.mark.parametrize(("external", "answer"), [(True, b"proxy"), (False, b"server")])
def test_only_an_external_request_takes_the_proxy(monkeypatch, external, answer):
    with serve(lambda _: Response(b"server")) as server, serve(lambda _: Response(b"proxy")) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.delenv("no_proxy", raising=False)
        monkeypatch.delenv("NO_PROXY", raising=False)
        assert send(requests.Request("GET", server.url), 30, 1000, external=external).body == answer
