"""A real agent over generated powercap files."""

import re
import subprocess
import sys
from contextlib import contextmanager


def write_zone(folder, name, joules):
    folder.mkdir(parents=True, exist_ok=True)
    for file, text in {"name": name, "energy_uj": joules * 10**6, "max_energy_range_uj": 262_000 * 10**6}.items():
        (folder / file).write_text(f"{text}\n")


@contextmanager
def running_agent(powercap, *python_options):
    """The process, its address, and what it logged while it started."""
    command = [sys.executable, *python_options, "-c", "from slackwater.cli import main; main()", "agent"]
    command += ["--port=0", "--node=n", f"--powercap={powercap}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            log = ""
            while not (found := re.match(r"Serving /metrics on (.+), port (\d+)", line := process.stderr.readline())):
                assert line, log
                log += line
            yield process, ":".join(found.groups()), log
        finally:
            process.terminate()
