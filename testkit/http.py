"""A web server on loopback, for services that tests cannot reach."""

import json
import threading
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


@dataclass
class Request:
    method: str
    target: str
    headers: Message
    body: bytes

    @property
    def path(self):
        return unquote(urlsplit(self.target).path)

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))


@dataclass
class Response:
    body: object = b""
    """Bytes, text, or anything else as JSON."""
    status: int = 200
    headers: dict = field(default_factory=dict)

    def __call__(self, wire, stopped):
        body = self.body if isinstance(self.body, bytes | str) else json.dumps(self.body)
        body = body.encode() if isinstance(body, str) else body
        headers = "".join(f"{k}: {v}\r\n" for k, v in ({"Content-Length": len(body)} | self.headers).items())
        wire.write(f"HTTP/1.1 {self.status} X\r\nConnection: close\r\n{headers}\r\n".encode() + body)


def hang(wire, stopped):
    """Takes the request and says nothing."""
    stopped.wait(30)


def drip(head):
    """Sends `head`, and then a byte at a time, too often for any socket timeout."""

    def send(wire, stopped):
        wire.write(head)
        while not stopped.wait(0.02):
            wire.write(b"x")

    return send


@dataclass
class Server:
    answer: Callable
    """From a `Request` to a `Response`, `hang` or `drip`."""
    url: str = ""
    requests: list = field(default_factory=list)


@contextmanager
def serve(answer=lambda request: Response(status=404), address="127.0.0.1"):
    server, stopped, crashes = Server(answer), threading.Event(), []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.requests.append(request := Request(self.command, self.path, self.headers, body))
            try:
                response = server.answer(request)
            except Exception as error:
                crashes.append(error)
                response = Response(status=418)
            with suppress(OSError):
                response(self.wfile, stopped)

        do_POST = do_PATCH = do_DELETE = do_GET

    with ThreadingHTTPServer((address, 0), Handler) as httpd:
        server.url = f"http://{address}:{httpd.server_port}"
        threading.Thread(target=httpd.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            stopped.set()
            httpd.shutdown()
    if crashes:
        raise crashes[0]
