"""The demo as a user runs it: from the built wheel, in an empty folder."""

import os
import signal
import subprocess
import sys
import zipfile

import psutil
import pytest

from slackwater.cli.demo.run import prepare
from slackwater.cli.demo.scenarios import LiveScenario
from testkit.projects import Project, site
from testkit.tools import CHECKOUT, run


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


def test_the_live_demo_goes_on_without_a_feed_that_fails(tmp_path, capsys):
    source, project = Project(tmp_path / "source"), Project(tmp_path / "demo")
    tariff = {"zone": "TEXAS", "timezone": "UTC", "history": "3d", "price_per_kwh": 0.09}
    broken = {"name": "broken", "type": "file", "options": {"path": "absent.csv"}}
    source.write_fleet(site("texas"), feeds=[broken, {"name": "tariff", "type": "tariff", "options": tariff}])

    ledger, _ = prepare(LiveScenario(source.settings.fleet_path), project.settings)
    with ledger.reading() as tx:
        assert list(tx.curves) == [("TEXAS", "price_usd_per_mwh")]
    assert "Going on without broken" in capsys.readouterr().out
    assert {feed.type for feed in LiveScenario().fleet.feeds} >= {"caiso", "energy_charts", "neso"}
