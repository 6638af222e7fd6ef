"""What splits an endpoint's traffic between sites."""

from slackwater.config.endpoints import Endpoint
from slackwater.endpoints.routing.base import Router, RouterError, RouteSnapshot
from slackwater.endpoints.routing.http_route import HttpRoute
from slackwater.endpoints.routing.route53 import Route53
from slackwater.endpoints.routing.virtual_service import VirtualService
from slackwater.kube.objects import Cluster

__all__ = ["RouteSnapshot", "Router", "RouterError", "open_router"]


def open_router(endpoint: Endpoint, cluster: Cluster) -> Router:
    """`cluster` is that of `endpoint.router.site`. Nothing is read until the router is used."""
    routing = endpoint.router
    if routing is None:
        raise RouterError(f"Endpoint {endpoint.name} has no router in fleet.yaml, so its traffic cannot be moved.")
    if routing.type == "route53":
        return Route53(routing)
    kind = HttpRoute if routing.type == "httproute" else VirtualService
    return kind(routing, cluster, routing.namespace or endpoint.namespace)
