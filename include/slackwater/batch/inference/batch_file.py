"""Stream OpenAI batch JSONL, and format the result lines."""

import codecs
import gzip
import hashlib
import io
import json
import re
import zlib
from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from slackwater.batch.inference.api import ENDPOINTS, InferenceReply, InferenceRequest, RequestFailure, endpoint_of
from slackwater.batch.inference.stopping import StopSignal
from slackwater.batch.inference.storage import StorageLocation
from slackwater.errors import InputError, suggest

MAX_REQUESTS = 1_000_000
MAX_LINES = 3 * MAX_REQUESTS
MAX_LINE_CHARACTERS = 8_000_000
MAX_CHARACTERS = 10_000_000_000
MAX_ID_CHARACTERS = 512

CustomId = str | int | None

_PADDING = " \t\n\x00\x1a\N{NO-BREAK SPACE}\N{ZERO WIDTH SPACE}\ufeff"
_UNDECODED = re.compile("[\udc80-\udcff]")
_EXAMPLE = '{"custom_id": "1", "method": "POST", "url": "/v1/chat/completions", "body": {...}}'


@dataclass(frozen=True)
class BatchLine:
    """A non-blank input line: a request, or the reason why it is invalid."""

    index: int
    line: int
    custom_id: CustomId
    content: InferenceRequest | RequestFailure


class BatchFile:
    """An input file. Opening it reads it once, to count its requests and take its fingerprint."""

    def __init__(self, location: StorageLocation, model: str | None = None, stop: StopSignal | None = None) -> None:
        if location.is_stream:
            raise InputError(f"{location.name}: is a device or a pipe. A batch is read twice, so name a file.")
        self.location = location
        self._model = model
        self._stop = stop or StopSignal()
        self._checksums = array("I")
        self._repeats = bytearray()
        self._kinds: Counter[tuple[str, str | None]] = Counter()
        self._first_fault = ""
        self.fingerprint = self._scan()
        """A hash of the requests and the model. Line ends, blank lines, encoding and compression do not change it."""
        if not self._kinds:
            found = f"has no valid request. {self._first_fault}" if len(self) else "is empty."
            raise InputError(f"{location.name}: {found} Each line should be like {_EXAMPLE}")
        self.usual_path, self.usual_model = self._kinds.most_common(1)[0][0]

    def __len__(self) -> int:
        return len(self._checksums)

    def entries(self, wanted: Callable[[int], bool] = lambda _: True) -> Iterator[BatchLine]:
        """Read the file again, for the entries whose index is wanted."""
        index = -1
        for index, (line, text) in enumerate(self._lines()):
            if index >= len(self) or zlib.crc32(_raw(text)) != self._checksums[index]:
                raise InputError(f"{self.location.name}, line {line}: the file changed while it was being read.")
            if not wanted(index):
                continue
            custom_id, content = _parse(text, self._model)
            if self._repeats[index]:
                # The id stays with the first line, so that results can be keyed by it.
                message = f"custom_id {custom_id!r} is used on an earlier line."
                custom_id, content = None, RequestFailure("duplicate_custom_id", message)
            yield BatchLine(index, line, custom_id, content)
        if index + 1 < len(self):
            raise InputError(f"{self.location.name}: the file became shorter while it was being read.")

    def _scan(self) -> str:
        digest = hashlib.sha256(json.dumps(self._model).encode())
        seen: set[int] = set()
        for line, text in self._lines():
            if len(self) == MAX_REQUESTS:
                raise InputError(
                    f"{self.location.name}: has more than the limit of {MAX_REQUESTS:,} requests. Split it."
                )
            if not len(self) and (text in ("[", "{") or text.startswith("[{")):
                raise InputError(f"{self.location.name}: is one JSON document. Put each request on a line of its own.")
            raw = _raw(text)
            digest.update(b"\n" + raw)
            custom_id, content = _parse(text, self._model)
            key = _short_hash(str(custom_id))
            self._checksums.append(zlib.crc32(raw))
            self._repeats.append(custom_id is not None and key in seen)
            if custom_id is not None:
                seen.add(key)
            if isinstance(content, RequestFailure):
                self._first_fault = self._first_fault or f"Line {line}: {content.message}"
            elif len(self._kinds) < 1000 or (content.path, content.model) in self._kinds:
                self._kinds[content.path, content.model] += 1
        return digest.hexdigest()[:16]

    def _lines(self) -> Iterator[tuple[int, str]]:
        """Each line that is not blank, and its number. One that is too long is cut off just past the limit."""
        with self.location.guard("read"), self.location.fs.open(self.location.path, "rb") as file:
            stream = _decoded(file)
            line = characters = 0
            line_start = True
            while text := stream.readline(MAX_LINE_CHARACTERS + 1):
                self._stop.check()
                line += line_start
                characters += len(text)
                if line > MAX_LINES or characters > MAX_CHARACTERS:
                    limits = f"{MAX_LINES:,} lines or {MAX_CHARACTERS:,} characters"
                    raise InputError(f"{self.location.name}: has more than the limit of {limits}. Split it.")
                whole = len(text) <= MAX_LINE_CHARACTERS or text.endswith("\n")
                if line_start and (kept := text.strip(_PADDING) if whole else text):
                    yield line, kept
                line_start = whole


def result_line(fingerprint: str, entry: BatchLine, outcome: InferenceReply | RequestFailure) -> bytes:
    """A line of OpenAI's batch output. `error` is null exactly when the request succeeded."""
    reply = outcome if isinstance(outcome, InferenceReply) else outcome.reply
    name = f"{fingerprint}_{entry.index}"
    result: dict[str, Any] = {"id": f"batch_req_{name}", "custom_id": entry.custom_id, "response": None, "error": None}
    if reply:
        result["response"] = {"status_code": reply.status, "request_id": reply.request_id or name, "body": reply.body}
    if isinstance(outcome, RequestFailure):
        result["error"] = {"code": outcome.code, "message": outcome.message, "line": entry.line}
    return json.dumps(result, separators=(",", ":")).encode() + b"\n"


def first_result_index(results: StorageLocation, fingerprint: str) -> int | None:
    """The index of the request that a file's first result answers, if the file holds results of this input."""
    with results.guard("read"):
        if not results.fs.isfile(results.path):
            return None
        with results.fs.open(results.path, "rb") as file, suppress(UnicodeError, EOFError, zlib.error):
            if found := re.match(rf'{{"id":"batch_req_{fingerprint}_(\d+)"', _decoded(file).readline(100)):
                return int(found[1])
    return None


def _raw(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _short_hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(_raw(text), digest_size=11).digest())


class _Readable(io.RawIOBase):
    """Lets `io` buffer anything with `read`. Not every fsspec file can seek or peek."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _decoded(file: Any) -> io.TextIOWrapper:
    """Detects compression and encoding from the first bytes, never from the file name."""
    stream = io.BufferedReader(_Readable(file), 1 << 16)
    if stream.peek(2).startswith(b"\x1f\x8b"):
        stream = io.BufferedReader(_Readable(gzip.GzipFile(fileobj=stream, mode="rb")), 1 << 16)
    head = stream.peek(4)[:4]
    if head in (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE):
        return io.TextIOWrapper(stream, "utf-32")
    encoding = json.detect_encoding(head)
    return io.TextIOWrapper(stream, encoding, "surrogateescape" if encoding.startswith("utf-8") else "strict")


def _parse(text: str, model: str | None) -> tuple[CustomId, InferenceRequest | RequestFailure]:
    if len(text) > MAX_LINE_CHARACTERS:
        return None, RequestFailure("line_too_long", f"the line is longer than {MAX_LINE_CHARACTERS:,} characters.")
    try:
        fields = json.loads(text)
    except json.JSONDecodeError as error:
        return None, RequestFailure("invalid_json_line", f"not valid JSON, at column {error.colno}: {error.msg}.")
    except (ValueError, RecursionError):
        return None, RequestFailure("invalid_json_line", "the JSON is nested too deeply, or a number is too long.")
    if not isinstance(fields, dict):
        return None, RequestFailure("invalid_json_line", "the line is not a JSON object.")
    custom_id = fields.get("custom_id")
    if type(custom_id) not in (str, int) or not 0 < len(str(custom_id)) <= MAX_ID_CHARACTERS:
        return None, RequestFailure(
            "invalid_custom_id", f"custom_id must be text of 1 to {MAX_ID_CHARACTERS} characters."
        )
    if not text.isascii() and _UNDECODED.search(text):
        message = "the line is not UTF-8. Save the file as UTF-8."
        return None if _UNDECODED.search(str(custom_id)) else custom_id, RequestFailure("invalid_encoding", message)
    return custom_id, _request(fields, model)


def _request(fields: dict[str, Any], model: str | None) -> InferenceRequest | RequestFailure:
    url, body = str(fields.get("url")), fields.get("body")
    if str(fields.get("method") or "POST").strip().upper() != "POST":
        return RequestFailure("invalid_method", "method must be POST.")
    if not (path := endpoint_of(url)):
        return RequestFailure("invalid_url", f"url must be the path of an endpoint. {suggest(url[:100], ENDPOINTS)}")
    if not isinstance(body, dict):
        return RequestFailure("invalid_body", "body must be a JSON object.")
    try:
        return InferenceRequest.of(path, body, model)
    except (ValueError, RecursionError):
        return RequestFailure("invalid_body", "body holds NaN or Infinity, or is nested too deeply.")
