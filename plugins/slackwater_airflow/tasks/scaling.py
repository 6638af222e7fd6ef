"""The task of the slackwater_scale_endpoints DAG."""

import logging
from typing import TYPE_CHECKING

from airflow.sdk import BaseHook, get_current_context
from airflow.sdk.exceptions import AirflowNotFoundException, AirflowSkipException

from slackwater.common.times import format_instant, parse_duration
from slackwater.errors import InputError
from slackwater_airflow.execution import runtime
from slackwater_airflow.tasks.clusters import a_cluster, once_a_site, raise_problems, url_of
from slackwater_airflow.tasks.core import no_retry_on_bad_input

if TYPE_CHECKING:
    from slackwater.config import Site
    from slackwater.endpoints.autoscaling.samples import SitePrometheus

log = logging.getLogger(__name__)


def scale() -> dict[str, str]:
    """Wake the endpoint that the form names, if any. Then see and size them all, and answer what was decided."""
    form = get_current_context()["params"]
    with no_retry_on_bad_input():
        if not form["endpoint"] and not has_work():
            raise AirflowSkipException("There is no endpoint, or no site has a kubernetes_conn_id.")
        from slackwater.endpoints.autoscaling import wake
        from slackwater.endpoints.autoscaling.rounds import scale_endpoints

        ledger = runtime.open_ledger()
        if form["endpoint"]:
            stay = parse_duration(form["stay"], "stay")
            asked = wake(ledger, form["endpoint"].strip(), stay, form["replicas"], form["reason"] or "")
            log.info("%s is to stay awake until %s.", asked.endpoint, format_instant(asked.until))
    done = scale_endpoints(ledger, once_a_site(runtime.cluster_of), once_a_site(metrics_of))
    for name, made in done.decisions.items():
        log.info("%s at %s: %s. %s", name, made.site, made.action, made.reason)
    raise_problems(done.problems)
    if not done.decisions:
        raise AirflowSkipException("No endpoint serves at a site that has a kubernetes_conn_id.")
    return {name: made.action for name, made in done.decisions.items()}


def has_work() -> bool:
    """Tells without loading the cluster client, and without opening the store if no site has a cluster."""
    from slackwater.config import load_fleet

    settings = runtime.settings()
    try:
        fleet = load_fleet(settings.fleet_path)
    except InputError:
        return True  # The last good fleet is still in force.
    if not a_cluster(fleet):
        return False
    from slackwater.endpoints.store import replicas
    from slackwater.store import Database

    with Database(settings.store_url).read() as tx:
        booked = any(one.booked or one.kept for one in replicas.presences(tx))
        return booked or bool(replicas.known_endpoints(tx, fleet))


def metrics_of(site: "Site") -> "SitePrometheus | None":
    """At the connection's host, or at the site's `prometheus_url` if the connection has none."""
    from slackwater.endpoints.autoscaling.samples import SitePrometheus

    if site.prometheus_conn_id is None:
        return None
    try:
        found = BaseHook.get_connection(site.prometheus_conn_id)
    except AirflowNotFoundException:
        raise InputError(f"The connection {site.prometheus_conn_id} of site {site.name} does not exist.") from None
    url = url_of(found, "http") if found.host else site.prometheus_url or ""
    return SitePrometheus(url, found.login or "", found.password or "")
