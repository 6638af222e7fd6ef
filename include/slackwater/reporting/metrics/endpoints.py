"""Endpoints: their traffic, replicas, cold starts and migrations."""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta

from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.config.endpoints import Endpoint
from slackwater.endpoints.autoscaling import store as demand
from slackwater.endpoints.autoscaling.records import TrafficMinute
from slackwater.endpoints.migration import store as moves
from slackwater.endpoints.migration.records import Migration, MigrationState
from slackwater.endpoints.store.replicas import known_endpoints, presences
from slackwater.reporting.metrics.gauges import WINDOWS, Gauge, Sample, seconds_since

RECENT = timedelta(minutes=5)
"""Traffic and replicas that were last seen before this are unknown."""
_DAY = WINDOWS["24h"]

ACTS = Gauge("endpoints_acting", "1 if endpoints.mode in policy.yaml is act, and 0 if it is observe.")
SERVING = Gauge("endpoint_serving", "1 for the site at which the endpoint serves.", "endpoint", "site")
REPLICAS = Gauge("endpoint_replicas", "Replicas that are booked, wanted or ready.", "endpoint", "site", "state")

REQUESTS = Gauge("endpoint_requests_per_second", "Requests in the last minute that was measured.", "endpoint")
QUEUED = Gauge("endpoint_queued_requests", "The mean number of requests that waited in the last minute.", "endpoint")
ERRORS = Gauge("endpoint_error_ratio", "The share of the last minute's requests that got a 5xx.", "endpoint")
P95 = Gauge("endpoint_p95_seconds", "The 95th percentile of the last minute's latency.", "endpoint")
P99 = Gauge("endpoint_p99_seconds", "The 99th percentile of the last minute's latency.", "endpoint")
SLO_P95 = Gauge("endpoint_slo_p95_seconds", "The p95 that its SLO allows.", "endpoint")
SLO_ERRORS = Gauge("endpoint_slo_error_ratio", "The share of errors that its SLO allows.", "endpoint")

COLD_STARTS = Gauge("endpoint_cold_starts", "Replicas that started within the window.", "endpoint", "window")
COLD_START = Gauge(
    "endpoint_cold_start_seconds", "How long a replica is expected to take to serve.", "endpoint", "site"
)

MIGRATIONS = Gauge("migrations_ended", "Migrations that ended within the window.", "endpoint", "outcome", "window")
OPEN = Gauge("migration_open_seconds", "For how long the endpoint's migration has been open.", "endpoint", "state")
LEFTOVER = Gauge("migration_leftovers", "Ended migrations that have left replicas up that serve nobody.", "endpoint")


def samples(tx: LedgerTransaction) -> Iterator[Sample]:
    known = known_endpoints(tx, tx.config.fleet)
    unfinished = moves.unfinished(tx)
    yield ACTS(tx.config.policy.endpoints.acts)
    for name, endpoint in known.items():
        yield SERVING(1, name, moves.serving_site(tx, endpoint))
        yield from _traffic(tx, endpoint)
        yield from _replicas(tx, name)
        yield from _migrations(tx, name, [one for one in unfinished if one.endpoint == name])


def _traffic(tx: LedgerTransaction, endpoint: Endpoint) -> Iterator[Sample]:
    name = endpoint.name
    yield from (SLO_P95(endpoint.slo.p95_ms / 1000, name), SLO_ERRORS(endpoint.slo.error_rate, name))
    recent = demand.minutes_of(tx, name, tx.now - RECENT)
    last = recent[-1] if recent else TrafficMinute(tx.now)
    yield from (REQUESTS(_over(last.requests, 60), name), QUEUED(last.queued, name))
    yield from (P95(_over(last.p95_ms, 1000), name), P99(_over(last.p99_ms, 1000), name))
    yield ERRORS(_over(last.errors, last.requests), name)


def _over(value: float | None, whole: float | None) -> float | None:
    return value / whole if value is not None and whole else None


def _replicas(tx: LedgerTransaction, name: str) -> Iterator[Sample]:
    for one in presences(tx, name):
        yield from (REPLICAS(one.booked, name, one.site, "booked"), COLD_START(one.cold_start_seconds, name, one.site))
        if one.observed_at and tx.now - one.observed_at <= RECENT:
            yield from (REPLICAS(one.replicas, name, one.site, "wanted"), REPLICAS(one.ready, name, one.site, "ready"))
    starts = demand.cold_starts_of(tx, name, tx.now - _DAY)
    for label, window in WINDOWS.items():
        yield COLD_STARTS(sum(one.started_at > tx.now - window for one in starts), name, label)


def _migrations(tx: LedgerTransaction, name: str, unfinished: list[Migration]) -> Iterator[Sample]:
    for one in unfinished:
        if one.state.is_open:
            yield OPEN(seconds_since(one.started_at, tx.now), name, one.state.value)
    yield LEFTOVER(sum(one.leftover and not one.state.is_open for one in unfinished), name)
    real = [one for one in recent_migrations(tx, name) if one.drill is None]
    for label, window in WINDOWS.items():
        ended = Counter(one.state for one in real if one.ended_at and one.ended_at > tx.now - window)
        for state in (MigrationState.MOVED, MigrationState.ROLLED_BACK):
            yield MIGRATIONS(ended[state], name, state.value, label)


def recent_migrations(tx: LedgerTransaction, name: str) -> list[Migration]:
    """Those that started in the last two days: one that waited for approval may end long after its start."""
    return moves.recent_migrations(tx, name, since=tx.now - 2 * _DAY)
