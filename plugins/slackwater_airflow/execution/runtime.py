"""Builds Slackwater's settings, ledger and cluster clients from Airflow's configuration and connections."""

import asyncio
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseHook, conf

from slackwater.common.settings import HOME_VARIABLE, Settings
from slackwater.errors import InputError

if TYPE_CHECKING:
    from kubernetes.client import CoreV1Api

    from slackwater.batch.jobs import WorkloadRef
    from slackwater.batch.ledger import Ledger
    from slackwater.config import Site
    from slackwater.kube.objects import Cluster

# The Kubernetes hook passes its settings through the client's process-wide default.
_BUILDING_CLIENT = threading.Lock()


def _option(name: str) -> str | None:
    return conf.get("slackwater", name, fallback="") or None


def settings() -> Settings:
    home = _option("home") or os.environ.get(HOME_VARIABLE) or os.environ.get("AIRFLOW_HOME", "~/airflow")
    found = Settings.load(home, store_url(BaseHook.get_connection))
    executors = [name.strip() for name in str(conf.get("core", "executor", fallback="LocalExecutor")).split(",")]
    if found.store_url.startswith("sqlite") and (remote := [e for e in executors if not e.endswith("LocalExecutor")]):
        raise InputError(
            f"The store is SQLite, but {remote[0]} runs tasks on other machines, which would each keep their own "
            "ledger. Point [slackwater] store_conn_id at a PostgreSQL database."
        )
    return found


def store_url(get_connection: Callable[[str], Any]) -> str | None:
    """The store that the `[slackwater]` options name, if they name one."""
    if (conn_id := _option("store_conn_id")) is None:
        return _option("store_url")
    from slackwater.store.database import postgres_url

    found = get_connection(conn_id)
    query = {key: str(value) for key, value in found.extra_dejson.items() if key.startswith("ssl")}
    return postgres_url(found.login, found.password, found.host, found.port, found.schema, query)


def open_ledger() -> "Ledger":
    """Open the ledger for a task. Tasks run the deployed release, so they upgrade an older store."""
    from slackwater.batch.ledger import Ledger

    return Ledger.open(settings(), upgrade=True)


def poll_seconds() -> float:
    return float(_option("poll_seconds") or 5)


async def wait_for_worker_exit() -> None:
    """Hold a new trigger back until the worker that deferred its task has surely exited.

    Airflow 3.3 fails a task that is running again by the time the scheduler hears of that exit.
    """
    await asyncio.sleep(float(_option("min_defer_seconds") or 15))


@dataclass(frozen=True)
class ClusterAccess:
    """How to reach one cluster."""

    conn_id: str | None
    cluster_context: str | None = None
    config_file: str | None = None
    in_cluster: bool | None = None

    @classmethod
    def to(cls, pod: "WorkloadRef") -> "ClusterAccess":
        return cls(pod.conn_id, pod.cluster_context, pod.config_file, pod.in_cluster)

    def connect(self) -> "CoreV1Api":
        from airflow.providers.cncf.kubernetes.hooks.kubernetes import KubernetesHook

        hook = KubernetesHook(
            self.conn_id, cluster_context=self.cluster_context, config_file=self.config_file, in_cluster=self.in_cluster
        )
        with _BUILDING_CLIENT:
            return hook.core_v1_client


def cluster_of(site: "Site") -> "Cluster":
    from slackwater.kube.objects import Cluster

    if site.kubernetes_conn_id is None:
        raise InputError(f"Site {site.name} has no kubernetes_conn_id in fleet.yaml, so its cluster cannot be reached.")
    return Cluster(ClusterAccess(site.kubernetes_conn_id, site.cluster_context).connect().api_client)
