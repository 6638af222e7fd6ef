"""Reading an endpoint's demand into the store, and listening for requests to those at zero."""

import logging
from collections.abc import Callable
from datetime import datetime, timedelta

from slackwater.batch.ledger import Ledger
from slackwater.common.times import to_epoch
from slackwater.config import Site
from slackwater.config.endpoints import Endpoint
from slackwater.endpoints.autoscaling import store as demand
from slackwater.endpoints.autoscaling.records import ScalingState, TrafficMinute
from slackwater.endpoints.autoscaling.request_metrics import TrafficReading, read_demand, was_called
from slackwater.endpoints.autoscaling.samples import SitePrometheus
from slackwater.endpoints.holding.handover import last_call
from slackwater.endpoints.store.replicas import known_endpoints
from slackwater.errors import SlackwaterError
from slackwater.kube.objects import Cluster
from slackwater.store import Transaction

log = logging.getLogger(__name__)
MetricsOf = Callable[[Site], SitePrometheus | None]
"""Gives a site's Prometheus, or None if it has none."""
_READ_AGAIN = timedelta(minutes=2)
"""The last scrape of a minute may come after that minute was first read."""
_CATCH_UP = timedelta(hours=1)


def meter(ledger: Ledger, endpoint: Endpoint, site: str, metrics_of: MetricsOf) -> TrafficReading:
    """Store the minutes since the last round, as seen at the serving `site` and at the gateway."""
    fleet, now = ledger.config.fleet, ledger.clock()
    runtime, gateway = metrics_of(fleet.site(site)), metrics_of(fleet.site(_gateway_site(endpoint, site)))
    with ledger.store.read() as tx:
        last = demand.last_minute(tx, endpoint.name)
    since = max(min(last.start, now) - _READ_AGAIN, now - _CATCH_UP) if last else now - _CATCH_UP
    reading = read_demand(endpoint, runtime, gateway, to_epoch(since), to_epoch(now))
    if reading.minutes:
        with ledger.store.write() as tx:
            demand.save_minutes(tx, endpoint.name, reading.minutes)
    return reading


def meter_proxy(tx: Transaction, endpoint: str, now: datetime, is_called: bool) -> None:
    """Store what the proxy knows while it has all the traffic: that no request came, or at least one."""
    this = now.replace(second=0, microsecond=0)
    known = {one.start: one.requests for one in demand.minutes_of(tx, endpoint, this - _READ_AGAIN)}
    quiet = [TrafficMinute(at, 0) for at in (this - _READ_AGAIN, this - timedelta(minutes=1)) if known.get(at) is None]
    demand.save_minutes(tx, endpoint, [*quiet, TrafficMinute(this, 1)] if is_called else quiet)


def _gateway_site(endpoint: Endpoint, serving: str) -> str:
    gateway, router = endpoint.scaling.gateway if endpoint.scaling else None, endpoint.router
    if gateway is None:
        return serving
    return gateway.site or (router.site if router and router.type != "route53" else serving)


def wanted_awake(ledger: Ledger, metrics_of: MetricsOf, cluster_of: Callable[[Site], Cluster]) -> dict[str, bool]:
    """For each endpoint that has `scaling`, whether a new wake or a request at zero calls for a round now."""
    fleet, now = ledger.config.fleet, ledger.clock()
    with ledger.store.read() as tx:
        scaled = [one for one in known_endpoints(tx, fleet).values() if one.scaling]
        found = [(one, demand.state_of(tx, one.name), demand.wake_of(tx, one.name)) for one in scaled]
    wanted = {}
    for endpoint, state, wake in found:
        wanted[endpoint.name] = wake is not None and wake != state.heeded and now < wake.until
        try:
            wanted[endpoint.name] |= state.listening and _is_called(ledger, endpoint, state, metrics_of, cluster_of)
        except SlackwaterError as error:  # The rounds report it, and wake an endpoint that stays unseen.
            log.debug("The requests to %s cannot be heard: %s", endpoint.name, error)
    return wanted


def _is_called(
    ledger: Ledger,
    endpoint: Endpoint,
    state: ScalingState,
    metrics_of: MetricsOf,
    cluster_of: Callable[[Site], Cluster],
) -> bool:
    fleet, gateway = ledger.config.fleet, endpoint.scaling and endpoint.scaling.gateway
    if state.site and state.has_proxy:
        return last_call(cluster_of(fleet.site(state.site)), endpoint) not in (state.called, None)
    if state.site and gateway and (metrics := metrics_of(fleet.site(_gateway_site(endpoint, state.site)))):
        return was_called(endpoint, gateway, metrics, to_epoch(ledger.clock()))
    return False
