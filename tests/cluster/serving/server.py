"""A small OpenAI-style server whose behaviour can be set. It needs the standard library alone, so pods run its source.

Each key of DEFAULTS can be set by a variable, as SERVER_LATENCY_MS=50, and later by posting JSON to /settings.
SIGTERM ends it at once, so only a real drain saves its streams.
"""

import json
import os
import random
import signal
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODEL = "test-model"
DEFAULTS = {
    "latency_ms": 5,  # before the reply, or its first chunk
    "stream_ms": 300,  # from a stream's first chunk to its last
    "error_rate": 0,  # the share of requests that get 500
    "ready": True,  # False: /health answers 503 for ever
    "load_seconds": 0,  # /health and requests get 503 for so long
    "serve_after_seconds": 0,  # then /health answers 200 for so long, while requests still get 503
    "empty": False,  # True: 200, with no content
    "slots": 0,  # requests beyond so many wait their turn; 0 is no limit
    "metrics": "vllm",  # or "llamacpp", or "none"
    "queued": 0,  # added to the gauge of waiting requests
    "api_key": "",
}
BUCKETS = (0.3, 0.5, 0.8, 1.0, 1.5, 2.0, 2.5, 5.0, 10.0, 15.0, 20.0, 30.0, 60.0, float("inf"))
CHUNKS = 4


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, address, **settings):
        super().__init__(address, Handler)
        self.url = f"http://{address[0]}:{self.server_port}"
        self.settings, self.started, self.turn = DEFAULTS | settings, time.monotonic(), threading.Condition()
        self.running = self.waiting = 0
        self.random = random.Random(0)
        self.reset_counters()

    def reset_counters(self):
        self.statuses, self.buckets, self.seconds = {}, dict.fromkeys(BUCKETS, 0), 0.0

    def handle_error(self, request, client_address):
        """A client that hangs up is no news."""

    @property
    def seconds_loaded(self):
        return time.monotonic() - self.started - self.settings["load_seconds"]

    @contextmanager
    def slot(self):
        with self.turn:
            self.waiting += 1
            self.turn.wait_for(lambda: not 0 < self.settings["slots"] <= self.running)
            self.waiting, self.running = self.waiting - 1, self.running + 1
        try:
            yield
        finally:
            with self.turn:
                self.running -= 1
                self.turn.notify_all()

    def count(self, status, seconds=None):
        with self.turn:
            self.statuses[status] = self.statuses.get(status, 0) + 1
            if seconds is not None:
                self.seconds += seconds
                for edge in BUCKETS:
                    self.buckets[edge] += seconds <= edge

    def metrics(self):
        served, waiting = self.buckets[BUCKETS[-1]], self.waiting + self.settings["queued"]
        if self.settings["metrics"] == "llamacpp":
            yield f"llamacpp:requests_processing {self.running}"
            yield f"llamacpp:requests_deferred {waiting}"
            yield f"llamacpp:prompt_tokens_total {served * 8}"
            yield f"llamacpp:tokens_predicted_total {served * CHUNKS}"
            yield f"llamacpp:tokens_predicted_seconds_total {self.seconds}"
            return
        model = f'model_name="{MODEL}"'
        yield f"vllm:num_requests_running{{{model}}} {self.running}"
        yield f"vllm:num_requests_waiting{{{model}}} {waiting}"
        yield f"vllm:prompt_tokens_total{{{model}}} {served * 8}"
        yield f"vllm:generation_tokens_total{{{model}}} {served * CHUNKS}"
        yield f'vllm:request_success_total{{{model},finished_reason="stop"}} {served}'
        yield "# TYPE vllm:e2e_request_latency_seconds histogram"
        for edge, count in self.buckets.items():
            yield f'vllm:e2e_request_latency_seconds_bucket{{{model},le="{str(edge).replace("inf", "+Inf")}"}} {count}'
        yield f"vllm:e2e_request_latency_seconds_count{{{model}}} {served}"
        yield f"vllm:e2e_request_latency_seconds_sum{{{model}}} {self.seconds}"
        for status, count in self.statuses.items():
            yield f'http_requests_total{{handler="/v1/chat/completions",method="POST",status="{status}"}} {count}'


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        server = self.server
        if self.path == "/health":
            self.reply(200 if server.settings["ready"] and server.seconds_loaded >= 0 else 503, {})
        elif self.path == "/metrics" and server.settings["metrics"] != "none":
            with server.turn:
                text = "".join(f"{line}\n" for line in server.metrics())
            self.reply(200, text)
        elif self.path == "/v1/models":
            self.refused() or self.reply(200, {"object": "list", "data": [{"id": MODEL, "object": "model"}]})
        else:
            self.error(404, "Not found")

    def do_POST(self):
        body, server = json.loads(b"".join(self.body_parts())), self.server
        if self.path == "/settings":
            server.settings |= body
            self.reply(200, server.settings)
        elif self.path not in ("/v1/chat/completions", "/v1/completions", "/v1/embeddings"):
            self.error(404, "Not found")
        elif self.refused():
            pass
        elif body.get("model") != MODEL:
            self.error(404, "The model does not exist")
        elif server.random.random() < server.settings["error_rate"]:
            server.count("5xx")
            self.error(500, "The engine failed")
        else:
            self.complete(body)

    def body_parts(self):
        if "Content-Length" in self.headers:
            yield self.rfile.read(int(self.headers["Content-Length"]))
            return
        while size := int(self.rfile.readline(), 16):
            yield self.rfile.read(size + 2)[:size]
        self.rfile.readline()

    def refused(self):
        settings = self.server.settings
        if settings["api_key"] and self.headers["Authorization"] != f"Bearer {settings['api_key']}":
            self.error(401, f"Refused {self.headers['Authorization']}")
        elif not settings["ready"] or self.server.seconds_loaded < settings["serve_after_seconds"]:
            self.error(503, "Loading model")
        else:
            return False
        return True

    def complete(self, body):
        server, began = self.server, time.monotonic()
        text = "" if server.settings["empty"] else "OK"
        with server.slot():
            time.sleep(server.settings["latency_ms"] / 1000)
            if body.get("stream"):
                self.stream(text)
            server.count("2xx", time.monotonic() - began)
            if self.path == "/v1/embeddings":
                self.reply(200, {"model": MODEL, "data": [{"index": 0, "embedding": [0.5] * len(text)}]})
            elif not body.get("stream"):
                said = {"message": {"role": "assistant", "content": text}} if "chat" in self.path else {"text": text}
                usage = {"prompt_tokens": 8, "completion_tokens": CHUNKS if text else 0}
                self.reply(200, {"model": MODEL, "choices": [said | {"finish_reason": "stop"}], "usage": usage})

    def stream(self, text):
        self.head(200, "text/event-stream", "Transfer-Encoding", "chunked")
        for _ in range(CHUNKS):
            self.event(json.dumps({"model": MODEL, "choices": [{"delta": {"content": text}}]}))
            time.sleep(self.server.settings["stream_ms"] / 1000 / CHUNKS)
        self.event("[DONE]")
        self.wfile.write(b"0\r\n\r\n")

    def event(self, data):
        line = f"data: {data}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))

    def error(self, status, message):
        self.reply(status, {"error": {"message": message, "code": status}})

    def reply(self, status, body):
        kind, text = ("text/plain", body) if isinstance(body, str) else ("application/json", json.dumps(body))
        self.head(status, kind, "Content-Length", len(text))
        self.wfile.write(text.encode())

    def head(self, status, kind, *header):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header(*header)
        self.end_headers()


@contextmanager
def running(host="127.0.0.1", **settings):
    """The server in this process. It has a `url`, and `settings` to change."""
    with Server((host, 0), **settings) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def _from_environment():
    for key in DEFAULTS:
        if (value := os.environ.get(f"SERVER_{key.upper()}")) is not None:
            with suppress(ValueError):
                value = json.loads(value)
            yield key, value


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    address = (os.environ.get("POD_IP", "127.0.0.1"), int(os.environ.get("PORT", "8080")))
    Server(address, **dict(_from_environment())).serve_forever()
