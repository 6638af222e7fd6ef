"""Endpoints: where each serves, what was last decided, and its migrations with their canary figures."""

from datetime import timedelta

from slackwater.batch.jobs import Record
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.config.endpoints import Endpoint, Replicas, Slo
from slackwater.endpoints.autoscaling.store import last_minute
from slackwater.endpoints.migration import store as moves
from slackwater.endpoints.migration.records import Migration
from slackwater.endpoints.records import EndpointDecision, SitePresence
from slackwater.endpoints.store import replicas as stored

MAX_MIGRATIONS = 100
_DECISIONS = 6
_RECENT = timedelta(minutes=15)


class TrafficView(Record):
    requests: float | None
    errors: float | None
    p95_ms: float | None
    p99_ms: float | None


class EndpointRow(Record):
    name: str
    kind: str
    namespace: str
    home: str
    serving: str
    slo: Slo
    replicas: Replicas
    traffic: TrafficView | None
    """The last minute that was measured, if that is recent."""
    sites: list[SitePresence]
    decisions: list[EndpointDecision]
    """The most recent decisions, newest first."""


class EndpointsView(Record):
    acts: bool
    endpoints: list[EndpointRow]
    migrations: list[Migration]
    """Open migrations, then the most recent ones."""


def endpoints(tx: LedgerTransaction) -> EndpointsView:
    seen = {(one.endpoint, one.site): one for one in stored.presences(tx)}
    listed = [*moves.open_migrations(tx).values(), *moves.recent_migrations(tx, limit=MAX_MIGRATIONS)]
    return EndpointsView(
        acts=tx.config.policy.endpoints.acts,
        endpoints=[_row(tx, one, seen) for one in stored.known_endpoints(tx, tx.config.fleet).values()],
        migrations=list({one.id: one for one in listed}.values()),
    )


def _row(tx: LedgerTransaction, endpoint: Endpoint, seen: dict[tuple[str, str], SitePresence]) -> EndpointRow:
    minute = last_minute(tx, endpoint.name)
    return EndpointRow(
        traffic=TrafficView(**minute._asdict()) if minute and tx.now - minute.start <= _RECENT else None,
        **{name: getattr(endpoint, name) for name in ("name", "kind", "namespace", "home", "slo", "replicas")},
        serving=moves.serving_site(tx, endpoint),
        sites=[seen.get((endpoint.name, site), SitePresence(endpoint.name, site)) for site in endpoint.allowed_sites],
        decisions=stored.decisions_on(tx, endpoint.name, limit=_DECISIONS),
    )
