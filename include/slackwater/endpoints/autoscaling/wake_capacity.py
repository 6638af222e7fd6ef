"""Keep batch work off the GPUs that an endpoint needs to wake."""

from slackwater.batch.ledger import Ledger
from slackwater.config.endpoints import Endpoint
from slackwater.endpoints.autoscaling.replicas import replicas_to_reserve
from slackwater.endpoints.bookings import is_reserved, reserve_capacity


def reserve_wake_capacity(ledger: Ledger, endpoint: Endpoint, site: str) -> None:
    """Reserve wake capacity at the serving site. In observe mode nothing wakes it, so none is reserved."""
    replicas = replicas_to_reserve(endpoint) if ledger.config.policy.endpoints.acts else 0
    with ledger.reading() as tx:
        if is_reserved(tx, endpoint, site, replicas):
            return
    with ledger.locked() as tx:
        reserve_capacity(tx, endpoint, site, replicas)
