"""The proxy's HTTP side, in front of a real server. tests/cluster/serving/test_holding.py has it in a cluster."""

import asyncio
import logging
import time
from contextlib import asynccontextmanager
from functools import wraps

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from slackwater.endpoints.holding.membership import Upstream
from slackwater.endpoints.holding.proxy import HoldingProxy, HoldLimits
from slackwater.kube.api import ClusterError


class Membership:
    is_settled = True

    def __init__(self):
        self.upstream, self.was_called, self.is_down = Upstream(), False, False

    def reconcile(self, is_called, found):
        if self.is_down:
            raise ClusterError("The cluster does not answer.")
        self.was_called |= is_called
        found(self.upstream)

    def on_change(self, notify):
        self.notify = notify

    def becomes(self, *urls, is_coming=True):
        self.upstream = Upstream(urls, is_coming)
        self.notify()


class Rig:
    def __init__(self, **limits):
        self.membership, self.seen, self.go_on = Membership(), [], asyncio.Event()
        limits = {"wait_seconds": 30, "requests": 20, "body_bytes": 1000} | limits
        self.proxy = HoldingProxy(self.membership, HoldLimits(**limits))

    async def serve(self, request):
        self.seen.append((request.raw_path, request.headers, await request.read()))
        if request.path == "/moved":
            raise web.HTTPFound("/elsewhere", headers={"Set-Cookie": "user=first"})
        response = web.StreamResponse()
        if request.path != "/silent":
            await response.prepare(request)
            await response.write(b"first\n")
        if request.path in ("/stream", "/broken"):
            await self.go_on.wait()
        if request.path in ("/broken", "/silent"):
            request.transport.close()
        return response

    def send(self, path="/v1/chat/completions", method="POST", **options):
        async def send():
            return await self.client.request(method, path, allow_redirects=False, **options)

        return asyncio.ensure_future(send())

    async def metric(self, line):
        async with asyncio.timeout(30):
            while line not in await (await self.client.get("/metrics")).text():
                await asyncio.sleep(0.01)


@asynccontextmanager
async def running(**limits):
    rig, replica = Rig(**limits), web.Application()
    replica.router.add_route("*", "/{path:.*}", rig.serve)
    async with (
        Server(replica) as behind,
        Server(rig.proxy.application()) as front,
        aiohttp.ClientSession(front.make_url("/"), cookie_jar=aiohttp.DummyCookieJar()) as rig.client,
    ):
        rig.replica, rig.port = f"http://127.0.0.1:{behind.port}", front.port
        yield rig


def in_a_loop(test):
    @wraps(test)
    def run(*arguments, **options):
        asyncio.run(test(*arguments, **options))

    return run


async def refusal(sent):
    reply = await sent
    assert (reply.status, reply.headers["Retry-After"]) == (503, "30")
    return (await reply.json())["error"]["message"]


@in_a_loop
async def test_a_request_is_held_and_then_reaches_the_replica_as_it_was_sent():
    async with running() as rig:
        headers = {"Host": "other.test", "Authorization": "Bearer key", "Connection": "X-Hop", "X-Hop": "1"}
        sent = rig.send("/v1/a%2Fb?q=%20", data=b"prompt", headers=headers)
        await rig.metric("slackwater_hold_requests 1.0")
        await asyncio.sleep(0.2)
        assert (sent.done(), rig.seen) == (False, [])

        rig.membership.becomes(rig.replica)
        reply = await sent
        assert (reply.status, await reply.read(), rig.membership.was_called) == (200, b"first\n", True)
        assert int(reply.headers["Server-Timing"].removeprefix("hold;dur=")) >= 200
        ((path, got, body),) = rig.seen
        assert (path, body, got["Host"], got["Authorization"]) == (
            "/v1/a%2Fb?q=%20",
            b"prompt",
            "other.test",
            "Bearer key",
        )
        assert "X-Hop" not in got
        await rig.metric("slackwater_hold_wait_seconds_count 1.0")


@in_a_loop
async def test_a_reply_is_streamed_and_a_broken_one_does_not_look_whole():
    async with running() as rig:
        rig.membership.becomes(rig.replica)
        whole, broken = await rig.send("/stream"), await rig.send("/broken")
        assert [await one.content.readline() for one in (whole, broken)] == [b"first\n"] * 2
        rig.go_on.set()
        assert await whole.content.read() == b""
        with pytest.raises(aiohttp.ClientPayloadError):
            await broken.content.read()


@in_a_loop
async def test_only_a_request_that_no_replica_has_seen_is_tried_again():
    async with running() as rig:
        async with Server(web.Application()) as gone:
            closed = f"http://127.0.0.1:{gone.port}"
        rig.membership.becomes(closed, rig.replica)
        assert [(await rig.send(path)).status for path in ("/", "/", "/silent")] == [200, 200, 502]
        assert len(rig.seen) == 3


@in_a_loop
async def test_it_follows_no_redirect_and_keeps_no_cookie():
    async with running() as rig:
        rig.membership.becomes(rig.replica)
        assert [(await rig.send(path)).status for path in ("/moved", "/")] == [302, 200]
        assert [(path, headers.get("Cookie")) for path, headers, _ in rig.seen] == [("/moved", None), ("/", None)]


@in_a_loop
async def test_past_each_limit_it_answers_503_and_a_client_that_leaves_frees_its_place():
    async def chunks():
        for _ in range(3):
            yield b"x" * 400

    async with running(requests=9) as rig:
        assert "too large" in await refusal(rig.send(data=b"x" * 1001))
        assert "too large" in await refusal(rig.send(data=chunks()))
        held = [rig.send(data=b"x" * 1000) for _ in range(8)]
        await rig.metric("slackwater_hold_requests 8.0")
        assert "too many" in await refusal(rig.send(data=b"x"))
        held.append(rig.send())
        await rig.metric("slackwater_hold_requests 9.0")
        assert "too many" in await refusal(rig.send())
        held.pop().cancel()
        await rig.metric("slackwater_hold_requests 8.0")
        rig.membership.becomes(rig.replica)
        assert [reply.status for reply in await asyncio.gather(*held)] == [200] * 8
    async with running(wait_seconds=0.1) as rig:
        assert "did not start in time" in await refusal(rig.send())


@in_a_loop
async def test_a_request_that_would_wake_nothing_is_refused_at_once_but_never_on_old_news():
    async with running() as rig:
        rig.membership.becomes(is_coming=False)
        assert "asleep" in await refusal(rig.send())
        rig.membership.is_down = True
        sent = rig.send()
        await asyncio.sleep(0.2)
        rig.membership.is_down = False
        rig.membership.becomes(rig.replica)
        assert (await sent).status == 200


@in_a_loop
async def test_health_checks_wake_nothing_and_a_pod_that_is_stopped_answers_what_it_holds():
    async with running() as rig:
        while (await rig.send("/health", "GET")).status != 200:
            await asyncio.sleep(0.01)
        assert not rig.membership.was_called
        sent, began = rig.send(), time.monotonic()
        await rig.metric("slackwater_hold_requests 1.0")
        draining = asyncio.ensure_future(rig.proxy.drain(0))
        await asyncio.sleep(began + 1.3 - time.monotonic())
        assert not draining.done()
        rig.membership.becomes(rig.replica)
        await draining
        assert (await sent).status == 200


@in_a_loop
async def test_no_prompt_or_key_is_logged_even_of_a_malformed_request(caplog):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.CRITICAL, "aiohttp.access")  # The tests' servers have one, and the command has none.
    caplog.handler.setLevel(logging.DEBUG)
    async with running() as rig:
        rig.membership.becomes(rig.replica)
        await rig.send("/silent?key=hunter2", data=b"hunter2", headers={"Authorization": "hunter2"})
        reader, writer = await asyncio.open_connection("127.0.0.1", rig.port)
        writer.write(b"POST / HTTP/1.1\r\nHost: a\r\nAuthorization Bearer hunter2\r\n\r\n")
        assert b" 400 " in await reader.readline()
        writer.close()
    assert "hunter2" not in caplog.text
