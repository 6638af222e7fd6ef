"""`slackwater extender`."""

import logging
from pathlib import Path
from typing import Annotated

import typer


def extender(
    kubeconfig: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The cluster to watch. Default: the pod's own.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free port.")] = 8888,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where to listen. It has no TLS or login.")
    ] = "127.0.0.1",
    context: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the kubeconfig's current one.")] = None,
) -> None:
    """Serve /filter, /prioritize and /healthz to a kube-scheduler, from the cluster's EnergySignals and nodes."""
    from slackwater.clusters.extender.server import serve
    from slackwater.kube.objects import Cluster

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    logging.getLogger("urllib3").setLevel(logging.ERROR)  # The watches report an outage once.
    serve(Cluster.open(kubeconfig, context), host, port)
