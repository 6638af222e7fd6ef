"""Observe an endpoint's replicas in a cluster, store them, and book their GPUs in the ledger."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from slackwater.batch.ledger import Ledger
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.common.times import parse_instant
from slackwater.config.endpoints import Endpoint
from slackwater.endpoints.autoscaling.records import ColdStart
from slackwater.endpoints.autoscaling.store import add_cold_start
from slackwater.endpoints.bookings import book_endpoint
from slackwater.endpoints.holding.handover import withdrawn_pods
from slackwater.endpoints.migration.store import open_migrations, serving_site
from slackwater.endpoints.records import SitePresence
from slackwater.endpoints.store import replicas as endpoints
from slackwater.endpoints.workload import EndpointWorkload, Replica, ReplicaCounts, WorkloadError

_MAX_POD_AGE = timedelta(hours=2)
"""Only younger pods give a cold start time, since an older one may have become ready more than once."""


class SiteObservation(NamedTuple):
    workload: EndpointWorkload
    size: ReplicaCounts
    pods: list[Replica]


def observe_site(ledger: Ledger, workload: EndpointWorkload, site: str) -> SiteObservation | None:
    """Observe and record one site. None if it lacks the endpoint's object. Raises `ClusterError`."""
    endpoint, now = workload.endpoint, ledger.clock()
    try:
        size, pods, exists = workload.size(), workload.pods(), True
    except WorkloadError:
        size, pods, exists = ReplicaCounts(0, 0), [], False
    with ledger.store.write() as tx:
        endpoints.save_seen(tx, endpoint.name, site, size.replicas, size.ready, now)
        for start in _cold_starts(endpoint, site, pods, now):
            add_cold_start(tx, start)
        booked = endpoints.presence(tx, endpoint.name, site).booked
    # A pod that is leaving, that drains, or that a rolling update has added, holds its GPUs too.
    draining = withdrawn_pods(workload) if booked and not endpoint.replicas.min else []
    if (holding := max(size.replicas, sum(pod.node is not None for pod in [*pods, *draining]))) != booked:
        _book_seen(ledger, endpoint, site, holding)
    return SiteObservation(workload, size, pods) if exists else None


def _book_seen(ledger: Ledger, endpoint: Endpoint, site: str, replicas: int) -> None:
    with ledger.locked() as tx:
        if endpoint.name in open_migrations(tx):  # It books replicas before it starts them.
            replicas = max(replicas, endpoints.presence(tx, endpoint.name, site).booked)
        book_endpoint(tx, endpoint, site, replicas, seen=True)


def _cold_starts(endpoint: Endpoint, site: str, pods: list[Replica], now: datetime) -> Iterator[ColdStart]:
    for pod in pods:
        status, created = pod.manifest.get("status", {}), parse_instant(pod.manifest["metadata"]["creationTimestamp"])
        restarted = any(container.get("restartCount") for container in status.get("containerStatuses", []))
        if pod.ready and not restarted and now - created < _MAX_POD_AGE:
            since = next(one.get("lastTransitionTime") for one in status["conditions"] if one["type"] == "Ready")
            if since and (ready := parse_instant(since)) >= created:
                yield ColdStart(endpoint.name, site, pod.name, created, max((ready - created).total_seconds(), 1))


def release_stale_bookings(ledger: Ledger) -> None:
    """Release the GPUs of endpoints and sites that have left the fleet, and wake capacity that is not needed."""
    with ledger.reading() as tx:
        if not (_stale_bookings(tx) or _stale_reservations(tx)):
            return
    with ledger.locked() as tx:
        for stale in _stale_bookings(tx):
            endpoints.save_booking(tx, stale.endpoint, stale.site, stale.pool, stale.gpus, 0)
        for stale in _stale_reservations(tx):
            endpoints.save_kept(tx, stale.endpoint, stale.site, stale.pool, stale.gpus, 0)


def _stale_reservations(tx: LedgerTransaction) -> list[SitePresence]:
    fleet = tx.config.fleet
    connected = {site.name for site in fleet.sites if site.kubernetes_conn_id}
    serving = {name: serving_site(tx, one) for name, one in endpoints.known_endpoints(tx, fleet).items()}
    kept = (one for one in endpoints.presences(tx) if one.kept)
    return [one for one in kept if one.site != serving.get(one.endpoint) or one.site not in connected]


def _stale_bookings(tx: LedgerTransaction) -> list[SitePresence]:
    known, moving = endpoints.known_endpoints(tx, tx.config.fleet), open_migrations(tx)
    places = {(name, site) for name, one in known.items() for site in sites_of(tx, one)}
    booked = (one for one in endpoints.presences(tx) if one.booked and one.endpoint not in moving)
    return [one for one in booked if (one.endpoint, one.site) not in places]


def sites_of(tx: LedgerTransaction, endpoint: Endpoint) -> list[str]:
    """The endpoint's serving site, even if that is no longer allowed, and then its other sites."""
    return list(dict.fromkeys((serving_site(tx, endpoint), *endpoint.allowed_sites)))
