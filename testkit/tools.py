"""Finds the programs that scripts/install-cluster-tools.sh installs, and runs them."""

import os
import subprocess
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
TOOLS = Path(os.environ.get("SLACKWATER_TOOLS") or CHECKOUT / ".tools").resolve()

# The runner sets this to a scratch folder that vanishes with it.
STATE_VARIABLE = "SLACKWATER_TEST_STATE"


class FixtureError(RuntimeError):
    """A test server could not be set up. The product is not at fault."""


def tool(name):
    path = TOOLS / "bin" / name
    if not path.exists():
        raise FixtureError(f"{path} is missing. Run scripts/install-cluster-tools.sh.")
    return path


def run(*command, **options):
    """Returns the command's output, or raises with its error output."""
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, check=False, **options)
    if done.returncode:
        raise FixtureError(f"{' '.join(words)} exited with {done.returncode}:\n{done.stderr}")
    return done.stdout


def wait_for(condition, what, timeout=120):
    """Polls `condition` and returns its first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout} s for {what}.")
        time.sleep(0.2)
    return value
