"""Steady requests, some of them streamed, and a count of what came of them. Nothing is ever sent twice."""

import json
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import urllib3

from testkit.tools import wait_for
from tests.cluster.serving.server import MODEL


class Outcome(NamedTuple):
    began: float
    """By `time.monotonic`."""
    site: str | None
    streamed: bool
    error: str | None
    seconds: float


class Load:
    """Up to `rate` requests a second from `workers` threads. One in `stream_every` is a stream."""

    def __init__(self, url, *, host=None, model=MODEL, rate=30, workers=8, stream_every=4, max_tokens=2, timeout=60):
        self.outcomes = []
        self._url = f"{url}/v1/chat/completions"
        self._headers = {"Content-Type": "application/json"} | ({"Host": host} if host else {})
        self._body = {"model": model, "messages": [{"role": "user", "content": "Count."}], "max_tokens": max_tokens}
        self._pool = urllib3.PoolManager(maxsize=500, retries=False, timeout=timeout)
        self._gap, self._stream_every, self._stopped = workers / rate, stream_every, threading.Event()
        self._threads = [threading.Thread(target=self._work, args=(n, n / rate), daemon=True) for n in range(workers)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        for thread in self._threads:
            thread.join()
        self._pool.clear()

    @property
    def requests(self):
        return len(self.outcomes)

    @property
    def streams(self):
        return sum(outcome.streamed for outcome in self.outcomes)

    @property
    def failures(self):
        return [outcome for outcome in self.outcomes if outcome.error]

    def served_by(self, since=0):
        """Good replies by site, to the requests that began after that reading of `time.monotonic`."""
        return Counter(one.site for one in self.outcomes if one.began >= since and not one.error)

    def next(self, count):
        """Waits for so many requests that begin from now on, and says who served them."""
        now = time.monotonic()
        wait_for(lambda: sum(one.began >= now for one in self.outcomes) >= count, f"{count} requests", 600)
        return self.served_by(now)

    def at_random(self, count, seconds, random):
        """Sends so many requests at random times, however many of them are waiting. It needs no `with` block."""
        began = time.monotonic()
        with ThreadPoolExecutor(count) as threads:
            for turn, at in enumerate(sorted(random.uniform(0, seconds) for _ in range(count))):
                time.sleep(max(0, began + at - time.monotonic()))
                threads.submit(self._record, turn)

    def _record(self, turn):
        began, streamed = time.monotonic(), bool(self._stream_every) and turn % self._stream_every == 0
        site, error = self._send(streamed)
        self.outcomes.append(Outcome(began, site, streamed, error, time.monotonic() - began))

    def _work(self, turn, pause):
        while not self._stopped.wait(pause):
            began, turn = time.monotonic(), turn + 1
            self._record(turn)
            pause = max(0, began + self._gap - time.monotonic())

    def _send(self, streamed):
        # Given a Content-Length, a busy Traefik may read the request's end only after the reply has begun, and then
        # cuts the reply (https://go.dev/issue/40747). It has to read all of a chunked body before the server replies.
        body = json.dumps(self._body | {"stream": streamed})
        try:
            reply = self._pool.request("POST", self._url, body=body, headers=self._headers, chunked=True)
            site = reply.headers.get("X-Site")
            if reply.status != 200:
                return site, f"{reply.status}: {reply.data[:100]!r}"
            if streamed:
                return site, None if reply.data.rstrip().endswith(b"data: [DONE]") else "the stream was cut"
            return site, None if json.loads(reply.data)["choices"][0]["message"]["content"] else "no content"
        except (urllib3.exceptions.HTTPError, ValueError, LookupError) as error:
            return None, repr(error)
