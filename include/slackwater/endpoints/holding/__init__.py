"""Holding requests while an endpoint has no ready replica.

The proxy joins the endpoint's own Service through an extra EndpointSlice, so it works behind any gateway and changes no
route. It and the autoscaler speak only through the labels and annotations named here.
"""

from typing import Literal

HOLDS = "slackwater/holds"
"""A label on the proxy's pods. Its value is the endpoint's name."""
CALLED = "slackwater/called"
"""An annotation on the proxy's EndpointSlice, which changes every few seconds while the proxy has requests."""
RETIRING = "slackwater/retiring"
"""An annotation on a replica that is about to go. The proxy joins the Service once every ready replica has it."""
UNREADY_UNTIL = "slackwater/unready-until"
"""An annotation on a replica, in epoch seconds. The readiness probe that is rendered for a model fails until then."""
UNREADY_UNTIL_FIELD = f"metadata.annotations['{UNREADY_UNTIL}']"
ON_REQUEST = "slackwater/on-request"
"""An annotation on the workload: what the proxy does with a request at zero. Without it, the request is refused."""

OnRequest = Literal["start", "wait"]
"""`start` a replica, for which the ledger has room, or `wait` until the autoscaler does."""

BODIES_IN_MEMORY = 8
"""How many bodies of the largest size the proxy keeps at once."""


def proxy_name(endpoint: str) -> str:
    """The name of the proxy's Deployment, account and EndpointSlice."""
    return f"slackwater-hold-{endpoint}"
