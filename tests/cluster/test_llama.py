"""`batch-infer` and `profile` against a real model. They need scripts/install-llama.sh, and no cluster."""

import json

import pytest

from slackwater.batch.contract import last_progress
from slackwater.config.profiles import load_profile
from testkit.llama import MODEL, llama_server
from tests.batch.inference.support import answer, read_results, request, start, write_batch

CAPITALS = {
    "France": "Paris",
    "Italy": "Rome",
    "Japan": "Tokyo",
    "Spain": "Madrid",
    "Germany": "Berlin",
    "Egypt": "Cairo",
}


def test_a_batch_that_is_stopped_midway_resumes_on_another_server(tmp_path):
    lines = [
        request(name, f"What is the capital of {name}?", model=MODEL, max_tokens=6, temperature=0) for name in CAPITALS
    ]
    write_batch(tmp_path / "in", [*lines, request("too-long", "word " * 2000, model=MODEL)])
    command = ("batch-infer", tmp_path / "in", "--out", tmp_path / "out", "--concurrency", 2, "--save-every", "0")
    command += ("--max-failed", "20%")

    with llama_server(wait=False) as url:
        process = start(*command, "--server", url)
        assert any(last_progress(line) for line in process.stdout)
        process.terminate()
        _, errors = process.communicate()
    assert process.returncode == 143, errors
    assert not (tmp_path / "out").exists()

    with llama_server(wait=False) as url:
        process = start(*command, "--server", url)
        log, errors = process.communicate()
    assert process.returncode == 0, errors
    assert 0 < last_progress(log.splitlines()[0]) < last_progress(log) == 1
    results = read_results(tmp_path / "out")
    assert sorted(result["custom_id"] for result in results) == sorted([*CAPITALS, "too-long"])
    for result in results:
        if result["custom_id"] == "too-long":
            assert result["error"]["code"] == "http_400"
        else:
            assert CAPITALS[result["custom_id"]] in answer(result)


@pytest.mark.slow
def test_a_real_server_is_profiled_and_its_power_is_said_to_be_unknown(tmp_path):
    body = {"prompt": "One", "max_tokens": 2, "temperature": 0}
    lines = [json.dumps({"custom_id": number, "url": "/v1/completions", "body": body}) for number in range(30)]
    options = ("--gpu", "none", "--gpu-memory-gb", 1, "--duration", "1s", "--concurrency", 2)
    files = ("--requests", write_batch(tmp_path / "in", lines), "--out", tmp_path / "profile.yaml")
    with llama_server(wait=False) as url:
        process = start("profile", "--server", url, *options, *files)
        _, notes = process.communicate()
    assert process.returncode == 0, notes
    assert "power is not measured" in notes
    measured = load_profile(tmp_path / "profile.yaml").on("none")
    assert measured.watts_per_gpu is None
    assert measured.tokens_per_second == pytest.approx(2 * measured.requests_per_second, rel=0.1)
    # With two requests always in flight, the mean latency is 2 / throughput.
    assert measured.p95_ms / 1000 > 0.5 * 2 / measured.requests_per_second
