"""The health that a cluster reports to a global load balancer, to steer traffic away from a stressed grid.

A site calls itself degraded only if another is known to be calm and able to take its traffic. Whether a site is calm
never depends on the others, so they cannot all step back for each other.
"""

import logging
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ValidationError

from slackwater.config import Fleet
from slackwater.config.endpoints import Endpoint
from slackwater.endpoints.calls import CallError, call
from slackwater.endpoints.workload import EndpointWorkload, WorkloadError
from slackwater.errors import SlackwaterError
from slackwater.kube.energy_signals import EnergySignal, read_signals
from slackwater.kube.objects import Cluster

log = logging.getLogger(__name__)

_PEER_SECONDS = 3


class Health(BaseModel, frozen=True):
    """The status of a site or an endpoint, with the reason."""

    status: Literal["ok", "degraded", "down"] = "ok"
    reason: str = ""
    serving: bool = False
    """It is known to have a ready replica."""


class HealthReport(Health, frozen=True):
    """A site's health, and that of each endpoint that may run there."""

    site: str
    stressed: bool | None = None
    """None without a fresh signal."""
    endpoints: dict[str, Health] = {}


def assess(
    site: str,
    stress: Mapping[str, bool],
    ready: Mapping[str, int | None],
    peers: Mapping[str, HealthReport | None],
    endpoints: Iterable[Endpoint],
    *,
    observe: bool = False,
) -> HealthReport:
    """`stress` has the sites with a fresh signal, `ready` the replicas here, and `peers` the sites that were asked."""
    calm = [name for name, stressed in stress.items() if not stressed and name != site]
    confirmed = {name: peer for name in calm if (peer := peers.get(name)) and peer.stressed is False}

    def health(alternatives: list[str], lacking: str) -> Health:
        if site not in stress:
            return Health(reason=f"There is no fresh stress level for {site}.")
        if not stress[site]:
            return Health(reason=f"The grid of {site} is not stressed.")
        if not alternatives:
            return Health(reason=f"The grid of {site} is stressed, but {lacking}.")
        why = f"The grid of {site} is stressed, and that of {' and '.join(alternatives)} is not."
        return Health(reason=f"{why} Only observing.") if observe else Health(status="degraded", reason=why)

    each, stuck = {}, []
    for one in endpoints:
        others = [] if one.moving.local_data else [name for name in one.allowed_sites if name in confirmed]
        alternatives = [name for name in others if confirmed[name].endpoints.get(one.name, Health()).serving]
        lacking = "is bound to its data" if one.moving.local_data else "is not known to serve at any calm site"
        each[one.name] = health(alternatives, f"{one.name} {lacking}").model_copy(
            update={"serving": bool(ready[one.name])}
        )
        if ready[one.name] == 0:
            each[one.name] = Health(status="down", reason=f"{one.name} has no ready replica in {site}.")
        elif not alternatives:
            stuck.append(f"{one.name} {lacking}")
    takers = [] if stuck else [name for name in calm if name in confirmed or not (name in peers or each)]
    whole = health(takers, stuck[0] if stuck else "no other site is known to be calm")
    serving = any(one.serving for one in each.values())
    return HealthReport(
        status=whole.status, reason=whole.reason, serving=serving, site=site, stressed=stress.get(site), endpoints=each
    )


def fresh_stress(signals: Mapping[str, EnergySignal], now: datetime) -> dict[str, bool]:
    """Whether each site's grid is under high stress. A site whose level is unknown or stale is left out."""
    known = {name: one for name, one in signals.items() if one.stress_level and one.is_fresh(now)}
    return {one.site or name: one.stress_level == "high" for name, one in known.items()}


def examine(cluster: Cluster, site: str, fleet: Fleet | None, now: datetime, *, observe: bool = False) -> HealthReport:
    """Build the site's report. Anything unreadable counts as unknown, which never degrades a site."""
    try:
        stress = fresh_stress(read_signals(cluster), now)
    except SlackwaterError as error:
        log.warning("The EnergySignals cannot be read. %s", error)
        stress = {}
    if fleet is None:
        return assess(site, stress, {}, {}, (), observe=observe)
    endpoints = [one for one in fleet.endpoints if site in one.allowed_sites]
    stress = {one.name: stress[one.name] for one in fleet.sites if one.name in stress}
    asked = {one.name: one.health_url for one in fleet.sites if one.health_url and one.name != site}
    asked = asked if stress.get(site) else {}
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(_ask, asked, asked.values())
        counts = pool.map(lambda one: _ready(EndpointWorkload(cluster, one)), endpoints)
        ready = {one.name: count for one, count in zip(endpoints, counts, strict=True)}
        return assess(site, stress, ready, dict(zip(asked, replies, strict=True)), endpoints, observe=observe)


def _ready(workload: EndpointWorkload) -> int | None:
    try:
        found = workload.read()
    except WorkloadError:
        return 0
    except SlackwaterError as error:
        log.warning("%s cannot be read. %s", workload, error)
        return None
    # Its status lags when it is scaled to nothing, and no other site should count on it then.
    leaving = found["spec"].get("suspend") or (
        found["spec"].get("replicas") == 0 and "autoscaling" not in found["spec"]
    )
    return 0 if leaving else int(found.get("status", {}).get("readyReplicas", 0))


def _ask(site: str, url: str) -> HealthReport | None:
    try:
        report = HealthReport.model_validate_json(call(f"{url.rstrip('/')}/health", _PEER_SECONDS)[1])
    except (CallError, ValidationError) as error:
        cause = error if isinstance(error, CallError) else "its reply is not a health report"
        log.warning("The health route of %s cannot be read: %s.", site, cause)
        return None
    if report.site != site:
        log.warning("The health_url of %s leads to %s.", site, report.site)
        return None
    return report
