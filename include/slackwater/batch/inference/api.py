"""Send one request to an OpenAI-compatible server, and classify the outcome."""

import json
import math
import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any, Self
from urllib.parse import urlsplit

import aiohttp

from slackwater.errors import InputError, SlackwaterError

MAX_REPLY_BYTES = 32_000_000
DEFAULT_KEY_VARIABLE = "OPENAI_API_KEY"

ENDPOINTS: dict[str, dict[str, Any]] = {
    "/v1/chat/completions": {"messages": [{"role": "user", "content": "Say OK."}], "max_tokens": 1},
    "/v1/completions": {"prompt": "Say OK.", "max_tokens": 1},
    "/v1/responses": {"input": "Say OK.", "max_output_tokens": 16},
    "/v1/embeddings": {"input": "OK"},
    "/v1/moderations": {"input": "OK"},
    "/v1/rerank": {"query": "OK", "documents": ["OK"]},
    "/v1/score": {"text_1": "OK", "text_2": "OK"},
    "/v1/messages": {"messages": [{"role": "user", "content": "Say OK."}], "max_tokens": 1},
    "/v2/rerank": {"query": "OK", "documents": ["OK"]},
    "/v2/embed": {"texts": ["OK"]},
    "/classify": {"input": "OK"},
    "/pooling": {"input": "OK"},
}
"""The only paths that a request may name, each with a tiny body that a working server answers."""

_STRICT = json.JSONEncoder(allow_nan=False, check_circular=False)


def endpoint_of(url: str) -> str | None:
    """The path in `ENDPOINTS` that a batch file's `url` names. Azure's files, and some of vLLM's, leave out `/v1`."""
    path = f"/{url.strip().strip('/')}"
    return next((known for known in (path, f"/v1{path}") if known in ENDPOINTS), None)


class ServerError(SlackwaterError):
    """The server is down or rejects every request, so no single request is at fault."""


@dataclass(frozen=True)
class InferenceRequest:
    path: str
    payload: bytes
    model: str | None

    @classmethod
    def of(cls, path: str, body: dict[str, Any], model: str | None = None) -> Self:
        """A request for a whole reply, never a stream. `model` replaces the body's."""
        body = {key: value for key, value in body.items() if key not in ("stream", "stream_options")}
        if model is not None:
            body["model"] = model
        named = body.get("model")
        return cls(path, _STRICT.encode(body).encode(), named[:1000] if isinstance(named, str) else None)

    def for_model(self, model: str) -> Self:
        return self if self.model == model else self.of(self.path, json.loads(self.payload), model)


@dataclass(frozen=True)
class InferenceReply:
    status: int
    body: Any
    request_id: str | None = None
    retry_after: float | None = None


@dataclass(frozen=True)
class RequestFailure:
    """Why a request failed, with the server's reply if there was one."""

    code: str
    message: str
    reply: InferenceReply | None = None

    @property
    def status(self) -> int | None:
        return self.reply.status if self.reply else None

    @property
    def busy(self) -> bool:
        """Whether the server is unreachable, loading or overloaded, and so did not process the request."""
        return self.code == "unreachable" or self.status in (429, 503)


@dataclass(frozen=True)
class ServerAddress:
    """The server's base URL and API key."""

    base: str
    key_variable: str = DEFAULT_KEY_VARIABLE
    key: str = field(default="", repr=False)

    @classmethod
    def of(cls, url: str, key_variable: str | None = None) -> Self:
        """A URL with no path gets `/v1`. Messages repeat neither argument, in case a secret was pasted into it."""
        try:
            parts = urlsplit(url.strip())
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid or re.search(r"[@?#\s]", url.strip()):
            raise InputError("--server: write it like http://localhost:8000/v1, with no password and no query.")
        path = parts.path.rstrip("/")
        pasted = (endpoint.removeprefix("/v1") for endpoint in ENDPOINTS)
        path = min(map(path.removesuffix, pasted), key=len)
        variable = key_variable or DEFAULT_KEY_VARIABLE
        key = os.environ.get(variable, "").strip()
        if key_variable and not key:
            raise InputError("--api-key-env: no such variable is set. Give the variable's name, not the key.")
        if not re.fullmatch(r"[!-~]*", key):
            raise InputError(f"${variable}: an API key cannot hold spaces, line breaks or characters outside ASCII.")
        return cls(f"{parts.scheme}://{parts.netloc}{path or '/v1'}", variable, key)

    def url(self, path: str) -> str:
        """`base` stands for `/v1`, and the other endpoints lie beside that."""
        return self.base + path.removeprefix("/v1") if path.startswith("/v1/") else self.base.removesuffix("/v1") + path


class ServerConnection:
    """Sends each request once. It follows no redirect, so the key and the prompts go to one server only."""

    def __init__(self, address: ServerAddress, timeout_seconds: float) -> None:
        self.address = address
        self._timeout = timeout_seconds

    async def __aenter__(self) -> Self:
        key = {"Authorization": f"Bearer {self.address.key}"} if self.address.key else {}
        self._session = aiohttp.ClientSession(
            headers={"Content-Type": "application/json", "User-Agent": "slackwater"} | key,
            timeout=aiohttp.ClientTimeout(total=self._timeout, connect=min(10, self._timeout / 2)),
            # Idle connections are dropped before servers do so, usually at 5 s.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def send(self, request: InferenceRequest) -> InferenceReply | RequestFailure:
        """Raises `ServerError` if every later request would fail too. An empty payload is sent as a GET."""
        url = self.address.url(request.path)
        method = "POST" if request.payload else "GET"
        try:
            async with self._session.request(method, url, data=request.payload or None, allow_redirects=False) as reply:
                content = bytearray()
                async for chunk in reply.content.iter_any():
                    content += chunk
                    if len(content) > MAX_REPLY_BYTES:
                        return RequestFailure("reply_too_large", f"the reply is larger than {MAX_REPLY_BYTES:,} bytes.")
                return self._outcome(reply, content.decode(errors="replace"))
        except (aiohttp.ClientSSLError, aiohttp.InvalidURL) as error:
            raise ServerError(f"{self.address.base}: {self._hide_key(str(error))}") from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or "timed out"
            return RequestFailure("unreachable", f"cannot connect: {cause}.")
        except TimeoutError:
            return RequestFailure("timeout", f"no reply within {self._timeout:g} s.")
        except (aiohttp.ClientError, OSError) as error:
            return RequestFailure("connection_lost", f"the connection broke ({type(error).__name__}).")

    def _outcome(self, response: aiohttp.ClientResponse, text: str) -> InferenceReply | RequestFailure:
        status, body = response.status, _json_object(text)
        request_id = response.headers.get("X-Request-Id")
        if 200 <= status < 300 and body and not body.get("error"):
            return InferenceReply(status, body, request_id)
        # Some servers echo the key that they reject, so the response body is not shown.
        if status in (401, 407):
            advice = "Check" if self.address.key else "Set"
            raise ServerError(
                f"{self.address.base}: refused the API key ({status}). {advice} ${self.address.key_variable}."
            )
        if 300 <= status < 400:
            raise ServerError(f"{self.address.base}: redirects ({status}). Give --server the final address.")
        text = self._hide_key(text)
        body = _json_object(text) or {"error": {"message": text[:1000]}}
        error = body.get("error") or body
        said = " ".join(str(error.get("message", error) if isinstance(error, dict) else error).split())[:300]
        reply = InferenceReply(status, body, request_id, _retry_after(response.headers.get("Retry-After", "")))
        return RequestFailure("invalid_reply" if status < 300 else f"http_{status}", f"HTTP {status}: {said}", reply)

    def _hide_key(self, text: str) -> str:
        key = self.address.key
        return re.sub(rf"(?<![A-Za-z0-9]){re.escape(key)}(?![A-Za-z0-9])", "***", text) if key else text


def _json_object(text: str) -> dict[str, Any] | None:
    try:
        # Log probabilities may come as -Infinity, which is not JSON.
        body = json.loads(text, parse_constant=lambda _: None)
    except (ValueError, RecursionError):
        return None
    return body if isinstance(body, dict) else None


def _retry_after(text: str) -> float | None:
    with suppress(ValueError):
        return max(0.0, seconds) if math.isfinite(seconds := float(text)) else None
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(text).timestamp() - time.time())
    return None
