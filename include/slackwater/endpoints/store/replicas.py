"""Stored endpoints: those found by annotation, their replicas at each site, and the decisions on them."""

from collections.abc import Iterable
from dataclasses import fields
from datetime import datetime

from sqlalchemy import delete, insert, select, update

from slackwater.common import tracing
from slackwater.config import Fleet
from slackwater.config.endpoints import Endpoint
from slackwater.endpoints.records import EndpointDecision, SitePresence
from slackwater.errors import InputError, suggest
from slackwater.store import Transaction
from slackwater.store.database import upsert
from slackwater.store.schema.serving import endpoint_decisions, endpoint_sites, found_endpoints

_COLD_START_MEMORY = 0.7
"""The weight of earlier cold starts against a quicker new one. A slower one counts at once."""


def known_endpoints(tx: Transaction, fleet: Fleet) -> dict[str, Endpoint]:
    """The endpoints of fleet.yaml, then the discovered ones whose sites are all still in the fleet."""
    known, sites = {endpoint.name: endpoint for endpoint in fleet.endpoints}, {site.name for site in fleet.sites}
    for text in tx.scalars(select(found_endpoints.c.endpoint).order_by(found_endpoints.c.name)):
        found = Endpoint.model_validate_json(text)
        if all(name in sites for _, name in found.named_sites()):
            known.setdefault(found.name, found)
    return known


def endpoint_named(tx: Transaction, fleet: Fleet, name: str) -> Endpoint:
    known = known_endpoints(tx, fleet)
    if name not in known:
        raise InputError(f"{name!r} is not an endpoint. {suggest(name, known)}")
    return known[name]


def save_found(tx: Transaction, found: Iterable[Endpoint], now: datetime) -> None:
    rows = [{"name": one.name, "seen_at": now, "endpoint": one.model_dump_json()} for one in found]
    upsert(tx, found_endpoints, rows)


def forget_found(tx: Transaction, names: Iterable[str]) -> None:
    tx.execute(delete(found_endpoints).where(found_endpoints.c.name.in_(list(names))))


def presences(tx: Transaction, endpoint: str | None = None) -> list[SitePresence]:
    c = endpoint_sites.c
    query = select(*(c[field.name] for field in fields(SitePresence))).order_by(c.endpoint, c.site)
    return [SitePresence(*row) for row in tx.execute(query.where(c.endpoint == endpoint) if endpoint else query)]


def presence(tx: Transaction, endpoint: str, site: str) -> SitePresence:
    return next((one for one in presences(tx, endpoint) if one.site == site), SitePresence(endpoint, site))


def save_booking(tx: Transaction, endpoint: str, site: str, pool: str | None, gpus: int, booked: int) -> None:
    """Only under the ledger's lock."""
    upsert(tx, endpoint_sites, [{"endpoint": endpoint, "site": site, "pool": pool, "gpus": gpus, "booked": booked}])


def save_seen(tx: Transaction, endpoint: str, site: str, replicas: int, ready: int, now: datetime) -> None:
    row = {"endpoint": endpoint, "site": site, "replicas": replicas, "ready": ready, "observed_at": now}
    upsert(tx, endpoint_sites, [row | ({"stranded_at": None} if ready or not replicas else {})])


def save_kept(tx: Transaction, endpoint: str, site: str, pool: str | None, gpus: int, kept: int) -> None:
    """Only under the ledger's lock."""
    upsert(tx, endpoint_sites, [{"endpoint": endpoint, "site": site, "pool": pool, "gpus": gpus, "kept": kept}])


def save_stranded(tx: Transaction, endpoint: str, site: str, now: datetime) -> None:
    upsert(tx, endpoint_sites, [{"endpoint": endpoint, "site": site, "stranded_at": now}])


def save_origin(tx: Transaction, endpoint: str, site: str, is_origin: bool) -> None:
    """Only under the ledger's lock."""
    upsert(tx, endpoint_sites, [{"endpoint": endpoint, "site": site, "is_origin": is_origin}])


def save_cold_start(tx: Transaction, endpoint: str, site: str, seconds: float) -> None:
    earlier = presence(tx, endpoint, site).cold_start_seconds or seconds
    blended = max(seconds, _COLD_START_MEMORY * earlier + (1 - _COLD_START_MEMORY) * seconds)
    upsert(tx, endpoint_sites, [{"endpoint": endpoint, "site": site, "cold_start_seconds": blended}])


def save_decision(tx: Transaction, made: EndpointDecision) -> bool:
    """Store a decision, and return whether it is new. A repeat that changes nothing only updates the last row."""
    tracing.add_event("decision", **made.model_dump(exclude={"figures", "made_at", "confirmed_at"}))
    c = endpoint_decisions.c
    same_topic = select(c.id, c.decision).where(c.endpoint == made.endpoint, c.topic == made.topic)
    last = tx.execute(same_topic.order_by(c.id.desc()).limit(1)).first()
    before = EndpointDecision.model_validate_json(last.decision) if last else None
    if (
        last
        and before
        and not (made.acted or before.acted)
        and (before.action, before.site) == (made.action, made.site)
    ):
        text = made.model_copy(update={"made_at": before.made_at, "confirmed_at": made.made_at}).model_dump_json()
        tx.execute(update(endpoint_decisions).where(c.id == last.id).values(confirmed_at=made.made_at, decision=text))
        return False
    row = made.model_dump(include={"endpoint", "topic", "action", "made_at"})
    tx.execute(insert(endpoint_decisions).values(**row, confirmed_at=made.made_at, decision=made.model_dump_json()))
    return True


def decisions_on(tx: Transaction, endpoint: str, topic: str | None = None, limit: int = 50) -> list[EndpointDecision]:
    """The decisions on an endpoint, newest first."""
    c = endpoint_decisions.c
    query = select(c.decision).where(c.endpoint == endpoint, *([c.topic == topic] if topic else []))
    return list(map(EndpointDecision.model_validate_json, tx.scalars(query.order_by(c.id.desc()).limit(limit))))
