"""Whether an endpoint can be moved, how carefully, and the hard rules on where to."""

from typing import NamedTuple

from slackwater.config import Fleet, Site
from slackwater.config.endpoints import Endpoint
from slackwater.endpoints.geography import continent_of, users_rtt_ms
from slackwater.endpoints.hardware import choose_pool
from slackwater.endpoints.migration.records import MoveClass
from slackwater.errors import InputError

CONTINENTAL_MS = 100
"""An endpoint whose SLO is under this never leaves its continent."""
_MIN_HEADROOM = 0.2
"""An SLO is tight if a site leaves less than this share unused or, with no profile, the round trip takes more."""


class MoveClassification(NamedTuple):
    move_class: MoveClass
    reason: str


def classify(fleet: Fleet, endpoint: Endpoint) -> MoveClassification:
    if reason := _immovable(fleet, endpoint):
        return MoveClassification("impossible", reason)
    if reason := _risk(fleet, endpoint):
        return MoveClassification("risky", reason)
    return MoveClassification("safe", "It is stateless, can be warmed, and has room in its SLO.")


def forbidden(fleet: Fleet, endpoint: Endpoint, site: Site | str) -> str | None:
    """The hard rule that keeps the endpoint from this site, as a sentence. Its home is always allowed."""
    site = fleet.site(site) if isinstance(site, str) else site
    if site.name == endpoint.home:
        return None
    if site.name not in endpoint.allowed_sites:
        return f"{site.name} is not among the sites of {endpoint.name}."
    return _off_continent(fleet, endpoint, site) or _too_slow(fleet, endpoint, site)


def _off_continent(fleet: Fleet, endpoint: Endpoint, site: Site) -> str | None:
    if endpoint.slo.p95_ms >= CONTINENTAL_MS:
        return None
    home = fleet.site(endpoint.home)
    rule = f"With an SLO under {CONTINENTAL_MS} ms, {endpoint.name} never leaves its continent"
    if unknown := next((one for one in (home, site) if continent_of(one) is None), None):
        return f"{rule}, and that of {unknown.name} is not known. Give the site a continent."
    return None if continent_of(home) == continent_of(site) else f"{rule}, and {site.name} is in {continent_of(site)}."


def _too_slow(fleet: Fleet, endpoint: Endpoint, site: Site) -> str | None:
    rtt_ms, slo_ms = users_rtt_ms(fleet, endpoint, site), endpoint.slo.p95_ms
    if rtt_ms is None:
        return f"The round trip from its users to {site.name} is not known. Give the sites rtt_ms or a location."
    if rtt_ms >= slo_ms:
        return f"The round trip to {site.name} alone takes {rtt_ms:.0f} ms, and the SLO is {slo_ms:g} ms."
    try:
        choose_pool(fleet, endpoint, site)
    except InputError as error:
        return str(error)
    return None


def _immovable(fleet: Fleet, endpoint: Endpoint) -> str | None:
    moving = endpoint.moving
    if moving.local_data:
        return "It is bound to local data."
    if moving.data_gravity == "large" and not moving.data_gb:
        return "It is bound to local data: its data gravity is large, and it does not say how much a move would copy."
    if not moving.tolerant:
        return "It is not marked as tolerant of a migration."
    if len(endpoint.allowed_sites) == 1:
        return "It names no other site."
    if endpoint.router is None:
        return "It has no router to shift its traffic."
    causes = [forbidden(fleet, endpoint, site) for site in endpoint.allowed_sites[1:]]
    return " ".join(["No other site may serve it.", *filter(None, causes)]) if all(causes) else None


def _risk(fleet: Fleet, endpoint: Endpoint) -> str | None:
    if endpoint.moving.stateful:
        return "It is stateful."
    if endpoint.moving.data_gravity == "large":
        return f"Its data gravity is large: a move copies {endpoint.moving.data_gb:g} GB."
    slo_ms = endpoint.slo.p95_ms
    if slo_ms < CONTINENTAL_MS:
        return f"Its SLO is tight: {slo_ms:g} ms."
    for site in map(fleet.site, endpoint.allowed_sites[1:]):
        if forbidden(fleet, endpoint, site):
            continue
        rtt_ms, served_ms = users_rtt_ms(fleet, endpoint, site) or 0, choose_pool(fleet, endpoint, site).p95_ms
        if served_ms is None and rtt_ms > _MIN_HEADROOM * slo_ms:
            return f"Its SLO is tight: the round trip to {site.name} takes {rtt_ms:.0f} of its {slo_ms:g} ms."
        if served_ms is not None and rtt_ms + served_ms > (1 - _MIN_HEADROOM) * slo_ms:
            return f"Its SLO is tight: at {site.name} it would take {rtt_ms + served_ms:.0f} of its {slo_ms:g} ms."
    return None
