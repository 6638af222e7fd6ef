"""`slackwater agent`."""

import logging
import signal
import socket
import threading
import time
from pathlib import Path
from typing import Annotated

import typer

from slackwater.errors import InputError

SAMPLE_SECONDS = 5


def agent(
    host: Annotated[
        str,
        typer.Option(
            metavar="ADDRESS", help="Where to listen. It has no TLS or login. In a pod, give its own address."
        ),
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free port.")] = 9477,
    node: Annotated[str, typer.Option(metavar="NAME", help="The node label. Default: the host name.")] = "",
    powercap: Annotated[Path, typer.Option(metavar="DIR", help="Where RAPL's files are.")] = Path(
        "/sys/class/powercap"
    ),
) -> None:
    """Serve this machine's GPU (NVML) and CPU (RAPL) energy to Prometheus. Either may be absent."""
    from prometheus_client import CollectorRegistry, start_http_server

    from slackwater.clusters.agent import PowerAgent

    logging.basicConfig(level=logging.INFO, format="%(message)s")
    sensors = PowerAgent(node or socket.gethostname(), powercap)
    registry, stopping = CollectorRegistry(), threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    sensors.sample(time.monotonic())
    registry.register(sensors)
    if not host.strip():
        raise InputError("--host is empty. Give an address of this machine.")
    try:
        server, _ = start_http_server(port, host, registry)
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error}. Change --host or --port.") from None
    logging.info("Serving /metrics on %s, port %s.", host, server.server_port)
    while not stopping.wait(SAMPLE_SECONDS):
        sensors.sample(time.monotonic())
    server.shutdown()
    sensors.close()
