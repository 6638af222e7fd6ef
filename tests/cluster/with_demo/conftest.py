import os
import re
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
import requests

from slackwater.batch.ledger import Ledger
from slackwater.common.settings import Settings
from testkit.tools import CHECKOUT, FixtureError, run, wait_for


@dataclass
class Demo:
    home: Path
    url: str
    password: str
    output: Path
    process: psutil.Popen

    @property
    def printed(self):
        return self.output.read_text()

    def session(self, user):
        """Requests as `admin` or `viewer`, by bearer token, or as nobody for None."""
        session = requests.Session()
        session.trust_env = False
        if user:
            reply = session.post(f"{self.url}/auth/token", json={"username": user, "password": self.password})
            session.cookies.clear()
            session.headers["Authorization"] = f"Bearer {reply.json()['access_token']}"
        return session

    @property
    def ledger(self):
        return Ledger.open(Settings.load(self.home))


@pytest.fixture(scope="package")
def demo(tmp_path_factory):
    """The demo, from the built wheel and in an empty folder, once its signals are loaded and its DAGs unpaused.

    Its own sample jobs follow within about a minute. It must stop cleanly, and leave the user's Airflow alone.
    """
    folder = tmp_path_factory.mktemp("demo")
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder, cwd=CHECKOUT)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    (empty := folder / "empty").mkdir()
    output = folder / "output"
    environment = os.environ | {"PYTHONPATH": str(folder / "site"), "AIRFLOW_HOME": str(folder / "users-airflow")}
    command = [sys.executable, "-c", "from slackwater.cli import main; main()", "demo", "--port", "0"]
    with (
        output.open("w") as sink,
        psutil.Popen(command, cwd=empty, env=environment, stdout=sink, stderr=sink) as process,
    ):
        try:
            wait_for(lambda: process.poll() is not None or "are submitted at" in output.read_text(), "the demo", 540)
            if process.poll() is not None:
                raise FixtureError(f"The demo ended:\n{output.read_text()}")
            url, password = re.search(r"is at (\S+).*password: (\S+)", output.read_text()).groups()
            yield Demo(empty / "slackwater-demo", url, password, output, process)
            family = process.children(recursive=True)
        finally:
            process.terminate()
        assert process.wait(60) == 0
    assert [one for one in family if one.is_running() and one.status() != "zombie"] == []
    assert not (folder / "users-airflow").exists()
