"""The demo as a user runs it: from the built wheel, in an empty folder."""

import os
import signal
import subprocess
import sys
import zipfile

import psutil
import pytest

from tests.support.tools import CHECKOUT, run


@pytest.fixture
def demo(tmp_path):
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=CHECKOUT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    (tmp_path / "empty").mkdir()
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "AIRFLOW_HOME": str(tmp_path / "users-airflow")}
    command = [sys.executable, "-c", "from slackwater.cli import main; main()", "demo", "--port", "0"]
    with psutil.Popen(command, cwd=tmp_path / "empty", env=environment, stdout=subprocess.PIPE, text=True) as process:
        yield process
        if process.poll() is None:
            process.terminate()


def test_the_demo_listens_on_loopback_prints_a_receipt_and_leaves_no_process_behind(demo, tmp_path):
    printed = ""
    for line in demo.stdout:
        printed += line
        if "GENERATED, not real" in line:
            break
    family = demo.children(recursive=True)
    listening = [
        one for one in psutil.net_connections() if one.status == "LISTEN" and one.pid in {p.pid for p in family}
    ]
    demo.send_signal(signal.SIGTERM)

    assert demo.wait(60) == 0
    assert "movable: Receipt" in printed
    assert "away from texas" in printed
    assert {f"http://{one.laddr.ip}:{one.laddr.port}" for one in listening} == {printed.split("is at ")[1].split()[0]}
    assert [process for process in family if process.is_running() and process.status() != "zombie"] == []
    assert not (tmp_path / "users-airflow").exists()
