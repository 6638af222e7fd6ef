"""The real `slackwater batch-infer` process, with real signals."""

import shutil
import subprocess
import threading

import psutil
import pytest

from slackwater.batch.contract import last_progress
from testkit.tools import wait_for
from tests.batch.inference.support import answer, read_results, start, write_batch

AS_PID_1 = ("unshare", "--pid", "--fork", "--kill-child")


def infer(folder, server, *more, **options):
    return start("batch-infer", folder / "in", "--out", folder / "out", "--server", server.url, *more, **options)


def test_sigterm_saves_and_exits_143_without_waiting_for_a_stuck_request(tmp_path, server):
    """As the first process of a PID namespace, like a container's, where this user may make one."""
    allowed = shutil.which("unshare") and not subprocess.run([*AS_PID_1, "true"], check=False).returncode
    launcher = AS_PID_1 if allowed else ()
    write_batch(tmp_path / "in", 10)
    server.behave = lambda prompt: server.hold() if prompt == "r4" else None
    variables = {"SLACKWATER_GRACE_SECONDS": "2", "SLACKWATER_CHECKPOINT": str(tmp_path / "shared")}
    process = infer(tmp_path, server, "--concurrency", 1, launcher=launcher, **variables)
    wait_for(lambda: "r4" in server.prompts, "the fifth request")
    (psutil.Process(process.pid).children()[0] if launcher else process).terminate()
    log, errors = process.communicate(timeout=30)
    assert (process.returncode, last_progress(log)) == (143, 0.4), errors
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "shared"]


def test_sigterm_ends_the_process_even_while_storage_hangs(tmp_path, server):
    asked = threading.Event()
    server.metrics = lambda: asked.set() or server.hold() or ""
    places = (f"{server.url}/metrics", "--out", tmp_path / "out", "--server", server.url)
    process = start("batch-infer", *places, SLACKWATER_GRACE_SECONDS="0")
    assert asked.wait(30)
    process.terminate()
    process.communicate(timeout=30)
    assert process.returncode == 143


def test_after_sigkill_another_machine_repeats_only_what_was_unsaved(tmp_path, server):
    (here := tmp_path / "here").mkdir()
    write_batch(here / "in", 10)
    server.behave = lambda prompt: server.hold() if prompt == "r6" else None
    process = infer(here, server, "--concurrency", 1, "--save-every", "0")
    assert any(last_progress(line) == 0.6 for line in process.stdout)
    process.kill()
    process.communicate()

    there = here.rename(tmp_path / "there")
    server.behave, server.prompts = lambda prompt: None, []
    process = infer(there, server, PYTHONPROFILEIMPORTTIME="1")
    log, imports = process.communicate()
    assert (process.returncode, log.splitlines()[0], last_progress(log)) == (0, "slackwater-progress: 0.6", 1)
    assert sorted(server.prompts) == ["r6", "r7", "r8", "r9"]
    assert sorted(map(answer, read_results(there / "out"))) == [f"r{number}" for number in range(10)]
    imported = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert "aiohttp" in imported
    assert not imported & {"airflow", "pandas", "sqlalchemy"}


def test_a_batch_with_no_success_fails_with_a_message(tmp_path, server):
    write_batch(tmp_path / "in", 2)
    server.behave = lambda prompt: (400, "too long") if prompt.startswith("r") else None
    process = infer(tmp_path, server)
    _, errors = process.communicate()
    assert process.returncode == 1
    assert errors.splitlines()[-1].startswith("error: no request succeeded")


@pytest.mark.parametrize(
    ("failing", "options", "code"),
    [(99, (), 1), (6, (), 1), (5, (), 0), (29, ("--max-failed", "0.29"), 0), (1, ("--max-failed", "0%"), 1)],
)
def test_a_batch_fails_past_its_share_of_errors_and_keeps_its_results(tmp_path, server, failing, options, code):
    write_batch(tmp_path / "in", 100)
    bad = {f"r{number}" for number in range(failing)}
    server.behave = lambda prompt: (400, "too long") if prompt in bad else None
    process = infer(tmp_path, server, *options)
    _, errors = process.communicate()
    assert (process.returncode, len(read_results(tmp_path / "out"))) == (code, 100)
    assert (f"error: {failing} of 100 requests failed" in errors) == bool(code)


@pytest.mark.parametrize("share", ["5", "nan"])
def test_a_share_that_is_none_is_refused_before_any_request(tmp_path, server, share):
    write_batch(tmp_path / "in", 1)
    process = infer(tmp_path, server, "--max-failed", share)
    assert "--max-failed must be a share from 0 to 1" in process.communicate()[1]
    assert (process.returncode, server.prompts) == (1, [])


def test_a_shard_reports_its_tokens(tmp_path, server):
    write_batch(tmp_path / "in", 5)
    process = infer(tmp_path, server, "--shard", "1/2")
    assert "Tokens: 6 input, 20 output, 26 in total." in process.communicate()[0]
    assert (process.returncode, sorted(server.prompts)) == (0, ["r1", "r3"])
