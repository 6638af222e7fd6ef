"""Find the annotated endpoints in every cluster, and keep the store's list of them up to date."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from slackwater.batch.ledger import Ledger
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.config import Fleet, Site
from slackwater.config.endpoints import Endpoint
from slackwater.endpoints.annotations import annotations_of, describe, endpoint_from, replicas_of
from slackwater.endpoints.bookings import book_endpoint
from slackwater.endpoints.migration import store as moves
from slackwater.endpoints.store import replicas as endpoints
from slackwater.errors import InputError, SlackwaterError
from slackwater.kube.objects import DEPLOYMENT, INFERENCE_SERVICE, Cluster, Manifest

MAX_FOUND = 500
Copies = dict[str, Manifest]
"""One object, by site."""


@dataclass
class DiscoveryResult:
    found: list[str] = field(default_factory=list)
    forgotten: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def discover(ledger: Ledger, clusters: Callable[[Site], Cluster]) -> DiscoveryResult:
    """Sync the store with the clusters. An endpoint is skipped while it moves or one of its clusters is down."""
    fleet, done = ledger.config.fleet, DiscoveryResult()
    objects, unreachable = _annotated(fleet, clusters, done.problems)
    listed = {endpoint.name for endpoint in fleet.endpoints}
    if len(objects.keys() - listed) > MAX_FOUND:
        raise InputError(f"{len(objects):,} objects have llm.* annotations, and at most {MAX_FOUND} can be followed.")
    with ledger.locked() as tx:
        stored, moving = endpoints.known_endpoints(tx, fleet), moves.open_migrations(tx)
        for name in sorted((objects.keys() | stored.keys()) - listed - moving.keys()):
            earlier = stored.get(name)
            if earlier and not unreachable.isdisjoint(earlier.allowed_sites):
                continue
            try:
                if name in objects:
                    _keep(tx, _only(objects[name]), earlier)
                    done.found.append(name)
                    continue
            except InputError as error:
                done.problems.append(str(error))
            if earlier:
                _forget(tx, earlier)
                done.forgotten.append(name)
    return done


def _annotated(
    fleet: Fleet, clusters: Callable[[Site], Cluster], problems: list[str]
) -> tuple[dict[str, dict[str, Copies]], set[str]]:
    """The objects by name and then by kind and namespace, and the sites that did not answer."""
    objects: dict[str, dict[str, Copies]] = defaultdict(lambda: defaultdict(dict))
    listings, unreachable = {}, set()
    with ThreadPoolExecutor(8) as pool:
        for site in fleet.sites:
            try:
                if site.kubernetes_conn_id:
                    listings[site.name] = pool.submit(_list, clusters(site))
            except Exception as error:  # Whatever is wrong with one connection, the other sites are read.
                problems.append(f"{site.name}: {error}")
                unreachable.add(site.name)
    for name, listing in listings.items():
        try:
            for found in listing.result():
                objects[found["metadata"]["name"]][describe(found)][name] = found
        except SlackwaterError as error:
            problems.append(f"{name}: {error}")
            unreachable.add(name)
    return objects, unreachable


def _list(cluster: Cluster) -> list[Manifest]:
    """The annotated objects. Annotations cannot be selected on, so this lists every Deployment."""
    return [found for kind in (DEPLOYMENT, INFERENCE_SERVICE) for found in cluster.list(kind) if annotations_of(found)]


def _only(namesakes: Mapping[str, Copies]) -> Copies:
    if len(namesakes) > 1:
        raise InputError(f"{' and '.join(namesakes)} would be endpoints of the same name. Rename one.")
    return next(iter(namesakes.values()))


def _keep(tx: LedgerTransaction, copies: Copies, earlier: Endpoint | None) -> None:
    """Store a discovered endpoint. Its replicas are booked the first time, and then tracked by the scaling DAG."""
    endpoint = endpoint_from(tx.config.fleet, copies, earlier)
    endpoints.save_found(tx, [endpoint], tx.now)
    for site in () if earlier else copies.keys() & endpoint.allowed_sites:
        replicas, ready = replicas_of(copies[site]), copies[site].get("status", {}).get("readyReplicas", 0)
        endpoints.save_seen(tx, endpoint.name, site, replicas, ready, tx.now)
        book_endpoint(tx, endpoint, site, replicas, seen=True)


def _forget(tx: LedgerTransaction, endpoint: Endpoint) -> None:
    """Drop an endpoint and its bookings. Any pods that it still has count as foreign load."""
    for held in endpoints.presences(tx, endpoint.name):
        book_endpoint(tx, endpoint, held.site, 0, seen=True)
    endpoints.forget_found(tx, [endpoint.name])
