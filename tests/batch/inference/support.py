"""A stand-in for an OpenAI-compatible server and for dcgm-exporter, and builders of batches."""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CHAT = "/v1/chat/completions"
CONTROL = "Say OK."
HANG_UP = "hang up"


class StandIn(ThreadingHTTPServer):
    """Echoes each prompt. `behave(prompt)` may return `(status, body[, headers])` or `HANG_UP` instead."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.behave = lambda prompt: None
        self.metrics = lambda: ""
        self.models = ["m"]
        self.prompts, self.seen = [], []
        self.in_flight = self.most_in_flight = 0
        self.lock = threading.Lock()
        self.release = threading.Event()

    def hold(self):
        """Keeps a request in flight until the test ends or sets `release`."""
        self.release.wait(60)

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        models = {"data": [{"id": name} for name in self.server.models]}
        self._send(200, self.server.metrics() if self.path == "/metrics" else models)

    def do_POST(self):
        server = self.server
        try:
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        except ValueError:  # The client was killed while sending.
            return
        prompt = body["messages"][0]["content"] if "messages" in body else body.get("input", body.get("text_1"))
        with server.lock:
            server.prompts.append(prompt)
            server.seen.append((self.path, self.headers.get("Authorization"), body))
            server.in_flight += 1
            server.most_in_flight = max(server.most_in_flight, server.in_flight)
        answer = server.behave(prompt)
        with server.lock:
            server.in_flight -= 1
        if body.get("model") not in server.models:
            answer = 404, {"error": {"message": "The model does not exist."}}
        usual = {"choices": [{"message": {"content": prompt}}], "usage": {"prompt_tokens": 3, "completion_tokens": 10}}
        if answer != HANG_UP:
            self._send(*(answer or (200, usual)))

    def _send(self, status, body, headers=()):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in {"Content-Length": len(data), **dict(headers)}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *args):
        pass


def request(custom_id, prompt=None, url=CHAT, **body):
    body = {"model": "m", "messages": [{"role": "user", "content": prompt or str(custom_id)}]} | body
    return json.dumps({"custom_id": custom_id, "method": "POST", "url": url, "body": body}, ensure_ascii=False)


def write_batch(path, lines):
    lines = [request(f"r{number}") for number in range(lines)] if isinstance(lines, int) else lines
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def read_results(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def answer(result):
    return result["response"]["body"]["choices"][0]["message"]["content"]


def start(*arguments, launcher=(), **variables):
    """The real command, in a process of its own."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("OPENAI_", "SLACKWATER_"))}
    command = [*launcher, sys.executable, "-c", "from slackwater.cli import main; main()", *map(str, arguments)]
    return subprocess.Popen(
        command, env=inherited | variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
