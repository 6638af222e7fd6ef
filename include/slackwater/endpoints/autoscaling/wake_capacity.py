"""Keep batch work off the GPUs that an endpoint needs to wake."""

from slackwater.batch.ledger import Ledger
from slackwater.config.endpoints import Endpoint
from slackwater.endpoints.autoscaling.replicas import room_to_keep
from slackwater.endpoints.bookings import is_kept, keep_room


def keep_room_to_wake(ledger: Ledger, endpoint: Endpoint, site: str) -> None:
    """At the site where it serves. In observe mode nothing wakes it, so nothing is kept."""
    replicas = room_to_keep(endpoint) if ledger.config.policy.endpoints.acts else 0
    with ledger.reading() as tx:
        if is_kept(tx, endpoint, site, replicas):
            return
    with ledger.locked() as tx:
        keep_room(tx, endpoint, site, replicas)
