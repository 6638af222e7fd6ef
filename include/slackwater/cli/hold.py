"""`slackwater hold`."""

import logging
from pathlib import Path
from typing import Annotated, Literal

import typer

from slackwater.cli.server_options import seconds


def hold(
    name: Annotated[str, typer.Argument(metavar="ENDPOINT", help="The name of its workload.")],
    namespace: Annotated[str, typer.Option(metavar="NAME", help="The workload's namespace.")] = "default",
    kind: Annotated[
        Literal["InferenceService", "Deployment"], typer.Option(help="The workload's kind.")
    ] = "InferenceService",
    service: Annotated[
        str | None, typer.Option(metavar="NAME", help="The Service to join. Default: the endpoint's name.")
    ] = None,
    max_wait: Annotated[str, typer.Option(metavar="TIME", help="The longest that a request is held.")] = "15m",
    max_requests: Annotated[int, typer.Option(min=1, metavar="N", help="The most requests at once.")] = 500,
    max_body_mb: Annotated[int, typer.Option(min=1, metavar="N", help="The largest body, in MiB.")] = 16,
    propagation: Annotated[
        str, typer.Option(metavar="TIME", help="How long gateways take to learn of a Service's pods.")
    ] = "5s",
    kubeconfig: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The cluster. Default: the pod's own.")
    ] = None,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen. It asks for no login.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="Its own port, and the replicas'.")] = 8080,
) -> None:
    """Hold an endpoint's requests while it has no ready replica, and wake it. `slackwater render` deploys this."""
    from slackwater.common.http_server import run_server
    from slackwater.config.endpoints import Endpoint
    from slackwater.endpoints.holding.membership import ServiceMembership
    from slackwater.endpoints.holding.proxy import HoldingProxy, HoldLimits
    from slackwater.endpoints.workload import EndpointWorkload
    from slackwater.kube.objects import Cluster

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    limits = HoldLimits(seconds(max_wait, "--max-wait", at_least=1), max_requests, max_body_mb * 2**20)
    settle = seconds(propagation, "--propagation")
    # The proxy has no fleet, and needs neither a home nor an SLO.
    endpoint = Endpoint.model_construct(name=name, namespace=namespace, kind=kind, port=port)  # type: ignore[call-arg]
    workload = EndpointWorkload(Cluster.open(kubeconfig), endpoint)
    proxy = HoldingProxy(ServiceMembership(workload, service or endpoint.service, settle), limits)
    run_server(proxy.application(), host, port, f"the requests of {workload}", lambda: proxy.drain(settle))
