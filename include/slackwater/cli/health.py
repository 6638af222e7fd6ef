"""`slackwater health`."""

import logging
from pathlib import Path
from typing import Annotated

import typer


def health(
    site: Annotated[str, typer.Option(metavar="NAME", help="The site that this cluster is.")],
    fleet: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Its endpoints, and the other sites' health routes.")
    ] = None,
    observe: Annotated[bool, typer.Option("--observe", help="Say what it would do, but never be degraded.")] = False,
    kubeconfig: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The cluster to read. Default: the pod's own.")
    ] = None,
    context: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the kubeconfig's current one.")] = None,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen. It asks for no login.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free port.")] = 8081,
) -> None:
    """Serve /health to a global load balancer: 503 while this site's grid is stressed and another can stand in."""
    from slackwater.common.times import utcnow
    from slackwater.config import load_fleet
    from slackwater.endpoints.routing.health import examine
    from slackwater.endpoints.routing.health_server import HealthServer
    from slackwater.kube.objects import Cluster

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    known = load_fleet(fleet, priced=False) if fleet else None  # The rendered copy leaves prices out.
    if known:
        known.site(site)
        if known.endpoints and not any(one.health_url for one in known.sites if one.name != site):
            logging.warning("No other site has a health_url in %s, so no endpoint will be degraded here.", fleet)
    cluster = Cluster.open(kubeconfig, context)
    HealthServer(lambda: examine(cluster, site, known, utcnow(), observe=observe)).run(host, port)
