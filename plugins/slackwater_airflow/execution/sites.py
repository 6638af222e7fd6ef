"""Clients for the fleet's sites, and cheap checks that let a task or trigger skip when it has nothing to do."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit

from airflow.sdk import BaseHook, Connection
from airflow.sdk.exceptions import AirflowNotFoundException

from slackwater.errors import InputError
from slackwater_airflow.execution import runtime

if TYPE_CHECKING:
    from slackwater.config import Fleet, Site
    from slackwater.endpoints.autoscaling.samples import SitePrometheus

_Client = TypeVar("_Client")


def fleet_may_have(wanted: "Callable[[Fleet], bool]") -> bool:
    """Test fleet.yaml without opening the store. True if it is broken, since the last good fleet may pass."""
    from slackwater.config import load_fleet

    path = runtime.settings().fleet_path
    try:
        return wanted(load_fleet(path))
    except InputError:
        return True


def has_cluster(fleet: "Fleet") -> bool:
    return any(site.kubernetes_conn_id for site in fleet.sites)


def url_of(connection: Connection, default_scheme: str) -> str:
    """The connection's URL. As in Airflow's HTTP connections, the host may hold a scheme and a path."""
    scheme = next((one for one in (connection.schema, connection.conn_type) if one in ("http", "https")), None)
    host = connection.host or ""
    parts = urlsplit(host if "://" in host else f"{scheme or default_scheme}://{host}")
    return parts._replace(netloc=f"{parts.netloc}:{connection.port}" if connection.port else parts.netloc).geturl()


def cached_per_site(connect: Callable[["Site"], _Client]) -> Callable[["Site"], _Client]:
    """Wrap `connect` so that it runs once for each site, and in one thread at a time."""
    lock, clients = threading.Lock(), dict[str, _Client]()

    def client(site: "Site") -> _Client:
        with lock:
            if site.name not in clients:
                clients[site.name] = connect(site)
            return clients[site.name]

    return client


def may_have_endpoints() -> bool:
    """Whether there may be endpoints to scale. Imports no cluster client, and opens no store without a cluster."""
    from slackwater.config import load_fleet

    settings = runtime.settings()
    try:
        fleet = load_fleet(settings.fleet_path)
    except InputError:
        return True  # The last good fleet is still in force.
    if not has_cluster(fleet):
        return False
    from slackwater.endpoints.store import replicas
    from slackwater.store import Database

    with Database(settings.store_url).read() as tx:
        booked = any(one.booked or one.kept for one in replicas.presences(tx))
        return booked or bool(replicas.known_endpoints(tx, fleet))


def metrics_of(site: "Site") -> "SitePrometheus | None":
    """The site's Prometheus client: for the connection's host, or else for the site's `prometheus_url`."""
    from slackwater.endpoints.autoscaling.samples import SitePrometheus

    if site.prometheus_conn_id is None:
        return None
    try:
        found = BaseHook.get_connection(site.prometheus_conn_id)
    except AirflowNotFoundException:
        raise InputError(f"The connection {site.prometheus_conn_id} of site {site.name} does not exist.") from None
    url = url_of(found, "http") if found.host else site.prometheus_url or ""
    return SitePrometheus(url, found.login or "", found.password or "")
