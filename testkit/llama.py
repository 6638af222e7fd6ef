"""A real llama-server with SmolLM2-135M-Instruct, as scripts/install-llama.sh installs them."""

import socket
import subprocess
import tempfile
from contextlib import contextmanager

import requests

from testkit.tools import TOOLS, FixtureError, wait_for

MODEL = "smol"
PROGRAM = TOOLS / "bin" / "llama-server"
WEIGHTS = TOOLS / "models" / "smollm2-135m-instruct-q8.gguf"


@contextmanager
def llama_server(host="127.0.0.1", *, slots=2, wait=True):
    """Yields the base URL, `http://HOST:PORT/v1`. With `wait=False` the server may still be loading."""
    if not (PROGRAM.exists() and WEIGHTS.exists()):
        raise FixtureError(f"{PROGRAM} or its model is missing. Run scripts/install-llama.sh.")
    with socket.create_server((host, 0)) as probe:
        port = probe.getsockname()[1]
    command = [PROGRAM, "--model", WEIGHTS, "--alias", MODEL, "--host", host, "--port", port, "--threads", 1]
    command += [
        "--parallel",
        slots,
        "--ctx-size",
        512 * slots,
        "--cache-ram",
        0,
        "--metrics",
        "--offline",
        "--no-webui",
    ]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen([str(word) for word in command], stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            if wait:
                wait_for(lambda: _healthy(f"http://{host}:{port}", process, log), "llama-server to load")
            yield f"http://{host}:{port}/v1"
        finally:
            process.kill()
            process.wait()


def _healthy(url, process, log):
    if process.poll() is not None:
        log.seek(0)
        raise FixtureError(f"llama-server exited with {process.returncode}:\n{log.read().decode()[-2000:]}")
    with requests.Session() as session:
        session.trust_env = False
        try:
            return session.get(f"{url}/health", timeout=5).ok
        except requests.RequestException:
            return False
