import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import requests

from slackwater.batch.ledger import Ledger
from slackwater.common.settings import Settings
from testkit.tools import FixtureError, wait_for


@dataclass
class Demo:
    home: Path
    url: str
    password: str
    printed: str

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
    """The demo, once its signals are loaded and its DAGs unpaused. Its own sample jobs follow within about a minute."""
    folder = tmp_path_factory.mktemp("demo")
    home, output = folder / "home", folder / "output"
    command = [sys.executable, "-c", "from slackwater.cli import main; main()", "demo", "--port", "0", "--home", home]
    with output.open("w") as sink, subprocess.Popen(command, stdout=sink, stderr=sink) as process:
        try:
            wait_for(lambda: process.poll() is not None or "are submitted at" in output.read_text(), "the demo", 540)
            if process.poll() is not None:
                raise FixtureError(f"The demo ended:\n{output.read_text()}")
            url, password = re.search(r"is at (\S+).*password: (\S+)", output.read_text()).groups()
            yield Demo(home, url, password, output.read_text())
        finally:
            process.terminate()
