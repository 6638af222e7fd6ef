"""What the tasks and triggers that act on the fleet's clusters and endpoints share."""

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit

from airflow.sdk import Connection
from airflow.sdk.exceptions import AirflowException

from slackwater.errors import InputError
from slackwater_airflow.execution import runtime

if TYPE_CHECKING:
    from slackwater.config import Fleet, Site

_Client = TypeVar("_Client")


def fleet_may_have(wanted: "Callable[[Fleet], bool]") -> bool:
    """Tells without opening the store. A broken fleet.yaml may hide a good one that is still in force."""
    from slackwater.config import load_fleet

    path = runtime.settings().fleet_path
    try:
        return wanted(load_fleet(path))
    except InputError:
        return True


def a_cluster(fleet: "Fleet") -> bool:
    return any(site.kubernetes_conn_id for site in fleet.sites)


def url_of(connection: Connection, default_scheme: str) -> str:
    """As Airflow's HTTP connections go: the host may hold a scheme and a path."""
    scheme = next((one for one in (connection.schema, connection.conn_type) if one in ("http", "https")), None)
    host = connection.host or ""
    parts = urlsplit(host if "://" in host else f"{scheme or default_scheme}://{host}")
    return parts._replace(netloc=f"{parts.netloc}:{connection.port}" if connection.port else parts.netloc).geturl()


def raise_problems(problems: Sequence[str]) -> None:
    if problems:
        raise AirflowException("\n".join(["The rest was done, but not these:", *problems]))


def once_a_site(connect: Callable[["Site"], _Client]) -> Callable[["Site"], _Client]:
    """Keeps each client, and looks up one connection at a time."""
    lock, clients = threading.Lock(), dict[str, _Client]()

    def client(site: "Site") -> _Client:
        with lock:
            if site.name not in clients:
                clients[site.name] = connect(site)
            return clients[site.name]

    return client
