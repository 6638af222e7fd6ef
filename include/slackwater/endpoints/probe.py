"""Probing one replica: whether it really serves, and how many requests it has in flight."""

import json
import math
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from slackwater.config.routing import Probe
from slackwater.endpoints.calls import CallError, call

IN_FLIGHT_GAUGES = (
    ("vllm:num_requests_running", "vllm:num_requests_waiting"),
    ("llamacpp:requests_processing", "llamacpp:requests_deferred"),
    ("tgi_batch_current_size", "tgi_queue_size"),
    ("sglang:num_running_reqs", "sglang:num_queue_reqs"),
)
_WORK_COUNTERS = (
    ("vllm:prompt_tokens_total",),
    ("llamacpp:prompt_tokens_total", "llamacpp:tokens_predicted_total"),
    ("tgi_request_count",),
    ("sglang:prompt_tokens_total",),
)
_PROMPT = "Count from one to five."
_SAMPLE = re.compile(r'^([a-zA-Z_:][\w:]*)(?:\{(?:[^"}\n]|"(?:[^"\\\n]|\\.)*")*\})?[ \t]+(\S+)', re.MULTILINE)


@dataclass(frozen=True, slots=True)
class ProbeResult:
    ok: bool
    ms: float
    """The latency of the completion request alone, to the end of its reply."""
    error: str | None = None
    model: str | None = None
    """The model that was requested."""


def complete(
    url: str, probe: Probe, timeout_seconds: float, api_key: str | None = None, host: str | None = None
) -> ProbeResult:
    """One real request to the replica at `url`, which must answer with content. Never raises."""
    key = (api_key or "").strip()
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
    headers |= {"Host": host} if host else {}
    body, began = _body(probe), time.monotonic()
    deadline, model = began + timeout_seconds, probe.model or body.get("model")
    try:
        if model is None and (probe.body is None or "/v1/" in probe.path):
            model = _first_model(url, probe, timeout_seconds, headers)
        began = time.monotonic()
        payload = json.dumps(body | ({"model": model} if model else {})).encode()
        status, content = call(url + probe.path, max(round(deadline - began, 1), 0.05), payload, headers)
        error = _fault(probe, status, content.decode(errors="replace"), key)
    except CallError as failure:
        error = str(failure)
    return ProbeResult(error is None, (time.monotonic() - began) * 1000, error, model)


def in_flight(url: str, probe: Probe | None = None, timeout_seconds: float = 5) -> int | None:
    """Running and queued requests, from the replica's own /metrics. None where that does not tell."""
    gauges = [probe.in_flight_gauges] if probe and probe.in_flight_gauges else IN_FLIGHT_GAUGES
    return _total(url, gauges, timeout_seconds)


def work_done(url: str, timeout_seconds: float = 5) -> int | None:
    """A count that grows with every request that the replica takes. None where its /metrics has none."""
    return _total(url, _WORK_COUNTERS, timeout_seconds)


def _total(url: str, runtimes: Sequence[tuple[str, ...]], timeout_seconds: float) -> int | None:
    """The sum of the metrics of the first runtime that has all of its own."""
    samples = own_metrics(url, timeout_seconds) or []
    for gauges in runtimes:
        # Newer SGLang writes an underscore for the colon.
        found = [[value for name, value in samples if name in (one, one.replace(":", "_"))] for one in gauges]
        if all(found):
            try:
                values = [float(value) for some in found for value in some]
            except ValueError:
                return None
            return math.ceil(sum(values)) if all(0 <= value < 1e12 for value in values) else None
    return None


def own_metrics(url: str, timeout_seconds: float = 5) -> list[tuple[str, str]] | None:
    """The name and value of each sample in the replica's /metrics. None if it did not answer."""
    try:
        status, content = call(f"{url}/metrics", timeout_seconds)
    except CallError:
        return None
    return _SAMPLE.findall(content.decode(errors="replace")) if status == 200 else []


def _body(probe: Probe) -> dict[str, Any]:
    if probe.body is not None:
        return dict(probe.body)
    if probe.path.endswith("/embeddings"):
        return {"input": _PROMPT}
    chat = probe.path.endswith("/chat/completions")
    asked = {"messages": [{"role": "user", "content": _PROMPT}]} if chat else {"prompt": _PROMPT}
    return {**asked, "max_tokens": 4, "temperature": 0}


def _first_model(url: str, probe: Probe, seconds: float, headers: dict[str, str]) -> str | None:
    """The first model that the server lists. None if it lists none, in which case it may need no name."""
    prefix = probe.path.partition("/v1/")[0] if "/v1/" in probe.path else ""
    status, content = call(f"{url}{prefix}/v1/models", seconds, headers=headers)
    name = _dig(_parse(content.decode(errors="replace")), "data", 0, "id")
    return name if status == 200 and isinstance(name, str) else None


def _fault(probe: Probe, status: int, text: str, key: str) -> str | None:
    if status in (401, 403):  # Some servers quote the key that they refuse.
        return f"HTTP {status}. {'Check the key in' if key else 'Set'} probe.api_key_secret"
    streamed = text.lstrip().startswith(("data:", "event:", ":"))
    lines = [line[5:] for line in text.split("\n") if line.startswith("data:")] if streamed else [text]
    parts = [part for part in map(_parse, lines) if part is not None]
    errors = [error for part in parts if (error := _dig(part, "error", "message") or _dig(part, "error"))]
    if errors or not 200 <= status < 300:
        said = str(errors[0] if errors else text)
        said = " ".join((said.replace(key, "***") if key else said).split())[:200]
        return f"HTTP {status}: {''.join(filter(str.isprintable, said))}".rstrip(": .")
    if probe.path.endswith("/completions"):
        ended = any(_dig(part, "choices", 0, "finish_reason") for part in parts) or "[DONE]" in "".join(lines[-1:])
        if streamed and not ended:
            return "the stream was cut"
        text = "".join(map(_generated_text, parts))
    elif probe.path.endswith("/embeddings"):
        text = text if any(_dig(part, "data", 0, "embedding") for part in parts) else ""
    elif parts and not any(parts):
        text = ""
    if not text:
        return f"HTTP {status}, but with no content"
    return f"the reply does not hold {probe.expect!r}" if probe.expect and probe.expect not in text else None


def _generated_text(part: Any) -> str:
    """A reply's generated text. Reasoning counts too, since a short reply may hold nothing else."""
    choice, fields = _dig(part, "choices", 0), ("content", "reasoning_content", "reasoning", "tool_calls")
    found = [_dig(choice, "text"), *(_dig(choice, holder, one) for holder in ("message", "delta") for one in fields)]
    return "".join(str(one) for one in found if one)


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _dig(found: Any, *path: str | int) -> Any:
    try:
        for step in path:
            found = found[step]
    except (LookupError, TypeError):
        return None
    return found
