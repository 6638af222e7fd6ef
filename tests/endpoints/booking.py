from slackwater.endpoints.bookings import book_endpoint


def book_replicas(ledger, endpoint, site, replicas, seen=False):
    with ledger.locked() as tx:
        return book_endpoint(tx, endpoint, site, replicas, seen=seen)


def room_for(ledger, endpoint, site):
    """How many replicas it would be granted."""
    with ledger.dry_run() as tx:
        return book_endpoint(tx, endpoint, site, endpoint.replicas.max)
