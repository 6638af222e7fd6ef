import gzip
import json

import pytest

from slackwater.batch.inference import batch_file
from slackwater.batch.inference.batch_file import BatchFile
from slackwater.batch.inference.storage import StorageLocation
from slackwater.errors import InputError, SlackwaterError
from tests.batch.inference.support import request, write_batch

LINES = [request("a", "café \u2028 日本"), request("b")]
TEXT = "\n".join(LINES) + "\n"


def read(path):
    return BatchFile(StorageLocation.at(str(path)))


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("utf-16-be"),
        TEXT.encode("utf-32"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        ("\n" + TEXT.replace("\n", " \n\n\t\n")).encode(),
        TEXT.rstrip().encode(),
        b"".join(gzip.compress(f"{line}\n".encode("utf-8-sig")) for line in LINES),
    ],
    ids=["bom", "utf-16", "utf-16-be", "utf-32", "crlf", "cr", "blank", "no-last-newline", "joined-gzip"],
)
def test_how_a_file_was_saved_changes_neither_its_requests_nor_its_fingerprint(tmp_path, data):
    plain = read(write_batch(tmp_path / "plain", LINES))
    (tmp_path / "other").write_bytes(data)
    other = read(tmp_path / "other")
    assert other.fingerprint == plain.fingerprint
    assert [json.loads(entry.content.payload) for entry in other.entries()] == [json.loads(x)["body"] for x in LINES]


@pytest.mark.parametrize(
    ("line", "custom_id", "code"),
    [
        ('{"custom_id": "x", ', None, "invalid_json_line"),
        ("7", None, "invalid_json_line"),
        ("[" * 5000, None, "invalid_json_line"),
        (request(None), None, "invalid_custom_id"),
        (request(True), None, "invalid_custom_id"),
        (request("a"), None, "duplicate_custom_id"),
        (request("x").replace("POST", "DELETE"), "x", "invalid_method"),
        (request("x", url="http://example.invalid/v1/chat/completions"), "x", "invalid_url"),
        (request("x", url="/v1/../admin"), "x", "invalid_url"),
        (request("x", url=["/v1/embeddings"]), "x", "invalid_url"),
        ('{"custom_id": "x", "url": "/v1/embeddings", "body": "text"}', "x", "invalid_body"),
        (request("x", temperature=float("nan")), "x", "invalid_body"),
        (request("x", "caf\udce9"), "x", "invalid_encoding"),
        (request("x", "long" * 10_000), None, "line_too_long"),
    ],
    ids=lambda value: str(value)[:20].encode(errors="replace").decode(),
)
def test_a_bad_line_is_one_failure_between_its_neighbours(tmp_path, monkeypatch, line, custom_id, code):
    monkeypatch.setattr(batch_file, "MAX_LINE_CHARACTERS", 10_000)
    (tmp_path / "in").write_bytes(f"{request('a')}\n\n{line}\n{request('z')}".encode(errors="surrogateescape"))
    _, bad, last = read(tmp_path / "in").entries()
    assert (bad.line, bad.custom_id, bad.content.code) == (3, custom_id, code)
    assert (last.line, last.custom_id) == (4, "z")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b" \n", "is empty"),
        (b"id,prompt\n1,hello\n", "no valid request. Line 1: not valid JSON"),
        (f"[\n{LINES[0]},\n{LINES[1]}\n]".encode(), "one JSON document"),
        (gzip.compress(TEXT.encode())[:-9], "cannot be read"),
        ((TEXT * 3).encode(), "limit of 5 requests"),
    ],
    ids=["empty", "csv", "array", "cut-off-gzip", "too-many"],
)
def test_a_file_that_is_no_batch_is_refused_whole(tmp_path, monkeypatch, data, cause):
    monkeypatch.setattr(batch_file, "MAX_REQUESTS", 5)
    (tmp_path / "in").write_bytes(data)
    with pytest.raises(SlackwaterError, match=f"in: .*{cause}"):
        read(tmp_path / "in")


@pytest.mark.parametrize("lines", [LINES[:1], LINES[::-1], [*LINES, request("c")]], ids=["less", "other", "more"])
def test_a_file_that_changes_during_the_run_is_noticed(tmp_path, lines):
    batch = read(write_batch(tmp_path / "in", LINES))
    write_batch(tmp_path / "in", lines)
    with pytest.raises(InputError, match="while it was being read"):
        list(batch.entries())


def test_a_urls_password_and_signature_stay_out_of_messages(closed_port):
    with pytest.raises(SlackwaterError) as raised:
        read(closed_port.replace("//", "//user:hunter2@") + "/in.jsonl?signature=hunter2")
    assert "/in.jsonl: cannot be read" in str(raised.value)
    assert "hunter2" not in str(raised.value)
